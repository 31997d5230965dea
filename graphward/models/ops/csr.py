"""The sparse index that every gather op takes."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

CPU = torch.device("cpu")


@cache
def _get_range(bit_count: int) -> np.ndarray:
    """Return `arange(2**bit_count)`, cached because an evaluation retains many batches."""
    return np.arange(2**bit_count)


@dataclass(frozen=True, eq=False)
class CsrIndex:
    """The input rows of each output: output t gathers `indices[indptr[t]:indptr[t + 1]]`.

    Neighborhoods, graph readouts and embedding lookups all have this form.
    """

    indptr: np.ndarray
    indices: np.ndarray
    device: torch.device = CPU
    symmetric: bool = False
    segments: np.ndarray | None = None
    """In a batch of replicas, replica r has the outputs `segments[r]:segments[r + 1]`."""

    @classmethod
    def from_indices(
        cls, indices: np.ndarray, device: torch.device = CPU, segments: np.ndarray | None = None
    ) -> Self:
        """Return the index in which output t gathers only the row `indices[t]`."""
        indptr = _get_range(len(indices).bit_length())[: len(indices) + 1]
        return cls(indptr, indices, device, segments=segments)

    @classmethod
    def from_scipy(cls, matrix: csr_array, device: torch.device = CPU) -> Self:
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), device)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def edge_index(self) -> tuple[Tensor, Tensor]:
        """The source and target of every entry, for the reference ops."""
        targets = np.repeat(np.arange(len(self)), np.diff(self.indptr))
        sources = torch.tensor(self.indices, dtype=torch.int64, device=self.device)
        return sources, torch.tensor(targets, device=self.device)


@dataclass(frozen=True, eq=False)
class MessageIndex:
    """The arguments of `sum_messages` that describe the graph. The arrays are int32."""

    neighbors: CsrIndex
    edge_ids: np.ndarray
    """For each entry of `neighbors`, the row of its edge features."""
    self_rows: np.ndarray
    """For each output, the input row of its own node."""

    @property
    def segments(self) -> np.ndarray | None:
        return self.neighbors.segments
