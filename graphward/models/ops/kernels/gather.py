"""Sums and maxima over the input rows of each output, which CSR arrays index."""

import numpy as np
from numba import njit
from numpy import ndarray

from graphward.models.ops.kernels import vectors
from graphward.models.ops.kernels.vectors import Lanes, broadcast, kernel, load, store

type Weights = ndarray | None  # one per entry; numba compiles the test for None away


@kernel
def gather_sum(
    indptr: ndarray, indices: ndarray, weights: Weights, rows: ndarray, width: Lanes
) -> ndarray:
    out = np.empty((len(indptr) - 1, rows.shape[1]), np.float32)
    for target in range(len(out)):
        total = broadcast(0.0, width)
        for edge in range(indptr[target], indptr[target + 1]):
            row = load(rows, indices[edge], 0, width)
            total += row if weights is None else row * weights[edge]
        store(out, target, 0, total)
    return out


@kernel
def scatter_sum(
    indptr: ndarray, indices: ndarray, weights: Weights, grad: ndarray, row_count: int, width: Lanes
) -> ndarray:
    out = np.zeros((row_count, grad.shape[1]), np.float32)
    for target in range(len(grad)):
        row = load(grad, target, 0, width)
        for edge in range(indptr[target], indptr[target + 1]):
            term = row if weights is None else row * weights[edge]
            store(out, indices[edge], 0, load(out, indices[edge], 0, width) + term)
    return out


@njit(cache=True, nogil=True, fastmath=True)
def compute_weight_gradient(
    indptr: ndarray, indices: ndarray, rows: ndarray, grad: ndarray
) -> ndarray:
    """Return the gradient of `gather_sum` with respect to its `weights`."""
    out = np.empty(len(indices), np.float32)
    for target in range(len(grad)):
        for edge in range(indptr[target], indptr[target + 1]):
            row, total = rows[indices[edge]], np.float32(0)
            for column in range(len(row)):
                total += row[column] * grad[target, column]
            out[edge] = total
    return out


@kernel
def gather_max(
    indptr: ndarray, indices: ndarray, rows: ndarray, floor: float, width: Lanes
) -> ndarray:
    out = np.empty((len(indptr) - 1, rows.shape[1]), np.float32)
    for target in range(len(out)):
        max_row = broadcast(floor, width)
        for edge in range(indptr[target], indptr[target + 1]):
            max_row = vectors.maximum(load(rows, indices[edge], 0, width), max_row)
        store(out, target, 0, max_row)
    return out


@kernel
def gather_max_backward(
    indptr: ndarray,
    indices: ndarray,
    rows: ndarray,
    maxima: ndarray,
    grad: ndarray,
    floor: float,
    width: Lanes,
) -> ndarray:
    """Assign each gradient to the first row that holds the maximum, as in DGL."""
    out = np.zeros_like(rows)
    for target in range(len(grad)):
        vectors.prefetch_ahead(rows, target + 12)
        vectors.prefetch_ahead(maxima, target)
        max_row = load(maxima, target, 0, width)
        remaining = vectors.where_greater(max_row, floor, load(grad, target, 0, width), 0.0)
        for edge in range(indptr[target], indptr[target + 1]):
            source = indices[edge]
            assigned = vectors.where_greater(max_row, load(rows, source, 0, width), 0.0, remaining)
            store(out, source, 0, load(out, source, 0, width) + assigned)
            remaining -= assigned
    return out
