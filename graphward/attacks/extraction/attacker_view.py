"""The part of the graph that the attacker observes: Attack-0 of Wu et al. (AsiaCCS 2022)."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from graphward.core.rng import make_rng
from graphward.data.dataset import UNLABELED
from graphward.data.nodes.graph import NodeGraph, scale_features, select_scaling

_FIRST_HOP_WEIGHT = 0.8


def sample_pool(node_count: int, size: int, seed: int) -> np.ndarray:
    return np.sort(make_rng(seed, "attack pool").choice(node_count, size, replace=False))


def add_neighbors(graph: NodeGraph, nodes: np.ndarray) -> np.ndarray:
    return np.union1d(nodes, graph.adjacency()[nodes].indices)


class AttackerView:
    """The pool's features, and the edges among the pool and its neighbors. It holds no label.

    The features of `self.graph` are already scaled, and synthetic outside the pool. `self.pool`
    holds the rows of `self.graph` that may be queried.
    """

    def __init__(self, graph: NodeGraph, pool: np.ndarray, classes: tuple[str, ...]) -> None:
        visible = add_neighbors(graph, pool)
        subgraph, features = graph.subgraph(visible), graph.features[pool]
        self.pool, self.scaling = np.searchsorted(visible, pool), select_scaling(features)
        weights = build_synthesis_matrix(subgraph.adjacency(), self.pool)
        features = (weights @ scale_features(features, self.scaling)).astype(np.float32)
        labels = np.full(len(subgraph), UNLABELED)
        subgraph = replace(subgraph, features=features, labels=labels, classes=classes, split=None)
        self.graph, self.class_count = subgraph, len(classes)

    @cached_property
    def normalized_adjacency(self) -> sparse.csr_array:
        return normalize_adjacency(self.graph)

    @cached_property
    def pool_features(self) -> sparse.csr_array:
        return self.graph.features[self.pool].astype(np.float64)

    def propagate(self, values: np.ndarray, hops: int) -> np.ndarray:
        for _ in range(hops):
            values = self.normalized_adjacency @ values
        return values


def normalize_adjacency(graph: NodeGraph) -> sparse.csr_array:
    """Return a GCN's Â = D^-1/2 (A + I) D^-1/2."""
    scales = sparse.diags_array((graph.degrees + 1) ** -0.5, dtype=np.float32)
    with_loops = graph.adjacency() + sparse.eye_array(len(graph), dtype=np.float32)
    return (scales @ with_loops @ scales).tocsr()


def build_synthesis_matrix(adjacency: sparse.csr_array, pool: np.ndarray) -> sparse.csr_array:
    """Return each node's features as weights on the pool's. A node outside the pool has

    x = 0.8 Σ x_p / sqrt(|N1| deg p) + 0.2 Σ x_q / sqrt(|N2| deg2 q),

    where p runs over N1, its pool neighbors, and q over N2, their other pool neighbors.
    deg2 counts the nodes two steps from q in the visible graph, q included.
    """
    pool_rows = adjacency[pool]
    outside_mask = np.ones(adjacency.shape[0], np.float32)
    outside_mask[pool] = 0
    first_hop = sparse.diags_array(outside_mask) @ pool_rows.T
    second_hop = _subtract_support(first_hop @ pool_rows[:, pool], first_hop)
    second_degrees = _subtract_support(pool_rows @ adjacency, pool_rows).sum(axis=1)
    return sparse.csr_array(
        sparse.eye_array(adjacency.shape[0], dtype=np.float32, format="csr")[:, pool]
        + _FIRST_HOP_WEIGHT * _normalize_weights(first_hop, pool_rows.sum(axis=1))
        + (1 - _FIRST_HOP_WEIGHT) * _normalize_weights(second_hop, second_degrees)
    )


def _subtract_support(walks: sparse.sparray, excluded: sparse.sparray) -> sparse.csr_array:
    """Return ones where `walks` is nonzero and `excluded` is zero."""
    return sparse.csr_array(walks.sign() > excluded, dtype=np.float32)


def _normalize_weights(members: sparse.sparray, degrees: np.ndarray) -> sparse.sparray:
    row_scales = sparse.diags_array(np.maximum(members.sum(axis=1), 1) ** -0.5)
    return row_scales @ members @ sparse.diags_array(np.maximum(degrees, 1) ** -0.5)
