"""Keys against a scalar transcription of Gen in Boyle, Gilboa and Ishai (2016), Figure 1.

Correct results do not show that a key hides its point. Equality with the published construction
carries over its proof, for the generator and conversion that `fss.tree` documents.
"""

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from graphward.oblivious.fss import dpf, tree
from tests.oblivious.support import convert_leaves_version_1

LEAF_BITS = 7


def hash_block(block, aes_key=b"graphward: tree."):
    encryptor = Cipher(algorithms.AES(aes_key), modes.ECB()).encryptor()
    return int.from_bytes(encryptor.update(block.to_bytes(16, "little")), "little") ^ block


def expand_seed(seed):
    """Return G(seed): the (seed, control bit) of the left and right child, from disjoint bits."""
    return [(block & ~3, block & 1) for block in (hash_block(seed), hash_block(seed | 1))]


def convert_seed(seed, width):
    leaf = hash_block(seed)
    blocks = [hash_block(leaf ^ index, b"graphward: leaf.") for index in range(width)]
    return [word for block in blocks for word in (block % 2**64, block >> 64)][:width]


def to_integers(blocks):
    return [int.from_bytes(block.tobytes(), "little") for block in blocks]


def generate_tree(key_pair, path, level_count):
    """Return the correction words, the final seeds and the final control bits for these roots."""
    seeds = [to_integers(keys.roots)[0] & ~3 for keys in key_pair]
    controls, correction_words = [0, 1], []
    for level in reversed(range(level_count)):
        keep = path >> level & 1
        children = [expand_seed(seed) for seed in seeds]
        seed_correction = children[0][1 - keep][0] ^ children[1][1 - keep][0]
        control_corrections = [
            children[0][0][1] ^ children[1][0][1] ^ keep ^ 1,
            children[0][1][1] ^ children[1][1][1] ^ keep,
        ]
        correction_words.append(
            seed_correction | control_corrections[0] | control_corrections[1] << 1
        )
        for party in (0, 1):
            seed, control = children[party][keep]
            seeds[party] = seed ^ controls[party] * seed_correction
            controls[party] = control ^ controls[party] * control_corrections[keep]
    return correction_words, seeds, controls


def assert_point_keys_match(point, payload, bits):
    key_pair = dpf.point_keys(np.array([point]), np.array([payload], np.uint64), bits)
    correction_words, seeds, controls = generate_tree(key_pair, point, bits)
    outputs = [convert_seed(seed, len(payload)) for seed in seeds]
    expected_last = [
        (-1) ** controls[1] * (word - first + second) % 2**64
        for word, first, second in zip(payload, *outputs, strict=True)
    ]
    for keys in key_pair:
        assert to_integers(keys.correction_words[:, 0]) == correction_words
        assert keys.leaf_corrections[0].tolist() == expected_last


@given(st.integers(0, 40), st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=9), st.data())
def test_point_keys_match_reference(bits, payload, data):
    assert_point_keys_match(data.draw(st.integers(0, 2**bits - 1)), payload, bits)


def test_version_1_point_keys_differ_from_reference(monkeypatch):
    monkeypatch.setattr(tree, "convert_leaves", convert_leaves_version_1)
    with pytest.raises(AssertionError):
        assert_point_keys_match(5, [1, 0, 7], bits=4)


@given(st.integers(0, 63), st.data())
def test_bit_keys_match_reference(bits, data):
    point = data.draw(st.integers(0, 2**bits - 1))
    path, offset = divmod(point, 2**LEAF_BITS)
    for make_keys, payload in (dpf.equality_keys, 2**offset), (dpf.comparison_keys, 2**offset - 1):
        key_pair = make_keys(np.array([point]), bits)
        correction_words, seeds, _ = generate_tree(key_pair, path, max(0, bits - LEAF_BITS))
        for keys in key_pair:
            assert to_integers(keys.correction_words[:, 0]) == correction_words
            assert to_integers(keys.leaf_corrections) == [
                hash_block(seeds[0]) ^ hash_block(seeds[1]) ^ payload
            ]
