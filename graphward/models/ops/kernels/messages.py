"""Message passing with edge features: entry e of the CSR arrays has the edge row `edge_ids[e]`."""

import numpy as np
from numpy import ndarray

from graphward.models.ops.kernels import vectors
from graphward.models.ops.kernels.refine import refine
from graphward.models.ops.kernels.vectors import Lanes, kernel, load, store

_MAX_PAIR_COUNT = 1 << 20  # with more possible (color, edge id) pairs, nodes are not merged


@kernel
def sum_messages(
    indptr: ndarray,
    indices: ndarray,
    edge_ids: ndarray,
    self_rows: ndarray,
    rows: ndarray,
    edge_rows: ndarray,
    width: Lanes,
) -> ndarray:
    out = np.empty((len(self_rows), rows.shape[1]), np.float32)
    for target in range(len(out)):
        total = load(rows, self_rows[target], 0, width)
        for edge in range(indptr[target], indptr[target + 1]):
            message = load(rows, indices[edge], 0, width)
            total += vectors.maximum(message + load(edge_rows, edge_ids[edge], 0, width), 0.0)
        store(out, target, 0, total)
    return out


@kernel
def sum_messages_backward(
    indptr: ndarray,
    indices: ndarray,
    edge_ids: ndarray,
    self_rows: ndarray,
    rows: ndarray,
    edge_rows: ndarray,
    grad: ndarray,
    width: Lanes,
) -> tuple[ndarray, ndarray]:
    """Return the gradients of `rows` and `edge_rows`. Messages are recomputed, not stored."""
    rows_grad, edge_grad = np.zeros_like(rows), np.zeros_like(edge_rows)
    for target in range(len(grad)):
        out_grad, self_row = load(grad, target, 0, width), self_rows[target]
        store(rows_grad, self_row, 0, load(rows_grad, self_row, 0, width) + out_grad)
        for edge in range(indptr[target], indptr[target + 1]):
            source, edge_id = indices[edge], edge_ids[edge]
            message = load(rows, source, 0, width) + load(edge_rows, edge_id, 0, width)
            term = vectors.where_greater(message, 0.0, out_grad, 0.0)
            store(rows_grad, source, 0, load(rows_grad, source, 0, width) + term)
            store(edge_grad, edge_id, 0, load(edge_grad, edge_id, 0, width) + term)
    return rows_grad, edge_grad


@kernel
def merge_nodes_with_edges(
    indptr: ndarray,
    indices: ndarray,
    edge_ids: ndarray,
    edge_id_count: int,
    colors: ndarray,
    max_colors: int,
) -> tuple[ndarray, ndarray, ndarray, ndarray, ndarray, ndarray]:
    """As `refine.merge_nodes`, comparing multisets of (neighbor color, edge id) pairs.

    The edge ids of the returned CSR arrays follow those arrays.
    """
    neighbor_colors, pairs = np.empty_like(indices), np.empty_like(indices)
    for edge in range(len(indices)):
        neighbor_colors[edge] = colors[indices[edge]]
        pairs[edge] = neighbor_colors[edge] * edge_id_count + edge_ids[edge]
    # `refine` allocates a counter for each color up to the largest node color.
    scaled_colors, counter_count = np.empty_like(colors), 0
    for node in range(len(colors)):
        counter_count = max(counter_count, (colors[node] + 1) * edge_id_count)
        scaled_colors[node] = (colors[node] + 1) * edge_id_count
    refined = first_nodes = colors[:0]
    if counter_count <= _MAX_PAIR_COUNT:
        refined, first_nodes = refine(indptr, pairs, scaled_colors, max_colors)
    if not len(first_nodes):
        return indptr, neighbor_colors, edge_ids, colors, np.ones(len(colors), np.float32), refined
    starts, merged_ids = np.zeros(len(first_nodes) + 1, np.int64), np.empty_like(edge_ids)
    old_colors = np.empty(len(first_nodes), np.int32)
    counts, end = np.zeros(len(first_nodes), np.int64), 0
    for position, node in enumerate(first_nodes):
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor_colors[end], merged_ids[end] = neighbor_colors[edge], edge_ids[edge]
            end += 1
        starts[position + 1], old_colors[position] = end, colors[node]
    for color in refined:
        counts[color] += 1
    merged_counts = counts.astype(np.float32)
    return starts, neighbor_colors[:end], merged_ids[:end], old_colors, merged_counts, refined
