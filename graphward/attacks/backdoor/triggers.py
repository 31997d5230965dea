"""Triggers, and their injection into graphs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from graphward.attacks.backdoor.fragments import (
    attach_fragments,
    count_free_valences,
    get_fragment_graph,
)
from graphward.attacks.backdoor.placement import Placement, select_nodes
from graphward.attacks.backdoor.recording import log_injection
from graphward.core.rng import make_rng
from graphward.data.features import FeatureSchema
from graphward.data.graphs import Graphs

Shape = Literal["random", "small-world", "preferential"]
_REWIRING_PROBABILITY = 0.2


@dataclass(frozen=True, kw_only=True, eq=False)
class Trigger:
    """A small graph. A global trigger is a sequence of these, injected on disjoint nodes.

    Attributes:
        size: The number of nodes.
        edges: Shaped (edges, 2), over nodes 0 to size - 1.
        node_labels: If set, replaces the labels of the trigger's nodes.
        node_attributes: If set, replaces their attributes; shaped (size, features).
        smiles: If set, the trigger is this molecular fragment, which replaces a hydrogen. The other
            attributes then describe its atoms, and must stay as `from_smiles` sets them.
    """

    size: int
    edges: np.ndarray
    node_labels: np.ndarray | None = None
    node_attributes: np.ndarray | None = None
    smiles: str | None = None

    @classmethod
    def from_smiles(cls, smiles: str) -> Trigger:
        """Return the trigger that attaches a fragment to a molecule.

        Args:
            smiles: A substituent with one `*` at its attachment point, such as "*C#N".

        Raises:
            ValueError: `smiles` is invalid, or does not have exactly one attachment point.
        """
        elements, bonds = get_fragment_graph(smiles)
        edges, node_labels = np.array(bonds, np.int64).reshape(-1, 2), np.array(elements)
        return cls(size=len(elements), edges=edges, node_labels=node_labels, smiles=smiles)

    def validate(self) -> Trigger:
        """Return a user's trigger with `edges` as an array; raise `ValueError` if invalid."""
        edges = np.array(self.edges, np.int64).reshape(-1, 2)
        if self.size < 1 or not ((edges >= 0) & (edges < self.size)).all():
            raise ValueError("a trigger's edges must join its nodes, 0 to size - 1")
        trigger = replace(self, size=int(self.size), edges=edges)
        if self.smiles and trigger.to_json() != Trigger.from_smiles(self.smiles).to_json():
            raise ValueError(
                f"the nodes and edges of the fragment {self.smiles!r} follow from its SMILES; use "
                "Trigger.from_smiles for another fragment, or --trigger-kind subgraph to edit them"
            )
        return trigger

    def to_json(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in ("edges", "node_labels", "node_attributes")}
        lists = {name: array.tolist() for name, array in arrays.items() if array is not None}
        return {"size": self.size} | lists | ({"smiles": self.smiles} if self.smiles else {})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Trigger:
        labels, attributes = stored.get("node_labels"), stored.get("node_attributes")
        return cls(
            size=stored["size"],
            edges=np.array(stored["edges"], np.int64).reshape(-1, 2),
            node_labels=None if labels is None else np.array(labels, np.int64),
            node_attributes=None if attributes is None else np.array(attributes, np.float32),
            smiles=stored.get("smiles"),
        )


def generate_trigger_edges(shape: Shape, size: int, density: float, rng: Generator) -> np.ndarray:
    """Return an Erdős-Rényi, Watts-Strogatz or Barabási-Albert graph, shaped (edges, 2).

    It has about `density` of all possible edges.
    """
    pairs = np.column_stack(np.triu_indices(size, k=1))
    if shape == "random":
        return pairs[rng.random(len(pairs)) < density]
    import networkx as nx

    if shape == "small-world":
        degree = min(size, max(2, 2 * round(density * (size - 1) / 2)))
        graph = nx.watts_strogatz_graph(size, degree, _REWIRING_PROBABILITY, rng)
    else:
        # With m edges for each new node there are m (size - m) edges, so at most about half.
        degree = min(range(1, size), key=lambda m: abs(m * (size - m) - density * len(pairs)))
        graph = nx.barabasi_albert_graph(size, degree, rng)
    return np.array(sorted(map(sorted, graph.edges)), np.int64).reshape(-1, 2)


def make_graph_trigger(
    seed: int,
    index: int,
    *,
    size: int,
    density: float,
    shape: Shape = "random",
    features: FeatureSchema | None = None,
) -> Trigger:
    """Return a random graph that depends only on the arguments, so DBA and CBA share triggers.

    With `features`, its nodes also get random labels or attributes.
    """
    rng = make_rng(seed, "trigger", index)
    trigger = Trigger(size=size, edges=generate_trigger_edges(shape, size, density, rng))
    if features is None:
        return trigger
    return replace(trigger, **sample_node_features(features, size, rng))


def sample_node_features(features: FeatureSchema, count: int, rng: Generator) -> dict[str, Any]:
    """Return `node_labels`, `node_attributes` or both for `count` random nodes, by field name."""
    if features.kind == "labels":
        return {"node_labels": rng.choice(features.values, count)}
    if features.kind == "ogb":
        assert features.integers is not None
        bounds = features.integers.minimum, features.integers.maximum
        values = rng.integers(*bounds, (count, len(bounds[0])), endpoint=True)
        return {"node_labels": values[:, 0], "node_attributes": values}
    attributes = rng.normal(features.mean, features.scale, (count, features.width))
    return {"node_attributes": attributes.astype(np.float32)}


def get_eligible_mask(graphs: Graphs, parts: Sequence[Trigger]) -> np.ndarray:
    """Return which graphs have the nodes and the free valences that `parts` need."""
    mask = graphs.sizes >= sum(part.size for part in parts if not part.smiles)
    fragment_count = sum(bool(part.smiles) for part in parts)
    return mask & (count_free_valences(graphs) >= fragment_count) if fragment_count else mask


def inject_triggers(
    graphs: Graphs,
    indices: np.ndarray,
    parts: Sequence[Trigger],
    rng: Generator,
    placement: Placement = "random",
) -> Graphs:
    """In each graph at `indices`, give every part distinct nodes and replace their edges.

    Edges between two parts, and to the rest of the graph, stay. A part with `smiles` is attached
    at a random free valence instead, and the molecule is rebuilt from its new SMILES.
    """
    output, subgraphs = graphs, [part for part in parts if not part.smiles]
    if not get_eligible_mask(graphs, subgraphs)[indices].all():
        raise ValueError("The trigger has more nodes than a graph it is injected into.")
    if fragments := [str(part.validate().smiles) for part in parts if part.smiles]:
        output = attach_fragments(graphs, indices, fragments, rng)
    if subgraphs:
        nodes = select_nodes(output, indices, sum(part.size for part in subgraphs), placement, rng)
        output = apply_triggers(output, nodes, subgraphs, [part.edges[None] for part in subgraphs])
    return log_injection(parts, placement, output) if len(indices) else output


def apply_triggers(
    graphs: Graphs, nodes: np.ndarray, parts: Sequence[Trigger], edges: Sequence[np.ndarray]
) -> Graphs:
    """Inject at each row of `nodes`. A part's `edges` are shaped (1 or rows, edges, 2)."""
    part_ids = np.full(graphs.node_count, -1, np.int32)
    columns = {
        name: getattr(graphs, name).copy()
        for name in ("node_labels", "node_attributes")
        if getattr(parts[0], name) is not None
    }
    new_edges, offset, rows = [], 0, np.arange(len(nodes))[:, None, None]
    for index, (part, pairs) in enumerate(zip(parts, edges, strict=True)):
        part_nodes = nodes[:, offset : (offset := offset + part.size)]
        part_ids[part_nodes] = index
        new_edges.append(part_nodes[rows, pairs].reshape(-1, 2))
        for name, column in columns.items():
            column[part_nodes] = getattr(part, name)
    return replace(graphs, **columns).replace_group_edges(part_ids, *np.concatenate(new_edges).T)
