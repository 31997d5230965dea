"""One graph in an npz file: a SciPy matrix, CSR parts as Nettack stores them, or named arrays.

A file with only an adjacency matrix may have label, feature and split files beside it.
"""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphward.core.errors import GraphwardError, format_suggestion
from graphward.core.storage import wrap_write_errors, write_atomically
from graphward.core.text import describe_names, format_names
from graphward.data.nodes.examples import NodeDataset
from graphward.data.nodes.graph import NodeGraph
from graphward.io.arrays import SPLIT_ALIASES, read_split
from graphward.io.networks import discovery
from graphward.io.networks.array_files import ArrayTable
from graphward.io.networks.assembly import assemble_graph_tables, read_named_tables
from graphward.io.networks.discovery import FileSelection, describe_unread, get_role
from graphward.io.networks.node_graph import build_node_graph
from graphward.io.nodes.array_archive import MAX_ARRAY_BYTES, ArrayArchive, open_archive
from graphward.io.objects import get_source_name
from graphward.io.tabular.files import is_table
from graphward.io.tabular.table import normalize_column_name

_ADJACENCY_KEYS = ("adj", "adjacency", "a", "network")
_EDGE_KEYS = ("edge_index", "edges", "edge_list", "edge")
_ENDPOINT_KEYS = (
    *(("src", "dst"), ("source", "target"), ("sources", "targets"), ("senders", "receivers")),
    *(("row", "col"), ("rows", "cols")),
)
_FEATURE_KEYS = (
    *("attr", "x", "node_features", "node_feat", "node_feats", "node_attr"),
    *("features", "feature", "feats", "feat", "attrs", "attributes"),
)
_LABEL_KEYS = ("labels", "y", "node_labels", "node_label", "label", "target", "targets")
_SPLIT_PATTERNS = (
    *("{}_mask", "{}_masks", "mask_{}", "idx_{}", "{}_idx", "{}_index", "{}_indices"),
    *("{}_ids", "{}_nodes"),
)
_MAX_NODES_PER_ENDPOINT = 100


def read_npz(path: Path, label: str | None = None) -> NodeGraph:
    """Read one graph. `label` names the array of classes; "none" reads no classes."""
    notes: list[str] = []
    with open_archive(path) as archive:
        adjacency, edge_index = _read_structure(archive, notes)
        labels = _read_labels(archive, label)
        features = archive.read_matrix(_FEATURE_KEYS)
        if features is not None and features.ndim == 1:
            features = features.reshape(-1, 1)
        ids = None
        if edge_index is not None:
            node_count = _read_node_count(archive, features, labels)
            adjacency, ids = _build_adjacency(path, edge_index, node_count, notes)
        classes = None if labels is None else _read_class_names(archive)
        graph = NodeGraph.from_arrays(adjacency, features, labels, classes=classes, name=path.stem)
        split, _, split_notes = read_split(_read_split_arrays(archive), graph.labels)
        notes += describe_names("Arrays that are left out", archive.unread_names)
    columns = {} if label in (None, "none") else {"label": str(label)}
    graph = replace(graph, ids=graph.ids if ids is None else ids, split=split, columns=columns)
    return graph.with_notes(*notes, *split_notes)


def write_npz(directory: Path, dataset: NodeDataset) -> None:
    graph = dataset.graph
    arrays: dict[str, Any] = {
        f"{prefix}_{component}": getattr(matrix, component)
        for prefix, matrix in (("adj", graph.adjacency()), ("attr", graph.features))
        for component in ("data", "indices", "indptr", "shape")
    }
    np.savez(file := io.BytesIO(), **arrays, labels=graph.labels, class_names=graph.classes)
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    write_atomically(directory / f"{get_source_name(graph)}.npz", file.getvalue())


def _read_structure(archive: ArrayArchive, notes: list[str]) -> tuple[Any, np.ndarray | None]:
    """Return an adjacency matrix or a (2, edges) array of endpoints, and None for the other."""
    if (adjacency := archive.read_matrix(_ADJACENCY_KEYS)) is not None:
        return adjacency, None
    if name := archive.find(_EDGE_KEYS):
        return None, _orient_edges(archive.path, name, archive.read(name), notes)
    if (adjacency := archive.read_single_matrix()) is not None:
        if isinstance(adjacency, np.ndarray) and adjacency.shape.count(2) == 1:
            return None, _orient_edges(archive.path, "its only array", adjacency, notes)
        return adjacency, None
    for keys in _ENDPOINT_KEYS:
        if len(names := [name for key in keys if (name := archive.find([key]))]) == 2:
            return None, np.stack([archive.read(name).ravel() for name in names])
    raise GraphwardError(
        f"{archive.path} holds no graph: it needs an array called edge_index, edges or adj, the "
        "CSR parts adj_data, adj_indices, adj_indptr and adj_shape, or the output of "
        f"scipy.sparse.save_npz. Its arrays are {format_names(archive.unread_names)}."
    )


def _orient_edges(path: Path, name: str, edges: np.ndarray, notes: list[str]) -> np.ndarray:
    if not edges.size:
        return np.empty((2, 0), np.int64)
    if edges.shape == (2, 2):
        is_columnwise = normalize_column_name(name) == "edgeindex"
        notes.append(f"Each {'column' if is_columnwise else 'row'} of {name} was read as an edge.")
        return edges if is_columnwise else edges.T
    if edges.ndim == 2 and 2 in edges.shape:
        return edges if len(edges) == 2 else edges.T
    if edges.shape[1:] == (3,) and normalize_column_name(name) != "edgeindex":
        notes.append(f"The third column of {name} was taken for weights, and left out.")
        return edges[:, :2].T
    raise GraphwardError(
        f"Array {name!r} of {path} has shape {edges.shape}; expected (2, edges) or (edges, 2)."
    )


def _read_labels(archive: ArrayArchive, label: str | None) -> np.ndarray | None:
    if label == "none":
        return None
    # An array that is read already, as "target" is beside "source", holds no classes.
    keys = [key for key in _LABEL_KEYS if archive.find([key]) in (None, *archive.unread_names)]
    labels = archive.read_matrix(keys if label is None else [label])
    if labels is None and label is not None:
        hint = format_suggestion(label, archive.unread_names)
        raise GraphwardError(f"{archive.path} has no array {label!r} for --label.{hint}")
    if not sparse.issparse(labels):
        return labels
    if (shape := labels.shape)[0] * shape[-1] > MAX_ARRAY_BYTES // 64:
        raise GraphwardError(f"The labels of {archive.path} have too large a shape, {shape}.")
    return labels.toarray()


def _read_node_count(archive: ArrayArchive, features: Any, labels: Any) -> int | None:
    if name := archive.find(["num_nodes", "n_nodes", "node_count"]):
        return int(archive.read(name).item())
    return next((array.shape[0] for array in (features, labels) if array is not None), None)


def _build_adjacency(
    path: Path, edge_index: np.ndarray, node_count: int | None, notes: list[str]
) -> tuple[sparse.coo_array, np.ndarray | None]:
    """Return the matrix, and the node ids if they are not the row numbers."""
    is_valid = edge_index.dtype.kind in "iuf" and ((edge_index >= 0) & (edge_index < 2**62)).all()
    if not is_valid or (edge_index % 1).any():
        raise GraphwardError(f"The edges of {path} must be node indices: integers from 0.")
    edge_index, ids = edge_index.astype(np.int64), None
    max_index = int(edge_index.max(initial=-1))
    if node_count is None and max_index > _MAX_NODES_PER_ENDPOINT * edge_index.size:
        ids, edge_index = np.unique(edge_index, return_inverse=True)
        node_count = len(ids)
        notes.append("The node ids are far apart, so only those that an edge names are nodes.")
    elif node_count is None:
        node_count = max_index + 1
    elif max_index >= node_count:
        raise GraphwardError(
            f"An edge of {path} names node {max_index:,}, but the arrays have {node_count:,} "
            "nodes, numbered from 0."
        )
    entries = np.ones(edge_index.shape[1], bool), tuple(edge_index)
    adjacency = sparse.coo_array(entries, (node_count, node_count))
    adjacency.sum_duplicates()  # as booleans, or a repeated edge would count as a weight
    return adjacency, ids


def _read_split_arrays(archive: ArrayArchive) -> dict[str, np.ndarray]:
    """Return the masks or index arrays of the split, under PyG's names for them."""
    names = {
        f"{aliases[0]}_mask": archive.find(p.format(a) for p in _SPLIT_PATTERNS for a in aliases)
        for aliases in SPLIT_ALIASES
    }
    return {key: archive.read(name) for key, name in names.items() if name}


def _read_class_names(archive: ArrayArchive) -> tuple[str, ...] | None:
    if not (name := archive.find(["class_names"])):
        return None
    try:
        return tuple(np.char.strip(archive.read(name).astype(str)).tolist())
    except GraphwardError:  # pickled, and so named among the unread arrays
        return None


def read_npz_directory(directory: Path, label: str | None) -> NodeGraph | None:
    """Return None unless `directory` is a directory with one npz graph."""
    files = discovery.list_data_files(directory) if directory.is_dir() else []
    archives = [file for file in files if file.suffix.lower() == ".npz"]
    has_tables = any(map(is_table, files))
    if len(archives) > 1 or has_tables:
        # features.npz belongs to another file's graph; GraphSAINT's adj_train.npz is a subgraph.
        archives = [file for file in archives if get_role(file.name) in (None, "edge")]
        archives = [file for file in archives if file.name != "adj_train.npz"]
    if len(archives) > 1 and not has_tables:
        names = format_names([file.name for file in archives])
        raise GraphwardError(f"{directory} holds several npz files: {names}. Name one.")
    if len(archives) != 1:
        return None
    selection = discovery.select_in_directory(directory, archives[0])
    return read_npz_with_companions(archives[0], selection, label)


def read_npz_with_companions(path: Path, selection: FileSelection, label: str | None) -> NodeGraph:
    companions = [file for file in selection.paths if file != path]
    unread_names = [file.name for file in selection.unread_paths]
    with open_archive(path) as archive:
        needs_companions = bool(companions) and archive.has_single_matrix()
    if not needs_companions:
        unread_names += [file.name for file in companions]
        return read_npz(path, label).with_notes(*describe_unread(unread_names))

    graph = read_npz(path)
    tables, names = read_named_tables(companions)
    sources, targets = sparse.triu(graph.adjacency()).nonzero()
    columns = {"source": graph.ids[sources], "target": graph.ids[targets]}
    tables["edges"] = ArrayTable(path.name, columns)
    if "node" not in map(get_role, tables):  # or isolated nodes would be lost
        tables["nodes"] = ArrayTable(path.name, {"id": graph.ids})
    graph_tables = assemble_graph_tables(graph.name, tables, unread_names + names)
    merged = build_node_graph(graph_tables, label)
    return replace(merged, notes=(*graph.notes, *merged.notes))
