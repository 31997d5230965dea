"""Seeds from the operating system's CSPRNG, and their expansion to pseudorandom arrays."""

import secrets
from dataclasses import dataclass
from hashlib import sha256
from math import prod

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import DTypeLike

_SEED_BYTES = _BLOCK_BYTES = 16
_ZEROS = memoryview(bytes(2**16))


def generate_seed() -> bytes:
    return secrets.token_bytes(_SEED_BYTES)


def expand_seed(
    seed: bytes, label: str, shape: tuple[int, ...], dtype: DTypeLike, skip: int = 0
) -> np.ndarray:
    """Return AES-CTR output as integers from index `skip`. Each label is an independent stream."""
    size = np.dtype(dtype).itemsize
    block, offset = divmod(skip * size, _BLOCK_BYTES)
    counter = sha256(label.encode()).digest()[:10] + block.to_bytes(6)
    stream = Cipher(algorithms.AES(seed), modes.CTR(counter)).encryptor()
    stream.update(_ZEROS[:offset])
    length = prod(shape) * size
    out = np.empty(length + _BLOCK_BYTES, np.uint8)
    for start in range(0, length, len(_ZEROS)):
        stream.update_into(_ZEROS[: length - start], out.data[start:])
    return out[:length].view(dtype).reshape(shape)


def sample_uniform(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    return expand_seed(generate_seed(), "", shape, dtype)


def share(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two additive shares: unsigned arrays, each uniform, whose sum is `values`.

    Args:
        values: Integers, whose item size selects the ring.
    """
    unsigned = values.view(f"u{values.itemsize}")
    first = sample_uniform(values.shape, unsigned.dtype)
    return first, unsigned - first


def derive_permutation(seed: bytes, label: str, size: int) -> np.ndarray:
    """Sort pseudorandom keys, so that a stored seed gives one order in every NumPy version."""
    keys = expand_seed(seed, label, (size,), np.uint64)
    order = np.argsort(keys)
    return np.argsort(keys, kind="stable") if not np.diff(keys[order]).all() else order


@dataclass(frozen=True)
class SeededMatrix:
    """The sum of the expansions of `seeds`. Rows are computed when sliced, and never stored."""

    seeds: tuple[bytes, ...]
    label: str
    shape: tuple[int, ...]
    dtype: DTypeLike

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        shape, skip = (stop - start, *self.shape[1:]), start * prod(self.shape[1:])
        first, *others = (
            expand_seed(seed, self.label, shape, self.dtype, skip) for seed in self.seeds
        )
        for other in others:
            first += other
        return first
