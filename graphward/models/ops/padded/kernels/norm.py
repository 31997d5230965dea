"""BatchNorm over each replica's nodes, fused with the activation and the residual connection.

`partials` has the shape (replicas, row tiles, 2, width). `moments`, (replicas, 2, width), holds
the mean and the reciprocal standard deviation that each replica normalizes with.
"""

import triton
import triton.language as tl

from graphward.models.ops.padded.kernels.tiles import apply_relu, kernel, locate_tile
from graphward.models.ops.reference import NORM_EPSILON

_EPSILON = tl.constexpr(NORM_EPSILON)


@triton.jit
def _locate_nodes(
    counts, slot_count, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Return the tile's cells and columns, and the masks of its slots and of its nodes."""
    slots, rows, columns = locate_tile(slot_count, WIDTH, ROWS, COLUMNS)
    mask = (slots < slot_count) & (columns < WIDTH)
    node_mask = (slots < tl.load(counts + tl.program_id(1))) & (columns < WIDTH)
    return rows * WIDTH + columns, columns, mask, node_mask


@triton.jit
def _load_pair(pairs, columns, WIDTH: tl.constexpr):
    cells = pairs + tl.program_id(1) * 2 * WIDTH + columns
    first = tl.load(cells, columns < WIDTH, other=0.0)
    return first, tl.load(cells + WIDTH, columns < WIDTH, other=0.0)


@triton.jit
def _load_affine(weight_view, bias_view, stride, columns, WIDTH: tl.constexpr):
    cells = tl.program_id(1).to(tl.int64) * stride + columns
    weight = tl.load(weight_view + cells, columns < WIDTH, other=0.0)
    return weight, tl.load(bias_view + cells, columns < WIDTH, other=0.0)


@triton.jit
def _store_partials(partials, first, second, columns, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    program = tl.program_id(1).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
    cells = partials + program // ((WIDTH + COLUMNS - 1) // COLUMNS) * 2 * WIDTH + columns
    tl.store(cells, first, columns < WIDTH)
    tl.store(cells + WIDTH, second, columns < WIDTH)


@triton.jit
def _standardize(value, mean, inverse_deviation, ACTIVATION: tl.constexpr):
    if ACTIVATION == "relu-first":
        value = apply_relu(value)
    return (value - mean) * inverse_deviation


@triton.jit
def _backpropagate_activation(grad, y, ACTIVATION: tl.constexpr):
    if ACTIVATION == "relu":
        grad = tl.where(y <= 0, 0.0, grad)
    if ACTIVATION == "elu":
        grad = tl.where(y > 0, grad, grad * tl.exp(y))
    return grad


@kernel
def compute_tile_moments(
    x, partials, counts, slot_count: int,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, ACTIVATION: tl.constexpr,
):  # fmt: skip
    """Store each tile's sum, and its sum of squares about its own mean, which does not cancel."""
    cells, columns, _, node_mask = _locate_nodes(counts, slot_count, WIDTH, ROWS, COLUMNS)
    value = _standardize(tl.load(x + cells, node_mask, other=0.0), 0.0, 1.0, ACTIVATION)
    first_slot = tl.program_id(0) // ((WIDTH + COLUMNS - 1) // COLUMNS) * ROWS
    node_count = tl.minimum(tl.load(counts + tl.program_id(1)) - first_slot, ROWS)
    total = tl.sum(value, 0, keep_dims=True)
    centered = tl.where(node_mask, value - total / tl.maximum(node_count, 1).to(tl.float32), 0.0)
    squares = tl.sum(centered * centered, 0, keep_dims=True)
    _store_partials(partials, total, squares, columns, WIDTH, COLUMNS)


@kernel
def merge_moments(
    partials, moments, counts, training, mean_view, variance_view, stride: int, momentum,
    tile_count: int, slot_count: int, WIDTH: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, TILE_ROWS: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """Fill `moments`, and update the running statistics of the replicas in `training`."""
    _, replica, columns = locate_tile(slot_count, WIDTH, ROWS, COLUMNS)
    mean, variance = _load_affine(mean_view, variance_view, stride, columns, WIDTH)
    if training is not None:
        node_count = tl.load(counts + tl.program_id(1)).to(tl.int32)
        divisor = tl.maximum(node_count, 2).to(tl.float32)
        tiles = tl.arange(0, STEP)[:, None]
        cells = partials + (replica * tile_count + tiles) * 2 * WIDTH + columns
        total = tl.zeros((STEP, COLUMNS), tl.float32)
        for first in range(0, tile_count, STEP):
            mask = (first + tiles < tile_count) & (columns < WIDTH)
            total += tl.load(cells + first * 2 * WIDTH, mask, other=0.0)
        batch_mean = tl.sum(total, 0, keep_dims=True) / divisor
        total = tl.zeros((STEP, COLUMNS), tl.float32)
        for first in range(0, tile_count, STEP):
            mask = (first + tiles < tile_count) & (columns < WIDTH)
            sizes = tl.minimum(tl.maximum(node_count - (first + tiles) * TILE_ROWS, 0), TILE_ROWS)
            tile_sums = tl.load(cells + first * 2 * WIDTH, mask, other=0.0)
            shift = tile_sums / tl.maximum(sizes, 1).to(tl.float32) - batch_mean
            total += tl.load(cells + first * 2 * WIDTH + WIDTH, mask, other=0.0)
            total += sizes.to(tl.float32) * shift * shift
        squares = tl.sum(total, 0, keep_dims=True)
        is_training = tl.load(training + replica) != 0
        running_cells, update_mask = replica * stride + columns, is_training & (columns < WIDTH)
        new_mean = mean + momentum * (batch_mean - mean)
        new_variance = variance + momentum * (squares / (divisor - 1) - variance)
        tl.debug_barrier()  # every warp has read the running statistics
        tl.store(mean_view + running_cells, new_mean, update_mask)
        tl.store(variance_view + running_cells, new_variance, update_mask)
        mean = tl.where(is_training, batch_mean, mean)
        variance = tl.where(is_training, squares / divisor, variance)
    moment_cells = moments + replica * 2 * WIDTH + columns
    tl.store(moment_cells, mean, columns < WIDTH)
    tl.store(moment_cells + WIDTH, 1 / tl.sqrt_rn(variance + _EPSILON), columns < WIDTH)


@kernel
def normalize(
    residual, out, x, moments, weight_view, bias_view, stride: int, counts, slot_count: int,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, ACTIVATION: tl.constexpr,
):  # fmt: skip
    cells, columns, mask, node_mask = _locate_nodes(counts, slot_count, WIDTH, ROWS, COLUMNS)
    mean, inverse_deviation = _load_pair(moments, columns, WIDTH)
    weight, bias = _load_affine(weight_view, bias_view, stride, columns, WIDTH)
    value = tl.load(x + cells, node_mask, other=0.0)
    y = _standardize(value, mean, inverse_deviation, ACTIVATION) * weight + bias
    if ACTIVATION == "relu":
        y = apply_relu(y)
    if ACTIVATION == "elu":
        y = tl.where(y > 0, y, tl.exp(y) - 1)
    if residual is not None:
        y += tl.load(residual + cells, node_mask, other=0.0)
    tl.store(out + cells, tl.where(node_mask, y, 0.0), mask)


@kernel
def compute_tile_gradients(
    grad, partials, x, moments, weight_view, bias_view, stride: int, counts, slot_count: int,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, ACTIVATION: tl.constexpr,
):  # fmt: skip
    """Store each tile's terms of the gradients of the weight and of the bias."""
    cells, columns, _, node_mask = _locate_nodes(counts, slot_count, WIDTH, ROWS, COLUMNS)
    mean, inverse_deviation = _load_pair(moments, columns, WIDTH)
    weight, bias = _load_affine(weight_view, bias_view, stride, columns, WIDTH)
    value = tl.load(x + cells, node_mask, other=0.0)
    standardized = _standardize(value, mean, inverse_deviation, ACTIVATION)
    y_grad = tl.load(grad + cells, node_mask, other=0.0)
    y_grad = _backpropagate_activation(y_grad, standardized * weight + bias, ACTIVATION)
    weight_grad = tl.sum(y_grad * standardized, 0, keep_dims=True)
    bias_grad = tl.sum(y_grad, 0, keep_dims=True)
    _store_partials(partials, weight_grad, bias_grad, columns, WIDTH, COLUMNS)


@kernel
def normalize_backward(
    grad, affine_grads, x_grad, training, x, moments, weight_view, bias_view, stride: int, counts,
    slot_count: int,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, ACTIVATION: tl.constexpr,
):  # fmt: skip
    cells, columns, mask, node_mask = _locate_nodes(counts, slot_count, WIDTH, ROWS, COLUMNS)
    mean, inverse_deviation = _load_pair(moments, columns, WIDTH)
    weight, bias = _load_affine(weight_view, bias_view, stride, columns, WIDTH)
    value = tl.load(x + cells, node_mask, other=0.0)
    standardized = _standardize(value, mean, inverse_deviation, ACTIVATION)
    y_grad = tl.load(grad + cells, node_mask, other=0.0)
    y_grad = _backpropagate_activation(y_grad, standardized * weight + bias, ACTIVATION)
    if training is not None:
        weight_grad, bias_grad = _load_pair(affine_grads, columns, WIDTH)
        fraction = 1 / tl.maximum(tl.load(counts + tl.program_id(1)), 1).to(tl.float32)
        correction = (bias_grad + standardized * weight_grad) * fraction
        y_grad -= tl.where(tl.load(training + tl.program_id(1)) != 0, correction, 0.0)
    if ACTIVATION == "relu-first":
        node_mask = node_mask & (value > 0)
    tl.store(x_grad + cells, tl.where(node_mask, y_grad * weight * inverse_deviation, 0.0), mask)
