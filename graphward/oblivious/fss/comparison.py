"""Comparison of public values with the dealer's secret points, four bits at a time.

For each digit of a point, the dealer shares the 16-bit truth table of `x < digit`, and a server
reads its share at the public digit. A tree of AND gates on Beaver triples then merges the digits,
in one round for each level. One server's shares all come from its seed, so a 32-bit comparison
costs the dealer 17.75 bytes; a pair of keys from `dpf.comparison_keys` would cost 832.
"""

import numpy as np
from numpy import ndarray

from graphward.oblivious.fss.parties import Party, SecretFn

_DIGIT_BITS, _ONE = 4, np.uint16(1)


def compare_points(party: Party, public: ndarray, points: SecretFn) -> tuple[ndarray, ndarray]:
    """Return XOR shares of public < points(), and of public == points(). Both are unsigned."""
    shape = (8 * public.itemsize // _DIGIT_BITS, public.size)
    tables = party.deal_bits(shape, np.uint16, lambda: _encode_one_hot(points()) - _ONE)
    selectors = _encode_one_hot(public)
    # Equality holds where the table of `x < digit` changes from 1 to 0.
    equality_tables = tables ^ (tables << _ONE | np.uint16(party.index == 0))
    less, equal = (np.packbits(t & selectors != 0, axis=1) for t in (tables, equality_tables))
    while len(less) > 1:
        products = _multiply_bits(party, equal[1::2], less[0::2], equal[0::2])
        less, equal = less[1::2] ^ products[0], products[1]
    less, equal = (np.unpackbits(bits, count=public.size) for bits in (less, equal))
    return less.reshape(public.shape), equal.reshape(public.shape)


def _encode_one_hot(values: ndarray) -> ndarray:
    """Return 2^digit, with a row for each digit of `values`, the least significant first."""
    shifts = np.arange(0, 8 * values.itemsize, _DIGIT_BITS, dtype=values.dtype)
    digits = (values.reshape(-1) >> shifts[:, None]).astype(np.uint16)
    digits &= 2**_DIGIT_BITS - 1
    return np.left_shift(_ONE, digits, out=digits)


def _multiply_bits(party: Party, factor: ndarray, *operands: ndarray) -> ndarray:
    """Return XOR shares of `factor` AND each operand, in one round. All are packed bits."""
    shares = np.stack([factor, *operands])
    pad = np.bitwise_xor(*party.draw_private_pads(shares.shape, np.uint8))
    shares ^= pad
    opened = party.exchange_array(shares) ^ shares
    products = party.deal_bits(opened[1:].shape, np.uint8, lambda: pad[0] & pad[1:])
    return products ^ opened[0] & (party.share_constant(opened[1:]) ^ pad[1:]) ^ pad[0] & opened[1:]
