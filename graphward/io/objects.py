"""Readers for DGL, PyG, NetworkX and SciPy graphs in memory, which are never modified."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from graphward.core.errors import GraphwardError
from graphward.core.text import format_names
from graphward.data.dataset import (
    ColumnSelection,
    Dataset,
    OneGraphError,
    format_skipped_note,
    get_unlabeled_mask,
    require_one_graph,
)
from graphward.data.graphs import MAX_NODE_COUNT, Graphs, compute_offsets, describe_edge_changes
from graphward.data.nodes.graph import NodeGraph
from graphward.data.targets import number_columns
from graphward.io import pyg
from graphward.io.arrays import find_key, interpret_node_values, read_split, to_matrix, to_numpy
from graphward.io.export import GraphList
from graphward.io.libraries import NODE_FEATURE_KEYS, describe_unused, get_library
from graphward.io.networks.graph_dataset import build_graph_dataset
from graphward.io.networks.networkx_graphs import from_networkx, is_networkx
from graphward.io.networks.node_graph import build_node_graph
from graphward.io.tabular.labels import UnclearLabelError
from graphward.io.tabular.targets import ALL_COLUMNS, Targets, read_targets, split_label

_ATTRIBUTE_KEYS = (*NODE_FEATURE_KEYS, "attr", "node_attr", "h")
_NODE_LABEL_KEYS = ("node_labels", "node_label", "label", "z")
_NODE_CLASS_KEYS = ("label", "y", "labels")


class _GraphArrays(NamedTuple):
    node_count: int
    edge_index: np.ndarray
    node_labels: np.ndarray | None
    attributes: np.ndarray | None
    unused_fields: list[str]
    edge_features: np.ndarray | None = None


def get_source_name(source: Any, default: str = "the graphs") -> str:
    name = getattr(source, "name", None)
    return (isinstance(name, str) and re.sub(r"[/\\\0]", "-", name).strip()) or default


def is_single_graph(source: Any) -> bool:
    return bool(get_library(source)) or is_networkx(source) or hasattr(source, "shape")


def read_graph_object(source: Any, label: str | None) -> NodeGraph:
    if isinstance(source, NodeGraph | tuple) or hasattr(source, "shape"):
        return as_node_graph(source)
    graphs, _ = _unpack_graphs(source)
    require_one_graph(get_source_name(source, "The data"), len(graphs))
    name = get_source_name(source, "the graph")
    if is_networkx(graphs[0]):
        return build_node_graph(from_networkx(name, graphs), label)
    return replace(as_node_graph(graphs[0], label), name=name)


def as_node_graph(graph: Any, label: str | None = None) -> NodeGraph:
    """Convert a DGL or PyG graph, a matrix, or a prefix of (adjacency, features, labels).

    `label` is the key of the classes in a DGL or PyG graph.
    """
    if isinstance(graph, NodeGraph):
        return graph
    if not (library := get_library(graph)):
        arrays = graph if isinstance(graph, tuple) else (graph,)
        if not 1 <= len(arrays) <= 3 or not hasattr(arrays[0], "shape"):
            raise GraphwardError(
                "A graph is a NodeGraph, a DGL or PyG graph with one type of node and edge, or "
                f"the tuple (adjacency, features, labels); this is a {type(graph).__name__}."
            )
        return NodeGraph.from_arrays(*map(to_matrix, arrays))
    node_count, edges = library.read_edges(graph, "the graph")
    if not 1 <= node_count <= MAX_NODE_COUNT:
        raise GraphwardError(f"The node count is {node_count:,}; expected 1 to {MAX_NODE_COUNT:,}.")
    adjacency = sparse.coo_array((np.ones(edges.shape[1], bool), edges), (node_count,) * 2)
    node_data = library.get_node_data(graph)
    feature_key = find_key(node_data, NODE_FEATURE_KEYS)
    label_key = find_key(node_data, _NODE_CLASS_KEYS if label is None else (label,))
    if label not in (None, "none") and label_key is None:
        raise GraphwardError(f"The graph's nodes have no values called {label!r} for --label.")
    features: Any = feature_key and to_matrix(node_data[feature_key])
    if getattr(features, "ndim", 2) == 1:
        features = features.reshape(-1, 1)
    labels = label_key and to_numpy(node_data[label_key], f"The graph's {label_key}")
    converted = NodeGraph.from_arrays(adjacency.tocsr(), features, labels)
    split, mask_keys, notes = read_split(node_data, converted.labels)
    notes += describe_unused(library.list_fields(graph), [feature_key, label_key, *mask_keys])
    columns = {"label": label_key} if label and label_key else {}
    return replace(converted, split=split, columns=columns).with_notes(*notes)


def read_dataset_object(source: Any, columns: ColumnSelection, name: str | None = None) -> Dataset:
    name = name or get_source_name(source)
    graphs, labels = _unpack_graphs(source, columns.label)
    if not graphs:
        raise GraphwardError(f"There is no graph in {name}.")
    if len(graphs) == 1 and columns.labelled:
        raise OneGraphError(name)
    if all(map(is_networkx, graphs)):
        has_labels = any(label is not None for label in labels)
        tables = from_networkx(name, graphs, labels if has_labels else ())
        return build_graph_dataset(tables, columns)

    is_all = (columns.label or "").strip().casefold() == ALL_COLUMNS
    key = "y" if is_all else columns.label or "y"
    stored_labels = [
        graph[key] if label is None and pyg.is_graph(graph) and key in graph else label
        for graph, label in zip(graphs, labels, strict=True)
    ]
    targets = _read_targets(source, stored_labels, columns, name)
    items = [_read_arrays(graph, number) for number, graph in enumerate(graphs, 1)]
    unlabeled_mask = get_unlabeled_mask(targets.labels)
    unlabeled = np.flatnonzero(unlabeled_mask).tolist() if columns.labelled else []
    skip_reasons = dict.fromkeys(unlabeled, "no label")
    skip_reasons |= {row: "no nodes" for row, item in enumerate(items) if not item.node_count}
    if not (rows := [row for row in range(len(items)) if row not in skip_reasons]):
        raise UnclearLabelError(
            f"No graph of {name} has both nodes and a class. Give (graph, label) pairs, the pair "
            f"(graphs, labels), or PyG graphs with {key}."
        )
    items = [items[row] for row in rows]
    packed, notes = _pack_graphs(items, targets.labels[rows])
    used_key = key if any(label is None for label in labels) else None
    has_named_labels = isinstance(source, tuple) and isinstance(source[-1], Mapping)
    is_label_used = has_named_labels or bool(used_key and not unlabeled_mask.all())
    smiles = [
        graphs[r].smiles if pyg.is_graph(graphs[r]) and "smiles" in graphs[r] else None
        for r in rows
    ]
    has_smiles = all(isinstance(text, str) for text in smiles)
    unused_fields = (field for item in items for field in item.unused_fields)
    notes += describe_unused(unused_fields, [used_key, "smiles" if has_smiles else None])
    skipped = tuple(f"graph {row + 1}: {skip_reasons[row]}" for row in sorted(skip_reasons))
    ids = source.ids if isinstance(source, GraphList) else None
    if not ids or len(ids) != len(graphs):
        ids = tuple(str(row + 1) for row in range(len(graphs))) if skipped else None
    attributes: list[Any] = [item.attributes for item in items]
    is_integer = all(a is not None and a.dtype.kind in "iu" and a.ndim <= 2 for a in attributes)
    return Dataset(
        name=name,
        graphs=packed,
        classes=targets.classes,
        objective=targets.objective,
        smiles=tuple(map(str, smiles)) if has_smiles else None,
        ids=ids and tuple(ids[row] for row in rows),
        skipped=skipped,
        notes=(*format_skipped_note(skipped), *targets.notes, *notes),
        columns={"label": columns.label} if columns.label and is_label_used else {},
        integer_shape=attributes[0].shape[1:] if is_integer else None,
    )


def _unpack_graphs(source: Any, label: str | None = None) -> tuple[list[Any], list[Any]]:
    is_scalar = getattr(source, "shape", None) == ()
    if _is_graph(source):
        items = _unbatch_graph(source)
    elif isinstance(source, tuple) and len(source) == 2 and _is_graph_collection(source[0]):
        graphs = _unpack_graphs(source[0])[0]
        labels = _select_labels(source[1], label) if isinstance(source[1], Mapping) else source[1]
        try:
            labels = [None] * len(graphs) if labels is None else list(labels)
        except TypeError:
            raise GraphwardError(
                f"In (graphs, labels), labels must hold one label for each graph; it is {labels!r}."
            ) from None
        if len(labels) != len(graphs):
            raise GraphwardError(f"There are {len(graphs):,} graphs, but {len(labels):,} labels.")
        return graphs, labels
    elif isinstance(source, Sized) and not (isinstance(source, Mapping | set | bytes) or is_scalar):
        sequence: Any = source
        is_indexed = hasattr(source, "__getitem__") and not hasattr(source, "iloc")
        items = [sequence[index] for index in range(len(source))] if is_indexed else list(sequence)
    else:
        items = list(source) if isinstance(source, Iterator) else [source]
    pairs = [item if isinstance(item, tuple | list) else (item, None) for item in items]
    for pair in pairs:
        if len(pair) != 2 or not _is_graph(pair[0]):
            raise GraphwardError(
                "Data is a path, a name, or DGL, PyG, NetworkX or SciPy graphs, alone or as "
                f"(graph, label) pairs; this has a {type((*pair, pair)[0]).__name__}."
            )
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _is_graph(value: Any) -> bool:
    is_matrix = hasattr(value, "tocoo") or (isinstance(value, np.ndarray) and value.ndim == 2)
    return is_matrix or bool(get_library(value, allow_heterogeneous=True)) or is_networkx(value)


def _is_graph_collection(value: Any) -> bool:
    if _is_graph(value):
        return len(_unbatch_graph(value)) > 1
    return isinstance(value, Sequence) and all(map(_is_graph, value))


def _unbatch_graph(graph: Any) -> list[Any]:
    library = get_library(graph, allow_heterogeneous=True)
    return library.unbatch_graph(graph) if library else [graph]


def _select_label_keys(arrays: Mapping[str, Any], label: str | None) -> list[str]:
    """Select among the named arrays that a DGL file stores beside its graphs."""
    keys = [key for key in arrays if key.lower() in ("label", "labels", "glabel", "y")]
    keys = keys or list(arrays)
    if label is not None and label not in arrays:
        keys = keys if label.strip().casefold() == ALL_COLUMNS else split_label(label)
    elif label is not None:
        keys = [label]
    if arrays and ((label is None and len(keys) != 1) or not set(keys) <= arrays.keys()):
        raise GraphwardError(f"Name the classes with --label: one of {format_names(list(arrays))}.")
    return keys if arrays else []


def _select_labels(arrays: Mapping[str, Any], label: str | None) -> Any:
    if len(keys := _select_label_keys(arrays, label)) <= 1:
        return arrays[keys[0]] if keys else None
    columns = [to_numpy(arrays[key], f"The array {key!r}").ravel() for key in keys]
    if len(set(map(len, columns))) > 1:
        raise GraphwardError(f"Each of {format_names(keys)} must have one value for each graph.")
    return np.column_stack(columns)


def _read_targets(source: Any, labels: list[Any], columns: ColumnSelection, name: str) -> Targets:
    """Read each graph's class, one-hot class or vector of targets. None is a missing label."""
    rows = [
        None if label is None else to_numpy(label, f"The label of graph {number}").ravel()
        for number, label in enumerate(labels, 1)
    ]
    if all(row is None for row in rows):
        return Targets.from_count(len(rows))
    objective, class_names = columns.objective, getattr(source, "classes", None)
    names: Sequence[str] = ()
    if isinstance(source, GraphList) and source.objective != "multiclass":
        objective, names = source.objective if objective == "auto" else objective, source.classes
    elif isinstance(source, tuple) and isinstance(source[-1], Mapping):
        names = _select_label_keys(source[-1], columns.label)
    vectors = [row for row in rows if row is not None and len(row) > 1]
    is_one_hot = objective in ("auto", "multiclass") and len(names) <= 1
    if is_one_hot and all(np.isin(row, (0, 1)).all() and row.sum() == 1 for row in vectors):
        rows = [row if row is None or len(row) <= 1 else np.flatnonzero(row) for row in rows]
    counts = Counter(len(row) for row in rows if row is not None)
    width = max(1, counts.most_common(1)[0][0])
    for number, row in enumerate(rows, 1):
        if row is not None and len(row) != width:
            raise GraphwardError(f"Graph {number} has {len(row):,} labels; expected {width:,}.")
    class_names = class_names if width == 1 else None
    cells = [
        ["" if row is None else _format_label(row[column], class_names) for row in rows]
        for column in range(width)
    ]

    def make_error(row: int, message: str) -> GraphwardError:
        return GraphwardError(f"Graph {row + 1} of {name}: {message}")

    names = names if len(names) == width else number_columns(width)
    return read_targets(names, cells, objective, make_error)


def _format_label(value: Any, classes: Any) -> str:
    """Return a label as a table cell would hold it."""
    if isinstance(classes, tuple) and isinstance(value, np.signedinteger) and value < len(classes):
        return str(classes[value]) if value >= 0 else ""
    return "" if value is None else str(value).removesuffix(".0")


def _read_arrays(graph: Any, number: int) -> _GraphArrays:
    if not (library := get_library(graph)):
        if not (hasattr(graph, "nonzero") and graph.shape == (graph.shape[0],) * 2):
            raise GraphwardError(
                f"Graph {number} must be a DGL or PyG graph with one type of node and edge, or a "
                "square matrix; NetworkX graphs cannot be mixed with those."
            )
        weights = graph.tocoo().data if hasattr(graph, "tocoo") else graph
        unused = [] if np.isin(weights, (0, 1)).all() else ["edge weights"]
        return _GraphArrays(graph.shape[0], np.array(graph.nonzero(), np.int64), None, None, unused)
    node_count, edges = library.read_edges(graph, f"graph {number}")
    node_data, unused = library.get_node_data(graph), library.list_fields(graph)

    def read_first(keys: tuple[str, ...]) -> np.ndarray | None:
        if (key := find_key(unused, keys)) is None:
            return None
        array = to_numpy(node_data[key], f"The {key} of graph {number}")
        is_per_node = array.shape[:1] == (node_count,)
        if key == "x" and array.size and not is_per_node:
            raise GraphwardError(
                f"The x of graph {number} has shape {array.shape}; expected one row for each of "
                f"its {node_count:,} nodes."
            )
        # PyG does not record whether another value belongs to the nodes or to the graph.
        if not array.size or not is_per_node:
            return None
        unused.remove(key)
        return array

    node_labels = read_first(_NODE_LABEL_KEYS)
    attributes, edge_features = read_first(_ATTRIBUTE_KEYS), None
    if match := library.find_edge_features(graph):
        with suppress(GraphwardError):  # most models do not read it, and a note names it
            values = to_numpy(match[1], match[0])
            is_numeric = values.dtype.kind in "biuf" and (np.abs(values) < 1e37).all()
            if is_numeric and values.shape[:1] == edges.shape[1:]:
                edge_features = values.reshape(len(values), prod(values.shape[1:]))
                unused.remove(match[0])
    return _GraphArrays(node_count, edges, node_labels, attributes, unused, edge_features)


def _stack_edge_features(items: Sequence[_GraphArrays]) -> tuple[np.ndarray | None, list[str]]:
    """Return int64 or float32 rows, and a note if the graphs that have edges disagree."""
    arrays: list[Any] = [item.edge_features for item in items if item.edge_index.size]
    widths = {0 if array is None else array.shape[1] for array in arrays}
    if len(widths) > 1:
        width_text = " and ".join(map(str, sorted(widths)[:3]))
        return None, [f"Edge features are left out, since graphs have {width_text} of them."]
    if not any(widths):
        return None, []
    stacked = np.concatenate(arrays)
    return stacked.astype(np.int64 if stacked.dtype.kind in "iu" else np.float32), []


def _stack_node_values(arrays: Sequence[np.ndarray | None], kind: str) -> np.ndarray | None:
    widths = {None if array is None else array[0:1].size for array in arrays}
    if len(widths) > 1:
        width_text = " and ".join(sorted(str(width or "none") for width in widths)[:3])
        raise GraphwardError(f"The graphs have different numbers of node {kind}: {width_text}.")
    if None in widths:
        return None
    stacked = np.concatenate([a.reshape(len(a), -1) for a in arrays if a is not None])
    if stacked.dtype.kind not in "biuf" or not (np.abs(stacked) < 1e37).all():
        raise GraphwardError(f"The node {kind} must be finite numbers.")
    return stacked


def _pack_graphs(items: Sequence[_GraphArrays], labels: np.ndarray) -> tuple[Graphs, list[str]]:
    sizes = np.array([item.node_count for item in items])
    offsets = np.repeat(compute_offsets(sizes)[:-1], [item.edge_index.shape[1] for item in items])
    sources, targets = np.hstack([item.edge_index for item in items]) + offsets
    edge_features, notes = _stack_edge_features(items)
    graphs = Graphs.from_edges(sizes, sources, targets, labels, edge_features=edge_features)
    notes += describe_edge_changes(sources, targets, len(graphs.indices))
    label_values = _stack_node_values([item.node_labels for item in items], "labels")
    attributes = _stack_node_values([item.attributes for item in items], "attributes")
    node_labels, attributes = interpret_node_values(label_values, attributes)
    is_derived = label_values is None and node_labels is not None
    if is_derived and attributes is not None and attributes.shape[1] > 1:
        notes.append("The one-hot node features are read as labels, numbered by column from 0.")
    if label_values is not None and node_labels is None:
        notes.append("The node labels are not used: they are neither integers nor one-hot rows.")
    return replace(graphs, node_labels=node_labels, node_attributes=attributes), notes
