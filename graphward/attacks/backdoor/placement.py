"""Selection of the nodes that a trigger occupies in a graph."""

from typing import Literal

import numpy as np

from graphward.data.graphs import Graphs

Placement = Literal["random", "degree", "cluster"]


def select_nodes(
    graphs: Graphs, indices: np.ndarray, count: int, placement: Placement, rng: np.random.Generator
) -> np.ndarray:
    """Return a row of `count` distinct nodes for each graph in `indices`. Ties are random."""
    nodes, sizes = graphs.get_node_indices(indices), graphs.sizes[indices]
    starts = np.cumsum(sizes) - sizes
    if placement == "random":
        # The first steps of a Fisher-Yates shuffle, in all graphs at once.
        for step in range(count):
            left, right = starts + step, starts + rng.integers(step, sizes)
            nodes[left], nodes[right] = nodes[right], nodes[left]
    elif len(indices):
        selected = graphs.take(indices)
        by_degree = placement == "degree"
        ranks = -selected.degrees if by_degree else _compute_cluster_distances(selected, rng)
        nodes = nodes[sort_nodes_by_rank(selected, ranks, rng)]
    return nodes[starts[:, None] + np.arange(count)]


def sort_nodes_by_rank(graphs: Graphs, ranks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    graph_ids = np.repeat(np.arange(len(graphs)), graphs.sizes)
    return np.lexsort((rng.random(len(ranks)), ranks, graph_ids))


def _compute_cluster_distances(graphs: Graphs, rng: np.random.Generator) -> np.ndarray:
    """Return each node's distance from its graph's node of highest clustering coefficient."""
    from scipy.sparse import csgraph, csr_array  # slow to import, and rarely needed

    from graphward.models.ops.kernels.triangles import count_common_neighbors

    shape, degrees = (graphs.node_count,) * 2, graphs.degrees
    adjacency = csr_array((np.ones(len(graphs.indices)), graphs.indices, graphs.indptr), shape)
    triangle_counts = count_common_neighbors(graphs.indptr, graphs.indices)
    triplet_counts = csr_array((triangle_counts, graphs.indices, graphs.indptr), shape).sum(axis=1)
    # Most molecules have no triangle, and there any node with neighbors is valid.
    clustering = np.where(degrees > 0, triplet_counts / (degrees * (degrees - 1)).clip(1), -1)
    centers = sort_nodes_by_rank(graphs, -clustering, rng)[graphs.offsets[:-1]]
    return csgraph.dijkstra(adjacency, indices=centers, unweighted=True, min_only=True)
