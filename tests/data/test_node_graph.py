import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphward import NodeGraph
from graphward.data.partitioning.nodes import make_random_split


@given(st.integers(0, 2**32))
def test_subgraph_preserves_ids_edges_and_features(seed):
    rng = np.random.default_rng(seed)
    graph = NodeGraph.from_arrays(
        rng.random((30, 30)) < 0.03, rng.random((30, 2)), np.arange(30) % 3
    )
    component = graph.largest_component()
    adjacency = graph.adjacency().toarray()
    np.testing.assert_array_equal(
        component.adjacency().toarray(), adjacency[np.ix_(component.ids, component.ids)]
    )
    np.testing.assert_array_equal(
        component.features.toarray(), graph.features.toarray()[component.ids]
    )
    assert sorted(np.concatenate(make_random_split(graph, seed))) == list(range(30))
