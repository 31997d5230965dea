"""Matrix products modulo 2^32 or 2^64, for which BLAS has no routine."""

import numpy as np
from numba import njit
from numpy import ndarray

from graphward.oblivious.fss.randomness import SeededMatrix

_BLOCK_BYTES = 2**18
_kernel = njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


def matmul(left: ndarray | SeededMatrix, right: ndarray) -> ndarray:
    """Return left @ right. A seeded `left` is expanded in blocks of rows."""
    rows, inner = left.shape
    if inner != len(right):
        raise ValueError(f"Cannot multiply shape {left.shape} by {right.shape}.")
    columns, out = np.ascontiguousarray(right.T), np.empty((rows, right.shape[1]), right.dtype)
    step = max(1, _BLOCK_BYTES // max(1, inner * right.itemsize))
    for start in range(0, rows, step):
        block = np.require(left[start : start + step], right.dtype, ["C", "W"])
        _compute_dot_products(block, columns, out[start : start + step])
    return out


@_kernel
def _compute_dot_products(rows: ndarray, columns: ndarray, out: ndarray) -> None:
    # Casting each step keeps 32-bit sums in 32-bit lanes; each row load serves four columns.
    ring, last = out.dtype.type, len(columns) - 1
    for row in range(len(rows)):
        values = rows[row]
        for first in range(0, len(columns), 4):
            i, j, m, n = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
            a, b, c, d = columns[i], columns[j], columns[m], columns[n]
            sum_a = sum_b = sum_c = sum_d = ring(0)
            for k in range(len(values)):
                sum_a, sum_b = ring(sum_a + values[k] * a[k]), ring(sum_b + values[k] * b[k])
                sum_c, sum_d = ring(sum_c + values[k] * c[k]), ring(sum_d + values[k] * d[k])
            out[row, i], out[row, j], out[row, m], out[row, n] = sum_a, sum_b, sum_c, sum_d


def transposed_matmul(left: ndarray, right: ndarray) -> ndarray:
    """Return left.T @ right, for a `left` with few, long rows."""
    if len(left) != len(right):
        raise ValueError(f"Cannot multiply shape {left.shape[::-1]} by {right.shape}.")
    out = np.zeros((right.shape[1], left.shape[1]), right.dtype)
    _add_scaled_rows(np.require(left, right.dtype, ["C", "W"]), np.ascontiguousarray(right), out)
    return out.T


@_kernel
def _add_scaled_rows(rows: ndarray, factors: ndarray, out: ndarray) -> None:
    for start in range(0, rows.shape[1], 512):
        for row in range(len(rows)):
            values = rows[row, start : start + 512]
            for column in range(len(out)):
                total, factor = out[column, start : start + 512], factors[row, column]
                for k in range(len(values)):
                    total[k] += factor * values[k]
