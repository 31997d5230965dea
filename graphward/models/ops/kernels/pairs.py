"""Weighted sums over a list of undirected node pairs, for rows of any width."""

import numpy as np
from numba import njit
from numpy import ndarray

_vectorized = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@_vectorized
def accumulate_pairs(
    first: ndarray, second: ndarray, weights: ndarray, rows: ndarray, out: ndarray
) -> None:
    """For each pair, add the weighted row of either node to the other node's row of `out`."""
    for pair in range(len(weights)):
        weight = weights[pair]
        if weight != 0:
            a, b = np.uint64(first[pair]), np.uint64(second[pair])
            for column in range(rows.shape[1]):
                out[a, column] += weight * rows[b, column]
            for column in range(rows.shape[1]):
                out[b, column] += weight * rows[a, column]


@_vectorized
def compute_pair_gradients(
    first: ndarray, second: ndarray, rows: ndarray, grad: ndarray
) -> ndarray:
    """Return the gradient of `accumulate_pairs` with respect to its `weights`."""
    out = np.empty(len(first), np.float32)
    for pair in range(len(out)):
        a, b, total = np.uint64(first[pair]), np.uint64(second[pair]), np.float32(0)
        for column in range(rows.shape[1]):
            total += grad[a, column] * rows[b, column] + grad[b, column] * rows[a, column]
        out[pair] = total
    return out
