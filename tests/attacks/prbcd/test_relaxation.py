"""Relaxed flips against the unmodified models, and their gradients against finite differences."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphward import GraphwardError, NodeGraph
from graphward.data.nodes.pairs import encode_pairs, flip_edges, list_edge_keys
from graphward.models.adapters.node import CustomNodeClassifier
from graphward.models.adapters.node_relaxed import relax_model
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.spec import NodeSpec
from tests.models.adapters.node_support import GRAPH, get_reference

REMOVALS = list_edge_keys(GRAPH)[::25]
ADDITIONS = np.setdiff1d(encode_pairs(np.arange(12), np.arange(70, 82)), list_edge_keys(GRAPH))
KEYS = np.union1d(REMOVALS, ADDITIONS)


def build_model(name):
    if name.islower():
        return NodeClassifier(NodeSpec.from_graph(GRAPH, name))
    reference = get_reference("pyg:Gcn")
    if name != "Gcn":
        reference = f"{Path(__file__).parent}/pyg_classes.py:{name}"
    return CustomNodeClassifier(NodeSpec.from_graph(GRAPH, reference))


@given(st.integers(0, 2**32), st.sampled_from([0, 0.3, 1]), st.sampled_from([0, 0.3, 1]))
def test_flip_edges_matches_dense_toggle(seed, density, flip_rate):
    rng = np.random.default_rng(seed)
    edges, flips = (np.triu(rng.random((7, 7)) < rate, 1) for rate in (density, flip_rate))
    keys = rng.permutation(encode_pairs(*flips.nonzero()))
    actual = flip_edges(NodeGraph.from_arrays(edges), keys)
    expected = NodeGraph.from_arrays(edges ^ flips)
    assert actual.hash_content() == expected.hash_content()


@pytest.mark.parametrize(
    "name", ["gcn", "linear", "sage", "gin", "cln", "gat", "Gcn", "Mixed", "Summing"]
)
def test_logits_match_model_and_gradient_matches_finite_differences(name):
    model, is_flipped = build_model(name), np.arange(len(KEYS)) % 2 == 0
    relaxed = relax_model(model, GRAPH)
    assert relaxed.is_exact and (name != "Gcn" or not relaxed.has_edge_tensors)
    expected = model.logits(flip_edges(GRAPH, KEYS[is_flipped]))
    actual = relaxed.compute_logits(KEYS, torch.tensor(is_flipped * 1.0).float().requires_grad_())
    np.testing.assert_allclose(actual.detach(), expected, atol=1e-5)

    rng = np.random.default_rng(0)
    coefficients = torch.tensor(rng.normal(size=expected.shape))
    amounts, direction = torch.tensor(rng.uniform(0.2, 0.8, (2, len(KEYS)))).float()
    amounts = amounts.clone().requires_grad_()

    def compute_loss(step):
        return (relaxed.compute_logits(KEYS, amounts + step * direction) * coefficients).sum()

    gradient = torch.autograd.grad(compute_loss(0), amounts)[0]
    slope = (compute_loss(1e-3) - compute_loss(-1e-3)).item() / 2e-3
    tolerance = 0.01 * (gradient.abs() @ direction).item()
    assert (gradient @ direction).item() == pytest.approx(slope, abs=tolerance) and tolerance > 0


def test_approximate_and_missing_gradients_are_reported():
    assert not relax_model(build_model("Averaging"), GRAPH).is_exact
    with pytest.raises(GraphwardError, match="Indexing has no gradient with respect to its edges"):
        relax_model(build_model("Indexing"), GRAPH)
