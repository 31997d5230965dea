"""Unordered node pairs as int64 keys, and edge flips that do not sort the whole graph again."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from graphward.data.graphs import compute_offsets
from graphward.data.nodes.graph import NodeGraph


def encode_pairs(first: ndarray, second: ndarray) -> ndarray:
    """Return one key per pair of rows. Keys sort by the lower row, then by the higher."""
    return np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)


def decode_pairs(keys: ndarray) -> tuple[ndarray, ndarray]:
    return keys >> 32, keys & 0xFFFFFFFF


def list_edge_keys(graph: NodeGraph) -> ndarray:
    """Return the key of each edge, in ascending order."""
    rows = np.arange(len(graph)).repeat(graph.degrees)
    return (rows << 32 | graph.indices)[rows < graph.indices]


def find_keys(sorted_keys: ndarray, keys: ndarray) -> tuple[ndarray, ndarray]:
    """Return the insertion index of each of `keys`, and a mask of those in `sorted_keys`."""
    indices = sorted_keys.searchsorted(keys)
    if not len(sorted_keys):
        return indices, np.zeros(len(keys), bool)
    return indices, sorted_keys.take(indices, mode="clip") == keys


def flip_edges(graph: NodeGraph, keys: ndarray) -> NodeGraph:
    """Return `graph` with the pairs `keys` toggled. They must be distinct, and no self-loops."""
    low, high = decode_pairs(keys)
    entries = np.sort(np.concatenate([keys, high << 32 | low]))
    rows, columns = decode_pairs(entries)
    stored = (np.arange(len(graph)) << 32).repeat(graph.degrees) | graph.indices
    positions, is_edge = find_keys(stored, entries)
    removed, inserted = positions[is_edge], positions[~is_edge]
    remaining = np.delete(graph.indices, removed)
    indices = np.insert(remaining, inserted - removed.searchsorted(inserted), columns[~is_edge])
    degrees = graph.degrees
    np.add.at(degrees, rows, np.where(is_edge, -1, 1))
    return replace(graph, indptr=compute_offsets(degrees), indices=indices)
