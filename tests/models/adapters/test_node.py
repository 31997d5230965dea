from pathlib import Path

import numpy as np
import pytest
import torch

from graphward import GraphwardError
from graphward.attacks.backdoor.nodes import attach, attach_isolated, make_node_trigger
from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.profile import FeatureProfile
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.data.partitioning.nodes import get_default_split
from graphward.models.adapters.construction import load_code
from graphward.models.files import encode_model
from graphward.models.node.loading import load_node_file
from graphward.models.node.locality import Locality
from graphward.models.node.spec import NodeSpec
from graphward.models.registry import build_model
from graphward.training.node_models import train_node_model
from graphward.training.node_training import NodeTrainingConfig
from tests.models.adapters.node_support import GRAPH, get_reference

SPLIT = get_default_split(GRAPH, 0)
TRIGGERS = [make_node_trigger(np.random.default_rng(0), FeatureProfile.from_graph(GRAPH))]


def make_spec(name):
    return NodeSpec.from_graph(GRAPH, get_reference(name), width=8)


def train_class(name, seeds=(0,), epochs=10):
    config = NodeTrainingConfig(epochs=epochs, learning_rate=0.05)
    return train_node_model(GRAPH, make_spec(name), SPLIT, seeds=seeds, training_config=config)


@pytest.mark.parametrize(
    ("name", "locality"),
    [
        ("pyg:Gcn", Locality(2, accepts_copies=True)),
        ("pyg:Sage", Locality(2, accepts_copies=True)),
        ("pyg:Gated", Locality(5)),
        ("pyg:GraphNormalized", Locality()),
        ("pyg:AlwaysDropping", None),
        ("dgl:Gcn", Locality(2)),
        ("dgl:MaxPooling", None),
    ],
)
def test_triggered_logits_equal_one_victim_at_a_time(name, locality):
    model = train_class(name)
    assert locality in (None, model.locality)
    hub = GRAPH.degrees.argmax()
    rows = np.r_[hub, GRAPH.get_neighbors(hub)[:6], hub, GRAPH.degrees.argmin(), 20:30]
    expected = [model.logits(attach(GRAPH, np.array([row]), TRIGGERS))[row] for row in rows]
    triggered = attach_isolated(Nodes.from_graph(GRAPH, rows), TRIGGERS, depth=0)
    np.testing.assert_allclose(model.logits(triggered), expected, atol=1e-4)
    subset = triggered.take(np.array([9, 1]))
    np.testing.assert_allclose(model.logits(subset), [expected[9], expected[1]], atol=1e-4)
    assert abs(model.logits(attach(GRAPH, rows, TRIGGERS), rows) - expected).max() > 1e-2


@pytest.mark.parametrize("name", ["pyg:Gcn", "pyg:Sage", "dgl:Gcn"])
def test_training_is_repeatable_and_file_holds_no_code(name):
    ensemble = train_class(name, seeds=[0, 1], epochs=30)
    torch.rand(1)
    model = train_class(name, seeds=[1], epochs=30)
    first, second = ensemble.logits(GRAPH)
    np.testing.assert_array_equal(second, model.logits(GRAPH))
    assert not np.allclose(first, second)
    assert (model.predict(GRAPH) == GRAPH.labels)[SPLIT.test].mean() > 0.6
    Path("model").write_bytes(content := encode_model(model))
    assert b".py" not in content
    assert b"forward" not in content
    loaded = load_node_file("model", get_reference(name), GRAPH)
    np.testing.assert_array_equal(loaded.logits(GRAPH), second)
    with pytest.raises(GraphwardError, match=r"holds no code.*--code FILE.py:"):
        load_node_file("model", None, GRAPH)
    with pytest.raises(GraphwardError, match="give the same class"):
        load_node_file("model", get_reference("pyg:Gated"), GRAPH)


def test_probabilities_are_converted_to_logits():
    actual, expected = (build_model(make_spec(name)) for name in ("pyg:Probabilities", "pyg:Gcn"))
    np.testing.assert_allclose(actual.probabilities(GRAPH), expected.probabilities(GRAPH), 1e-5)


def test_module_cannot_modify_cached_inputs():
    model, nodes = build_model(make_spec("pyg:Mutating")), Nodes.from_graph(GRAPH)
    np.testing.assert_array_equal(model.logits(nodes), model.logits(nodes))


def test_appended_features_have_gradients():
    model, graph = train_class("pyg:Gcn"), attach(GRAPH, np.array([5]), TRIGGERS)
    features = torch.tensor(TRIGGERS[0].node_attributes, requires_grad=True)
    logits = model.forward_graph(graph, features)
    np.testing.assert_allclose(logits.detach(), model.logits(graph), atol=1e-5)
    assert torch.autograd.grad(logits[5, 0], features)[0].any()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pyg:Pooling", r"Pooling returns \(1, 3\) for 17 nodes"),
        ("pyg:StoredEdges", "must accept any graph"),
    ],
)
def test_unusable_class_is_refused(name, message):
    with pytest.raises(GraphwardError, match=message):
        make_spec(name)


def test_foreign_weights_get_unscaled_features():
    reference = get_reference("pyg:Gcn")
    module = load_code(reference).target(30, 5, 3).eval()
    torch.save(module.state_dict(), "weights.pt")
    edge_index = torch.tensor(np.stack(GRAPH.adjacency().nonzero())).long()
    expected = module(torch.tensor(GRAPH.features.toarray()), edge_index).detach()
    model = load_node_file("weights.pt", reference, GRAPH)
    np.testing.assert_allclose(model.logits(GRAPH), expected, atol=1e-6)
    assert build_model(model.spec, seed=1).identity == model.identity
    Path("model").write_bytes(encode_model(model))
    loaded = load_node_file("model", reference, GRAPH)
    np.testing.assert_array_equal(loaded.logits(GRAPH), model.logits(GRAPH))
    narrow_graph = make_synthetic_graph(150, 250, features=20, classes=3, words=6)
    with pytest.raises(GraphwardError, match=r"'first.lin.weight' has shape \(5, 30\)"):
        load_node_file("weights.pt", reference, narrow_graph)
    with pytest.raises(GraphwardError, match="name its class with --code"):
        load_node_file("weights.pt", None, GRAPH)
