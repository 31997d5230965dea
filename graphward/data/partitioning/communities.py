"""A graph's communities by the Louvain method (Blondel et al., 2008).

NetworkX's is about a hundred times slower, and a release of it could move a stored run's split.
"""

import numpy as np
from numba import njit
from numpy import ndarray
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from graphward.data.nodes.graph import NodeGraph


def find_louvain_communities(graph: NodeGraph, rng: np.random.Generator) -> ndarray:
    adjacency, communities = graph.adjacency().astype(float), np.arange(len(graph))
    while True:
        node_count = adjacency.shape[0]
        indptr, indices = adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64)
        order = rng.permutation(node_count)
        assignment = _move_nodes(indptr, indices, adjacency.data, adjacency.sum(axis=1), order)
        distinct, merged = np.unique(assignment, return_inverse=True)
        if len(distinct) == node_count:
            return communities
        membership = sparse.csr_array((np.ones(node_count), (np.arange(node_count), merged)))
        adjacency = (membership.T @ adjacency @ membership).tocsr().sorted_indices()
        communities = merged[communities]


def split_large_communities(max_size: int, groups: ndarray, graph: NodeGraph) -> ndarray:
    """Split groups of over `max_size` nodes in breadth-first order, to keep neighbors together."""
    order = reverse_cuthill_mckee(graph.adjacency(), symmetric_mode=True)
    order = order[np.argsort(groups[order], kind="stable")]
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(order)) - groups[order].searchsorted(groups[order])
    return groups + len(groups) * (ranks // max_size)


@njit(cache=True)
def _move_nodes(
    indptr: ndarray, indices: ndarray, weights: ndarray, strengths: ndarray, order: ndarray
) -> ndarray:
    """Move each node to the neighboring community that adds most modularity, until none moves."""
    node_count, total_strength = len(order), max(strengths.sum(), 1.0)
    community, totals = np.arange(node_count), strengths.copy()
    community_weights = np.zeros(node_count)
    is_stale, moved = np.ones(node_count, np.bool_), True
    while moved:
        moved = False
        for node in order:
            if not is_stale[node]:
                continue
            neighbors, previous = indices[indptr[node] : indptr[node + 1]], community[node]
            for offset, neighbor in enumerate(neighbors):
                if neighbor != node:
                    community_weights[community[neighbor]] += weights[indptr[node] + offset]
            totals[previous] -= strengths[node]
            best = previous
            for neighbor in neighbors:
                candidate = community[neighbor]
                # Both sides are integers, so rounding cannot make the loop endless.
                degree_penalty = (totals[candidate] - totals[best]) * strengths[node]
                if (
                    community_weights[candidate] - community_weights[best]
                ) * total_strength > degree_penalty:
                    best = candidate
            for neighbor in neighbors:
                community_weights[community[neighbor]] = 0
                is_stale[neighbor] |= best != previous
            community[node], is_stale[node], moved = best, False, moved or best != previous
            totals[best] += strengths[node]
    return community
