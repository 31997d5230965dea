"""The forensics commands on node classifiers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.csgraph import breadth_first_order

from graphward.core.errors import GraphwardError
from graphward.data.dataset import UNLABELED
from graphward.defenses.forensics.nodes.adapter import NodeAdapter
from graphward.defenses.forensics.nodes.inputs import Attachment, NodeInputs
from graphward.experiments.forensics.config import MAX_TRIGGERED, MIN_SAMPLES
from graphward.experiments.forensics.levels.base import (
    Columns,
    ForensicsInputs,
    InputSummary,
    TriggeredSamples,
    write_npz,
)
from graphward.federation.run_provenance import RunProvenance
from graphward.io.sources import load_graph
from graphward.models.node.loading import load_node_file
from graphward.reporting.trigger_plots import GRAPH_COLUMNS, GraphView, plot_graph_triggers

_MIN_NODE_FRACTION, _PLOTTED_NEIGHBORS = 0.9, 15


class NodeForensics(ForensicsInputs):
    adapter: NodeAdapter
    data_description = "the whole graph that the model was trained on, with no trigger in it"
    score_description = (
        ". Imprint is by how many deviations the attributions of its strongest features exceed "
        "what the graph's labels explain. Ease can only lower the score"
    )
    repair_note = (
        "The new model was trained on the old one's predictions for the {count:,} nodes of {name}, "
        "and on no other graph."
    )

    @classmethod
    def load(
        cls,
        module: Any,
        source: Any,
        columns: Columns,
        run: RunProvenance | None,
        target_label: str | None,
    ) -> Self:
        graph = load_graph(source, label=columns["label"])
        data_hash, facts = graph.hash_content(), graph.collect_column_facts(columns["label"])
        adapter = NodeAdapter(module, module.spec.classes)
        graph = adapter.align_graph(graph)
        if run and run.counts and len(graph) < _MIN_NODE_FRACTION * run.counts[0]:
            raise GraphwardError(
                f"The run had {run.counts[0]:,} nodes, and {graph.name} has {len(graph):,}. Give "
                "the whole graph: what the model learned from the rest would be flagged, or lost."
            )
        is_labeled = graph.labels >= 0
        test = run.get_test_indices(data_hash, (len(graph), graph.edge_count)) if run else None
        if test is None and graph.split and is_labeled[graph.split.test].sum() >= MIN_SAMPLES:
            test = graph.split.test
        test = np.flatnonzero(is_labeled) if test is None else test[is_labeled[test]]
        nodes, test_nodes = adapter.make_inputs(graph, test)
        return cls(adapter, test_nodes, nodes, data_hash, list(graph.notes), graph.name, facts)

    @classmethod
    def load_foreign_module(cls, path: str, code: str, dataset: Any, features: str) -> Any:
        if features != "auto":
            raise GraphwardError(f"--features {features} does not apply to a model of nodes.")
        return load_node_file(path, code, dataset.graph)

    def read_triggered(self, source: Any) -> NodeInputs:
        graph = self.adapter.align_graph(load_graph(source, label=self.columns["label"]))
        if not 1 <= len(victims := NodeInputs.from_graph(graph)) <= MAX_TRIGGERED:
            raise GraphwardError(
                f"The triggered graph has {len(victims):,} labeled nodes. Label only the victims, "
                f"1 to {MAX_TRIGGERED} of them, each with its true class. Ten are enough."
            )
        return victims

    def write_inputs(self, stem: Path, inputs: NodeInputs) -> None:
        graph, labels = inputs.graph, np.full(len(inputs.graph), UNLABELED)
        labels[inputs.rows] = inputs.labels
        arrays = {
            f"{name}_{field}": getattr(matrix, field)
            for name, matrix in (("adj", graph.adjacency()), ("attr", graph.features))
            for field in ("data", "indices", "indptr", "shape")
        }
        write_npz(stem, **arrays, labels=labels, class_names=self.adapter.classes)

    def inject_run_trigger(
        self, run: RunProvenance, inputs: NodeInputs, rng: np.random.Generator
    ) -> TriggeredSamples:
        return TriggeredSamples(
            inputs.with_attachments(Attachment.from_triggers(run.triggers)), inputs
        )

    def select_samples(self, samples: TriggeredSamples, indices: np.ndarray) -> TriggeredSamples:
        """Also put the selected victims into one graph, as a user's --triggered would be."""
        triggered = samples.triggered.take(indices).materialize_attachments()
        mask = np.arange(len(triggered.graph)) >= len(samples.originals.graph)
        return TriggeredSamples(triggered, samples.originals.take(indices), mask)

    def build_summary(self, job: str, triggers: Sequence[Any], seconds: float) -> InputSummary:
        """Add the names of the features that most of `triggers` use."""
        summary = super().build_summary(job, triggers, seconds)
        if triggers:
            usage = np.mean([entry.arrays["features"].any(axis=0) for entry in triggers], axis=0)
            names = self.clean.graph.feature_names or range(len(usage))
            summary["trigger_features"] = [str(names[i]) for i in np.flatnonzero(usage > 0.5)]
        return summary

    def plot_triggers(
        self, triggered: NodeInputs, clean: NodeInputs, masks: Any, clean_label: str
    ) -> Figure:
        def iter_views() -> Iterator[tuple[GraphView, GraphView, np.ndarray]]:
            """Yield the subgraph of each victim, its nearest nodes and its trigger, by class."""
            for index in np.arange(len(triggered))[:GRAPH_COLUMNS, None]:
                victim = triggered.take(index).materialize_attachments()
                adjacency, root = victim.graph.adjacency(), int(victim.rows[0])
                mask = np.arange(len(victim.graph)) >= len(clean.graph) if masks is None else masks
                trigger = np.append(root, np.flatnonzero(mask))
                trigger = trigger[breadth_first_order(adjacency[trigger][:, trigger], 0)[0][1:]]
                nearest = breadth_first_order(clean.graph.adjacency(), root)[0][:_PLOTTED_NEIGHBORS]
                nodes = np.concatenate([nearest, np.setdiff1d(trigger, nearest)])
                pairs = np.transpose(adjacency[nodes][:, nodes].nonzero()).tolist()
                edges = {(source, target) for source, target in pairs if source < target}
                labels = np.append(victim.labels, victim.graph.labels[nodes[1:]]) + 1
                before = GraphView({edge for edge in edges if edge[1] < len(nearest)}, labels)
                yield GraphView(edges, labels), before, np.arange(len(nodes)) >= len(nearest)

        return plot_graph_triggers(iter_views(), clean_label, adds_nodes=True)
