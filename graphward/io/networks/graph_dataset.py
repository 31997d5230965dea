"""Builds a dataset for graph classification from GraphTables."""

from collections import Counter
from itertools import product
from zlib import crc32

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.text import describe_names, format_names
from graphward.data.dataset import UNLABELED, ColumnSelection, Dataset
from graphward.data.graphs import Graphs
from graphward.data.labels import parse_number
from graphward.io.networks.attributes import drop_label_leaks, read_attributes
from graphward.io.networks.edge_attributes import EdgeAttributes, read_edge_attributes
from graphward.io.networks.graph_tables import GraphTables, KeyedTable
from graphward.io.networks.indexing import NodeIndex, NodeRows, normalize_ids
from graphward.io.tabular.labels import UnclearLabelError
from graphward.io.tabular.table import MemoryTable, Table, is_missing
from graphward.io.tabular.targets import read_graph_columns, split_label

_NODE_LABEL_KEYS = ("nodelabel", "label", "type", "nodetype", "atom", "element", "atomicnumber")


def build_graph_dataset(tables: GraphTables, columns: ColumnSelection) -> Dataset:
    index, edges = NodeIndex(tables), tables.edges
    graph_source = tables.graphs if tables.graphs and tables.graphs.attribute_columns else None
    ids = list(dict.fromkeys([*_read_graph_ids(tables.graphs), *index.graph_ids]))
    sources = [graph_source] if graph_source else [edges, *tables.node_tables]
    table = _build_graph_table(ids, sources)
    _require_graph_columns(table, tables, columns)
    graph_columns = read_graph_columns(table, columns)
    labels, used_names = graph_columns.targets.labels, graph_columns.used_names
    if not graph_source and labels.ndim > 1:  # other assays are no inputs
        used_names = {*used_names, *table.header}

    graph_codes = {graph_id: code for code, graph_id in enumerate(ids)}
    node_graphs = np.fromiter(map(graph_codes.__getitem__, index.graph_ids), np.int64)
    sizes = np.bincount(node_graphs, minlength=len(ids))
    node_classes = (labels if labels.ndim == 1 else np.full(len(ids), UNLABELED))[node_graphs]
    notes, roles = list(index.notes), dict[str, str]()
    edge_values = _read_edge_values(edges, index, node_classes, used_names, table, notes)
    unused_names = [name for name in table.header if graph_source and name not in used_names]
    notes += describe_names(f"Unused columns of {table.name}", unused_names)
    node_labels, attributes, attribute_names, has_names = None, None, None, False
    for nodes, node_rows in zip(tables.node_tables, index.node_rows, strict=True):
        header, has_names = nodes.table.header, nodes.table.has_header
        unused = [i for i in nodes.attribute_columns if graph_source or header[i] not in used_names]
        if unused:
            node_labels, attributes, attribute_names = _read_node_values(
                nodes.table, unused, node_rows, node_classes, roles, notes
            )
    edge_features = edge_values.features
    if edge_features is not None:
        edge_features = edge_features[index.edge_rows]
        roles["edge features"] = format_names(edge_values.names or ())
    order = np.argsort(node_graphs, kind="stable")
    source_nodes, target_nodes = np.argsort(order)[index.edge_index]
    node_labels, attributes = (None if a is None else a[order] for a in (node_labels, attributes))
    graphs = Graphs.from_edges(
        sizes, source_nodes, target_nodes, labels, node_labels, attributes, edge_features
    )
    notes += index.describe_merged_edges(graphs.edge_count)
    dataset = Dataset(
        name=tables.name,
        graphs=graphs,
        classes=(),
        ids=tuple(ids),
        columns=roles,
        skipped=tuple(index.skipped),
        notes=(*tables.collect_notes(), *notes),
        attribute_names=attribute_names if has_names else None,
        node_label_name=roles.get("node labels") if has_names else None,
        edge_feature_names=edge_values.names if edges.table.has_header else None,
    )
    unusable_rows = {"no nodes": sizes == 0} | graph_columns.find_unusable_rows(columns)
    return graph_columns.add_to_dataset(dataset).drop_graphs(unusable_rows)


def _require_graph_columns(
    graph_table: Table, tables: GraphTables, columns: ColumnSelection
) -> None:
    """Refuse a named column that does not have one value for each graph, or a lack of labels."""
    options = [(columns.client, "--client-column"), (columns.split, "--split-column")]
    if columns.label is not None:
        options += [(name, "--label") for name in (columns.label, *split_label(columns.label))]
    for (name, flag), keyed in product(options, (*tables.node_tables, tables.edges)):
        if name and keyed.table.has_column(name) and not graph_table.has_column(name):
            raise GraphwardError(
                f"The column {name!r} of {keyed.table.name} differs within a graph, and {flag} "
                "needs one value per graph."
            )
    if columns.label is None and columns.labelled and not graph_table.header:
        raise UnclearLabelError(
            f"The graphs of {tables.name} have no classes. Add a column named label, with one "
            "value for each graph."
        )


def _read_edge_values(
    edges: KeyedTable,
    index: NodeIndex,
    node_classes: np.ndarray,
    used_names: set[str],
    graph_table: Table,
    notes: list[str],
) -> EdgeAttributes:
    """Read the edge columns that describe no whole graph, and add to `notes`."""
    table = edges.table
    columns = [i for i in edges.attribute_columns if table.header[i] not in used_names]
    graph_level = [i for i in columns if table.header[i] in graph_table.header]
    notes += table.describe_omitted(graph_level, "describe whole graphs")
    if not (columns := [i for i in columns if i not in graph_level]):
        return EdgeAttributes(None, None, [])
    row_classes = np.full(table.count_rows(), UNLABELED)
    row_classes[index.edge_rows] = node_classes[index.edge_index[0]]
    columns, leak_notes = drop_label_leaks(table, columns, row_classes)
    attributes = read_edge_attributes(table, columns, _encode_node_label)
    notes += leak_notes + attributes.notes
    return attributes


def _read_graph_ids(graphs: KeyedTable | None) -> list[str]:
    if graphs is None:
        return []
    lines, (column,) = graphs.read_keys()
    ids = normalize_ids(column.decode())
    if len(last_lines := dict(zip(ids, lines.tolist(), strict=True))) < len(ids):
        ((graph_id, _),) = Counter(ids).most_common(1)
        raise graphs.table.make_error(last_lines[graph_id], f"graph {graph_id!r} is listed again.")
    return list(filter(None, ids))


def _build_graph_table(ids: list[str], sources: list[KeyedTable]) -> Table:
    """Return one row per graph id, with the columns of `sources` that are constant in a graph."""
    columns: dict[str, dict[str, str]] = {}
    origin, first_lines = sources[0].table, {}
    for keyed in sources:
        table, graph_column = keyed.table, keyed.graph_column
        assert graph_column is not None
        candidates = [
            index
            for index in keyed.attribute_columns
            if _group_by_graph(table.sample[graph_column], table.sample[index]) is not None
        ]
        lines, (graph_ids, *candidate_cells) = table.read_cells([graph_column, *candidates])
        graph_ids = normalize_ids(graph_ids)
        if constant_columns := {
            table.header[index]: values
            for index, cells in zip(candidates, candidate_cells, strict=True)
            if (values := _group_by_graph(graph_ids, cells))
        }:
            origin, first_lines = table, dict(zip(graph_ids[::-1], lines[::-1], strict=True))
            columns |= constant_columns
    rows = [
        (first_lines.get(i, 0), [values.get(i, "") for values in columns.values()]) for i in ids
    ]
    return MemoryTable(origin.name, list(columns), rows, origin.unit)


def _group_by_graph(graph_ids: list[str], cells: list[str]) -> dict[str, str] | None:
    """Return the non-empty value of each graph, or None if some graph has several."""
    pairs = {pair for pair in set(zip(graph_ids, cells, strict=True)) if pair[1]}
    return values if len(values := dict(pairs)) == len(pairs) else None


def _read_node_values(
    table: Table,
    columns: list[int],
    node_rows: NodeRows,
    graph_labels: np.ndarray,
    roles: dict[str, str],
    notes: list[str],
) -> tuple[np.ndarray | None, np.ndarray | None, tuple[str, ...] | None]:
    """Return node labels, attributes and attribute names, and add to `roles` and `notes`.

    `graph_labels` has the label of each node's graph.
    """
    row_labels = node_rows.to_rows(graph_labels, UNLABELED)
    columns, leak_notes = drop_label_leaks(table, columns, row_labels)
    named = [index for index in table.rank_columns(_NODE_LABEL_KEYS) if index in columns][:1]
    parsed = read_attributes(table, [index for index in columns if index not in named])
    text_columns = dict(zip(named, table.read_cells(named)[1], strict=True)) | parsed.text_columns
    # Mostly unique values are names, not labels. A column with a label name needs fewer repeats.
    label_columns = [
        index
        for index, cells in text_columns.items()
        if len(set(cells)) <= max(100, len(cells) * (0.9 if index in named else 0.5))
    ][:1]
    notes += leak_notes + parsed.notes
    notes += table.describe_omitted(sorted(text_columns.keys() - label_columns), "hold text")
    node_labels = attributes = None
    for index in label_columns:
        roles["node labels"], cells = table.header[index], text_columns[index]
        codes = {cell: _encode_node_label(cell) for cell in {"", *cells}}
        node_labels = node_rows.to_nodes(np.array([codes[cell] for cell in cells]), codes[""])
    if parsed.numeric_columns:
        roles["node attributes"] = table.format_columns(parsed.numeric_columns)
        attributes = np.zeros((node_rows.node_count, parsed.matrix.shape[1]), np.float32)
        attributes[node_rows.nodes] = parsed.matrix[node_rows.rows].toarray()
    return node_labels, attributes, tuple(parsed.names) or None


def _encode_node_label(cell: str) -> int:
    """Return a code that depends only on `cell`, so that it is equal in every client's file."""
    if (number := parse_number(cell)).is_integer() and abs(number) < 2**31:
        return int(number)
    return 2**32 + crc32(b"" if is_missing(cell) else cell.casefold().encode(errors="replace"))
