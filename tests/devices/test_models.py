"""Models give the same outputs and gradients on a second device as on the CPU."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from graphward.core.plugins import Plugin
from graphward.defenses.forensics.graphs.soft import SoftGraphs
from graphward.models.adapters.custom import resolve_custom_spec
from graphward.models.registry import build_model
from tests.plugin_support import PYG_MODEL, write_plugin
from tests.support import make_random_graphs, make_spec

GRAPHS = make_random_graphs(0)
RECURRENT_MODEL = """
from torch_geometric.nn import GCNConv, Set2Set
class Custom(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.embedding, self.convolution = nn.Embedding(6, 8), GCNConv(8, 8)
        self.readout, self.head = Set2Set(8, 1), nn.Linear(16, out_channels)
    def forward(self, x, edge_index, batch):
        return self.head(self.readout(self.convolution(self.embedding(x), edge_index), batch))
"""


def build_custom_model(reference, features="labels"):
    spec = resolve_custom_spec(
        make_spec(GRAPHS, "custom", features), Plugin.load(reference, "model")
    )
    return build_model(spec)


def assert_same_edge_gradients(model, device):
    results = []
    for module in (model.eval(), deepcopy(model).to(device)):
        soft = SoftGraphs.from_graphs(GRAPHS, model.spec.features)
        weights = np.random.default_rng(0).uniform(-0.3, 1, len(soft.edge_weights)).clip(min=0)
        soft.edge_weights.copy_(torch.from_numpy(weights)).requires_grad_()
        logits = soft.compute_logits(module)
        results.append((logits, torch.autograd.grad(logits.square().sum(), soft.edge_weights)))
    assert results[0][1][0].any()
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "layer, features",
    [
        ("gcn", "degrees"),
        ("gat", "labels"),
        ("sage", "attributes"),
        ("gin", "labels"),
        ("gine", "labels"),
    ],
)
def test_edge_gradients_match_cpu(device, layer, features):
    assert_same_edge_gradients(build_model(make_spec(GRAPHS, layer, features)), device)


def test_gat_gradient_of_absent_edge_matches_finite_difference():
    model = build_model(make_spec(GRAPHS, "gat")).eval()
    soft, step = SoftGraphs.from_graphs(GRAPHS, model.spec.features), 0.01
    soft.edge_weights[::4] = 0

    def compute_loss(weights):
        return replace(soft, edge_weights=weights).compute_logits(model).double().square().sum()

    loss = compute_loss(weights := soft.edge_weights.clone().requires_grad_())
    offsets = step * torch.eye(len(weights))[::4]
    expected = torch.stack([compute_loss(weights + offset) - loss for offset in offsets]) / step
    actual = torch.autograd.grad(loss, weights)[0][::4]
    assert expected.abs().max() > 2e-3
    torch.testing.assert_close(actual, expected.float(), atol=2e-4, rtol=0.1)


def test_edge_gradients_of_custom_models_match_cpu(device):
    assert_same_edge_gradients(build_custom_model(PYG_MODEL, "degrees"), device)
    assert_same_edge_gradients(build_custom_model(write_plugin(RECURRENT_MODEL)), device)


def test_dropout_of_custom_model_depends_only_on_seed(device):
    model = build_custom_model(PYG_MODEL).to(device).train()
    batch, outputs = model.collate(GRAPHS), []
    state = torch.cuda.default_generators[0].get_state()
    for seed in (0, 0, 1):
        with model.use_rng(np.random.default_rng(seed)):
            outputs.append(model(batch))
    torch.testing.assert_close(outputs[0], outputs[1])
    assert not torch.allclose(outputs[0], outputs[2], atol=1e-3)
    assert torch.equal(state, torch.cuda.default_generators[0].get_state())
