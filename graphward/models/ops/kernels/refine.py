"""One step of color refinement (Weisfeiler-Lehman), to find nodes that will hold equal states."""

import numpy as np
from numpy import ndarray

from graphward.models.ops.kernels.vectors import inlined, kernel


@inlined
def _hash_int(value: int) -> int:
    mixed = np.uint64(value + 1) * np.uint64(0x2545F4914F6CDD1D)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0x1B03738712FAD5C9)
    return int(np.int64(mixed >> np.uint64(32)))


@inlined
def _has_equal_neighbors(
    indptr: ndarray, neighbor_colors: ndarray, first: int, second: int, counts: ndarray
) -> bool:
    """Compare the multisets of neighbor colors. `counts` is all zeros before and after."""
    degree = indptr[first + 1] - indptr[first]
    if degree != indptr[second + 1] - indptr[second]:
        return False
    for edge in range(degree):
        counts[neighbor_colors[indptr[first] + edge]] += 1
        counts[neighbor_colors[indptr[second] + edge]] -= 1
    is_equal = True
    for edge in range(degree):
        left, right = neighbor_colors[indptr[first] + edge], neighbor_colors[indptr[second] + edge]
        is_equal &= counts[left] == 0 and counts[right] == 0
        counts[left] = counts[right] = 0
    return is_equal


@kernel
def refine(
    indptr: ndarray, neighbor_colors: ndarray, colors: ndarray, max_colors: int
) -> tuple[ndarray, ndarray]:
    """Assign equal new colors to nodes with equal colors and equal multisets of neighbor colors.

    Return each node's new color and each new color's first node, or two empty arrays once there
    are more than `max_colors`. A hash match is always verified by comparison.
    """
    node_count = len(colors)
    slots = np.full(2 << int(np.log2(node_count) + 1), -1, np.int32)
    refined, first_nodes = np.empty(node_count, np.int32), np.empty(node_count, np.int32)
    keys, counts = np.empty(node_count, np.int64), np.zeros(colors.max() + 1, np.int32)
    count = 0
    for node in range(node_count):
        key = _hash_int(colors[node] + (1 << 32))
        for edge in range(indptr[node], indptr[node + 1]):
            key += _hash_int(neighbor_colors[edge])
        slot = key
        while True:
            slot = (slot + 1) & (len(slots) - 1)
            color = slots[slot]
            if color < 0:
                if count == max_colors:
                    return refined[:0], first_nodes[:0]
                slots[slot] = refined[node] = count
                keys[count], first_nodes[count] = key, node
                count += 1
                break
            first = first_nodes[color]
            is_candidate = keys[color] == key and colors[first] == colors[node]
            if is_candidate and _has_equal_neighbors(indptr, neighbor_colors, node, first, counts):
                refined[node] = color
                break
    return refined, first_nodes[:count]


@kernel
def merge_nodes(
    indptr: ndarray, indices: ndarray, colors: ndarray, max_colors: int
) -> tuple[ndarray, ndarray, ndarray, ndarray, ndarray]:
    """Apply `refine`, and describe each new color.

    Return the CSR arrays of its neighbors' old colors, its old color and its node count, and each
    node's new color. Beyond `max_colors`, every node has its own row and the last array is empty.
    """
    neighbor_colors = np.empty(len(indices), np.int32)
    for edge in range(len(indices)):
        neighbor_colors[edge] = colors[np.uint32(indices[edge])]
    refined, first_nodes = refine(indptr, neighbor_colors, colors, max_colors)
    if not len(first_nodes):
        return indptr, neighbor_colors, colors, np.ones(len(colors), np.float32), refined
    starts = np.zeros(len(first_nodes) + 1, np.int64)
    old_colors = np.empty(len(first_nodes), np.int32)
    counts, end = np.zeros(len(first_nodes), np.int64), 0
    for position, node in enumerate(first_nodes):
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor_colors[end] = neighbor_colors[edge]
            end += 1
        starts[position + 1], old_colors[position] = end, colors[node]
    for color in refined:
        counts[color] += 1
    return starts, neighbor_colors[:end], old_colors, counts.astype(np.float32), refined
