"""Measuring the `Locality` of a user's node classifier on a small graph."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.nodes.examples import Nodes, add_edges
from graphward.data.nodes.graph import NodeGraph
from graphward.models.node.base import NodeModel
from graphward.models.node.locality import MAX_COPY_DEPTH, Locality

_PATH_LENGTH, _MAX_RADIUS, _MAX_EXTRA_HOPS = 32, 12, 3
_NONZEROS_PER_ROW, _TOLERANCE = 8, 1e-5


def make_sample_graph(feature_count: int, path_length: int) -> NodeGraph:
    """Return a path from node 0 with irregular branches and triangles, and one isolated node."""
    rng, path = make_rng(0, "sample graph"), np.arange(path_length)
    anchors = rng.choice(path[:-1], path_length)
    branches, node_count = path_length + path, 2 * path_length + 1
    sources = np.concatenate([path[:-1], anchors, anchors[::3] + 1])
    targets = np.concatenate([path[1:], branches, branches[::3]])
    adjacency = sparse.coo_array((np.ones(len(sources)), (sources, targets)), (node_count,) * 2)
    rows = np.arange(node_count).repeat(_NONZEROS_PER_ROW)
    entries = rng.random(len(rows)), (rows, rng.integers(feature_count, size=len(rows)))
    return NodeGraph.from_arrays(adjacency, sparse.coo_array(entries, (node_count, feature_count)))


def measure_locality(model: NodeModel) -> Locality:
    """Return the cheapest `Locality` whose groups give the outputs of one victim at a time."""
    graph = make_sample_graph(model.spec.features, _PATH_LENGTH)
    if (depth := _trace_depth(model, graph)) > _MAX_RADIUS:
        return Locality()
    victims = Nodes.from_graph(graph, np.arange(_PATH_LENGTH))
    compute_logits = partial(_compute_triggered_logits, model, victims)
    expected = compute_logits(Locality())
    # The trace misses what passes through degrees or ignores NaN, so it is only a lower bound.
    radii = range(depth, depth + _MAX_EXTRA_HOPS + 1)
    candidates = [Locality(radius, True) for radius in radii if radius <= MAX_COPY_DEPTH]
    for locality in [*candidates, *map(Locality, radii)]:
        with suppress(GraphwardError):  # a module may reject a directed graph
            if abs(compute_logits(locality) - expected).max() <= _TOLERANCE * abs(expected).max():
                return locality
    return Locality()


def _trace_depth(model: NodeModel, graph: NodeGraph) -> int:
    """Return how many hops NaN features spread, which no small or zero weight can conceal."""
    features = graph.features.copy()
    features.data[: features.indptr[1]] = np.nan
    try:
        reached_mask = np.isnan(model.logits(replace(graph, features=features))).any(axis=1)
    except GraphwardError:
        return len(graph)
    distances = dijkstra(graph.adjacency(), indices=0).clip(max=len(graph))
    return int(distances[reached_mask].max(initial=0))


def _compute_triggered_logits(model: NodeModel, victims: Nodes, locality: Locality) -> np.ndarray:
    logits = np.empty((len(victims), len(model.spec.classes)))
    for indices, group in locality.isolate(victims):
        roots = len(group.graph) + 2 * np.arange(len(group))
        graph = group.graph.with_nodes(victims.graph.features[np.tile([-1, -2], len(group))])
        edges = np.column_stack([np.r_[group.rows, roots + 1], np.r_[roots, roots]])
        logits[indices] = model.logits(add_edges(graph, edges), group.rows)
    return logits
