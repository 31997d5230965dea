import tracemalloc

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward.attacks.backdoor.placement import select_nodes
from graphward.attacks.backdoor.triggers import Trigger, inject_triggers
from graphward.data.graphs import Graphs
from graphward.models.ops.kernels.triangles import count_common_neighbors
from tests.support import get_edge_sets, make_random_graphs


def test_random_placement_is_uniform():
    graphs = make_random_graphs(0, count=3000, smallest=6, largest=6)
    part = Trigger(size=2, edges=np.array([[0, 1]]), node_labels=np.array([99, 99]))
    triggered = inject_triggers(graphs, np.arange(3000), [part], np.random.default_rng(0))
    np.testing.assert_allclose(
        (triggered.node_labels == 99).reshape(-1, 6).mean(0), 1 / 3, atol=0.03
    )


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_common_neighbor_counts_equal_squared_adjacency(seed, density):
    sources, targets = (np.random.default_rng(seed).random((12, 12)) < density**2).nonzero()
    graphs = Graphs.from_edges(
        sizes=np.array([12]), sources=sources, targets=targets, labels=np.zeros(1)
    )
    adjacency = np.zeros((12, 12), int)
    adjacency[np.repeat(np.arange(12), graphs.degrees), graphs.indices] = 1
    expected = (adjacency @ adjacency)[adjacency > 0]
    assert count_common_neighbors(graphs.indptr, graphs.indices).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("placement", "expected"), [("cluster", {0, 7, 8}), ("degree", {0, 7, 8}), ("random", None)]
)
def test_placement_memory_is_linear_on_star(placement, expected):
    def select_in_star(leaf_count):
        star_with_triangle = Graphs.from_edges(
            sizes=np.array([leaf_count + 1]),
            sources=np.append(np.zeros(leaf_count, int), 7),
            targets=np.append(np.arange(1, leaf_count + 1), 8),
            labels=np.zeros(1),
        )
        rng = np.random.default_rng(0)
        return set(select_nodes(star_with_triangle, np.array([0]), 3, placement, rng)[0].tolist())

    select_in_star(10)  # imports and compiles
    tracemalloc.start()
    selected = select_in_star(20_000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6
    assert len(selected) == 3 and expected in (None, selected)


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_placement_follows_degree_or_cluster(seed, count):
    graphs, indices = make_random_graphs(seed, count=5, smallest=5), np.array([3, 1])
    rng, edges = np.random.default_rng(seed), get_edge_sets(graphs)
    rows = [
        select_nodes(graphs, indices, count, placement, rng) for placement in ("degree", "cluster")
    ]
    for index, hubs, cluster in zip(indices, *rows, strict=True):
        graph, first = nx.empty_graph(int(graphs.sizes[index])), graphs.offsets[index]
        graph.add_edges_from(edges[index])
        hubs, cluster = (hubs - first).tolist(), (cluster - first).tolist()
        assert len(set(hubs)) == len(set(cluster)) == count
        degrees = sorted(dict(graph.degree).values(), reverse=True)
        assert [graph.degree[node] for node in hubs] == degrees[:count]
        assert nx.clustering(graph, cluster[0]) == max(nx.clustering(graph).values())
        hops = nx.shortest_path_length(graph, cluster[0])
        assert [hops[node] for node in cluster if node in hops] == sorted(hops.values())[:count]
