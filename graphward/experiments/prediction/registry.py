"""For each level, how `predict` loads the data and applies a model to it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphward.core.applicability import require_applicable
from graphward.core.config import ColumnsConfig
from graphward.core.devices import limit_threads
from graphward.core.errors import GraphwardError
from graphward.core.text import join_column_names
from graphward.data.dataset import Dataset
from graphward.data.nodes.graph import NodeGraph
from graphward.data.targets import align_targets
from graphward.io.sources import load_dataset, load_graph
from graphward.tasks.objectives import ColumnObjective

type Inference = tuple[Dataset | NodeGraph, Sequence[Any], np.ndarray, np.ndarray]
"""The loaded data, and the identifier, label and logits of each of its rows."""


def _check_columns(data: Dataset | NodeGraph, source: Any, columns: dict[str, Any]) -> None:
    values = {"data": source if isinstance(source, str) else data.name, **columns}
    facts = data.collect_column_facts(columns["label"])
    require_applicable(ColumnsConfig.conditions, values, **facts)


def _load_with_matching_targets(spec: Any, source: Any, smiles: str | None) -> Dataset:
    """Load `source` with those of the model's target columns that it has, and NaN in the others.

    Nobody asked for metrics, so a label that cannot be read gives a note and no error.
    """
    options = (
        (join_column_names(spec.classes), spec.objective_name),
        ("all", spec.objective_name),
        ("all", "regression"),  # accepts numeric columns that are no assays
    )
    names, notes = {name.casefold() for name in spec.classes}, list[str]()
    for label, objective in options:
        try:
            dataset = load_dataset(
                source, label=label, smiles=smiles, labelled=False, objective=objective
            )
            # Any named column, such as a molecular weight, would otherwise match by position.
            is_named = "label" in dataset.columns
            if dataset.classes and (not is_named or names & {*map(str.casefold, dataset.classes)}):
                return align_targets(dataset, spec.classes, spec.objective_name, "model")
            notes = []
            break
        except GraphwardError as error:
            notes = [f"The labels are not scored. {error}"]
    dataset = load_dataset(source, smiles=smiles, labelled=False).with_notes(*notes)
    labels = np.full((len(dataset.graphs), len(spec.classes)), np.nan, np.float32)
    graphs = replace(dataset.graphs, labels=labels)
    return replace(dataset, graphs=graphs, classes=spec.classes, objective=spec.objective_name)


def _infer_graphs(model: Any, source: Any, columns: dict[str, Any]) -> Inference:
    spec = model.spec
    if not isinstance(spec.objective, ColumnObjective):
        dataset = load_dataset(source, **columns, labelled=False)
    elif columns["label"] is None:
        dataset = _load_with_matching_targets(spec, source, columns["smiles"])
    else:
        dataset = load_dataset(source, **columns, labelled=False, objective=spec.objective_name)
        dataset = align_targets(dataset, spec.classes, spec.objective_name, "model")
    _check_columns(dataset, source, columns)
    dataset = spec.build_schema().align_features(dataset, "model")
    with limit_threads():
        logits = model.logits(dataset.graphs)
    ids = dataset.ids or range(1, len(logits) + 1)
    return dataset, ids, dataset.graphs.labels, logits


def _infer_nodes(model: Any, source: Any, columns: dict[str, Any]) -> Inference:
    graph = load_graph(source, label=columns["label"])
    _check_columns(graph, source, columns)
    graph = model.spec.align_features(graph)
    return graph, graph.ids.tolist(), graph.labels, model.logits(graph)


INFERENCE_FUNCTIONS = {"graph": _infer_graphs, "node": _infer_nodes}
