"""Each numba op equals its reference form in float64, gradients included."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from graphward.models.graph.batch import EdgeRows, GraphBatch
from graphward.models.ops import numba_autograd as numba_autograd
from graphward.models.ops import reference as reference
from graphward.models.ops.tape import Tape
from tests.support import make_random_graphs, make_spec

seeds = st.integers(0, 10**6)
few_examples = settings(max_examples=10)


def assert_ops_agree(op, seed, *shapes, precision=2e-5):
    rng = np.random.default_rng(seed)
    inputs = [rng.standard_normal(shape, np.float32) for shape in shapes]
    results = []
    for ops, dtype in ((numba_autograd, torch.float32), (reference, torch.float64)):
        tensors = [torch.tensor(values, dtype=dtype, requires_grad=True) for values in inputs]
        out = op(ops, *tensors)
        out_grad = torch.tensor(np.random.default_rng(0).normal(size=out.shape), dtype=dtype)
        results.append([out, *torch.autograd.grad(out, tensors, out_grad)])
    for actual, expected in zip(*results, strict=True):
        tolerance = precision * (1 + expected.abs().max().item())
        torch.testing.assert_close(actual.double(), expected, atol=tolerance, rtol=0)


def make_batch(seed):
    """Return a batch whose first block merges nodes and whose last does not."""
    graphs = make_random_graphs(seed, count=45, smallest=8)
    spec = make_spec(graphs, features="degrees", depth=5)
    return GraphBatch.from_graphs(graphs, spec), graphs.node_count


@given(seeds, st.integers(1, 300), st.integers(1, 300), st.integers(1, 70))
def test_linear(seed, rows, inner, columns):
    shapes = (rows, inner), (inner, columns)
    assert_ops_agree(lambda ops, *args: ops.linear(*args), seed, *shapes)
    assert_ops_agree(lambda ops, *args: ops.linear(*args), seed, *shapes, (columns,))
    assert_ops_agree(lambda ops, *args: ops.linear(*args), seed, *shapes, (rows, columns))
    assert_ops_agree(lambda ops, *a: torch.cat(ops.linear_with_input(*a, None), 1), seed, *shapes)


def test_linear_rejects_mismatched_shapes():
    with pytest.raises(ValueError, match="Cannot compute"):
        numba_autograd.linear(torch.ones(3, 4), torch.ones(5, 2))


@pytest.mark.parametrize("width", [17, 18])
@few_examples
@given(seed=seeds)
def test_gathers(width, seed):
    batch, node_count = make_batch(seed)
    for op in (
        lambda ops, rows: ops.gather_sum(rows, batch.blocks[0].neighbors),
        lambda ops, rows: ops.gather_sum(rows, batch.blocks[-1].neighbors),
        lambda ops, rows: ops.gather_sum(rows, batch.blocks[-1].with_self_loops),
        lambda ops, rows: ops.gather_sum(rows, batch.readout_index),
        lambda ops, rows: ops.gather_sum(rows, batch.features),
        lambda ops, rows: ops.gather_max(rows, batch.blocks[1].neighbors, 0.0),
        lambda ops, rows: ops.gather_max(rows, batch.readout_index, -torch.inf),
    ):
        assert_ops_agree(op, seed, (node_count, width))


@few_examples
@given(seed=seeds, edge_row_count=st.integers(1, 40))
def test_sum_messages(seed, edge_row_count):
    batch, node_count = make_batch(seed)
    rng, shapes = np.random.default_rng(seed), [(node_count, 18), (edge_row_count, 18)]
    for block in (batch.blocks[0], batch.blocks[-1]):
        ids = rng.integers(edge_row_count, size=len(block.neighbors.indices), dtype=np.int32)
        index = replace(block, edges=EdgeRows(None, ids)).message_index
        assert_ops_agree(lambda ops, *rows, i=index: ops.sum_messages(*rows, i), seed, *shapes)

        tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
        tape, results = Tape(), []
        taped = tape.to_tensor(tape.sum_messages(*tensors, index))
        for out in (taped, numba_autograd.sum_messages(*tensors, index)):
            results.append([out, *torch.autograd.grad(out.square().sum(), tensors)])
        torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize(("width", "heads"), [(18, 3), (18, 1), (144, 8), (40, 20)])
@few_examples
@given(seed=seeds, score_scale=st.sampled_from([1.0, 20.0]))
def test_attend(width, heads, seed, score_scale):
    batch, node_count = make_batch(seed)

    index = batch.blocks[-1 if seed % 2 else 0].with_self_loops

    def op(ops, messages, scores):
        return ops.attend(torch.cat([messages, scores * score_scale], 1), index, heads)

    assert_ops_agree(
        op, seed, (node_count, width), (node_count, 2 * heads), precision=2e-5 * score_scale
    )


@pytest.mark.parametrize("activation", ["relu", "elu", "relu-first"])
@few_examples
@given(seed=seeds, rows=st.integers(20, 600), training=st.booleans(), residual=st.booleans())
def test_normalize(activation, seed, rows, training, residual):
    statistics, counts = [], 1.0 + torch.arange(rows) % 7

    def op(ops, x, weight, bias, h=None):
        statistics.append(torch.stack([torch.full((18,), 0.5), torch.full((18,), 2.0)]).to(x.dtype))
        return ops.normalize(3 * x, counts, h, weight, bias, *statistics[-1], training, activation)

    assert_ops_agree(op, seed, (rows, 18), (18,), (18,), *[(rows, 18)] * residual)
    torch.testing.assert_close(statistics[0], statistics[1].float())


def test_normalize_is_stable_under_large_mean():
    x = 1000 + torch.randn(50_000, 18, generator=torch.Generator().manual_seed(0))
    ones, zeros = torch.ones(18), torch.zeros(18)
    statistics, counts = (zeros.clone(), ones.clone()), torch.ones(len(x))
    actual = numba_autograd.normalize(x, counts, None, ones, zeros, *statistics, True, "relu-first")
    torch.testing.assert_close(actual.std(0), ones, atol=1e-4, rtol=0)
