"""Counting triangles without squaring the adjacency matrix, which is dense around a hub."""

import numpy as np
from numpy import ndarray

from graphward.models.ops.kernels.vectors import kernel


@kernel
def count_common_neighbors(indptr: ndarray, indices: ndarray) -> ndarray:
    """Return the number of triangles through each entry of a symmetric CSR matrix.

    An edge costs the degree of its smaller end, so a star costs its number of leaves.
    """
    node_count = len(indptr) - 1
    counts = np.zeros(len(indices), np.int64)
    marked_by = np.full(node_count, -1, np.int64)
    for node in range(node_count):
        start, end = indptr[node], indptr[node + 1]
        for entry in range(start, end):
            marked_by[indices[entry]] = node
        for entry in range(start, end):
            neighbor = indices[entry]
            neighbor_start, neighbor_end = indptr[neighbor], indptr[neighbor + 1]
            if neighbor_end - neighbor_start > end - start:
                continue  # counted from the other end
            reverse_entry, count = entry, 0
            for second_entry in range(neighbor_start, neighbor_end):
                count += marked_by[indices[second_entry]] == node
                if indices[second_entry] == node:
                    reverse_entry = second_entry
            counts[entry] = counts[reverse_entry] = count
    return counts
