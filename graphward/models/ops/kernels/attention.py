"""Graph attention over the input rows of each output, the first of which is the self-loop.

A row of `rows` is a message (`width` values), then its score as a source and its score as a
target (`heads` values each). `weights` has one row per edge.
"""

import numpy as np
from numpy import ndarray

from graphward.models.ops.kernels import vectors
from graphward.models.ops.kernels.vectors import Lanes, broadcast, count_lanes, kernel, load, store


@kernel
def compute_weights(
    indptr: ndarray, indices: ndarray, rows: ndarray, slope: float, heads: Lanes
) -> ndarray:
    weights = np.empty((len(indices), count_lanes(heads)), np.float32)
    target_column = rows.shape[1] - count_lanes(heads)
    source_column = target_column - count_lanes(heads)
    for target in range(len(indptr) - 1):
        start, end = indptr[target], indptr[target + 1]
        self_score = load(rows, indices[start], target_column, heads)
        max_score = broadcast(-np.inf, heads)
        for edge in range(start, end):
            score = load(rows, indices[edge], source_column, heads) + self_score
            score = vectors.maximum(score, score * slope)
            store(weights, edge, 0, score)
            max_score = vectors.maximum(score, max_score)
        total = broadcast(0.0, heads)
        for edge in range(start, end):
            weight = vectors.expm1_negative(load(weights, edge, 0, heads) - max_score) + 1.0
            store(weights, edge, 0, weight)
            total += weight
        for edge in range(start, end):
            store(weights, edge, 0, load(weights, edge, 0, heads) / total)
    return weights


@kernel
def attend(
    indptr: ndarray, indices: ndarray, rows: ndarray, weights: ndarray, width: Lanes, heads: Lanes
) -> ndarray:
    out = np.empty((len(indptr) - 1, count_lanes(width)), np.float32)
    for target in range(len(out)):
        total = broadcast(0.0, width)
        for edge in range(indptr[target], indptr[target + 1]):
            weight = vectors.repeat_lanes(load(weights, edge, 0, heads), width)
            total += weight * load(rows, indices[edge], 0, width)
        store(out, target, 0, total)
    return out


@kernel
def attend_backward(
    indptr: ndarray,
    indices: ndarray,
    rows: ndarray,
    weights: ndarray,
    attended: ndarray,
    grad: ndarray,
    slope: float,
    width: Lanes,
    heads: Lanes,
) -> ndarray:
    out = np.zeros_like(rows)
    source_column, target_column = count_lanes(width), count_lanes(width) + count_lanes(heads)
    for target in range(len(grad)):
        self_row = indices[indptr[target]]
        vectors.prefetch_ahead(rows, self_row + 12)
        vectors.prefetch_ahead(attended, target)
        out_grad, mean = load(grad, target, 0, width), load(attended, target, 0, width)
        self_score = load(rows, self_row, target_column, heads)
        self_grad = load(out, self_row, target_column, heads)
        for edge in range(indptr[target], indptr[target + 1]):
            source, weight = indices[edge], load(weights, edge, 0, heads)
            message_grad = vectors.repeat_lanes(weight, width) * out_grad
            store(out, source, 0, load(out, source, 0, width) + message_grad)
            # The softmax gradient is proportional to the message minus the weighted mean.
            deviation = load(rows, source, 0, width) - mean
            score_grad = weight * vectors.sum_groups(out_grad * deviation, heads)
            score = load(rows, source, source_column, heads) + self_score
            score_grad = vectors.where_greater(score, 0.0, score_grad, score_grad * slope)
            store(out, source, source_column, load(out, source, source_column, heads) + score_grad)
            self_grad += score_grad
        store(out, self_row, target_column, self_grad)
    return out
