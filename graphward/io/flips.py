"""Edge and feature flips applied to a copy of a graph, whatever its type."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.pairs import encode_pairs, flip_edges
from graphward.io.arrays import find_key, is_tensor, to_matrix
from graphward.io.libraries import NODE_FEATURE_KEYS, GraphLibrary, get_library


def apply_flips(graph: Any, edges: np.ndarray, features: np.ndarray) -> Any:
    """Return a copy with these (node, node) edges and (node, feature) bits flipped.

    The type, weights and self-loops are preserved. A new edge has both directions, and its
    weight and any other attributes are 1.
    """
    if isinstance(graph, NodeGraph):
        pairs = graph.find(edges).T
        flipped = flip_edges(graph, np.unique(encode_pairs(*pairs)[pairs[0] != pairs[1]]))
        if not len(features):
            return flipped
        bits = np.column_stack([graph.find(features[:, 0]), features[:, 1].astype(np.int64)])
        return replace(flipped, features=_flip_features(graph.features, bits))
    if library := get_library(graph):
        return _flip_library_graph(library, graph, edges, features)
    if not isinstance(graph, tuple):
        return _flip_edges(graph, edges)
    adjacency, values, *labels = (*graph, None) if len(graph) == 1 else graph
    values = None if values is None else _flip_features(values, features)
    return (_flip_edges(adjacency, edges), values, *labels)[: len(graph)]


def _compute_edge_changes(
    sources: np.ndarray, targets: np.ndarray, flips: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the stored edges to keep, and the edge index with the new ones last."""
    stored_keys, flip_keys = encode_pairs(sources, targets), encode_pairs(*flips.T)
    keep_mask = ~np.isin(stored_keys, flip_keys)
    added = flips[~np.isin(flip_keys, stored_keys[~keep_mask])].T
    return keep_mask, np.hstack([[sources[keep_mask], targets[keep_mask]], added, added[::-1]])


def _flip_edges(adjacency: Any, flips: np.ndarray) -> Any:
    matrix = sparse.coo_array(to_matrix(adjacency), copy=True)
    matrix.eliminate_zeros()
    keep_mask, edge_index = _compute_edge_changes(matrix.row, matrix.col, flips)
    added_count = edge_index.shape[1] - keep_mask.sum()
    weights = np.pad(matrix.data[keep_mask], (0, added_count), constant_values=1)
    return _convert_like(adjacency, sparse.csr_array((weights, edge_index), matrix.shape))


def _flip_features(features: Any, bits: np.ndarray) -> Any:
    matrix = sparse.csr_array(to_matrix(features))
    indices = tuple(bits.T.astype(matrix.indices.dtype))
    flipped = abs(matrix - sparse.csr_array((np.ones(len(bits)), indices), matrix.shape))
    return _convert_like(features, flipped.astype(matrix.dtype) if len(bits) else matrix.copy())


def _convert_like(original: Any, matrix: sparse.csr_array) -> Any:
    if sparse.issparse(original):
        return type(original)(matrix)
    if not is_tensor(original):
        return matrix.toarray()
    import torch

    if original.layout == torch.strided:
        return torch.from_numpy(matrix.toarray()).to(original)
    entries = matrix.tocoo()
    indices = torch.tensor(np.array(entries.coords))
    tensor = torch.sparse_coo_tensor(indices, entries.data, matrix.shape, check_invariants=True)
    return tensor.to_sparse(layout=original.layout).to(original.device)


def _flip_library_graph(library: GraphLibrary, graph: Any, flips: np.ndarray, bits: Any) -> Any:
    import torch

    sources, targets = library.read_edges(graph, "the graph")[1]
    keep_mask, edge_index = _compute_edge_changes(sources, targets, flips)
    added_count = edge_index.shape[1] - int(keep_mask.sum())

    def map_edge_data(values: Any) -> Any:
        return torch.cat([values[keep_mask], values.new_ones(added_count, *values.shape[1:])])

    copy = library.replace_edges(graph, torch.from_numpy(edge_index), map_edge_data)
    node_data = library.get_node_data(copy)
    if len(bits) and (key := find_key(node_data, NODE_FEATURE_KEYS)):
        node_data[key] = _flip_features(node_data[key], bits)
    return copy
