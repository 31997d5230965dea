"""A generated graph shaped like ogbn-arxiv, for the benchmarks of attacks at scale."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph

NODE_COUNT, EDGES_PER_NODE, CLASS_COUNT, FEATURE_COUNT = 170_000, 7.07, 40, 128
_HOMOPHILY, _CLASS_SIGNAL = 0.55, 0.1


def make_hub_graph(node_count: int = NODE_COUNT) -> NodeGraph:
    """Return a graph with power-law degrees, and Gaussian features around each class's mean."""
    rng, edge_count = make_rng(0, "hub graph"), round(EDGES_PER_NODE * node_count)
    labels = rng.integers(CLASS_COUNT, size=node_count)
    # Node weights are proportional to rank^-0.5, so the degree distribution has exponent 3.
    weights = (rng.permutation(node_count) + 1.0) ** -0.5
    order = labels.argsort(kind="stable")
    cumulative = np.concatenate([[0], weights[order].cumsum()])
    class_bounds = cumulative[labels[order].searchsorted(np.arange(CLASS_COUNT + 1))]

    def sample_nodes(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return order[cumulative.searchsorted(rng.uniform(low, high), "right") - 1]

    total = np.full(edge_count, cumulative[-1])
    sources = sample_nodes(0 * total, total)
    is_same_class = rng.random(edge_count) < _HOMOPHILY
    targets = sample_nodes(
        np.where(is_same_class, class_bounds[labels[sources]], 0),
        np.where(is_same_class, class_bounds[labels[sources] + 1], total),
    )
    adjacency = sparse.coo_array((np.ones(edge_count, bool), (sources, targets)), (node_count,) * 2)
    features = rng.standard_normal((node_count, FEATURE_COUNT), np.float32)
    features += (
        _CLASS_SIGNAL * rng.standard_normal((CLASS_COUNT, FEATURE_COUNT), np.float32)[labels]
    )
    graph = NodeGraph.from_arrays(adjacency.tocsr(), features, labels)
    return replace(graph, notes=())
