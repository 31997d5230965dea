"""Matrix products for tall, narrow matrices.

They dominate a round. The kernel matches OpenBLAS at its best and is twice as fast as torch
(`benchmarks/products.py`). It adds a bias or a residual at no cost, and depends on no BLAS setting:
each output is one fixed chain of multiply-adds.
"""

from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features
from numpy import ndarray

from graphward.models.ops.kernels import vectors
from graphward.models.ops.kernels.vectors import Lanes, broadcast, count_lanes, kernel, load, store

# Six rows of this many columns fill the registers without spilling.
TILE = vectors.lanes(32 if get_host_cpu_features().get("avx512f") else 16)


@vectors.inlined
def _allocate_aligned(rows: int, columns: int) -> ndarray:
    memory = np.empty(rows * columns + 16, np.float32)
    offset = (16 - np.intp(memory.ctypes.data) // 4 % 16) % 16
    return memory[offset : offset + rows * columns].reshape(rows, columns)


@vectors.inlined
def _prefetch_chunk(matrix: ndarray, first: int, chunk: int, size: int) -> None:
    for position in range(first + chunk * size, first + (chunk + 1) * size, 16):
        vectors.prefetch(matrix, position)


@vectors.inlined
def _store_block(matrix: ndarray, row: int, column: int, vector: Any, tile: Lanes) -> None:
    """Use a mask only at the end of a row, because masked stores are slow on AMD's AVX2 cores."""
    if column + count_lanes(tile) <= matrix.shape[1]:
        store(matrix, row, column, vector)
    else:
        vectors.store_clipped(matrix, row, column, vector)


@kernel
def multiply(
    left: ndarray, right: ndarray, addend: ndarray, out: ndarray, depth: int, tile: Lanes
) -> None:
    """Compute out = addend + left @ right, taking `depth` rows of `right` at a time.

    `addend` has one row, or as many as `out`. `left` may be a transposed view.
    """
    rows, inner = left.shape
    columns, step = right.shape[1], count_lanes(tile)
    block_count = (columns + step - 1) // step
    tile_count = (rows + 5) // 6 * block_count
    left_size, right_size = depth * rows // tile_count + 1, depth * columns // tile_count + 1
    packed = _allocate_aligned(block_count * depth, step)
    for first in range(0, inner, depth):
        count = min(depth, inner - first)
        for k in range(count):
            for block in range(block_count):
                right_row = vectors.load_clipped(right, first + k, block * step, tile)
                store(packed, block * depth + k, 0, right_row)
        source = out if first else addend
        row_stride = 1 if len(source) > 1 else 0
        for r0 in range(0, rows, 6):
            # The last tile repeats the last row as padding.
            r1, r2 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1)
            r3, r4, r5 = min(r0 + 3, rows - 1), min(r0 + 4, rows - 1), min(r0 + 5, rows - 1)
            for block in range(block_count):
                # Overlap the arithmetic with prefetching for the next pass or the next rows.
                if inner > depth:
                    chunk = r0 // 6 * block_count + block
                    _prefetch_chunk(left, (first + depth) * rows, chunk, left_size)
                    _prefetch_chunk(right, (first + depth) * columns, chunk, right_size)
                else:
                    _prefetch_chunk(left, (r0 + 12) * inner, block, 6 * step)
                    _prefetch_chunk(out, (r0 + 12) * columns, block, 6 * step)
                    _prefetch_chunk(source, (r0 + 12) * columns, block, 6 * step * row_stride)
                column = block * step
                sum0 = vectors.load_clipped(source, r0 * row_stride, column, tile)
                sum1 = vectors.load_clipped(source, r1 * row_stride, column, tile)
                sum2 = vectors.load_clipped(source, r2 * row_stride, column, tile)
                sum3 = vectors.load_clipped(source, r3 * row_stride, column, tile)
                sum4 = vectors.load_clipped(source, r4 * row_stride, column, tile)
                sum5 = vectors.load_clipped(source, r5 * row_stride, column, tile)
                for k in range(count):
                    right_row = load(packed, block * depth + k, 0, tile)
                    sum0 += vectors.load_scalar(left, r0, first + k) * right_row
                    sum1 += vectors.load_scalar(left, r1, first + k) * right_row
                    sum2 += vectors.load_scalar(left, r2, first + k) * right_row
                    sum3 += vectors.load_scalar(left, r3, first + k) * right_row
                    sum4 += vectors.load_scalar(left, r4, first + k) * right_row
                    sum5 += vectors.load_scalar(left, r5, first + k) * right_row
                _store_block(out, r0, column, sum0, tile)
                _store_block(out, r1, column, sum1, tile)
                _store_block(out, r2, column, sum2, tile)
                _store_block(out, r3, column, sum3, tile)
                _store_block(out, r4, column, sum4, tile)
                _store_block(out, r5, column, sum5, tile)


@kernel
def multiply_members(rows: ndarray, weight: ndarray, outputs: Lanes) -> ndarray:
    """Return an ensemble's block-diagonal product: each member's rows times its weight."""
    out, inputs = np.empty((len(rows), weight.shape[1]), np.float32), len(weight)
    for first in range(0, len(rows), 2):
        second = min(first + 1, len(rows) - 1)  # two independent sums hide FMA latency
        for member in range(weight.shape[1] // count_lanes(outputs)):
            first_sum = second_sum = broadcast(0.0, outputs)
            for k in range(inputs):
                weight_row = load(weight, k, member * count_lanes(outputs), outputs)
                first_sum += weight_row * vectors.load_scalar(rows, first, member * inputs + k)
                second_sum += weight_row * vectors.load_scalar(rows, second, member * inputs + k)
            store(out, first, member * count_lanes(outputs), first_sum)
            store(out, second, member * count_lanes(outputs), second_sum)
    return out


@kernel
def multiply_members_backward(
    rows: ndarray, transposed: ndarray, grad: ndarray, inputs: Lanes
) -> tuple[ndarray, ndarray]:
    rows_grad, weight_grad = np.empty_like(rows), np.zeros_like(transposed)
    outputs = len(transposed) * count_lanes(inputs) // rows.shape[1]
    for row in range(len(rows)):
        for member in range(len(transposed) // outputs):
            row_values = load(rows, row, member * count_lanes(inputs), inputs)
            total = broadcast(0.0, inputs)
            for k in range(member * outputs, (member + 1) * outputs):
                output_grad = vectors.load_scalar(grad, row, k)
                total += load(transposed, k, 0, inputs) * output_grad
                store(weight_grad, k, 0, load(weight_grad, k, 0, inputs) + row_values * output_grad)
            store(rows_grad, row, member * count_lanes(inputs), total)
    return rows_grad, weight_grad
