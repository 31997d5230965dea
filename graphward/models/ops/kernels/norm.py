"""BatchNorm fused with its activation and the residual sum. Row r represents counts[r] nodes.

Each replica has a row of every parameter, and the rows `segments[replica]:segments[replica + 1]`.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from graphward.models.ops.kernels import vectors
from graphward.models.ops.kernels.vectors import Lanes, broadcast, count_lanes, kernel, load, store

RELU, ELU, RELU_FIRST = 1, 2, 3  # passed as lanes(...), so that the other branches compile away
_BLOCK_SIZE = 256  # rows summed in float32 before the sum moves to float64
# Rows of the table that the forward pass saves for the backward pass.
_MEAN, _SCALE, _SHIFT, _INVERSE_STD = range(4)


@vectors.inlined
def _load_input(x: ndarray, row: int, activation: Lanes, width: Lanes) -> Any:
    values = load(x, row, 0, width)
    return vectors.maximum(values, 0.0) if count_lanes(activation) == RELU_FIRST else values


@vectors.inlined
def _sum_counts(counts: ndarray) -> float:
    total = 0.0
    for count in counts:
        total += count
    return total


@vectors.inlined
def _add_block(totals: ndarray, scratch: ndarray, first: Any, second: Any) -> None:
    store(scratch, 0, 0, first)
    store(scratch, 1, 0, second)
    for column in range(totals.shape[1]):
        totals[0, column] += scratch[0, column]
        totals[1, column] += scratch[1, column]


@vectors.inlined
def _normalize_segment(
    x: ndarray,
    counts: ndarray,
    residual: ndarray,
    weight: ndarray,
    bias: ndarray,
    running_mean: ndarray,
    running_var: ndarray,
    training: bool,
    momentum: float,
    epsilon: float,
    out: ndarray,
    table: ndarray,
    activation: Lanes,
    width: Lanes,
) -> None:
    row_count, column_count = x.shape
    totals, node_count = np.zeros((2, column_count)), _sum_counts(counts) if training else 0.0
    if training:
        # Shifting by the first row avoids cancellation in the variance when the mean is large.
        origin = _load_input(x, 0, activation, width)
        for first in range(0, row_count, _BLOCK_SIZE):
            total = squares = broadcast(0.0, width)
            for row in range(first, min(first + _BLOCK_SIZE, row_count)):
                offset = _load_input(x, row, activation, width) - origin
                weighted = offset * counts[row]
                total += weighted
                squares += weighted * offset
            _add_block(totals, table, total, squares)
        store(table, _MEAN, 0, origin)
    for column in range(column_count):
        mean, variance = np.float64(running_mean[column]), np.float64(running_var[column])
        if training:
            shift = totals[0, column] / node_count
            mean = table[_MEAN, column] + shift
            variance = abs(totals[1, column] / node_count - shift**2)
            unbiased_variance = variance * node_count / (node_count - 1)
            running_mean[column] += momentum * (mean - running_mean[column])
            running_var[column] += momentum * (unbiased_variance - running_var[column])
        table[_MEAN, column] = mean
        table[_INVERSE_STD, column] = 1 / np.sqrt(variance + epsilon)
        table[_SCALE, column] = weight[column] * table[_INVERSE_STD, column]
        table[_SHIFT, column] = bias[column]

    for row in range(row_count):
        centered = _load_input(x, row, activation, width) - load(table, _MEAN, 0, width)
        y = centered * load(table, _SCALE, 0, width) + load(table, _SHIFT, 0, width)
        if count_lanes(activation) == RELU:
            y = vectors.maximum(y, 0.0)
        elif count_lanes(activation) == ELU:
            y = vectors.where_greater(y, 0.0, y, vectors.expm1_negative(y))
        if len(residual):
            y += load(residual, row, 0, width)
        store(out, row, 0, y)


@kernel
def normalize(
    x: ndarray,
    counts: ndarray,
    residual: ndarray,
    weight: ndarray,
    bias: ndarray,
    running_mean: ndarray,
    running_var: ndarray,
    training_mask: ndarray,
    segments: ndarray,
    momentum: float,
    epsilon: float,
    activation: Lanes,
    width: Lanes,
) -> tuple[ndarray, ndarray]:
    """Return the output and the tables for `normalize_backward`. `residual` may have no rows."""
    out, tables = np.empty_like(x), np.empty((len(weight), 4, x.shape[1]), np.float32)
    for replica in range(len(weight)):
        start, stop = segments[replica], segments[replica + 1]
        _normalize_segment(
            x[start:stop],
            counts[start:stop],
            residual[start:stop],
            weight[replica],
            bias[replica],
            running_mean[replica],
            running_var[replica],
            training_mask[replica],
            momentum,
            epsilon,
            out[start:stop],
            tables[replica],
            activation,
            width,
        )
    return out, tables


@vectors.inlined
def _compute_norm_grad(
    grads: ndarray, row: int, centered: Any, table: ndarray, activation: Lanes, width: Lanes
) -> Any:
    grad = load(grads, row, 0, width)
    if count_lanes(activation) == RELU_FIRST:
        return grad
    y = centered * load(table, _SCALE, 0, width) + load(table, _SHIFT, 0, width)
    if count_lanes(activation) == RELU:
        return vectors.where_greater(y, 0.0, grad, 0.0)
    return vectors.where_greater(y, 0.0, grad, grad * vectors.expm1_negative(y) + grad)


@vectors.inlined
def _normalize_segment_backward(
    x: ndarray,
    counts: ndarray,
    table: ndarray,
    grad: ndarray,
    training: bool,
    out: ndarray,
    weight_grad: ndarray,
    bias_grad: ndarray,
    activation: Lanes,
    width: Lanes,
) -> None:
    row_count, column_count = x.shape
    scratch, totals = np.empty((2, column_count), np.float32), np.zeros((2, column_count))
    for first in range(0, row_count, _BLOCK_SIZE):
        total = moment = broadcast(0.0, width)
        for row in range(first, min(first + _BLOCK_SIZE, row_count)):
            vectors.prefetch_ahead(x, row)
            centered = _load_input(x, row, activation, width) - load(table, _MEAN, 0, width)
            norm_grad = _compute_norm_grad(grad, row, centered, table, activation, width)
            total += norm_grad
            moment += norm_grad * centered
        _add_block(totals, scratch, total, moment)

    fraction = 1 / _sum_counts(counts) if training else 0.0  # of the mean and variance, per node
    for column in range(column_count):
        bias_grad[column] = totals[0, column]
        weight_grad[column] = totals[1, column] * table[_INVERSE_STD, column]
        scratch[0, column] = fraction * bias_grad[column]
        scratch[1, column] = fraction * weight_grad[column] * table[_INVERSE_STD, column]

    for row in range(row_count):
        values = _load_input(x, row, activation, width)
        centered = values - load(table, _MEAN, 0, width)
        norm_grad = _compute_norm_grad(grad, row, centered, table, activation, width)
        statistics_grad = load(scratch, 0, 0, width) + centered * load(scratch, 1, 0, width)
        norm_grad -= statistics_grad * counts[row]
        norm_grad *= load(table, _SCALE, 0, width)
        if count_lanes(activation) == RELU_FIRST:
            norm_grad = vectors.where_greater(values, 0.0, norm_grad, 0.0)
        store(out, row, 0, norm_grad)


@kernel
def normalize_backward(
    x: ndarray,
    counts: ndarray,
    tables: ndarray,
    grad: ndarray,
    training_mask: ndarray,
    segments: ndarray,
    activation: Lanes,
    width: Lanes,
) -> tuple[ndarray, ndarray, ndarray]:
    out, weight_grad = np.empty_like(x), np.empty((len(tables), x.shape[1]), np.float32)
    bias_grad = np.empty_like(weight_grad)
    for replica in range(len(tables)):
        start, stop = segments[replica], segments[replica + 1]
        _normalize_segment_backward(
            x[start:stop],
            counts[start:stop],
            tables[replica],
            grad[start:stop],
            training_mask[replica],
            out[start:stop],
            weight_grad[replica],
            bias_grad[replica],
            activation,
            width,
        )
    return out, weight_grad, bias_grad
