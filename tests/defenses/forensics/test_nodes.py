"""The node model adapter."""

import numpy as np
import pytest

from graphward.attacks.backdoor.nodes import attach, attach_isolated, make_node_trigger
from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.profile import FeatureProfile
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.defenses.forensics.nodes.adapter import NodeAdapter
from graphward.defenses.forensics.nodes.inputs import Attachment, NodeInputs
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.spec import NodeSpec


@pytest.mark.parametrize(
    ("layer", "depth"), [("gcn", 1), ("gcn", 3), ("gat", 2), ("sage", 2), ("gin", 2), ("cln", 2)]
)
def test_logits_match_isolated_attachment(layer, depth):
    graph, rng = make_synthetic_graph(60, 70, seed=depth), np.random.default_rng(0)
    model = NodeClassifier(NodeSpec.from_graph(graph, layer, depth=depth))
    profile, rows = FeatureProfile.from_graph(graph), rng.integers(60, size=40)
    triggers = [
        [make_node_trigger(rng, profile, size=size) for size in sizes] for sizes in ([3, 1], [4])
    ]
    adapter, inputs = NodeAdapter(model, graph.classes), NodeInputs.from_graph(graph, rows)
    mixed = adapter.concatenate(
        [inputs, *(inputs.with_attachments(Attachment.from_triggers(group)) for group in triggers)]
    )
    isolated = [
        inputs,
        *(attach_isolated(Nodes.from_graph(graph, rows), group, depth) for group in triggers),
    ]
    expected = np.vstack([model.logits(nodes.graph, nodes.rows) for nodes in isolated])
    np.testing.assert_allclose(adapter.compute_logits(mixed), expected, atol=1e-5)

    one = mixed.take(np.array([45])).materialize_attachments()
    assert (one.graph.adjacency() != attach(graph, one.rows, triggers[0]).adjacency()).nnz == 0
