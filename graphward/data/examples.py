"""The protocol that training, evaluation and attacks require of a set of examples."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import ClassVar, Protocol, Self

import numpy as np


class Examples(Protocol):
    level: ClassVar[str]

    @property
    def labels(self) -> np.ndarray: ...
    @property
    def node_count(self) -> int: ...
    @property
    def edge_count(self) -> int: ...
    @property
    def attribute_count(self) -> int: ...
    @property
    def row_count(self) -> int:
        """The number of rows that a layer processes, which estimates its cost."""

    def __len__(self) -> int: ...

    def take(self, indices: np.ndarray) -> Self:
        """Gather the examples at `indices`, in that order."""

    def iter_batches(self) -> Iterator[Self]:
        """Yield consecutive examples in batches of a size that suits inference."""

    def fingerprint(self, prefix: str = "") -> str:
        """Return the SHA-256 of `prefix` and the arrays. Checkpoints store it."""

    def get_content(self, index: int) -> tuple[bytes, ...]:
        """Return a comparable form of one example's inputs, without its label."""


def hash_arrays(prefix: str, arrays: Iterable[np.ndarray | None]) -> str:
    """Skip None, so that a new optional array leaves stored fingerprints valid."""
    digest = sha256(prefix.encode())
    for array in arrays:
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def encode_content(*arrays: np.ndarray) -> tuple[bytes, ...]:
    """Return bytes that depend on the values and not on their dtype."""
    return tuple(array.astype(np.float64).tobytes() for array in arrays)
