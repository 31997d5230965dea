"""`graphward oblivious demo`: run the real service on loopback, and measure it."""

import time
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse

from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.experiment import experiment
from graphward.core.results import open_job_directory, write_csv
from graphward.core.rng import make_rng
from graphward.core.storage import write_atomically
from graphward.data.nodes.graph import NodeGraph
from graphward.data.partitioning.nodes import get_default_split
from graphward.experiments.oblivious.config import ObliviousDemoConfig
from graphward.experiments.oblivious.result import TOTAL_KEYS, ObliviousResult, PlaintextComparison
from graphward.models.files import (
    MODEL_FILE,
    encode_model,
    get_model_arrays,
    load_node_model,
    read_model,
)
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.spec import NodeSpec
from graphward.models.registry import require_node_spec
from graphward.oblivious.client import Client
from graphward.oblivious.edits import Edit
from graphward.oblivious.encoding import (
    compute_required_gain,
    extract_gcn_weights,
    require_builtin_layers,
)
from graphward.oblivious.graph_owner import GraphOwner, get_default_capacity
from graphward.oblivious.layout import Arrays
from graphward.oblivious.limits import DEFAULT_BATCH, MAX_BITS
from graphward.oblivious.local import LocalDeployment, start_local_deployment
from graphward.oblivious.node_ids import normalize_id
from graphward.oblivious.records import PlaintextGraph
from graphward.oblivious.reference import compute_reference_logits
from graphward.tasks.node_graphs import describe_graph, load_job_graph
from graphward.training.node_training import train_node_classifier

_TIMED_QUERY_COUNT, _POOL_TIMEOUT_SECONDS = 50, 600


@experiment(ObliviousDemoConfig)
def oblivious_demo(settings: ObliviousDemoConfig, callback: Callback) -> ObliviousResult:
    """Start every role, then publish, query, update and query again, and compare with plaintext.

    Args:
        config: The path of a TOML file of settings.
        **overrides: Settings, named as the flags of `graphward oblivious demo`. `data` may also be
            any object that `load_graph` accepts.

    Raises:
        GraphwardError: A setting, the data or the model is invalid, or a process fails.
    """
    settings, graph = load_job_graph(settings)
    with (
        open_job_directory(settings, {"data": graph.hash_content()}) as directory,
        TemporaryDirectory(prefix="graphward") as private_directory,
    ):
        if settings.model is None:
            spec, split = NodeSpec.from_graph(graph), get_default_split(graph, settings.seed)
            model = train_node_classifier(graph, spec, split, seeds=[settings.seed])
        else:
            require_builtin_layers(require_node_spec(read_model(settings.model)[0], settings.model))
            model = load_node_model(settings.model)
        weights = extract_gcn_weights(model.spec, get_model_arrays(model))
        graph = model.spec.align_features(graph)
        write_atomically(Path(private_directory, MODEL_FILE), encode_model(model))
        callback.on_message("Starting the dealer and two servers.")
        with (
            start_local_deployment(private_directory, pool=1) as deployment,
            deployment.open_graph_owner() as owner,
            deployment.open_client() as client,
        ):
            demo = _Demo(settings, graph, model, weights, deployment, owner, client)
            summary, epochs = demo.run(callback)
        write_atomically(directory / MODEL_FILE, encode_model(model))
        write_csv(directory / "epochs.csv", epochs)
        return ObliviousResult(path=directory, summary=summary).save()


@dataclass
class _Demo:
    settings: ObliviousDemoConfig
    graph: NodeGraph
    model: NodeClassifier
    weights: Arrays
    deployment: LocalDeployment
    owner: GraphOwner
    client: Client

    def run(self, callback: Callback) -> tuple[Any, list[dict[str, float]]]:
        """Return the summary, and a row of costs for each update."""
        initial = PlaintextGraph(self.graph.adjacency(), self.graph.features)
        capacity, rng = get_default_capacity(len(initial)), make_rng(self.settings.seed, "edits")
        edits = generate_random_edits(initial, self.settings.changes, capacity, rng)
        callback.on_message("Publishing.")
        publish_costs = self._measure_publish(initial, edits)
        edits = _address_by_id(edits, self.graph) if self.owner.graph.ids else edits
        callback.on_message("Querying.")
        before = self._compare_with_plaintext([])
        callback.on_message(f"Making {len(edits)} changes.")
        epochs = list(map(self._measure_update, batched(edits, DEFAULT_BATCH, strict=False)))
        callback.on_message("Querying again.")
        ids = self.owner.graph.ids
        edited = [ids.rows[str(n)] if ids else int(n) for edit in edits for n in edit.nodes]
        after = self._compare_with_plaintext([*edited, *range(len(initial), len(self.owner.graph))])
        layout = self.client.get_status().manifest.graph
        assert layout
        durations = ("online_seconds", "update_seconds", "dealer_seconds")
        summary: dict[str, Any] = {
            "job": self.settings.job,
            "data": describe_graph(self.graph),
            "layout": layout.model_dump(exclude={"feature_masks", "structure_masks", "dealer"}),
            "labels_only": self.settings.labels_only,
            "changes": len(edits),
            "rebuilds": len(epochs) // layout.log,
            "online_bytes": max(epoch["online_bytes"] for epoch in epochs),
            **{name: median(epoch[name] for epoch in epochs) for name in durations},
            **{name: epochs[0][name] for name in ("dealer_bytes", "update_bytes")},
            **publish_costs,
            **self._measure_queries(),
            "agreement": min(before["agreement"], after["agreement"]),
            "bit_exact": before["bit_exact"] and after["bit_exact"],
            "before": before,
            "after": after,
            "notes": self.graph.notes,
        }
        summary["total_bytes"] = sum(summary[key] for key in TOTAL_KEYS)
        return summary, epochs

    def _measure_publish(self, graph: PlaintextGraph, edits: list[Edit]) -> dict[str, float]:
        """Publish with the smallest bounds that fit the model and every version of `graph`."""
        scaling, gain = self.model.spec.scaling, min(compute_required_gain(self.weights), MAX_BITS)
        bits = graph.compute_required_range(scaling)
        records = graph.make_records(edits, get_default_capacity(len(graph)))
        for batch in batched(records, DEFAULT_BATCH, strict=False):
            graph = graph.apply_records(batch)
            bits = max(bits, graph.compute_required_range(scaling))
        start_time, path = time.perf_counter(), self.deployment.directory / MODEL_FILE
        self.deployment.publish_model(path, labels_only=self.settings.labels_only, gain=gain)
        engine, bits = self.settings.engine, min(bits, MAX_BITS)
        result = self.owner.publish(self.graph, engine=engine, range=bits)
        traffic, seconds = self.deployment.get_traffic(), time.perf_counter() - start_time
        self._wait_for_pool()
        return {
            "upload_bytes": traffic["users"],
            "publish_seconds": seconds,
            "first_dealer_bytes": traffic["keys"],
            "first_online_bytes": traffic["peer"],
            "first_online_seconds": result.protocol_seconds,  # the disk write counts as publishing
        }

    def _measure_update(self, edits: tuple[Edit, ...]) -> dict[str, float]:
        before, start_time = self.deployment.get_traffic(), time.perf_counter()
        result = self.owner.update(edits).receipt
        after, end_time = self.deployment.get_traffic(), time.perf_counter()
        self._wait_for_pool()
        return {
            "epoch": result.manifest.epoch,
            "online_bytes": after["peer"] - before["peer"],
            "online_seconds": result.seconds,
            "update_bytes": after["users"] - before["users"],
            "update_seconds": end_time - start_time,
            "dealer_bytes": self.deployment.get_traffic()["keys"] - before["keys"],
            "dealer_seconds": time.perf_counter() - end_time,
        }

    def _measure_queries(self) -> dict[str, float]:
        rng, durations = make_rng(self.settings.seed, "timed"), []
        start_bytes = self.deployment.get_traffic()["users"]
        rows = rng.integers(len(self.graph), size=_TIMED_QUERY_COUNT)
        for node in self.owner.graph.get_node_ids(rows):
            start_time = time.perf_counter()
            self.client.query(node)
            durations.append(time.perf_counter() - start_time)
        size = (self.deployment.get_traffic()["users"] - start_bytes) / _TIMED_QUERY_COUNT
        return {"query_seconds": median(durations), "query_bytes": round(size)}

    def _wait_for_pool(self) -> None:
        deadline = time.monotonic() + _POOL_TIMEOUT_SECONDS
        while not self.client.get_status().pool_is_full:
            has_exited = self.deployment.processes["dealer"].poll() is not None
            if has_exited or time.monotonic() > deadline:
                raise GraphwardError("The dealer did not fill the key pool; it may lack memory.")
            time.sleep(0.05)

    def _compare_with_plaintext(self, priority_nodes: list[int]) -> PlaintextComparison:
        """Compare private answers with the integer reference and with the floating-point model."""
        graph = self.owner.graph
        order = make_rng(self.settings.seed, "checked").permutation(len(graph))
        order = order[np.argsort(~np.isin(order, priority_nodes), kind="stable")]
        nodes = order[: self.settings.check]
        answer = self.client.query(graph.get_node_ids(nodes))
        manifest = self.client.get_status().manifest
        assert manifest.graph and manifest.model
        logits = compute_reference_logits(graph, self.weights, manifest.graph, manifest.model)
        node_graph = NodeGraph.from_arrays(graph.adjacency, graph.features)
        expected = self.model.probabilities(node_graph)[nodes]
        is_exact, error = np.array_equal(answer.labels, logits[nodes].argmax(axis=1)), None
        if answer.logits is not None:
            is_exact &= np.array_equal(answer.logits, logits[nodes])
            error = abs(answer.probabilities - expected).max()
        agreement = (answer.labels == expected.argmax(axis=1)).mean()
        return PlaintextComparison(
            nodes=len(nodes), agreement=agreement, bit_exact=is_exact, probability_error=error
        )


def _address_by_id(edits: list[Edit], graph: NodeGraph) -> list[Edit]:
    """Replace the rows of `graph` in `edits` with its ids, and give each added node a new id."""
    new_rows = sparse.csr_array((len(edits), graph.features.shape[1]), dtype=np.float32)
    names = [normalize_id(node) for node in graph.with_nodes(new_rows).ids.tolist()]
    new_names = iter(names[len(graph) :])
    return [
        edit._replace(nodes=tuple(names[int(node)] for node in edit.nodes))
        if edit.nodes
        else edit._replace(node_id=next(new_names))
        for edit in edits
    ]


def generate_random_edits(
    graph: PlaintextGraph, count: int, capacity: int, rng: np.random.Generator
) -> list[Edit]:
    """Return `count` edits. New feature rows copy existing ones, so that they stay in range."""
    sources, targets = graph.adjacency.nonzero()
    edits, size, flipped = list[Edit](), len(graph), set[frozenset[int]]()

    def flip_edge(u: int, v: int) -> None:
        if u != v:
            exists = graph.has_edge(u, v) != (frozenset((u, v)) in flipped)
            edits.append(Edit("remove-edge" if exists else "add-edge", (u, v), {}))
            flipped.symmetric_difference_update({frozenset((u, v))})

    while len(edits) < count:
        u, v, kind = int(rng.integers(size)), int(rng.integers(size)), len(edits) % 4
        row = graph.features[[rng.integers(len(graph))]]
        features = dict(zip(row.indices.tolist(), row.data.tolist(), strict=True))
        if kind == 0 and size < capacity:
            edits.append(Edit("add-node", (), features))
            flip_edge(size, u)
            size += 1
        elif kind == 2 and len(sources):
            edge = rng.integers(len(sources))
            flip_edge(int(sources[edge]), int(targets[edge]))
        elif kind == 3:
            edits.append(Edit("set-features", (u,), features))
        else:
            flip_edge(u, v)
    return edits[:count]
