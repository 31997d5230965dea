from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward.attacks.backdoor.triggers import Trigger, inject_triggers, make_graph_trigger
from graphward.data.features import FeatureSchema
from tests.support import assert_same_graphs, get_edge_sets, make_random_graphs


def test_trigger_depends_on_seed_and_index():
    def get_edges(seed, index, density=0.8):
        return make_graph_trigger(seed, index, size=40, density=density).edges.tolist()

    assert get_edges(1, 0) == get_edges(1, 0)
    assert get_edges(1, 0) not in (get_edges(1, 1), get_edges(2, 0))
    assert abs(len(get_edges(1, 0)) / 780 - 0.8) < 0.05
    assert (len(get_edges(1, 0, 0)), len(get_edges(1, 0, 1))) == (0, 780)


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(2, 4), st.floats(0, 1))
def test_injection_replaces_edges_among_trigger_nodes(seed, count, size, density):
    graphs = make_random_graphs(seed, count=6, smallest=12, largest=16)
    # Unique labels reveal where each trigger node went.
    parts = [
        Trigger(
            size=size,
            edges=make_graph_trigger(seed, index, size=size, density=density).edges,
            node_labels=100 * (index + 1) + np.arange(size),
        )
        for index in range(count)
    ]
    triggered = inject_triggers(graphs, np.array([4, 1]), parts, np.random.default_rng(seed))
    assert_same_graphs(graphs, make_random_graphs(seed, count=6, smallest=12, largest=16))
    expected = get_edge_sets(graphs)
    for graph in (1, 4):
        labels = triggered.take(np.array([graph])).node_labels.tolist()
        for part in parts:
            nodes = [labels.index(label) for label in part.node_labels]
            expected[graph] -= set(combinations(sorted(nodes), 2))
            expected[graph] |= {tuple(sorted((nodes[a], nodes[b]))) for a, b in part.edges}
    assert get_edge_sets(triggered) == expected


def test_trigger_attributes_survive_json_and_injection():
    graphs = make_random_graphs(0, smallest=4)
    schema = FeatureSchema.fit("attributes", graphs)
    part = Trigger.from_json(make_graph_trigger(0, 0, size=3, density=0, features=schema).to_json())
    triggered = inject_triggers(graphs, np.array([0]), [part], np.random.default_rng(0))
    changed = (triggered.node_attributes != graphs.node_attributes).any(axis=1)
    assert sorted(triggered.node_attributes[changed].tolist()) == sorted(
        part.node_attributes.tolist()
    )


@pytest.mark.parametrize("shape", ["random", "small-world", "preferential"])
def test_trigger_shapes_have_requested_density(shape):
    edges, repeated = (
        make_graph_trigger(0, 0, size=40, density=0.2, shape=shape).edges for _ in range(2)
    )
    np.testing.assert_array_equal(edges, repeated)
    assert len(np.unique(edges, axis=0)) == len(edges) == pytest.approx(0.2 * 780, rel=0.15)
    assert (np.bincount(edges.ravel()).max() > 17) == (shape == "preferential")
    assert make_graph_trigger(0, 0, size=2, density=1, shape=shape).edges.tolist() == [[0, 1]]
