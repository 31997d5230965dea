"""The node classifiers against dense formulas, and their fast paths against the reference ops."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from graphward.data.nodes.examples import Nodes
from graphward.models.node.dropout import Dropout, HiddenDropout, apply_dropout
from graphward.models.node.subgraph import Subgraph
from graphward.models.ops import numba_autograd, reference
from tests.models.support import GRAPH, NODE_LAYERS, SPLIT, make_node_model

each_layer = pytest.mark.parametrize("layer", NODE_LAYERS)


def apply_dense_layer(kind, module, h, adjacency):
    with_loops = adjacency + torch.eye(len(adjacency))
    mean = adjacency / adjacency.sum(1, keepdim=True).clamp(min=1) @ h
    if kind in ("gcn", "linear"):
        scales = with_loops.sum(1) ** -0.5
        return scales[:, None] * with_loops * scales @ h @ module.weight
    if kind == "sage":
        return h @ module.weight + mean @ module.neighbour_weight
    if kind == "gin":
        return (with_loops @ h @ module.weight + module.inner_bias).relu() @ module.outer_weight
    if kind == "gat":
        heads, outputs = 1 if module.is_last else 2, []
        chunks = (h @ module.weight).chunk(heads, 1), module.attention.chunk(heads, 1)
        for messages, (source, target) in zip(*chunks, strict=True):
            scores = functional.leaky_relu((messages @ target)[:, None] + messages @ source, 0.2)
            outputs.append(scores.masked_fill(with_loops == 0, -torch.inf).softmax(1) @ messages)
        return torch.cat(outputs, 1)
    update = (h @ module.weight + mean @ module.neighbour_weight + module.inner_bias).relu()
    gate = (
        h @ module.gate_weight + mean @ module.neighbour_gate_weight + module.gate_bias
    ).sigmoid()
    mixed = gate * update + (1 - gate) * (h @ module.entry_weight if module.is_first else h)
    return mixed @ module.exit_weight if module.is_last else mixed


@each_layer
@torch.no_grad()
def test_layer_matches_dense_formula(layer):
    model, adjacency = make_node_model(layer), torch.tensor(GRAPH.adjacency().toarray())
    h = functional.normalize(torch.tensor(GRAPH.features.toarray()), p=1)
    activations = {"gat": functional.elu, "linear": torch.clone, "cln": torch.clone}
    for module in model.layers:
        h = apply_dense_layer(layer, module, h, adjacency) + (
            0 if module.bias is None else module.bias
        )
        h = h if module.is_last else activations.get(layer, torch.relu)(h)
    np.testing.assert_allclose(model.logits(GRAPH), h, atol=1e-5)


@each_layer
@pytest.mark.parametrize("seeds", [(0,), (0, 1)])
def test_numba_ops_match_reference_under_dropout(layer, seeds):
    model, results = make_node_model(layer, seeds), []
    subgraph = Subgraph.from_graph(GRAPH, model.spec, SPLIT.train)
    for ops in (numba_autograd, reference):
        with model.use_rng(np.random.default_rng(1)):
            logits = model.compute_states(subgraph, ops)[-1]
        results.append([logits, *torch.autograd.grad(logits.square().sum(), [*model.parameters()])])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(logits, model.compute_states(subgraph)[-1])


@pytest.mark.parametrize("dropout_class", [Dropout, HiddenDropout])
def test_dropout_is_equal_on_both_paths(dropout_class):
    single, double = (
        dropout_class(0.2)(torch.ones(100, 99, dtype=dtype), np.random.default_rng(0))
        for dtype in (torch.float32, torch.float64)
    )
    torch.testing.assert_close(single, double.float())
    assert (single == 0).float().mean() == pytest.approx(0.2, abs=0.02)
    assert single.mean() == pytest.approx(1, abs=0.02)


@given(st.integers(0, 2**32), st.integers(0, 255))
def test_dropout_kernel_matches_mask(seed, threshold):
    rng = np.random.default_rng(seed)
    rows = torch.tensor(rng.normal(size=(7, 5)), dtype=torch.float32, requires_grad=True)
    random_bytes = rng.integers(0, 256, 35, np.uint8)
    scale = 256 / (256 - threshold)
    factors = torch.tensor((random_bytes >= threshold) * scale).float().view(7, 5)
    dropped = apply_dropout(rows, random_bytes, threshold, scale)
    torch.testing.assert_close(dropped, rows * factors)
    torch.testing.assert_close(torch.autograd.grad(dropped.sum(), rows)[0], factors)


@each_layer
@pytest.mark.parametrize("depth", [1, 3])
def test_subgraph_matches_whole_graph(layer, depth):
    model, nodes = make_node_model(layer, depth=depth), np.array([40, 0, 5, 40, 17])
    np.testing.assert_allclose(model.logits(GRAPH, nodes), model.logits(GRAPH)[nodes], atol=1e-4)
    examples = Nodes.from_graph(GRAPH, nodes)
    np.testing.assert_array_equal(model.logits(examples), model.logits(GRAPH, nodes))
