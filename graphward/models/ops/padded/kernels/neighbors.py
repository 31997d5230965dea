"""Sums, maxima and messages over neighbors. Each backward pass is a gather too, by symmetry."""

import triton
import triton.language as tl

from graphward.models.ops.padded.kernels.tiles import apply_relu, kernel, locate_tile


@triton.jit
def load_entry_ranges(entry_starts, degrees, rows, row_mask):
    starts = tl.load(entry_starts + rows, row_mask, other=0)
    return starts, tl.load(degrees + rows, row_mask, other=0)


@kernel
def gather_sum(
    x, out, entry_starts, degrees, deltas, slot_count: int,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, SELF_LOOPS: tl.constexpr,
):  # fmt: skip
    slots, rows, columns = locate_tile(slot_count, WIDTH, ROWS, COLUMNS)
    starts, counts = load_entry_ranges(entry_starts, degrees, rows, slots < slot_count)
    cells, mask = rows * WIDTH + columns, (slots < slot_count) & (columns < WIDTH)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    if SELF_LOOPS:
        total += tl.load(x + cells, mask, other=0.0)
    for k in range(tl.max(counts)):
        delta = tl.load(deltas + starts + k, k < counts, other=0)
        total += tl.load(x + cells + delta.to(tl.int64) * WIDTH, mask & (k < counts), other=0.0)
    tl.store(out + cells, total, mask)


@kernel
def gather_max(
    x, out, argmax, floor, entry_starts, degrees, deltas, slot_count: int,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """`argmax` receives the delta of the first row that holds the maximum; 0 for `floor`."""
    slots, rows, columns = locate_tile(slot_count, WIDTH, ROWS, COLUMNS)
    starts, counts = load_entry_ranges(entry_starts, degrees, rows, slots < slot_count)
    cells, mask = rows * WIDTH + columns, (slots < slot_count) & (columns < WIDTH)
    maximum = tl.zeros((ROWS, COLUMNS), tl.float32) + floor
    max_delta = tl.zeros((ROWS, COLUMNS), tl.int32)
    for k in range(tl.max(counts)):
        delta = tl.load(deltas + starts + k, k < counts, other=0)
        value = tl.load(x + cells + delta.to(tl.int64) * WIDTH, mask & (k < counts), other=0.0)
        is_greater = (k < counts) & ((value > maximum) | (value != value))
        maximum = tl.where(is_greater, value, maximum)
        max_delta = tl.where(is_greater, delta, max_delta)
    tl.store(out + cells, maximum, mask)
    tl.store(argmax + cells, max_delta, mask)


@kernel
def gather_max_backward(
    grad, argmax, x_grad, entry_starts, degrees, deltas, slot_count: int,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    slots, rows, columns = locate_tile(slot_count, WIDTH, ROWS, COLUMNS)
    starts, counts = load_entry_ranges(entry_starts, degrees, rows, slots < slot_count)
    cells, mask = rows * WIDTH + columns, (slots < slot_count) & (columns < WIDTH)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(tl.max(counts)):
        delta = tl.load(deltas + starts + k, k < counts, other=0)
        neighbor_cells, entry_mask = cells + delta.to(tl.int64) * WIDTH, mask & (k < counts)
        is_argmax = tl.load(argmax + neighbor_cells, entry_mask, other=0) == -delta
        total += tl.where(is_argmax, tl.load(grad + neighbor_cells, entry_mask, other=0.0), 0.0)
    tl.store(x_grad + cells, total, mask)


@kernel
def sum_messages(
    x, edge_rows, out, first_slots, entry_slot_count: int, entry_starts, degrees, deltas,
    slot_count: int, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """`first_slots` holds the slot in `edge_rows` of each row's first entry."""
    slots, rows, columns = locate_tile(slot_count, WIDTH, ROWS, COLUMNS)
    starts, counts = load_entry_ranges(entry_starts, degrees, rows, slots < slot_count)
    cells, mask = rows * WIDTH + columns, (slots < slot_count) & (columns < WIDTH)
    first_entries = tl.load(first_slots + rows, slots < slot_count, other=0)
    first_entries += tl.program_id(1).to(tl.int64) * entry_slot_count
    total = tl.load(x + cells, mask, other=0.0)
    for k in range(tl.max(counts)):
        delta, entry_mask = tl.load(deltas + starts + k, k < counts, other=0), mask & (k < counts)
        source = tl.load(x + cells + delta.to(tl.int64) * WIDTH, entry_mask, other=0.0)
        edge = tl.load(edge_rows + (first_entries + k) * WIDTH + columns, entry_mask, other=0.0)
        total += apply_relu(source + edge)
    tl.store(out + cells, total, mask)


@kernel
def sum_messages_backward(
    x, edge_rows, grad, x_grad, edge_grad, reverse_deltas, first_slots, entry_slot_count: int,
    entry_starts, degrees, deltas, slot_count: int,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each row visits the messages that it sent. Padding slots of `edge_grad` are not written."""
    slots, rows, columns = locate_tile(slot_count, WIDTH, ROWS, COLUMNS)
    starts, counts = load_entry_ranges(entry_starts, degrees, rows, slots < slot_count)
    cells, mask = rows * WIDTH + columns, (slots < slot_count) & (columns < WIDTH)
    first_entries = tl.load(first_slots + rows, slots < slot_count, other=0)
    first_entries += tl.program_id(1).to(tl.int64) * entry_slot_count
    source, total = tl.load(x + cells, mask, other=0.0), tl.load(grad + cells, mask, other=0.0)
    for k in range(tl.max(counts)):
        delta, entry_mask = tl.load(deltas + starts + k, k < counts, other=0), mask & (k < counts)
        reverse = first_entries + k + tl.load(reverse_deltas + starts + k, k < counts, other=0)
        edge_cells = reverse * WIDTH + columns
        is_active = source + tl.load(edge_rows + edge_cells, entry_mask, other=0.0) > 0
        target_grad = tl.load(grad + cells + delta.to(tl.int64) * WIDTH, entry_mask, other=0.0)
        message_grad = tl.where(is_active, target_grad, 0.0)
        tl.store(edge_grad + edge_cells, message_grad, entry_mask)
        total += message_grad
    tl.store(x_grad + cells, total, mask)
