"""DPF keys against plaintext arithmetic: exhaustive on small domains, sampled on large ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward.oblivious.fss import dpf


@pytest.mark.parametrize("bits", [0, 1, 6, 7, 8, 9])
def test_bit_keys_exhaustive(bits):
    points, inputs = np.indices((2**bits, 2**bits)).reshape(2, -1)
    for generate_keys, evaluate, expected in (
        (dpf.equality_keys, dpf.equal, inputs == points),
        (dpf.comparison_keys, dpf.less, inputs < points),
    ):
        first, second = (evaluate(keys, inputs) for keys in generate_keys(points, bits))
        np.testing.assert_array_equal(first ^ second, expected)


@given(st.integers(10, 63), st.integers(0, 2**32))
def test_comparison_of_close_values(bits, seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 2**bits - 1, 300, endpoint=True)
    inputs = points ^ rng.integers(0, 2**bits - 1, 300) >> rng.integers(0, bits + 1, 300)
    first, second = (dpf.less(keys, inputs) for keys in dpf.comparison_keys(points, bits))
    np.testing.assert_array_equal(first ^ second, inputs < points)


@given(st.integers(1, 700), st.integers(1, 9), st.integers(0, 2**32))
def test_full_domain_evaluation(size, width, seed):
    rng, bits = np.random.default_rng(seed), dpf.count_input_bits(size)
    points, payloads = rng.integers(0, size, 2), rng.integers(-(2**63), 2**63, (2, width))
    point_keys, equality_keys = (
        dpf.point_keys(points, payloads, bits),
        dpf.equality_keys(points, bits),
    )
    for index in range(2):
        is_point = np.arange(size) == points[index]
        total = sum(dpf.all_values(keys, index, size) for keys in point_keys)
        np.testing.assert_array_equal(total.view(np.int64), np.outer(is_point, payloads[index]))
        first, second = (dpf.all_bits(keys, index, size) for keys in equality_keys)
        np.testing.assert_array_equal(first ^ second, is_point)
    total = sum(dpf.value(keys, points) for keys in point_keys)
    np.testing.assert_array_equal(total.view(np.int64), payloads)


def test_keys_are_uniform_and_unique():
    for point in (0, 2**32 - 1):
        keys, _ = dpf.comparison_keys(np.full(4000, point), 32)
        key_bytes = np.concatenate([keys.correction_words, keys.leaf_corrections[None]]).view(
            np.uint8
        )
        assert np.abs(np.unpackbits(key_bytes, axis=2).mean(axis=1) - 0.5).max() < 0.06
    np.random.seed(0)
    second_keys, _ = dpf.comparison_keys(np.full(4000, point), 32)
    assert not (second_keys.roots == keys.roots).any()
    assert keys.nbytes == 432 * 4000


def test_invalid_points_and_inputs_raise():
    for points in ([256], [-1], [0.5]):
        with pytest.raises(ValueError, match=r"fit|integers"):
            dpf.comparison_keys(np.array(points), 8)
    with pytest.raises(ValueError, match="one input for each"):
        dpf.less(dpf.comparison_keys(np.arange(3), 8)[0], np.arange(4))
