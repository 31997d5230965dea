from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from graphward import NodeGraph
from graphward.attacks.backdoor.nodes import attach, attach_isolated, make_node_trigger
from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.profile import FeatureProfile
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.spec import NodeSpec

GRAPH = make_synthetic_graph(60, 130, features=40, classes=3, words=5)


PARTS = [
    make_node_trigger(np.random.default_rng(size), FeatureProfile.from_graph(GRAPH), size=size)
    for size in (3, 4)
]


def test_attach_adds_one_edge_per_trigger():
    extended = attach(GRAPH, np.array([7, 2]), PARTS)
    adjacency = extended.adjacency().toarray()
    assert len(extended) == 60 + 2 * 7 and (adjacency == adjacency.T).all()
    assert (adjacency[:60, :60] == GRAPH.adjacency().toarray()).all()
    assert np.argwhere(adjacency[:60, 60:]).tolist() == [[2, 7], [2, 10], [7, 0], [7, 3]]
    assert np.argwhere(np.triu(adjacency[70:, 70:])).tolist() == PARTS[1].edges.tolist()
    assert (extended.features[70:].toarray() == PARTS[1].node_attributes).all()
    assert (extended.labels[60:] == -1).all()


def test_attach_keeps_text_ids_sorted():
    named = replace(GRAPH, ids=np.array([f"n{index:02}" for index in range(60)], object))
    extended = attach(named, np.arange(12), PARTS)
    assert (extended.find(extended.ids) == np.arange(len(extended))).all()


@pytest.mark.parametrize(
    ("layer", "depth"), [("gcn", 1), ("gcn", 2), ("gcn", 3), ("gcn", 4), ("sage", 3), ("gat", 2)]
)
def test_isolated_victims_match_single_victim_logits(layer, depth):
    model = NodeClassifier(NodeSpec.from_graph(GRAPH, layer, depth=depth))
    victims = np.random.default_rng(0).integers(0, 60, 25)
    isolated = attach_isolated(Nodes.from_graph(GRAPH, victims), PARTS, depth)
    expected = [
        model.logits(attach(GRAPH, victim, PARTS), victim)[0] for victim in victims[:, None]
    ]
    assert np.allclose(model.logits(isolated.graph, isolated.rows), expected, atol=1e-6)
    shared = model.logits(attach(GRAPH, victims, PARTS), victims)
    assert not np.allclose(shared, expected, atol=1e-4)


def test_victim_count_is_limited_near_hub():
    star = NodeGraph.from_arrays(nx.adjacency_matrix(nx.star_graph(20_000)), labels=[0] * 20_001)
    leaves = Nodes.from_graph(star, np.arange(1, 20_001))
    indices = leaves.sample_within_edge_budget(2, np.random.default_rng(0))
    assert (
        len(indices) > 100
        and len(leaves.take(indices).isolate_neighborhoods(2).graph.indices) < 5_100_000
    )
