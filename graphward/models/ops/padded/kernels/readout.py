"""The sum or maximum over the consecutive rows of each graph."""

import triton.language as tl

from graphward.models.ops.padded.kernels.tiles import kernel, locate_tile


@kernel
def read_out(
    x, out, argmax, starts, sizes, floor, slot_count: int, graph_count: int,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    STEP: tl.constexpr, IS_MAX: tl.constexpr,
):  # fmt: skip
    """A program reduces one graph (`ROWS` is 1), `STEP` nodes at a time.

    With `IS_MAX`, `argmax` receives the first slot that holds the maximum; -1 for `floor`.
    """
    _, graph, columns = locate_tile(graph_count, WIDTH, ROWS, COLUMNS)
    start, size = tl.load(starts + graph), tl.load(sizes + graph)
    first_row = tl.program_id(1).to(tl.int64) * slot_count
    result = tl.zeros((STEP, COLUMNS), tl.float32)
    max_slots = tl.full((STEP, COLUMNS), -1, tl.int32)
    if IS_MAX:
        result += floor
    for offset in range(0, tl.max(size), STEP):
        nodes = offset + tl.arange(0, STEP)[:, None]
        mask = (nodes < size) & (columns < WIDTH)
        value = tl.load(x + (first_row + start + nodes) * WIDTH + columns, mask, other=0.0)
        if IS_MAX:
            is_greater = mask & ((value > result) | (value != value))
            result = tl.where(is_greater, value, result)
            max_slots = tl.where(is_greater, (start + nodes).to(tl.int32), max_slots)
        else:
            result += value
    cells = graph * WIDTH + columns
    if IS_MAX:
        maximum = tl.max(result, 0, keep_dims=True)
        first_slot = tl.min(tl.where(result == maximum, max_slots, slot_count), 0, keep_dims=True)
        tl.store(argmax + cells, first_slot, columns < WIDTH)
        # `tl.max` skips NaN, so it is added back.
        maximum += tl.sum(tl.where(result != result, result, 0.0), 0, keep_dims=True)
        tl.store(out + cells, tl.where(size > 0, maximum, 0.0), columns < WIDTH)
    else:
        tl.store(out + cells, tl.sum(result, 0, keep_dims=True), columns < WIDTH)


@kernel
def read_out_backward(
    grad, argmax, x_grad, segments, graph_count: int, slot_count: int,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, IS_MAX: tl.constexpr,
):  # fmt: skip
    slots, rows, columns = locate_tile(slot_count, WIDTH, ROWS, COLUMNS)
    mask = (slots < slot_count) & (columns < WIDTH)
    graphs = tl.load(segments + rows, slots < slot_count, other=graph_count)
    graph_cells = (tl.program_id(1).to(tl.int64) * graph_count + graphs) * WIDTH + columns
    node_mask = mask & (graphs < graph_count)
    value = tl.load(grad + graph_cells, node_mask, other=0.0)
    if IS_MAX:
        value = tl.where(tl.load(argmax + graph_cells, node_mask, other=-1) == slots, value, 0.0)
    tl.store(x_grad + rows * WIDTH + columns, value, mask)
