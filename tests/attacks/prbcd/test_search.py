"""The projection, the block, and the harness's checks of a search's result."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from graphward.attacks.prbcd.block import Block, PairSampler, project_onto_budget
from graphward.attacks.prbcd.harness import attack_graph
from graphward.data.nodes.pairs import decode_pairs
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.spec import NodeSpec
from tests.models.adapters.node_support import GRAPH


@given(st.integers(0, 2**32), st.integers(1, 30), st.sampled_from([0.1, 1, 50]))
def test_projection_matches_root_of_budget_equation(seed, budget, scale):
    values = np.random.default_rng(seed).normal(0, scale, 40).astype(np.float32)

    def compute_excess(shift):
        return (values.astype(float) - shift).clip(0, 1).sum() - budget

    shift = brentq(compute_excess, 0, values.max()) if compute_excess(0) > 0 else 0
    actual = project_onto_budget(values, budget)
    np.testing.assert_allclose(actual, (values - shift).clip(0, 1), atol=1e-5 * max(1, scale))
    assert actual.sum() <= budget + 1e-4


@pytest.mark.parametrize(("size", "min_count"), [(30, 10), (45, 45), (1000, 45)])
def test_filled_block_keeps_amounts_and_has_distinct_valid_pairs(size, min_count):
    sampler = PairSampler(10, np.array([9]), np.random.default_rng(0))
    block = sampler.fill_block(Block(np.array([1, 9]), np.float32([0.5, 1])), size)
    low, high = decode_pairs(block.keys)
    assert min_count <= len(block.keys) <= min(size, 45) and (np.diff(block.keys) > 0).all()
    assert (low < high).all() and high.max() == 9
    assert [array.tolist() for array in block.select_top(5)] == [[1, 9], [0.5, 1]]
    assert block.select_top(1).keys.tolist() == [9]


@pytest.mark.parametrize(
    ("keys", "message"),
    [([1, 2, 3], "exceed the budget of 2"), ([1, 1], "distinct"), ([0], "different nodes")],
)
def test_harness_rejects_invalid_flips(keys, message):
    model = NodeClassifier(NodeSpec.from_graph(GRAPH))
    attack = attack_graph(model, GRAPH, np.arange(50), 2, epochs=1, block_size=50)
    assert [*attack.build_graphs(GRAPH)] == ["clean", "attacked", "random"]
    with pytest.raises(ValueError, match=message):
        replace(attack, keys=np.array(keys)).build_graphs(GRAPH)


def test_memory_follows_block_size():
    graph = make_synthetic_graph(4000, 8000, features=30, classes=3, words=6)
    model, peaks = NodeClassifier(NodeSpec.from_graph(graph)), []
    for block_size in (100, 1000, 100_000):  # the first run loads the kernels
        tracemalloc.start()
        attack_graph(model, graph, np.arange(500), 20, epochs=2, block_size=block_size)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < len(graph) ** 2 / 4 and 16 < (peaks[2] - peaks[1]) / 100_000 < 150
