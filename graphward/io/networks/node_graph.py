"""Builds a single graph for node classification from GraphTables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from graphward.core.errors import GraphwardError
from graphward.core.text import describe_names
from graphward.data.dataset import MAX_CLASSES, UNLABELED, format_skipped_note, require_one_graph
from graphward.data.labels import factorize_labels, get_label_key
from graphward.data.nodes.graph import NodeGraph, Split
from graphward.data.partitioning.nodes import make_split
from graphward.io.networks.attributes import drop_label_leaks, read_attributes
from graphward.io.networks.graph_tables import GraphTables, KeyedTable
from graphward.io.networks.indexing import NodeIndex, NodeRows
from graphward.io.tabular.labels import (
    UnclearLabelError,
    describe_inferred_label,
    find_label_column,
    read_classes,
)
from graphward.io.tabular.table import Table, drop_missing, is_missing

_INTEGER_ID = re.compile("0|[1-9][0-9]{0,17}")
_SPLIT_VALUES = (("train", "training"), ("val", "valid", "validation"), ("test", "testing"))
_MASK_KEYS = (("trainmask",), ("valmask", "validmask"), ("testmask",))
_TRUE_VALUES = ("1", "1.0", "true", "yes")
_MAX_CATEGORIES, _MIN_NUMERIC_NAMES = 100, 20


def build_node_graph(tables: GraphTables, label: str | None) -> NodeGraph:
    """Return the graph with its nodes sorted by id, so that the order of lines has no effect."""
    index, edges = NodeIndex(tables), tables.edges
    skipped_note = format_skipped_note(tuple(index.skipped))
    if not index.ids:
        raise GraphwardError(f"{edges.table.name} has no edges. {''.join(skipped_note)}")
    require_one_graph(tables.name, len(set(index.graph_ids)))
    if label not in (None, "none") and not tables.node_tables:
        raise GraphwardError(f"--label {label!r} needs a node table, and {tables.name} has none.")
    ids = np.array(index.ids, np.int64 if all(map(_INTEGER_ID.fullmatch, index.ids)) else object)
    order = np.argsort(ids)
    ranks = np.argsort(order).astype(np.int32)
    ones = np.ones(index.edge_index.shape[1], bool)
    adjacency = sparse.csr_array((ones, tuple(ranks[index.edge_index])), (len(ids),) * 2)

    node_rows = [rows._replace(nodes=ranks[rows.nodes]) for rows in index.node_rows]
    reader = NodeColumnReader(tables.node_tables, node_rows, len(ids))
    classes, labels = reader.read_labels(label)
    split = reader.read_split(labels)
    features, feature_names = reader.read_features(labels)
    graph = NodeGraph.from_arrays(adjacency, features, labels, classes=classes, name=tables.name)

    roles = {"edges": edges.table.format_columns(edges.key_columns)} if edges.table.is_file else {}
    if id_columns := [
        nodes.table.header[nodes.key_columns[0]]
        + f" in {nodes.table.name}" * (nodes.role != "node")
        for nodes in tables.node_tables
        if nodes.key_columns and nodes.table.is_file
    ]:
        roles["id"] = "; ".join(id_columns)
    notes = [*tables.collect_notes(), *skipped_note, *index.notes]
    notes += index.describe_merged_edges(graph.edge_count)
    notes += edges.table.describe_omitted(edges.attribute_columns, "describe edges")
    if graphs := tables.graphs:
        notes += graphs.table.describe_omitted(graphs.attribute_columns, "describe the whole graph")
    graph = replace(graph, ids=ids[order], split=split, feature_names=feature_names)
    notes += reader.notes
    return replace(graph, notes=(*notes,), columns=roles | reader.roles, skipped=(*index.skipped,))


@dataclass
class _NodeTable:
    table: Table
    role: str
    default_label: str | None
    node_rows: NodeRows
    unused: list[int]  # the columns that have no role yet

    def describe_source(self, columns: str) -> str:
        return columns if self.role == "node" else f"{columns} in {self.table.name}"

    def find_split_columns(self) -> list[int]:
        keys = ["split", *(key for keys in _MASK_KEYS for key in keys)]
        columns = [index for index in self.table.find_columns(keys) if index in self.unused]
        return columns or (self.unused if self.role == "split" and len(self.unused) == 1 else [])

    def find_non_label_columns(self) -> set[int]:
        excluded = {*range(len(self.table.header))} - {*self.unused} | {*self.find_split_columns()}
        if self.role == "label" and len(self.unused) == 1:
            return excluded
        # Gephi and other programs store a node's display name as its label.
        named = {*self.table.find_columns(["label", "labels", "y"])} - excluded
        return excluded | {index for index in named if _has_display_names(self.table, index)}

    def match_nodes(self, index: int, values: Sequence[str]) -> np.ndarray | None:
        """Return a mask of the nodes whose cell in column `index` is in `values`, if any is."""
        matches = self.table.read_column(index).compute_mask(lambda c: c.casefold() in values)
        return mask if (mask := self.node_rows.to_nodes(matches, False)).any() else None


class NodeColumnReader:
    """Assigns a role to each column, recorded in `roles` or `notes`. Read the features last."""

    def __init__(
        self, tables: Sequence[KeyedTable], node_rows: Sequence[NodeRows], node_count: int
    ) -> None:
        self._sources = [
            _NodeTable(keyed.table, keyed.role, keyed.default_label, rows, keyed.attribute_columns)
            for keyed, rows in zip(tables, node_rows, strict=True)
        ]
        self._node_count = node_count
        self.roles: dict[str, str] = {}
        self.notes: list[str] = []

    def read_labels(self, label: str | None) -> tuple[tuple[str, ...], np.ndarray]:
        """Return the classes and the label of each node. `label` is the value of --label."""
        if label == "none" or not (match := self._select_label_column(label)):
            return (), np.full(self._node_count, UNLABELED)
        source, index = match
        table = source.table
        lines, (cells,) = table.read_cells([index])
        if label is None and (value_count := len(_count_values(table, index)[0])) > MAX_CLASSES:
            raise UnclearLabelError(
                f"Column {table.header[index]!r} of {table.name} has {value_count:,} different "
                f"values, and the limit is {MAX_CLASSES:,} classes. Name another column with "
                "--label, or pass --label none."
            )
        classes, labels = read_classes(cells, lambda i, text: table.make_error(lines[i], text))
        source.unused = [column for column in source.unused if column != index]
        self.roles["label"] = source.describe_source(table.header[index])
        if label is None and (source.role != "label" or source.unused):
            self.notes += describe_inferred_label(table, index)
        return classes, source.node_rows.to_nodes(labels, UNLABELED)

    def _select_label_column(self, label: str | None) -> tuple[_NodeTable, int] | None:
        label_sources = [source for source in self._sources if source.role == "label"]
        if label is not None:
            sources = [*label_sources, *self._sources]
            source = next((s for s in sources if s.table.has_column(label)), sources[0])
            return source, source.table.resolve_column(label, "--label")
        for source in self._sources:
            index = find_label_column(source.table, source.find_non_label_columns(), infer=False)
            if index is not None:
                return source, index
        for source in label_sources:
            if len(candidates := {*source.unused} - {*source.find_split_columns()}) == 1:
                return source, candidates.pop()
        for source in (*label_sources, *(s for s in self._sources if s.role == "node")):
            table, excluded = source.table, source.find_non_label_columns()
            defaults = {*table.find_columns([source.default_label or " "])} - excluded
            if defaults and _has_categories(table, min(defaults)):
                return source, min(defaults)
            allow_none = source.role != "label" or len(excluded) == len(table.header)
            index = find_label_column(table, excluded, infer=True, allow_none=allow_none)
            if index is not None:
                return source, index
        return None

    def read_split(self, labels: np.ndarray) -> Split | None:
        """Return the split from a column of split names, or from mask columns."""
        for source in self._sources:
            if not (columns := source.find_split_columns()):
                continue
            source.unused = [index for index in source.unused if index not in columns]
            if any(found := list(map(source.table.find_columns, _MASK_KEYS))):
                masks = [source.match_nodes(c[0], _TRUE_VALUES) if c else None for c in found]
            else:
                masks = [source.match_nodes(columns[0], values) for values in _SPLIT_VALUES]
            split, notes = make_split(masks, labels)
            if split:
                self.roles["split"] = source.describe_source(source.table.format_columns(columns))
                self.notes += notes
                return split
            self.notes += source.table.describe_omitted(columns, "name no labelled train nodes")
        return None

    def read_features(
        self, labels: np.ndarray
    ) -> tuple[sparse.csr_array | None, tuple[str, ...] | None]:
        names: list[str] = []
        blocks, descriptions, has_names = [], [], True
        for source in self._sources:
            table = source.table
            if source.role in ("label", "split"):
                unused_names = [table.header[index] for index in source.unused]
                self.notes += describe_names(f"Unused columns of {table.name}", unused_names)
                continue
            if table.matrix is None:
                block, new_names, columns = self._encode_columns(source, labels)
                description = source.describe_source(table.format_columns(columns))
            else:
                block, new_names, description = table.matrix, [], table.name
            if block.shape[1]:
                rows, nodes, row_count, node_count = source.node_rows
                entries = np.ones(len(rows), np.float32), (nodes, rows)
                blocks.append(sparse.csr_array(entries, (node_count, row_count)) @ block)
                has_names &= table.has_header and table.matrix is None
                used_names = set(names)
                names += [f"{table.name}:{n}" if n in used_names else n for n in new_names]
                descriptions.append(description)
        if not blocks:
            return None, None
        self.roles["features"] = "; ".join(descriptions)
        return sparse.hstack(blocks, format="csr"), tuple(names) if has_names else None

    def _encode_columns(
        self, source: _NodeTable, labels: np.ndarray
    ) -> tuple[sparse.csr_array, list[str], list[int]]:
        """Return the numeric and then the one-hot features, their names and their columns."""
        table, columns = source.table, source.unused
        if (labels >= 0).any():
            row_labels = source.node_rows.to_rows(labels, UNLABELED)
            columns, notes = drop_label_leaks(table, columns, row_labels)
            self.notes += notes
        matrix, used, names, text_columns, notes = read_attributes(table, columns)
        blocks = [matrix]
        for index, cells in text_columns.items():
            rows = [row for row, cell in enumerate(cells) if not is_missing(cell)]
            categories, codes = factorize_labels([cells[row] for row in rows])
            if 1 <= len(categories) <= min(_MAX_CATEGORIES, max(2, len(rows) // 2)):
                entries = np.ones(len(rows), np.float32), (np.array(rows), codes)
                blocks.append(sparse.csr_array(entries, (len(cells), len(categories))))
                names += [f"{table.header[index]}={category}" for category in categories]
                used.append(index)
        omitted = sorted(text_columns.keys() - used)
        categorical = [index for index in omitted if _has_categories(table, index)]
        notes += table.describe_omitted(sorted({*omitted} - {*categorical}), "hold free text")
        notes += table.describe_omitted(categorical, f"have over {_MAX_CATEGORIES} categories")
        self.notes += notes + [
            f"Nearly every node has its own {table.header[index]!r}, so that column was not "
            "read as classes; name it with --label if it holds them."
            for index in table.find_columns(["label"])
            if "label" not in self.roles and index in columns and _has_display_names(table, index)
        ]
        return sparse.hstack(blocks, format="csr"), names, used


def _count_values(table: Table, index: int) -> tuple[set[str], int]:
    """Return the distinct values of a column, and the number of cells that are not missing."""
    column = table.read_column(index)
    return set(drop_missing(column.values)), int((~column.compute_mask(is_missing)).sum())


def _has_display_names(table: Table, index: int) -> bool:
    values, cell_count = _count_values(table, index)
    is_text = all(get_label_key(value)[0] for value in values)
    if is_text and len(values) > max(MAX_CLASSES, cell_count / 2):
        return True
    is_mostly_unique = cell_count > 2 and len(values) > 0.9 * cell_count
    return is_mostly_unique and (is_text or cell_count > _MIN_NUMERIC_NAMES)


def _has_categories(table: Table, index: int) -> bool:
    values, cell_count = _count_values(table, index)
    has_repeats = 0 < len(values) <= max(2, cell_count // 2)
    return has_repeats and not any(get_label_key(value)[1] % 1 for value in values)
