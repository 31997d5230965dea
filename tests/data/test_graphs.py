import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphward.data.graphs import Graphs, get_edge_permutation, pack_edges
from tests.support import get_edge_sets, make_random_graphs

seeds = st.integers(0, 10**6)


def test_edges_become_undirected_and_simple():
    graphs = Graphs.from_edges(
        sizes=np.array([3, 1]),
        sources=np.array([0, 1, 0, 2, 2]),
        targets=np.array([1, 0, 1, 2, 1]),
        labels=np.array([0, 1]),
    )
    assert graphs.indptr.tolist() == [0, 1, 3, 4, 4]
    assert graphs.indices.tolist() == [1, 0, 2, 1]


@given(seeds, st.lists(st.integers(0, 11), max_size=20))
def test_take_gathers_graphs(seed, indices):
    graphs = make_random_graphs(seed)
    actual = graphs.take(np.array(indices, int))
    assert get_edge_sets(actual) == [get_edge_sets(graphs)[index] for index in indices]
    assert actual.labels.tolist() == graphs.labels[indices].tolist()
    labels = np.split(graphs.node_labels, graphs.offsets[1:-1])
    assert actual.node_labels.tolist() == [x for index in indices for x in labels[index]]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5))))
def test_edge_permutation_maps_entries_to_input_edges(edges):
    sources, targets = np.array(edges, int).reshape(-1, 2).T
    indptr, indices = pack_edges(sources, targets, 6)
    entries = zip(np.repeat(range(6), np.diff(indptr)), indices, strict=True)
    expected = [edges.index(edge if edge in edges else edge[::-1]) for edge in entries]
    assert get_edge_permutation(sources, targets).tolist() == expected
