"""Gates on additive shares, which are unsigned arrays with modular arithmetic.

The servers open a value only under a fresh uniform pad, and then use correlations that the
dealer generated for that pad. Addition, and multiplication by a public constant, need no gate:
apply them to the shares. Every result is exact.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from graphward.oblivious.fss.comparison import compare_points
from graphward.oblivious.fss.parties import Party, SecretFn


@dataclass(frozen=True)
class Masked:
    """A value plus a mask, known to both servers. One mask serves many products, but one value."""

    public: ndarray
    mask: Any  # This server's share of the mask. The dealer has the whole mask.

    def __getitem__(self, index: Any) -> Masked:
        return Masked(self.public[index], self.mask[index])


def mask(party: Party, shares: ndarray, pad: ndarray | None = None) -> Masked:
    """Open a shared value under a pad.

    Args:
        party: The party that runs the protocol.
        shares: Its shares of the value.
        pad: Its share of a pad that has never been used. By default, a fresh one.
    """
    pad = party.draw_pad(shares.shape, shares.dtype) if pad is None else pad
    padded = shares + pad
    public = party.exchange_array(padded)
    public += padded
    return Masked(public, pad)


def add(party: Party, left: Masked, right: Masked) -> ndarray:
    """Return shares of the sum of two masked values, without communication.

    Args:
        party: The party that runs the protocol.
        left: A result of `mask`.
        right: A result of `mask`.
    """
    return party.share_constant(left.public + right.public) - left.mask - right.mask


def multiply(
    party: Party, left: Masked, right: Masked, product: Callable[[Any, Any], ndarray] = np.multiply
) -> ndarray:
    """Return shares of the product of two masked values, without communication.

    Args:
        party: The party that runs the protocol.
        left: A result of `mask`.
        right: A result of `mask`.
        product: Any bilinear function. By default, the elementwise product.
    """
    if party.index is None:
        mask_product = product(left.mask, right.mask)
        return party.deal_shares(mask_product.shape, mask_product.dtype, lambda: mask_product)
    shares = product(left.public, party.share_constant(right.public) - right.mask)
    shares -= product(left.mask, right.public)
    shares += party.deal_shares(shares.shape, shares.dtype, lambda: shares)
    return shares


def truncate(party: Party, shares: ndarray) -> ndarray:
    """Return shares of the high half of each value, in the ring of half the width.

    Args:
        party: The party that runs the protocol.
        shares: Its shares of values of 16, 32 or 64 bits.
    """
    half = np.dtype(f"u{shares.itemsize // 2}")
    pads = party.draw_private_pads(shares.shape, half)
    padded, bits = shares + pads[party.index or 0], 8 * half.itemsize
    low = padded.astype(half)
    opened = party.exchange_array(low) + low
    # The low halves carry into the high halves, and removing the pad may borrow from them.
    borrow_bits, _ = compare_points(party, opened, lambda: pads[0] + pads[1])
    borrow = _convert_bits(party, borrow_bits, half)
    pad_carry = party.deal_shares(low.shape, half, lambda: pads[0] + pads[1] < pads[0])
    carry = party.share_constant((opened < low).astype(half))
    return (padded >> bits).astype(half) + carry - pad_carry - borrow


def widen(party: Party, shares: ndarray) -> ndarray:
    """Return shares of the same signed values, in the ring of twice the width.

    Args:
        party: The party that runs the protocol.
        shares: Its shares of n-bit values in [-2^(n-2), 2^(n-2)), for n up to 32.
    """
    wide, bits = np.dtype(f"u{2 * shares.itemsize}"), 8 * shares.itemsize
    offset = np.full(shares.shape, 1 << (bits - 2), shares.dtype)
    opened = mask(party, shares + party.share_constant(offset))
    terms = party.deal_shares((2, *shares.shape), wide, lambda: _widen_pad(opened.mask, wide))
    public = opened.public.astype(wide) - offset
    return party.share_constant(public) - _unwrap_pad(opened.public, terms)


def extend_sign(party: Party, shares: ndarray) -> ndarray:
    """Return shares of the same values as `widen`, for any input, at the cost of a comparison.

    Args:
        party: The party that runs the protocol.
        shares: Its shares of signed values of up to 32 bits.
    """
    wide, bits = np.dtype(f"u{2 * shares.itemsize}"), 8 * shares.itemsize
    offset = np.full(shares.shape, 1 << (bits - 1), shares.dtype)
    opened = mask(party, shares + party.share_constant(offset))
    has_wrapped, _ = compare_points(party, opened.public, lambda: opened.mask)
    carry = _convert_bits(party, has_wrapped, shares.dtype).astype(wide) << bits
    pad = party.deal_shares(shares.shape, wide, lambda: opened.mask.astype(wide))
    return party.share_constant(opened.public.astype(wide) - offset) - pad + carry


def relu(party: Party, shares: ndarray) -> ndarray:
    """Return shares of max(x, 0), in the ring of twice the width.

    Args:
        party: The party that runs the protocol.
        shares: Its shares of signed values of up to 32 bits.
    """
    wide, opened = np.dtype(f"u{2 * shares.itemsize}"), mask(party, shares)
    sign, get_flip = _open_sign(party, opened)

    def compute_correlations() -> ndarray:
        terms = _widen_pad(opened.mask, wide)
        return np.concatenate([terms, terms * get_flip(), get_flip()[None]])

    terms = party.deal_shares((5, *shares.shape), wide, compute_correlations)
    public = opened.public.astype(wide)
    value = party.share_constant(public) - _unwrap_pad(opened.public, terms[:2])
    flipped = terms[4] * public - _unwrap_pad(opened.public, terms[2:4])
    return flipped + sign * (value - 2 * flipped)


def is_nonnegative(party: Party, shares: ndarray) -> ndarray:
    """Return shares of 1 where x >= 0, and of 0 elsewhere.

    Args:
        party: The party that runs the protocol.
        shares: Its shares of signed values.
    """
    return _remove_flip(party, *_open_sign(party, mask(party, shares)), shares.dtype)


def is_zero(party: Party, shares: ndarray) -> ndarray:
    """Return shares of 1 where x == 0, and of 0 elsewhere.

    Args:
        party: The party that runs the protocol.
        shares: Its shares of values of up to 32 bits.
    """
    opened = mask(party, shares)
    _, is_equal = compare_points(party, opened.public, lambda: opened.mask)
    return _convert_bits(party, is_equal, shares.dtype)


def argmax(party: Party, shares: ndarray) -> ndarray:
    """Return shares of the column of each row's first maximum, by a tree of comparisons.

    Args:
        party: The party that runs the protocol.
        shares: Its shares of a signed matrix. Differences within a row must not overflow.
    """
    columns = np.broadcast_to(np.arange(shares.shape[1], dtype=shares.dtype), shares.shape)
    candidates = np.stack([shares, party.share_constant(columns)])
    while (count := candidates.shape[2]) > 1:
        left, right = candidates[..., : count - 1 : 2], candidates[..., 1::2]
        is_left = mask(party, is_nonnegative(party, left[0] - right[0]))
        maxima = right + multiply(party, is_left, mask(party, left - right))
        candidates = np.concatenate([maxima, candidates[..., count - count % 2 :]], axis=2)
    return candidates[1, :, 0]


def _get_top_bit(values: ndarray) -> ndarray:
    return (values >> (8 * values.itemsize - 1)).astype(np.uint8)


def _widen_pad(pad: ndarray, wide: np.dtype) -> ndarray:
    """Return the pad in the wide ring, and the term to subtract if adding it wrapped around."""
    return np.stack([pad.astype(wide), _get_top_bit(pad).astype(wide) << (8 * pad.itemsize)])


def _unwrap_pad(public: ndarray, terms: ndarray) -> ndarray:
    # A non-negative value wrapped exactly if the pad's top bit is set and the sum's is clear.
    return terms[0] - terms[1] * (1 ^ _get_top_bit(public))


def _open_bits(party: Party, bits: ndarray) -> tuple[ndarray, SecretFn]:
    """Open XOR shares under a secret one-bit pad. Return the opened bits and that flip."""
    packed = np.packbits(bits)
    pads = party.draw_private_pads(packed.shape, np.uint8)
    packed ^= pads[party.index or 0]

    def unpack_bits(values: ndarray) -> ndarray:
        return np.unpackbits(values, count=bits.size).reshape(bits.shape)

    opened = unpack_bits(party.exchange_array(packed) ^ packed)
    return opened, lambda: unpack_bits(pads[0] ^ pads[1])


def _remove_flip(party: Party, opened: ndarray, get_flip: SecretFn, dtype: np.dtype) -> ndarray:
    flips = party.deal_shares(opened.shape, dtype, lambda: get_flip().astype(dtype))
    public = opened.astype(dtype)
    return party.share_constant(public) + flips - 2 * public * flips


def _convert_bits(party: Party, bits: ndarray, dtype: np.dtype) -> ndarray:
    return _remove_flip(party, *_open_bits(party, bits), dtype)


def _open_sign(party: Party, value: Masked) -> tuple[ndarray, SecretFn]:
    """Return (value >= 0) XOR a secret flip, and that flip."""
    low = (1 << (8 * value.public.itemsize - 1)) - 1
    less, _ = compare_points(party, value.public & low, lambda: value.mask & low)
    opened, get_flip = _open_bits(party, less)
    return 1 ^ opened ^ _get_top_bit(value.public), lambda: get_flip() ^ _get_top_bit(value.mask)
