"""The division of (replicas, slots, width) tensors among Triton programs."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

TILE_COLUMNS = 32  # one cache line, and little waste at widths such as 146


def kernel(function: Callable[..., None]) -> Any:
    """Compile `function` once for all values of its arguments that are annotated `int`.

    The same holds for the alignment of `*_view` pointers, which point into a parameter matrix.
    """
    parameters = signature(function).parameters
    names = [
        n for n, p in parameters.items() if p.annotation in (int, "int") or n.endswith("_view")
    ]
    return triton.jit(function, do_not_specialize=names)


def launch_tiles(function: Any, rows: Tensor, tile_rows: int, *args: Any, **constants: Any) -> None:
    """Run one program for each tile of `rows`, with the trailing arguments of `locate_tile`."""
    replica_count, slot_count, width = rows.shape
    tile_count = -(-slot_count // tile_rows) * -(-width // TILE_COLUMNS)
    function[tile_count, replica_count](
        *args, slot_count, WIDTH=width, ROWS=tile_rows, COLUMNS=TILE_COLUMNS, **constants
    )


@triton.jit
def locate_tile(slot_count, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Return the program's slots and flat rows, shaped (ROWS, 1), and its columns (1, COLUMNS).

    Consecutive programs take the same rows, so that L2 merges their accesses to a shared sector.
    """
    column_tile_count: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    slots = tl.program_id(0) // column_tile_count * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(0) % column_tile_count * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return slots, tl.program_id(1).to(tl.int64) * slot_count + slots, columns


@triton.jit
def apply_relu(x):
    """Unlike `tl.maximum`, this keeps NaN, which is how a diverged client is detected."""
    return tl.where(x < 0, 0.0, x)
