"""Assembling a padded batch on the device, from the positions of its graphs in a `GraphStore`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from graphward.models.ops.padded.index import PaddedNeighbors, PaddedReadout, assign_slots
from graphward.models.spec import ModelSpec
from graphward.training.batched.padded.store import ENTRY_COUNT, FIRST_NODE, NODE_COUNT

_NODE_SLOT_MULTIPLE = 256


def round_up(count: int, significant_bits: int, multiple: int = 1) -> int:
    """Round to a multiple of the power of two `multiple`, with at most `significant_bits`."""
    step = max(multiple, 1 << max(0, count.bit_length() - significant_bits))
    return -(-count // step) * step


class SlotCounts(NamedTuple):
    """The rows for each replica. They are rounded, so that many batches share a CUDA graph."""

    nodes: int
    entries: int

    @classmethod
    def from_tables(cls, tables: np.ndarray, has_edge_rows: bool) -> Self:
        """Fit the largest replica of `tables`, which are (replicas, graphs, store columns)."""
        node_count, entry_count = (
            int(tables[..., column].sum(axis=1).max()) + 1 for column in (NODE_COUNT, ENTRY_COUNT)
        )
        multiple = min(_NODE_SLOT_MULTIPLE, round_up(node_count, 1))
        # Without edge rows, only the reference ops use entry slots.
        return cls(round_up(node_count, 5, multiple), round_up(entry_count, 1 + 2 * has_edge_rows))


class PaddedEdges(NamedTuple):
    features: Tensor


@dataclass(frozen=True, eq=False)
class PaddedBlock:
    """Has the attributes of `GraphBlock` that layers read."""

    neighbors: PaddedNeighbors
    counts: Tensor  # Each replica's node count.
    uses_batch_statistics: Tensor | bool
    edges: PaddedEdges | None
    self_index: None = None

    @property
    def message_index(self) -> PaddedNeighbors:
        return self.neighbors

    @cached_property
    def with_self_loops(self) -> PaddedNeighbors:
        return replace(self.neighbors, has_self_loops=True)


@dataclass(frozen=True, eq=False)
class PaddedBatch:
    """Has the attributes of `GraphBatch` that the classifier reads."""

    features: Tensor
    blocks: list[PaddedBlock]
    readout_index: PaddedReadout
    sizes: Tensor  # 1 for a padding graph, since the mean readout divides by it.


def assemble_batch(
    arrays: Mapping[str, Tensor],
    tables: Tensor,
    slot_counts: SlotCounts,
    spec: ModelSpec,
    dtype: torch.dtype,
    training_mask: Tensor | None = None,
) -> PaddedBatch:
    """Gather a batch without synchronizing with the device.

    Args:
        arrays: `GraphStore.arrays`.
        tables: The store's row for each replica and graph slot; zeros for padding.
        slot_counts: Must fit `tables`.
        spec: Gives the depth and the feature widths.
        dtype: The type of the features.
        training_mask: The replicas whose BatchNorm layers are in training mode.
    """
    sizes = tables[..., NODE_COUNT].contiguous()
    nodes, counts = assign_slots(tables[..., FIRST_NODE], sizes, slot_counts.nodes), sizes.sum(1)
    neighbors = PaddedNeighbors(
        arrays["entry_starts"][nodes.positions],
        arrays["degrees"][nodes.positions],
        arrays["deltas"],
        arrays.get("reverse_deltas"),
        slot_counts.entries,
    )
    edges = None
    if (edge_features := arrays.get("edge_features")) is not None:
        edge_features = edge_features[neighbors.entries.positions]
        edges = PaddedEdges(_to_dense(edge_features, spec.edge_input_dim, dtype))
    uses_batch_statistics = training_mask is not None and training_mask & (counts > 1)
    block = PaddedBlock(neighbors, counts, uses_batch_statistics, edges)
    features = _to_dense(arrays["node_features"][nodes.positions], spec.input_dim, dtype)
    return PaddedBatch(
        features, [block] * spec.depth, PaddedReadout(sizes, nodes), sizes.clamp(min=1)
    )


def _to_dense(rows: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """Expand multi-hot columns, so that an embedding's gradient is a product and not a scatter."""
    if rows.is_floating_point():
        return rows
    dense = rows.new_zeros(*rows.shape[:2], round_up(width + 1, 64, 8), dtype=dtype)
    return dense.scatter_(2, rows.long(), 1)[..., :width]
