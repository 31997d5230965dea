"""The Jaccard and low-rank edge filters."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward import GraphwardError
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.defenses.preprocessing.filters import Jaccard, LowRank
from tests.graph_support import make_two_communities


def test_jaccard_matches_manual_example():
    features = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 0], [0, 0, 0], [0, 0, 0]])
    graph = NodeGraph.from_arrays(np.eye(5, k=1), features)
    np.testing.assert_allclose(
        Jaccard().score_edges(graph, np.arange(4), np.arange(1, 5)), [1 / 3, 0, 0, 0]
    )
    assert Jaccard().filter_edges(graph).degrees.tolist() == [1, 1, 0, 0, 0]
    assert Jaccard(threshold=0).filter_edges(graph).edge_count == 4


@pytest.mark.parametrize("features", [None, -np.eye(3)])
def test_jaccard_rejects_missing_or_negative_features(features):
    with pytest.raises(GraphwardError, match="needs features"):
        Jaccard().filter_edges(NodeGraph.from_arrays(np.eye(3, k=1), features))


@given(st.integers(0, 1000), st.integers(1, 6))
def test_low_rank_matches_dense_svd(seed, rank):
    graph = make_synthetic_graph(30, 90, seed=seed)
    left, values, right = np.linalg.svd(graph.adjacency().toarray().astype(float))
    edges = graph.adjacency().nonzero()
    expected = (left[:, :rank] * values[:rank] @ right[:rank])[edges]
    np.testing.assert_allclose(LowRank(rank=rank).score_edges(graph, *edges), expected, atol=1e-3)


def test_low_rank_removes_bridge():
    graph = make_two_communities()
    filtered = LowRank(rank=2, threshold=0.5).filter_edges(graph)
    assert filtered.edge_count == graph.edge_count - 1 and 20 not in filtered.get_neighbors(0)
    assert LowRank(rank=41).filter_edges(graph).edge_count == graph.edge_count
