"""Attention over a node and its neighbors. A program takes `ROWS` flat rows and one head.

An input row is a message, then its score as a source for each head, then its scores as a target.
"""

import triton
import triton.language as tl

from graphward.models.ops.padded.kernels.neighbors import load_entry_ranges
from graphward.models.ops.padded.kernels.tiles import kernel
from graphward.models.ops.reference import ATTENTION_SLOPE

_SLOPE = tl.constexpr(ATTENTION_SLOPE)


@triton.jit
def _locate_head(
    row_count, HEADS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    head, lanes = tl.program_id(0) % HEADS, tl.arange(0, COLUMNS)[None, :]
    rows = (tl.program_id(0) // HEADS).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return head, rows, head * (WIDTH // HEADS) + lanes, rows < row_count, lanes < WIDTH // HEADS


@triton.jit
def _get_slope(score):
    return tl.where(score > 0, 1.0, _SLOPE)


@kernel
def attend(
    x, out, log_totals, entry_starts, degrees, deltas, row_count: int,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """An online softmax. `log_totals` receives the log-sum-exp of each row and head."""
    stride: tl.constexpr = WIDTH + 2 * HEADS
    head, rows, columns, row_mask, column_mask = _locate_head(
        row_count, HEADS, WIDTH, ROWS, COLUMNS
    )
    starts, counts = load_entry_ranges(entry_starts, degrees, rows, row_mask)
    source_scores = x + WIDTH + head
    target_score = tl.load(source_scores + rows * stride + HEADS, row_mask, other=0.0)
    maximum = tl.load(source_scores + rows * stride, row_mask, other=0.0) + target_score
    maximum *= _get_slope(maximum)
    total = tl.exp(maximum - maximum)  # 1, or NaN for a score that is not finite
    weighted = tl.load(x + rows * stride + columns, row_mask & column_mask, other=0.0)
    for k in range(tl.max(counts)):
        entry_mask = k < counts
        neighbors = rows + tl.load(deltas + starts + k, entry_mask, other=0)
        score = tl.load(source_scores + neighbors * stride, entry_mask, other=0.0) + target_score
        score = tl.where(entry_mask, score * _get_slope(score), -float("inf"))
        new_maximum = tl.maximum(maximum, score)
        decay, weight = tl.exp(maximum - new_maximum), tl.exp(score - new_maximum)
        message = tl.load(x + neighbors * stride + columns, entry_mask & column_mask, other=0.0)
        weighted = weighted * decay + message * weight
        total, maximum = total * decay + weight, new_maximum
    tl.store(out + rows * WIDTH + columns, weighted / total, row_mask & column_mask)
    tl.store(log_totals + rows * HEADS + head, maximum + tl.log(total), row_mask)


@kernel
def attend_backward(
    x, out, log_totals, grad, x_grad, entry_starts, degrees, deltas, row_count: int,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each row visits itself and its neighbors once, both as their source and as their target."""
    stride: tl.constexpr = WIDTH + 2 * HEADS
    head, rows, columns, row_mask, column_mask = _locate_head(
        row_count, HEADS, WIDTH, ROWS, COLUMNS
    )
    starts, counts = load_entry_ranges(entry_starts, degrees, rows, row_mask)
    mask, scores = row_mask & column_mask, x + WIDTH + head
    source_score = tl.load(scores + rows * stride, row_mask, other=0.0)
    target_score = tl.load(scores + rows * stride + HEADS, row_mask, other=0.0)
    log_total = tl.load(log_totals + rows * HEADS + head, row_mask, other=0.0)
    message = tl.load(x + rows * stride + columns, mask, other=0.0)
    output = tl.load(out + rows * WIDTH + columns, mask, other=0.0)
    output_grad = tl.load(grad + rows * WIDTH + columns, mask, other=0.0)
    message_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    source_grad, target_grad = tl.zeros((ROWS, 1), tl.float32), tl.zeros((ROWS, 1), tl.float32)
    for k in range(tl.max(counts) + 1):  # 0 is the self-loop
        entry_mask = row_mask & (k <= counts)
        neighbors = rows + tl.load(deltas + starts + k - 1, entry_mask & (k > 0), other=0)
        cell_mask, cells = entry_mask & column_mask, neighbors * WIDTH + columns

        score = source_score + tl.load(scores + neighbors * stride + HEADS, entry_mask, other=0.0)
        slope = _get_slope(score)
        neighbor_log_total = tl.load(log_totals + neighbors * HEADS + head, entry_mask, other=0.0)
        weight = tl.where(entry_mask, tl.exp(score * slope - neighbor_log_total), 0.0)
        neighbor_grad = tl.load(grad + cells, cell_mask, other=0.0)
        difference = message - tl.load(out + cells, cell_mask, other=0.0)
        message_grad += weight * neighbor_grad
        source_grad += weight * slope * tl.sum(neighbor_grad * difference, 1, keep_dims=True)

        score = target_score + tl.load(scores + neighbors * stride, entry_mask, other=0.0)
        slope = _get_slope(score)
        weight = tl.where(entry_mask, tl.exp(score * slope - log_total), 0.0)
        difference = tl.load(x + neighbors * stride + columns, cell_mask, other=0.0) - output
        target_grad += weight * slope * tl.sum(output_grad * difference, 1, keep_dims=True)
    tl.store(x_grad + rows * stride + columns, message_grad, mask)
    tl.store(x_grad + rows * stride + WIDTH + head, source_grad, row_mask)
    tl.store(x_grad + rows * stride + WIDTH + HEADS + head, target_grad, row_mask)
