"""Products and node merging for a batch of replicas.

Replica r owns the rows `segments[r]:segments[r + 1]`. Each loop calls the single-model kernel on
those rows alone, so a replica's result does not depend on the others.
"""

import numpy as np
from numpy import ndarray

from graphward.models.ops.kernels import product
from graphward.models.ops.kernels.messages import merge_nodes_with_edges
from graphward.models.ops.kernels.refine import merge_nodes
from graphward.models.ops.kernels.vectors import Lanes, inlined, kernel


@kernel
def multiply(
    left: ndarray,
    right: ndarray,
    addend: ndarray,
    addend_segments: ndarray,
    segments: ndarray,
    depth: int,
    tile: Lanes,
) -> ndarray:
    """Return addend + left @ right[r]. A segment of `addend` has one row, or one per output."""
    out = np.empty((len(left), right.shape[2]), np.float32)
    for replica in range(len(right)):
        start, stop = segments[replica], segments[replica + 1]
        if stop > start:
            terms = addend[addend_segments[replica] : addend_segments[replica + 1]]
            product.multiply(left[start:stop], right[replica], terms, out[start:stop], depth, tile)
    return out


@kernel
def multiply_transposed(
    left: ndarray, right: ndarray, segments: ndarray, depth: int, tile: Lanes
) -> ndarray:
    """Return left.T @ right for each segment."""
    out = np.empty((len(segments) - 1, left.shape[1], right.shape[1]), np.float32)
    zeros = np.zeros((1, right.shape[1]), np.float32)
    for replica in range(len(out)):
        start, stop = segments[replica], segments[replica + 1]
        if stop > start:
            product.multiply(
                left[start:stop].T, right[start:stop], zeros, out[replica], depth, tile
            )
        else:
            out[replica].fill(0)
    return out


@kernel
def sum_rows(rows: ndarray, segments: ndarray) -> ndarray:
    totals = np.zeros((len(segments) - 1, rows.shape[1]))
    for replica in range(len(totals)):
        for row in range(segments[replica], segments[replica + 1]):
            for column in range(rows.shape[1]):
                totals[replica, column] += rows[row, column]
    return totals


@inlined
def _copy_values(source: ndarray, target: ndarray, start: int, shift: int) -> None:
    """Copy `source + shift` to `target[start:]`. A slice assignment is slow to compile."""
    for index in range(len(source)):
        target[start + index] = source[index] + shift


@inlined
def _shift_values(source: ndarray, shift: int) -> ndarray:
    target = np.empty_like(source)
    _copy_values(source, target, 0, shift)
    return target


@kernel
def merge_segment_nodes(
    indptr: ndarray,
    indices: ndarray,
    edge_ids: ndarray | None,
    edge_segments: ndarray,
    colors: ndarray,
    color_segments: ndarray,
    node_segments: ndarray,
    max_fraction: float,
) -> tuple[ndarray, ndarray, ndarray, ndarray, ndarray, ndarray, ndarray]:
    """As `merge_nodes_with_edges`, followed by the segments of the new colors.

    In a segment with more than `max_fraction` new colors per node, each node gets its own.
    """
    node_count = len(colors)
    starts, counts = np.zeros(node_count + 1, np.int64), np.empty(node_count, np.float32)
    old_colors, refined = np.empty_like(colors), np.empty_like(colors)
    neighbors, merged_ids = np.empty_like(indices), np.empty_like(indices)
    segments = np.zeros_like(node_segments)
    for replica in range(len(segments) - 1):
        start, stop = node_segments[replica], node_segments[replica + 1]
        first_entry, last_entry = indptr[start], indptr[stop]
        color, row = color_segments[replica], segments[replica]
        entry, max_count = starts[row], int(max_fraction * (stop - start))
        local_indptr = _shift_values(indptr[start : stop + 1], -first_entry)
        local_indices = _shift_values(indices[first_entry:last_entry], -start)
        local_colors = _shift_values(colors[start:stop], -color)
        if edge_ids is None:
            new_indptr, new_indices, old, new_counts, new_colors = merge_nodes(
                local_indptr, local_indices, local_colors, max_count
            )
        else:
            first_id = edge_segments[replica]
            ids = _shift_values(edge_ids[first_entry:last_entry], -first_id)
            id_count = edge_segments[replica + 1] - first_id
            new_indptr, new_indices, ids, old, new_counts, new_colors = merge_nodes_with_edges(
                local_indptr, local_indices, ids, id_count, local_colors, max_count
            )
            _copy_values(ids, merged_ids, entry, first_id)
        _copy_values(new_indptr, starts, row, entry)
        _copy_values(new_indices, neighbors, entry, color)
        _copy_values(old, old_colors, row, color)
        _copy_values(new_counts, counts, row, 0)
        for node in range(stop - start):
            refined[start + node] = row + (new_colors[node] if len(new_colors) else node)
        segments[replica + 1] = row + len(old)
    row_count = segments[-1]
    entry_count = starts[row_count]
    csr = starts[: row_count + 1], neighbors[:entry_count], merged_ids[:entry_count]
    return (*csr, old_colors[:row_count], counts[:row_count], refined, segments)
