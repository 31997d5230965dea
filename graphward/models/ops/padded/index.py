"""The graph structure of a padded batch.

Each replica has `slot_count` rows. Its nodes fill the first of them, graph after graph, and at
least one row is padding. A padding row holds finite values and receives a zero gradient. A "flat"
index counts through the slots of all replicas. No operation here synchronizes with the device.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor


class SlotAssignment(NamedTuple):
    """Segments that are laid end to end in each replica's slots. Shapes are (replicas, ...)."""

    starts: Tensor  # The first slot of each segment.
    segments: Tensor  # The segment of each slot; the number of segments for a padding slot.
    positions: Tensor  # Each slot's position in the array that the segments come from; else 0.


def assign_slots(source_starts: Tensor, sizes: Tensor, slot_count: int) -> SlotAssignment:
    """Lay out the ranges of `sizes` positions from `source_starts`, both (replicas, segments)."""
    end_offsets, segment_count = sizes.cumsum(1), sizes.shape[1]
    slots = torch.arange(slot_count, device=sizes.device).repeat(len(sizes), 1)
    segments, starts = torch.searchsorted(end_offsets, slots, right=True), end_offsets - sizes
    shifts = (source_starts - starts).gather(1, segments.clamp(max=segment_count - 1))
    return SlotAssignment(starts, segments, (slots + shifts) * (segments < segment_count))


def flatten_index(index: Tensor, count_per_replica: int) -> Tensor:
    offsets = torch.arange(len(index), device=index.device) * count_per_replica
    return (index + offsets[:, None]).flatten()


@dataclass(frozen=True, eq=False)
class PaddedNeighbors:
    """Row v has the neighbors `v + deltas[entry_starts[v] + k]`, for k below `degrees[v]`.

    The relation is symmetric. The entry at position e has its reverse at `e + reverse_deltas[e]`.
    Both arrays of deltas describe a whole dataset, and position 0 is padding.
    """

    entry_starts: Tensor
    degrees: Tensor
    deltas: Tensor
    reverse_deltas: Tensor | None  # Only for layers that read edge features.
    entry_slot_count: int
    has_self_loops: bool = False

    @cached_property
    def entries(self) -> SlotAssignment:
        """The layout of the entries, in `entry_slot_count` slots for each replica."""
        return assign_slots(self.entry_starts, self.degrees, self.entry_slot_count)

    @cached_property
    def edge_index(self) -> tuple[Tensor, Tensor]:
        """The flat source and target of the self-loops, followed by those of each entry slot.

        A padding entry is a loop on its replica's last row.
        """
        slot_count = self.degrees.shape[1]
        targets = flatten_index(self.entries.segments.clamp(max=slot_count - 1), slot_count)
        sources = targets + self.deltas[self.entries.positions.flatten()]
        if not self.has_self_loops:
            return sources, targets
        rows = torch.arange(self.degrees.numel(), device=targets.device)
        return torch.cat([rows, sources]), torch.cat([rows, targets])


@dataclass(frozen=True, eq=False)
class PaddedReadout:
    """The rows of each graph. A padding graph has the size 0, and its readout is 0."""

    sizes: Tensor
    nodes: SlotAssignment
