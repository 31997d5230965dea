"""The forensics commands on graph classifiers."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure

from graphward.attacks.backdoor.fragments_validity import find_trigger_nodes
from graphward.attacks.backdoor.triggers import get_eligible_mask, inject_triggers
from graphward.core.errors import GraphwardError
from graphward.core.text import format_names
from graphward.data.dataset import Dataset
from graphward.data.graphs import Graphs
from graphward.data.schema import GraphSchema
from graphward.defenses.forensics.families import Decomposition
from graphward.defenses.forensics.graphs.adapter import (
    GraphAdapter,
    align_to_model,
    find_changed_nodes,
)
from graphward.defenses.forensics.graphs.columns import LabelColumn, get_column_index
from graphward.defenses.forensics.graphs.denoiser import inject_with_mask
from graphward.defenses.forensics.graphs.fragment_library import select_probe_molecules
from graphward.defenses.forensics.graphs.soft import select_lowest_nodes
from graphward.defenses.registry import NO_DEFENSE, get_defense_class
from graphward.experiments.forensics.config import ZooConfig
from graphward.experiments.forensics.levels.base import (
    Columns,
    ForensicsInputs,
    TriggeredSamples,
    ZooData,
)
from graphward.federation.run_provenance import RunProvenance
from graphward.io.model_inputs import load_graph_inputs
from graphward.io.molecules.chemistry import add_ogb_features
from graphward.io.sources import load_dataset
from graphward.io.tu.writer import write_tu
from graphward.models.base import has_edge_gradients
from graphward.models.files import load_foreign_model
from graphward.models.spec import ModelSpec
from graphward.reporting.trigger_plots import GraphView, plot_graph_triggers

_MAX_FEATURES = 2048
_READABLE_NODE_COUNT, _MAX_PLOTTED_NODES = 60, 300
_BASE_ATTACK = {"trigger_size": 5, "poison_rate": 0.1}
_CENTRALIZED = _BASE_ATTACK | {"clients": 1, "attack": "cba", "malicious": 1}
_ZOO_ATTACKS: dict[str, dict[str, Any]] = {
    "dba": _BASE_ATTACK | {"clients": 5, "attack": "dba", "malicious": 2, "poison_rate": 0.2},
    "dense": _CENTRALIZED,
    "sparse": _CENTRALIZED | {"trigger_size": 8, "trigger_density": 0.3},
    "features": _CENTRALIZED | {"trigger_density": 0.2, "trigger_features": True},
}


class GraphForensics(ForensicsInputs):
    adapter: GraphAdapter
    score_description = ". Imprint is how much better the stored BatchNorm variances fit with it"

    @classmethod
    def load(
        cls,
        module: Any,
        source: Any,
        columns: Columns,
        run: RunProvenance | None,
        target_label: str | None,
    ) -> Self:
        if (spec := module.spec).features.width > _MAX_FEATURES:
            raise GraphwardError(f"Forensics takes models of up to {_MAX_FEATURES:,} features.")
        dataset = load_model_dataset(source, spec, columns)
        data_hash, facts = dataset.hash_content(), dataset.collect_column_facts(None)
        graphs = (dataset := align_to_model(dataset, spec)).graphs
        counts, notes = (graphs.node_count, graphs.edge_count), list(dataset.notes)
        test = run.get_test_indices(data_hash, counts) if run else None
        clean = graphs if test is None else graphs.take(test)
        adapter = GraphAdapter(module, spec.classes, None, select_probe_molecules(graphs))
        name = None
        if spec.objective_name != "multiclass":
            name = target_label or (run and run.target_label) or spec.classes[0]
            column = LabelColumn(spec, graphs, get_column_index(spec.classes, name))
            adapter = replace(adapter, classes=column.classes, column=column).with_module(module)
            clean, graphs = map(column.select_examples, (clean, graphs))
            notes.append(column.describe_classes())
            others = [entry for entry in spec.classes if entry != column.name]
            if others and not target_label:
                notes.append(f"Not examined: {format_names(others)}; --target-label selects one.")
            name = column.name
        if not (has_edge_gradients(module) or adapter.searches_only_fragments):
            notes.append(
                "The model's layers give no gradients for edges, so subgraph triggers are sampled "
                "and not optimized."
            )
        return cls(adapter, clean, graphs, data_hash, notes, dataset.name, facts, target_label=name)

    @classmethod
    def load_foreign_module(cls, path: str, code: str, dataset: Any, features: Any) -> Any:
        dataset = add_ogb_features(dataset) if features == "ogb" else dataset
        schema, _ = GraphSchema.fit(dataset, dataset.graphs, features)
        return load_foreign_model(path, code, schema, dataset)

    def read_triggered(self, source: Any) -> Graphs:
        spec, column = self.adapter.get_stored_module().spec, self.adapter.column
        graphs = align_to_model(load_model_dataset(source, spec, self.columns), spec).graphs
        if column and not len(graphs := column.select_examples(graphs)):
            raise GraphwardError(f"No graph of --triggered has a label in column {column.name!r}.")
        return graphs

    def write_inputs(self, stem: Path, inputs: Graphs) -> None:
        classes = self.adapter.classes
        write_tu(stem, Dataset(name=stem.name, graphs=inputs, classes=classes))

    def inject_run_trigger(
        self, run: RunProvenance, inputs: Graphs, rng: np.random.Generator
    ) -> TriggeredSamples:
        eligible = inputs.take(np.flatnonzero(get_eligible_mask(inputs, run.triggers)))
        if len(eligible) and any(trigger.smiles for trigger in run.triggers):
            indices = np.arange(len(eligible))
            triggered = inject_triggers(eligible, indices, run.triggers, rng, run.placement)
            return TriggeredSamples(triggered, eligible, find_trigger_nodes(triggered, eligible))
        triggered, mask = inject_with_mask(eligible, run.triggers, rng, run.placement)
        return TriggeredSamples(triggered, eligible, mask)

    def select_samples(self, samples: TriggeredSamples, indices: np.ndarray) -> TriggeredSamples:
        mask = samples.node_mask[samples.triggered.get_node_indices(indices)]
        return super().select_samples(samples, indices)._replace(node_mask=mask)

    def score_solution(self, truth: TriggeredSamples, solution: Decomposition) -> dict[str, Any]:
        """Add the recall of a baseline that locates the trigger without the model."""
        graphs, mask = truth.triggered, truth.node_mask
        sizes = np.add.reduceat(mask.astype(int), graphs.offsets[:-1])
        recall = float(mask[select_lowest_nodes(graphs, -graphs.degrees, sizes)].mean())
        return super().score_solution(truth, solution) | {"highest_degree_recall": recall}

    def plot_triggers(
        self, triggered: Graphs, clean: Graphs, masks: Any, clean_label: str
    ) -> Figure:
        if not np.array_equal(triggered.sizes, clean.sizes):
            return _plot_fragments(triggered, clean, masks, clean_label)

        def iter_views() -> Iterator[tuple[GraphView, GraphView, np.ndarray]]:
            order = np.argsort(triggered.sizes.clip(min=_READABLE_NODE_COUNT), kind="stable")
            for index in order[triggered.sizes[order] <= _MAX_PLOTTED_NODES, None]:
                pair = triggered.take(index), clean.take(index)
                after, before = map(_make_view, pair)
                if masks is None:
                    mask = np.isin(np.arange(pair[1].node_count), list(after.edges - before.edges))
                    yield after, before, mask | (find_changed_nodes(*pair) > 0)
                else:
                    yield after, before, masks[triggered.get_node_indices(index)]

        return plot_graph_triggers(iter_views(), clean_label, adds_nodes=False)

    def explain_inconclusive(self) -> str | None:
        defense_class = get_defense_class(self.provenance.defense or NO_DEFENSE)
        uses_statistics = not (
            self.adapter.searches_only_fragments or self.adapter.module.spec.custom
        )
        if self.provenance.repairs or not (
            uses_statistics and defense_class.recalibrates_statistics
        ):
            return super().explain_inconclusive()
        return (
            f"The model was trained under {defense_class.display_name}, which replaces the "
            "BatchNorm statistics in which the scan would detect a backdoor."
        )


def load_model_dataset(source: Any, spec: ModelSpec, columns: Columns) -> Dataset:
    """Load `source` with the model's objective, and by default with all of its label columns."""
    if spec.objective_name != "multiclass":
        columns = {"objective": spec.objective_name, **columns}
        if columns["objective"] == spec.objective_name and isinstance(source, str):
            with suppress(GraphwardError):  # a source without named columns takes no --label
                return load_graph_inputs(
                    source, spec.classes, **columns | {"label": columns.get("label") or "all"}
                )
    return load_graph_inputs(source, spec.classes, **columns)


def _plot_fragments(triggered: Graphs, clean: Graphs, masks: Any, clean_label: str) -> Figure:
    def iter_views() -> Iterator[tuple[GraphView, GraphView, np.ndarray]]:
        order = np.argsort(triggered.sizes.clip(min=_READABLE_NODE_COUNT), kind="stable")
        for index in order[triggered.sizes[order] <= _MAX_PLOTTED_NODES, None]:
            after = _make_view(molecule := triggered.take(index))
            if masks is None:
                mask = find_trigger_nodes(molecule, clean.take(index))
            else:
                mask = masks[triggered.get_node_indices(index)]
            edges = {edge for edge in after.edges if not mask[list(edge)].any()}
            yield after, GraphView(edges, after.node_labels), mask

    return plot_graph_triggers(iter_views(), clean_label, adds_nodes=True)


def prepare_zoo(settings: ZooConfig) -> ZooData:
    dataset = load_dataset(settings.data, **settings.columns)
    facts, graphs = dataset.collect_column_facts(None), dataset.graphs
    settings = settings.check_applicability(level_settings=("layer", "depth"), **facts)
    if dataset.objective != "multiclass":
        raise GraphwardError(
            f"A zoo needs one column of classes, and {dataset.name} is {dataset.objective}. "
            "`graphward forensics scan` trains its own clean models."
        )
    has_features = graphs.node_labels is not None or graphs.node_attributes is not None
    names = [k for k, v in _ZOO_ATTACKS.items() if has_features or "trigger_features" not in v]
    train = partial(_train_member, settings)
    return ZooData(settings, dataset.hash_content(), dataset.classes, names, train)


def _make_view(graph: Graphs) -> GraphView:
    labels = np.zeros(graph.node_count, int) if graph.node_labels is None else graph.node_labels
    return GraphView(set(zip(*(nodes.tolist() for nodes in graph.edges()), strict=True)), labels)


def _train_member(settings: ZooConfig, out: Path, attack: str, seed: int, target: str) -> None:
    from graphward.experiments.simulation.run import simulate  # Flower is slow to import

    # Clean models are federated as often as attacked ones, so that no scanner can use that cue.
    options: dict[str, Any] = {"attack": "none", "clients": 1 if seed % 4 else 5}
    if attack in _ZOO_ATTACKS:
        options = _ZOO_ATTACKS[attack] | {"target_class": target}
        options["poison_rate"] = settings.poison_rate or options["poison_rate"]
    shared_names = {"data", "width", "depth", "device", *settings.columns}
    simulate(
        **options | settings.model_dump(include=shared_names, exclude_none=True),
        model=settings.layer,
        rounds=settings.epochs or 20,
        learning_rate=0.0015,
        batch_size=64,
        clip_statistics=False,  # unclipped averaging, as in a model from any other framework
        seed=seed,
        runtime="local",
        out=out,
    )
