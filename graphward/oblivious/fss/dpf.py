"""Distributed point and comparison functions.

Each generator returns the keys of party 0 and of party 1 for a batch of secret points. One party's
keys reveal nothing about the points; the two parties' outputs combine to the function's value.

Keys with one-bit outputs terminate the tree seven levels early, since a leaf holds 128 outputs.
Such a key for 32-bit inputs takes 432 bytes.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from graphward.oblivious.fss import tree
from graphward.oblivious.fss.randomness import sample_uniform

_LEAF_BITS = 7
_ONE, _ALL_ONES = np.uint64(1), ~np.uint64(0)


@dataclass(frozen=True)
class Keys:
    party: int
    roots: ndarray  # Shape (keys, 2). The only array that differs between the parties.
    correction_words: ndarray  # Shape (levels, keys, 2).
    leaf_corrections: ndarray  # Shape (keys, output words).

    def __len__(self) -> int:
        return len(self.roots)

    @property
    def nbytes(self) -> int:
        return self.roots.nbytes + self.correction_words.nbytes + self.leaf_corrections.nbytes


def point_keys(points: ndarray, payloads: ndarray, bits: int) -> tuple[Keys, Keys]:
    """Return both parties' keys of point functions, for `value` and `all_values`.

    Args:
        points: The secret point of each function, which is 0 at every other input.
        payloads: Each function's value at its point: a row of 64-bit integers.
        bits: The input width, from 0 to 63.

    Raises:
        ValueError: `bits` is out of range, or a point is not an integer in [0, 2^bits).
    """
    roots, words, leaves, controls = _generate_trees(_to_domain(points, bits), bits, None)
    first, second = (tree.convert_leaves(blocks, payloads.shape[1]) for blocks in leaves)
    difference = payloads.astype(np.uint64) - first + second
    corrections = np.where(controls[1][:, None] == 1, -difference, difference)
    return Keys(0, roots[0], words, corrections), Keys(1, roots[1], words, corrections)


def equality_keys(points: ndarray, bits: int, seeds: ndarray | None = None) -> tuple[Keys, Keys]:
    """Return both parties' keys of the functions x == point, for `equal` and `all_bits`.

    Args:
        points: The secret point of each function.
        bits: The input width, from 0 to 63.
        seeds: Root seeds of shape (2, keys, 2). By default they come from the operating system.

    Raises:
        ValueError: `bits` is out of range, or a point is not an integer in [0, 2^bits).
    """
    points = _to_domain(points, bits)
    offsets = points[:, None] % np.uint64(128) - np.array([0, 64], np.uint64)
    payloads = np.where(offsets < 64, _ONE << offsets % np.uint64(64), 0)
    return _generate_bit_keys(points, bits, payloads, seeds)


def comparison_keys(points: ndarray, bits: int, seeds: ndarray | None = None) -> tuple[Keys, Keys]:
    """Return both parties' keys of the functions x < point, for `less`.

    Args:
        points: The secret threshold of each function.
        bits: The input width, from 0 to 63.
        seeds: Root seeds of shape (2, keys, 2). By default they come from the operating system.

    Raises:
        ValueError: `bits` is out of range, or a point is not an integer in [0, 2^bits).
    """
    points = _to_domain(points, bits)
    low_mask, is_upper = (_ONE << (points & np.uint64(63))) - _ONE, (points & np.uint64(64)) > 0
    halves = np.where(is_upper, _ALL_ONES, low_mask), np.where(is_upper, low_mask, 0)
    return _generate_bit_keys(points, bits, np.stack(halves, axis=1), seeds)


def value(keys: Keys, inputs: ndarray) -> ndarray:
    """Return additive shares, modulo 2^64, of each point function at its input.

    Args:
        keys: One party's keys from `point_keys`.
        inputs: One public integer for each key.

    Raises:
        ValueError: An input is outside the domain, or there is not one for each key.
    """
    paths = _validate_inputs(keys, inputs, 0)
    leaves, controls, _ = tree.evaluate_paths(keys.roots, paths, keys.correction_words)
    return _compute_shares(keys.party, leaves, controls, keys.leaf_corrections)


def equal(keys: Keys, inputs: ndarray) -> ndarray:
    """Return XOR shares of inputs[k] == points[k].

    Args:
        keys: One party's keys from `equality_keys`.
        inputs: One public integer for each key.

    Raises:
        ValueError: An input is outside the domain, or there is not one for each key.
    """
    return _evaluate_bit_keys(keys, inputs)[0]


def less(keys: Keys, inputs: ndarray) -> ndarray:
    """Return XOR shares of inputs[k] < points[k].

    Args:
        keys: One party's keys from `comparison_keys`.
        inputs: One public integer for each key.

    Raises:
        ValueError: An input is outside the domain, or there is not one for each key.
    """
    return np.bitwise_xor(*_evaluate_bit_keys(keys, inputs))


def all_values(keys: Keys, index: int, size: int, width: int | None = None) -> ndarray:
    """Return additive shares of one point function at the inputs 0 to size - 1.

    Args:
        keys: One party's keys from `point_keys`.
        index: The key to evaluate.
        size: The number of inputs.
        width: The number of leading payload words to compute. By default, all.
    """
    leaves, controls = tree.expand_leaves(keys.roots[index], keys.correction_words[:, index], size)
    return _compute_shares(keys.party, leaves, controls, keys.leaf_corrections[index, :width])


def all_bits(keys: Keys, index: int, size: int) -> ndarray:
    """Return XOR shares of one equality function at the inputs 0 to size - 1.

    Args:
        keys: One party's keys from `equality_keys`.
        index: The key to evaluate.
        size: The number of inputs.
    """
    count = ((size - 1) >> _LEAF_BITS) + 1
    leaves, controls = tree.expand_leaves(keys.roots[index], keys.correction_words[:, index], count)
    leaves ^= controls[:, None] * keys.leaf_corrections[index]
    return np.unpackbits(leaves.view(np.uint8), count=size, bitorder="little")


def count_bit_key_levels(bits: int) -> int:
    return max(0, bits - _LEAF_BITS)


def count_input_bits(domain_size: int) -> int:
    return (domain_size - 1).bit_length()


def make_roots(seeds: ndarray, party: int) -> ndarray:
    """Return uniform blocks as root nodes, whose control bit is the index `party`."""
    return np.stack([seeds[:, 0] & ~_ONE | np.uint64(party), seeds[:, 1]], axis=1)


def _compute_shares(party: int, leaves: ndarray, controls: ndarray, correction: ndarray) -> ndarray:
    shares = controls[:, None] * correction
    shares += tree.convert_leaves(leaves, correction.shape[-1])
    return np.negative(shares, out=shares) if party else shares


def _to_domain(points: ndarray, bits: int) -> ndarray:
    points = np.asarray(points)
    if points.dtype.kind not in "iu" or not 0 <= bits <= 63:
        raise ValueError(f"Expected integers of 0 to 63 bits, got {points.dtype} and {bits=}.")
    if points.size and not 0 <= int(points.min()) <= int(points.max()) < 2**bits:
        raise ValueError(f"A point or input does not fit {bits} unsigned bits.")
    return points.astype(np.uint64).reshape(-1)


def _validate_inputs(keys: Keys, inputs: ndarray, leaf_bits: int) -> ndarray:
    inputs = _to_domain(inputs, len(keys.correction_words) + leaf_bits)
    if len(inputs) != len(keys) or keys.correction_words.shape[1:] != keys.roots.shape:
        raise ValueError(f"Expected one input for each of {len(keys)} keys, got {len(inputs)}.")
    return inputs


def _generate_trees(paths: ndarray, levels: int, seeds: ndarray | None) -> tuple[ndarray, ...]:
    """Return the roots, the correction words, and the leaves and control bits on `paths`."""
    seeds = sample_uniform((2, len(paths), 2), np.uint64) if seeds is None else seeds
    roots = np.stack([make_roots(seeds[party], party) for party in (0, 1)])
    words = np.empty((levels, len(paths), 2), np.uint64)
    return roots, words, *tree.generate_words(roots, paths, words)


def _generate_bit_keys(
    points: ndarray, bits: int, payloads: ndarray, seeds: ndarray | None
) -> tuple[Keys, Keys]:
    paths = points >> np.uint64(_LEAF_BITS)
    roots, words, leaves, _ = _generate_trees(paths, count_bit_key_levels(bits), seeds)
    corrections = leaves[0] ^ leaves[1] ^ payloads
    return Keys(0, roots[0], words, corrections), Keys(1, roots[1], words, corrections)


def _evaluate_bit_keys(keys: Keys, inputs: ndarray) -> tuple[ndarray, ndarray]:
    """Return XOR shares of the input's leaf bit, and of whether the point is in a later leaf."""
    inputs = _validate_inputs(keys, inputs, _LEAF_BITS)
    paths = inputs >> np.uint64(_LEAF_BITS)
    leaves, controls, is_later = tree.evaluate_paths(keys.roots, paths, keys.correction_words)
    indices = (inputs >> np.uint64(6) & _ONE).view(np.int64) + np.arange(0, 2 * len(inputs), 2)
    outputs = leaves.reshape(-1)[indices] ^ controls * keys.leaf_corrections.reshape(-1)[indices]
    return (outputs >> (inputs & np.uint64(63))).astype(np.uint8) & 1, is_later.astype(np.uint8)
