"""Reads arrays and tensors as node labels, attributes or a split, without importing torch."""

from collections.abc import Container, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from graphward.core.errors import GraphwardError
from graphward.data.nodes.graph import Split
from graphward.data.partitioning.nodes import make_split

SPLIT_ALIASES = (("train",), ("val", "valid", "validation"), ("test",))
_SUFFIXES = ("mask", "masks", "idx", "index")
_MAX_ONE_HOT_WIDTH = 256


def find_key(values: Container[str], keys: Iterable[str]) -> str | None:
    return next((key for key in keys if key in values), None)


def is_tensor(values: Any) -> bool:
    return hasattr(values, "detach")


def to_numpy(values: Any, description: str) -> np.ndarray:
    """Return a dense array. `description` names `values` in an error message."""
    try:
        if is_tensor(values):
            values = values.detach().cpu().to_dense()
            return (values.float() if values.is_floating_point() else values).numpy()
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise GraphwardError(f"{description} is not an array: {str(error)[:100]}") from None


def to_matrix(values: Any) -> Any:
    """Return a dense tensor as a NumPy array, a sparse one as SciPy's, and all else unchanged."""
    if not is_tensor(values):
        return values
    if str(values.layout) == "torch.strided":
        is_bfloat = str(values.dtype) == "torch.bfloat16"  # NumPy has no such dtype
        return (values.float() if is_bfloat else values).numpy(force=True)
    entries = values.detach().cpu().to_sparse_coo().coalesce()
    return sparse.coo_array((entries.values().numpy(), entries.indices().numpy()), entries.shape)


def interpret_node_values(
    labels: np.ndarray | None, attributes: np.ndarray | None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return int64 node labels and float32 attributes. Each input has one row for each node.

    One-hot attributes, or one column of integers, also serve as labels if there are no others.
    Attributes that are only the one-hot form of `labels` are dropped.
    """
    source = attributes if labels is None else labels
    node_labels = None
    if source is not None and source.shape[1] == 1:
        node_labels = None if source.dtype.kind == "f" else source[:, 0].astype(np.int64)
    elif source is not None and (np.count_nonzero(source, axis=1) == 1).all():
        node_labels = source.argmax(axis=1) if (source.max(axis=1) == 1).all() else None
    if attributes is None:
        return node_labels, None
    if labels is not None and node_labels is not None:
        is_same_width = attributes.shape[1] == len(np.unique(node_labels))
        if is_same_width and (attributes == encode_one_hot(node_labels)).all():
            return node_labels, None
    return node_labels, attributes.astype(np.float32)


def combine_edge_features(
    labels: np.ndarray | None, attributes: np.ndarray | None
) -> np.ndarray | None:
    """Return int64 `labels`, or else float32 attributes followed by one-hot labels, as in PyG.

    Each input has one row for each edge. Labels that are not integers count as attributes.
    """
    blocks = [] if attributes is None else [attributes]
    if labels is not None and ((labels != np.trunc(labels)) | (np.abs(labels) >= 2**53)).any():
        blocks.append(labels)
    elif labels is not None and not blocks:
        return labels.astype(np.int64)
    elif labels is not None:
        for column in labels.T:
            # By value, so that a label has the same column in every party's file.
            is_index = 0 <= column.min(initial=0) <= column.max(initial=0) < _MAX_ONE_HOT_WIDTH
            one_hot_values = np.arange(column.max(initial=0) + 1 if is_index else 0)
            blocks.append(column[:, None] == one_hot_values if is_index else column[:, None])
    return np.hstack(blocks).astype(float).clip(-1e37, 1e37).astype(np.float32) if blocks else None


def encode_one_hot(labels: np.ndarray) -> np.ndarray:
    return (labels[:, None] == np.unique(labels)).astype(np.float32)


def read_split(values: Any, labels: np.ndarray) -> tuple[Split | None, list[str], list[str]]:
    """Return the split in `values` (a PyG graph or DGL's ndata), the keys read, and notes."""
    masks: list[np.ndarray | None] = []
    used_keys, stacked_keys = [], []
    for prefixes in SPLIT_ALIASES:
        candidates = (f"{prefix}_{suffix}" for suffix in _SUFFIXES for prefix in prefixes)
        if (key := find_key(values, candidates)) is None:
            masks.append(None)
            continue
        array = to_numpy(values[key], key)
        # Several splits are usually columns, as in WikiCS, and sometimes rows.
        if array.ndim == 2 and len(labels) in array.shape:
            columns = array if len(array) == len(labels) else array.T
            if columns.shape[1] > 1:
                stacked_keys.append(f"{key} ({columns.shape[1]:,})")
            array = columns[:, :1].ravel()
        masks.append(_to_mask(array, key, len(labels)))
        used_keys.append(key)
    split, notes = make_split(masks, labels)
    if stacked_keys:
        notes.insert(0, f"Only the first of several splits is used: {', '.join(stacked_keys)}.")
    return split, used_keys, notes


def _to_mask(array: np.ndarray, key: str, node_count: int) -> np.ndarray:
    """Accept one flag for each node, or node indices."""
    if array.shape == (node_count,) and np.isin(array, (0, 1)).all():
        return array.astype(bool)
    is_index = array.ndim == 1 and array.dtype.kind == "i"
    # Many zeros and ones are a mask of the wrong length.
    if not array.size or (is_index and (len(array) <= 2 or array.max() > 1)):
        mask = np.isin(np.arange(node_count), array)
        if mask.sum() == array.size:
            return mask
    raise GraphwardError(
        f"{key} has shape {array.shape} and dtype {array.dtype}; expected a boolean for each of "
        f"the {node_count:,} nodes, or distinct node indices from 0."
    )
