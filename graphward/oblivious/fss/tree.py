"""The GGM seed tree of every key (Boyle, Gilboa and Ishai, 2016), for many keys at once.

A node is a 128-bit block, stored as two uint64: 126 bits of seed, and a control bit as the lowest
bit. Off the secret path the two parties have equal nodes; on it their control bits differ. The two
lowest bits of a level's correction word are its two control-bit corrections. `t_mask` is a
control bit t repeated 64 times, which applies a correction without branching.

A child is AES(x) ^ x under a fixed public key, where x is the seed with the direction as its
lowest bit. AES comes from `cryptography`, one level of a tile of keys in each call.

A hashed leaf has one use: it is the output of a key with one-bit results, or the input of
`convert_leaves`, and never both.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numba import njit
from numpy import ndarray

_TILE_KEYS = 1024  # the number of keys whose blocks fit the L1 cache together
_ZERO, _ONE, _SEED_MASK = np.uint64(0), np.uint64(1), ~np.uint64(3)
_kernel = njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


class _Aes:
    """Encrypts `blocks` into `encrypted`; both are flat, with two words for each block."""

    def __init__(self, count: int, key: bytes = b"graphward: tree.") -> None:
        self._update = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update_into
        self.blocks, output = np.zeros(2 * count, np.uint64), np.empty(2 * count + 2, np.uint64)
        self.encrypted = output[:-2]
        self._buffers = self.blocks.view(np.uint8).data, output.view(np.uint8).data

    def __call__(self) -> None:
        self._update(*self._buffers)


def generate_words(roots: ndarray, paths: ndarray, words: ndarray) -> tuple[ndarray, ndarray]:
    """Fill `words`, shaped (levels, keys, 2), so that the trees differ only on `paths`.

    Return both parties' hashed leaves and control bits at the end of each path.
    """
    levels, count = len(words), len(paths)
    leaves, controls = np.empty((2, count, 2), np.uint64), np.empty((2, count), np.uint64)
    flat_words, tile_size, aes = words.reshape(levels, 2 * count), _TILE_KEYS // 2, _Aes(0)
    for start in range(0, count, tile_size):
        span = slice(start, start + tile_size)
        size = len(paths[span])
        aes = aes if len(aes.blocks) == 8 * size else _Aes(4 * size)
        blocks, control = aes.blocks.reshape(2, 2, size, 2), roots[:, span, 0] & _ONE
        blocks[:] = roots[:, None, span]
        blocks[..., 0] &= _SEED_MASK
        blocks[:, 1, :, 0] |= _ONE
        for level in range(levels):
            aes()
            shift, word = np.uint64(levels - 1 - level), flat_words[level]
            _generate_level(aes.blocks, aes.encrypted, control, paths[span], shift, word, start)
        aes()
        leaves[:, span] = (aes.blocks ^ aes.encrypted).reshape(2, 2, size, 2)[:, 0]
        controls[:, span] = control
    return leaves, controls


@_kernel
def _generate_level(
    blocks: ndarray,
    encrypted: ndarray,
    control: ndarray,
    paths: ndarray,
    shift: np.uint64,
    words: ndarray,
    start: int,
) -> None:
    # Short loops over few arrays, because only those are vectorized.
    size = len(paths)
    word, children = words[2 * start : 2 * (start + size)], encrypted.reshape(4, 2 * size)
    for index in range(len(blocks)):
        encrypted[index] ^= blocks[index]
    left, right, other_left, other_right = children[0], children[1], children[2], children[3]
    for key in range(size):
        low, high = 2 * key, 2 * key + 1
        is_right = _ZERO - (paths[key] >> shift & _ONE)
        left_xor, right_xor = left[low] ^ other_left[low], right[low] ^ other_right[low]
        low_bits = (left_xor ^ ~is_right) & _ONE | ((right_xor ^ is_right) & _ONE) << _ONE
        word[low] = (left_xor & is_right | right_xor & ~is_right) & _SEED_MASK | low_bits
        left_xor, right_xor = left[high] ^ other_left[high], right[high] ^ other_right[high]
        word[high] = left_xor & is_right | right_xor & ~is_right
    for party in range(2):
        left, right, bits = children[2 * party], children[2 * party + 1], control[party]
        left_input = blocks[4 * party * size : (4 * party + 2) * size]
        for key in range(size):
            low, high = 2 * key, 2 * key + 1
            direction, t_mask = paths[key] >> shift & _ONE, _ZERO - bits[key]
            is_right = _ZERO - direction
            child = right[low] & is_right | left[low] & ~is_right
            bits[key] = (child ^ t_mask & word[low] >> direction) & _ONE
            left_input[low] = (child ^ t_mask & word[low]) & _SEED_MASK
            child = right[high] & is_right | left[high] & ~is_right
            left_input[high] = child ^ t_mask & word[high]
        right_input = blocks[(4 * party + 2) * size : (4 * party + 4) * size]
        for index in range(2 * size):
            right_input[index] = left_input[index] | np.uint64(~index & 1)


def evaluate_paths(roots: ndarray, paths: ndarray, words: ndarray) -> tuple[ndarray, ...]:
    """Return one party's hashed leaf and control bit at the end of each path.

    The third result is its XOR share of whether the secret path ends further right.
    """
    levels, count = len(words), len(paths)
    leaves, bits = np.empty((count, 2), np.uint64), roots[:, 0] & _ONE
    flat_words, aes = words.reshape(levels, 2 * count), _Aes(0)
    steps = paths << _ONE  # a final left step computes the leaf's hash
    for start in range(0, count, _TILE_KEYS):
        span = slice(start, start + _TILE_KEYS)
        tile_steps, tile_bits = steps[span], bits[span]
        aes = aes if len(aes.blocks) == 2 * len(tile_bits) else _Aes(len(tile_bits))
        blocks, encrypted = aes.blocks, aes.encrypted
        blocks[0::2] = roots[span, 0] & _SEED_MASK | tile_steps >> np.uint64(levels) & _ONE
        blocks[1::2] = roots[span, 1]
        for level in range(levels):
            aes()
            _evaluate_level(blocks, encrypted, tile_bits, tile_steps, flat_words, level, start)
        aes()
        np.bitwise_xor(blocks, encrypted, out=leaves[span].reshape(-1))
    return leaves, bits & _ONE, bits >> _ONE


@_kernel
def _evaluate_level(
    blocks: ndarray,
    encrypted: ndarray,
    bits: ndarray,
    steps: ndarray,
    words: ndarray,
    level: int,
    start: int,
) -> None:
    """Bit 0 of `bits` is the control bit; bit 1 is the parity of the right siblings so far."""
    word = words[level, 2 * start : 2 * (start + len(bits))]
    shift = np.uint64(len(words) - 1 - level)
    for key in range(len(bits)):
        low, high = 2 * key, 2 * key + 1
        direction, control = blocks[low] & _ONE, bits[key] & _ONE
        t_mask, child = _ZERO - control, blocks[low] ^ encrypted[low]
        next_control = (child ^ t_mask & word[low] >> direction) & _ONE
        # The secret path runs through the sibling if it runs through the parent and not here.
        sibling = (control ^ next_control) & ~direction
        bits[key] = (bits[key] ^ control ^ sibling << _ONE) | next_control
        blocks[low] = (child ^ t_mask & word[low]) & _SEED_MASK | steps[key] >> shift & _ONE
        blocks[high] ^= encrypted[high] ^ t_mask & word[high]


def expand_leaves(root: ndarray, words: ndarray, count: int) -> tuple[ndarray, ndarray]:
    """Return one key's first `count` hashed leaves and their control bits."""
    aes, levels = _Aes(1), len(words)
    aes.blocks[:] = root
    nodes = aes.blocks
    for level in range(levels):
        parent_count = ((count - 1) >> (levels - level)) + 1
        aes = _Aes(2 * parent_count)
        _fill_child_inputs(nodes, aes.blocks)
        aes()
        _apply_correction(nodes, aes.blocks, aes.encrypted, words[level, 0], words[level, 1])
        nodes = aes.encrypted
    aes = _Aes(count)
    aes.blocks[:] = nodes[: 2 * count]
    aes.blocks[0::2] &= _SEED_MASK
    aes()
    return (aes.blocks ^ aes.encrypted).reshape(-1, 2), nodes[: 2 * count : 2] & _ONE


@_kernel
def _fill_child_inputs(parents: ndarray, blocks: ndarray) -> None:
    for child in range(len(blocks) // 2):
        blocks[2 * child] = parents[child & ~1] & _SEED_MASK | np.uint64(child & 1)
        blocks[2 * child + 1] = parents[child | 1]


@_kernel
def _apply_correction(
    parents: ndarray, blocks: ndarray, children: ndarray, low: np.uint64, high: np.uint64
) -> None:
    for child in range(len(blocks) // 2):
        t_mask = _ZERO - (parents[child & ~1] & _ONE)
        word = low & _SEED_MASK | low >> np.uint64(child & 1) & _ONE
        children[2 * child] ^= blocks[2 * child] ^ t_mask & word
        children[2 * child + 1] ^= blocks[2 * child + 1] ^ t_mask & high


def convert_leaves(leaves: ndarray, width: int) -> ndarray:
    """Return `width` pseudorandom words for each leaf: block i is the hash of leaf XOR i.

    No word may be the leaf itself. A party that guesses a payload word learns the other party's
    output word, and from the leaf it could compute all other words and so verify the guess.
    """
    block_count = (width + 1) // 2
    aes = _Aes(len(leaves) * block_count, b"graphward: leaf.")
    _fill_counter_blocks(leaves, aes.blocks.reshape(len(leaves), 2 * block_count))
    aes()
    aes.encrypted ^= aes.blocks
    return aes.encrypted.reshape(len(leaves), 2 * block_count)[:, :width]


@_kernel
def _fill_counter_blocks(leaves: ndarray, blocks: ndarray) -> None:
    for leaf in range(len(leaves)):
        for block in range(blocks.shape[1] // 2):
            blocks[leaf, 2 * block] = leaves[leaf, 0] ^ np.uint64(block)
            blocks[leaf, 2 * block + 1] = leaves[leaf, 1]
