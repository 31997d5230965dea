import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.defenses.aggregation.probes import inject_graph_probes, inject_node_probes
from tests.support import get_edge_sets, make_random_graphs


@given(st.integers(0, 10**6))
def test_graph_probes_change_only_masked_graphs(seed):
    graphs, mask = make_random_graphs(seed, count=40), np.arange(40) % 2 > 0
    triggered = inject_graph_probes(graphs, mask, np.random.default_rng(seed))
    changed = np.array(
        [a != b for a, b in zip(get_edge_sets(graphs), get_edge_sets(triggered), strict=True)]
    )
    assert changed[mask].any()
    assert not changed[~mask].any()
    assert sum(map(len, get_edge_sets(triggered))) == triggered.edge_count  # none joins two graphs
    clean_nodes = graphs.get_node_indices(np.flatnonzero(~mask))
    np.testing.assert_array_equal(
        triggered.node_labels[clean_nodes], graphs.node_labels[clean_nodes]
    )


SMALL = make_synthetic_graph(200, 500, features=40, classes=3)


def test_node_probes_attach_only_to_masked_nodes():
    nodes, mask = Nodes.from_graph(SMALL), np.arange(200) % 3 == 0
    triggered = inject_node_probes(nodes, mask, np.random.default_rng(0))
    assert ((triggered.graph.degrees[:200] > SMALL.degrees) == mask).all()
    assert (triggered.labels == nodes.labels).all()
