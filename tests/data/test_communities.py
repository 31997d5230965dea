import networkx as nx
import numpy as np
import pytest

from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.data.partitioning.communities import (
    find_louvain_communities,
    split_large_communities,
)


@pytest.mark.parametrize("seed", range(3))
def test_louvain_modularity_matches_networkx(seed):
    graph = make_synthetic_graph(400, 700, seed=seed)
    communities, reference = (
        find_louvain_communities(graph, np.random.default_rng(seed)),
        nx.Graph(graph.adjacency()),
    )
    actual = nx.community.modularity(
        reference, [np.flatnonzero(communities == community) for community in set(communities)]
    )
    expected = nx.community.modularity(
        reference, nx.community.louvain_communities(reference, seed=seed)
    )
    assert actual > expected - 0.025
    pieces = split_large_communities(10, communities, graph)
    assert np.unique(pieces, return_counts=True)[1].max() == 10
    assert len(set(zip(pieces, communities, strict=True))) == len(set(pieces))
