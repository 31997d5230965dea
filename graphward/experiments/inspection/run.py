"""`graphward inspect`: a summary of the data as the readers parse it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphward.core.applicability import require_applicable
from graphward.core.config import ColumnsConfig
from graphward.core.config_file import validate_config
from graphward.core.errors import GraphwardError
from graphward.core.text import format_names
from graphward.data.dataset import (
    UNLABELED,
    Dataset,
    OneGraphError,
    format_skipped_note,
    get_unlabeled_mask,
)
from graphward.data.features import select_feature_kind
from graphward.data.labels import factorize_labels
from graphward.data.nodes.graph import NodeGraph
from graphward.federation.data_config import SPLIT_COLUMN_CONDITION
from graphward.io.sources import load_dataset, load_graph, require_node_objective
from graphward.io.tabular.labels import UnclearLabelError
from graphward.io.tabular.table import drop_missing

_TASK_NAMES = {
    "multiclass": "graph classification",
    "multilabel": "multi-label graph classification",
    "regression": "graph regression",
}


@dataclass(frozen=True, kw_only=True)
class Inspection:
    data: Dataset | NodeGraph
    facts: dict[str, str]  # Formatted statistics, by their printed name.
    classes: dict[str, int]  # The number of graphs or nodes in each class.
    sites: dict[str, int]
    notes: tuple[str, ...]
    row_ids: Iterable[object]
    targets: dict[str, str] = field(default_factory=dict)
    """For multi-label classification and regression, each column's formatted statistics."""

    @property
    def ids(self) -> list[str]:
        """The id of each graph or node, in row order."""
        return list(map(str, self.row_ids))


def inspect_data(
    source: Any,
    *,
    label: str | Sequence[str] | None = None,
    smiles: str | None = None,
    client_column: str | None = None,
    objective: str = "auto",
    split_column: str | None = None,
) -> Inspection:
    """Read a set of graphs or one graph as training would, even if it has no classes.

    Args:
        source: Whatever `load_dataset` or `load_graph` takes.
        label: The column or array of classes or values; several columns; or "all".
        smiles: The column of SMILES.
        client_column: The column of sites.
        objective: "multiclass", "multilabel", "regression", or "auto" to infer it from the values.
        split_column: The column that marks each row as train, validation or test.

    Returns:
        The data with its statistics, class counts, site counts and notes.

    Raises:
        GraphwardError: `source` is missing or malformed, or an argument does not apply to it.
    """
    columns: dict[str, Any] = {"smiles": smiles, "client_column": client_column}
    settings = validate_config(ColumnsConfig, {"label": label, "objective": objective})
    label, objective = settings.label, settings.objective
    columns |= {"objective": objective, "split_column": split_column}
    try:
        inspection = _inspect_dataset(load_dataset(source, label=label, **columns))
    except UnclearLabelError as error:
        inspection = _inspect_dataset(load_dataset(source, labelled=False, **columns), str(error))
    except OneGraphError:
        if smiles or client_column:
            message = "--smiles and --client-column do not apply to one graph."
            raise GraphwardError(message) from None
        require_node_objective(objective)
        try:
            inspection = _inspect_graph(load_graph(source, label=label))
        except UnclearLabelError as error:
            inspection = _inspect_graph(load_graph(source, label="none"), str(error))
    options = {"data": inspection.data.name, "label": label, **columns}
    column_usage = inspection.data.collect_column_facts(label)
    require_applicable((*ColumnsConfig.conditions, SPLIT_COLUMN_CONDITION), options, **column_usage)
    return inspection


def _inspect_dataset(dataset: Dataset, *notes: str) -> Inspection:
    graphs, sizes = dataset.graphs, dataset.graphs.sizes
    inputs = []
    if graphs.node_labels is not None:
        is_molecular = dataset.smiles and graphs.node_attributes is None
        kind = "elements" if is_molecular else "different labels"
        inputs.append(f"{len(np.unique(graphs.node_labels)):,} {kind}")
    if graphs.node_attributes is not None:
        inputs.append(f"{graphs.attribute_count:,} attribute(s)")
    edgeless_count = int((np.diff(graphs.indptr[graphs.offsets]) == 0).sum())
    fields = {
        "Task": _TASK_NAMES[dataset.objective],
        "Graphs": f"{len(graphs):,}"
        + (f" ({edgeless_count:,} without edges)" if edgeless_count else ""),
        "Nodes": f"{graphs.node_count:,} ({sizes.min():,} to {sizes.max():,} in a graph, "
        f"mean {sizes.mean():,.1f})",
        "Edges": f"{graphs.edge_count:,}",
        "Nodes have": " and ".join(inputs) or "no labels or attributes",
    }
    if (edge_features := graphs.edge_features) is not None:
        kind = "continuous" if edge_features.dtype.kind == "f" else "categorical"
        fields["Edges have"] = f"{edge_features.shape[1]:,} {kind} feature(s)"
    elif dataset.smiles:
        fields["Edges have"] = "3 bond features with --features ogb"
    is_ogb = dataset.prefers_ogb_features(reads_edges=False)
    fields["Default --features"] = "ogb" if is_ogb else select_feature_kind(graphs)
    if dataset.test_mask is not None:
        fields["Split"] = f"{(test_count := int(dataset.test_mask.sum())):,} test"
        if dataset.validation_mask is not None:
            train_count = len(graphs) - test_count - (count := int(dataset.validation_mask.sum()))
            fields["Split"] = f"{train_count:,} train, {count:,} validation, {fields['Split']}"
    sites = tuple(drop_missing(dataset.sites or ()))
    inspection = _build_inspection(dataset, fields, graphs.labels, notes, sites)
    if dataset.objective == "multiclass":
        return inspection
    descriptions = (_describe_target(column, dataset.objective) for column in graphs.labels.T)
    return replace(inspection, targets=dict(zip(dataset.classes, descriptions, strict=True)))


def _describe_target(column: np.ndarray, objective: str) -> str:
    if not len(values := column[~np.isnan(column)].astype(np.float64)):
        return "no values"
    if objective == "multilabel":
        return f"{len(values):,} values, {int(values.sum()):,} positive ({values.mean():.1%})"
    return (
        f"{len(values):,} values from {values.min():.4g} to {values.max():.4g}, mean "
        f"{values.mean():.4g}, standard deviation {values.std():.4g}"
    )


def _inspect_graph(graph: NodeGraph, *notes: str) -> Inspection:
    isolated_count, features = int((graph.degrees == 0).sum()), graph.features
    kind = "binary" if (features.data == 1).all() else "real-valued"
    fields = {
        "Task": "node classification",
        "Nodes": f"{len(graph):,}" + (f" ({isolated_count:,} isolated)" if isolated_count else ""),
        "Edges": f"{graph.edge_count:,}",
        "Largest component": f"{len(graph.largest_component()):,} nodes",
        "Features": f"{features.shape[1]:,}, {kind}" if graph.has_features else "none",
    }
    if graph.split:
        subsets = graph.split._asdict().items()
        fields["Split"] = ", ".join(f"{len(nodes):,} {name}" for name, nodes in subsets)
    return _build_inspection(graph, fields, graph.labels, notes)


def _build_inspection(
    data: Dataset | NodeGraph,
    fields: dict[str, str],
    labels: np.ndarray,
    notes: tuple[str, ...],
    sites: tuple[str, ...] = (),
) -> Inspection:
    fields = {"Data": data.name, **fields}
    if data.ids is not None:
        first_ids = np.asarray(data.ids[:3]).tolist()
        fields["Ids"] = format_names(first_ids) + ", ..." * (len(labels) > 3)
    fields |= {f"Column for {role}": name for role, name in data.columns.items()}
    if unlabeled_count := int(get_unlabeled_mask(labels).sum()):
        fields["Without a class"] = f"{unlabeled_count:,}"
    fields["Skipped rows"] = f"{len(data.skipped):,}"
    reader_notes = [note for note in data.notes if note not in format_skipped_note(data.skipped)]
    return Inspection(
        data=data,
        facts=fields,
        classes=_count_by_name(data.classes, labels[labels != UNLABELED])
        if labels.ndim == 1
        else {},
        sites=_count_by_name(*factorize_labels(sites)),
        notes=(*reader_notes, *notes),
        row_ids=range(1, len(labels) + 1) if data.ids is None else data.ids,
    )


def _count_by_name(names: tuple[str, ...], indices: np.ndarray) -> dict[str, int]:
    return dict(zip(names, np.bincount(indices, minlength=len(names)).tolist(), strict=True))
