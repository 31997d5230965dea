"""Gates against plaintext arithmetic: exhaustive on small rings, boundary values on large ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward.oblivious.fss import gates, run_locally, share
from graphward.oblivious.fss.comparison import compare_points
from graphward.oblivious.fss.matrices import matmul, transposed_matmul
from graphward.oblivious.fss.parties import Dealer, run_servers
from graphward.oblivious.fss.randomness import (
    SeededMatrix,
    expand_seed,
    generate_seed,
    sample_uniform,
)


def run_gate(gate, *values):
    first, second = run_locally(gate, *map(share, values))
    return (first + second).view(f"i{first.itemsize}")


def make_boundary_values(dtype, spare_bits=0):
    maximum = np.iinfo(dtype).max >> spare_bits
    boundaries = [
        0,
        1,
        -1,
        127,
        128,
        -128,
        2**16,
        -(2**16),
        maximum,
        maximum - 1,
        -maximum,
        -maximum - 1,
    ]
    rng = np.random.default_rng(0)
    return np.concatenate(
        [np.repeat(boundaries, 50), rng.integers(-maximum - 1, maximum, 2500)]
    ).astype(dtype)


ALL_BYTES = np.repeat(np.arange(-128, 128), 3000).astype(np.int8)  # covers most pads


@pytest.mark.parametrize(
    "values", [ALL_BYTES, make_boundary_values(np.int32)], ids=["8 bits", "32 bits"]
)
def test_sign_gates(values):
    np.testing.assert_array_equal(run_gate(gates.relu, values), np.maximum(values, 0))
    np.testing.assert_array_equal(run_gate(gates.is_nonnegative, values), values >= 0)
    np.testing.assert_array_equal(run_gate(gates.is_zero, values), values == 0)
    np.testing.assert_array_equal(run_gate(gates.extend_sign, values), values)


@pytest.mark.parametrize("ring", ["u1", "u2", "u4", "u8"])
def test_comparison_is_decided_by_any_digit(ring):
    """Random operands differ in the top digit, so these share a prefix of each length."""
    bits = 8 * np.dtype(ring).itemsize
    points, noise = np.random.default_rng(0).integers(0, 2**bits, (2, 61, bits + 1), ring)
    public = points ^ (noise & np.array([2**length - 1 for length in range(bits + 1)], ring))
    compare_points(dealer := Dealer(), np.zeros_like(public), lambda: points)
    assert not dealer.tapes[1].arrays
    first, second = run_servers(dealer, lambda party: compare_points(party, public, None))
    np.testing.assert_array_equal(
        np.bitwise_xor(first, second), [public < points, public == points]
    )


@pytest.mark.parametrize("values", [ALL_BYTES >> 1, make_boundary_values(np.int32, spare_bits=1)])
def test_widen(values):
    widened = run_gate(gates.widen, values)
    assert widened.itemsize == 2 * values.itemsize
    np.testing.assert_array_equal(widened, values)


@pytest.mark.parametrize(
    "values",
    [
        np.repeat(np.arange(-(2**15), 2**15), 8).astype(np.int16),
        np.concatenate(
            [
                make_boundary_values(np.int64),
                (make_boundary_values(np.int32).astype(np.int64) << 32) - 1,
            ]
        ),
    ],
)
def test_truncate_is_exact(values):
    np.testing.assert_array_equal(run_gate(gates.truncate, values), values >> 4 * values.itemsize)


@pytest.mark.parametrize("columns", [1, 2, 3, 7, 8])
def test_argmax_returns_first_maximum(columns):
    values = np.random.default_rng(0).integers(-2, 2, (500, columns), np.int32) * (2**29 - 1)
    np.testing.assert_array_equal(run_gate(gates.argmax, values), values.argmax(axis=1))


@given(st.integers(1, 40), st.integers(1, 600), st.integers(1, 9), st.sampled_from(["u4", "u8"]))
def test_add_and_multiply_wrap(rows, inner, columns, ring):
    left, right = sample_uniform((rows, inner), ring), sample_uniform((inner, columns), ring)

    def multiply_shares(party, a, b):
        return gates.multiply(party, gates.mask(party, a), gates.mask(party, b), matmul)

    def add_shares(party, a, b):
        return gates.add(party, gates.mask(party, a), gates.mask(party, b))

    np.testing.assert_array_equal(run_gate(multiply_shares, left, right).view(ring), left @ right)
    np.testing.assert_array_equal(run_gate(add_shares, left, left).view(ring), 2 * left)
    np.testing.assert_array_equal(transposed_matmul(left.T, right), left @ right)


def test_seeded_matrix_slices():
    seeds = generate_seed(), generate_seed()
    expected = sum(expand_seed(seed, "m", (9001, 3), np.uint32) for seed in seeds)
    matrix = SeededMatrix(seeds, "m", (9001, 3), np.uint32)
    np.testing.assert_array_equal(matrix[:], expected)
    np.testing.assert_array_equal(matrix[7:9000], expected[7:9000])
    assert not (
        expand_seed(seeds[0], "other", (9,), "u8") == expand_seed(seeds[0], "m", (9,), "u8")
    ).any()
