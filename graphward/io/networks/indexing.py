"""Maps the node ids in GraphTables to indices, and validates the edges against the node tables."""

import re
from typing import NamedTuple

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.text import format_names
from graphward.data.labels import get_label_key
from graphward.io.networks.graph_tables import GraphTables, KeyedTable
from graphward.io.tabular.table import Column, Table, is_missing

# pandas writes the id 7 as 7.0 in a column with a missing value; numpy.savetxt uses 18 decimals.
_FLOAT_ID = re.compile(r"\d{1,18}\.0+|\d\.\d{15}000e\+(0\d|1[0-4])")
_THOUSANDS_ID = re.compile(r"[1-9]\d{0,2}\.000")
_GROUPED_ID = re.compile(r"[1-9]\d{0,2}([., ']\d{3})+")
_ROUNDED_ID = re.compile(r"\d(\.\d+)?E\+\d\d", re.I)
_FORMULA_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!")
_TOTAL_ROW_IDS = ("total", "totals", "grand total", "sum")
_MAX_SKIPPED_ROWS, _ID_MASK = 100_000, 0xFFFFFFFF


class NodeRows(NamedTuple):
    """Row `rows[i]` of a node table with `row_count` rows describes node `nodes[i]`."""

    rows: np.ndarray
    nodes: np.ndarray
    row_count: int
    node_count: int

    def to_nodes(self, row_values: np.ndarray, default: int) -> np.ndarray:
        node_values = np.full(self.node_count, default, row_values.dtype)
        node_values[self.nodes] = row_values[self.rows]
        return node_values

    def to_rows(self, node_values: np.ndarray, default: int) -> np.ndarray:
        inverse = NodeRows(self.nodes, self.rows, self.node_count, self.row_count)
        return inverse.to_nodes(node_values, default)


class _KeyRows(NamedTuple):
    table: Table
    rows: np.ndarray
    lines: np.ndarray  # the line numbers of all rows of the table
    keys: np.ndarray  # shape (key columns, rows); each value is `graph_code << 32 | id_code`

    def select_rows(self, selection: np.ndarray | slice) -> _KeyRows:
        return self._replace(rows=self.rows[selection], keys=self.keys[:, selection])

    def get_line(self, position: int | np.integer) -> int:
        return int(self.lines[self.rows[position]])


class NodeIndex:
    """Numbers the nodes in the order of the node tables, then those that occur only in edges.

    Attributes:
        ids, graph_ids: The id of each node, and of its graph.
        node_rows: The row mapping of each node table.
        edge_index: The endpoints, with shape (2, edges).
        edge_rows: The row of the edge table behind each edge.
    """

    def __init__(self, tables: GraphTables) -> None:
        self.skipped: list[str] = []
        self.notes: list[str] = []
        self._is_file = tables.edges.table.is_file
        graph_codes: dict[str, int] = {}
        id_codes: dict[str, int] = {}
        all_tables = tables.edges, *tables.node_tables
        edges, *node_tables = (self._encode_keys(t, graph_codes, id_codes) for t in all_tables)
        names = np.array(list(id_codes), object)
        node_tables = [self._drop_total_row(key_rows, edges, names) for key_rows in node_tables]
        node_tables = [self._drop_duplicates(key_rows, names) for key_rows in node_tables]
        keys = np.concatenate([key_rows.keys.ravel() for key_rows in (*node_tables, edges)])
        node_keys, nodes = _factorize_keys(keys, len(id_codes))
        offsets = np.cumsum([len(key_rows.rows) for key_rows in node_tables], dtype=int)
        *table_nodes, endpoints = np.split(nodes, offsets)
        self.edge_index = endpoints.reshape(2, -1)
        self.edge_rows = edges.rows
        self.ids: list[str] = names[node_keys & _ID_MASK].tolist()
        self.graph_ids: list[str] = np.array(list(graph_codes), object)[node_keys >> 32].tolist()
        self.node_rows = [
            NodeRows(key_rows.rows, nodes, len(key_rows.lines), len(self.ids))
            for key_rows, nodes in zip(node_tables, table_nodes, strict=True)
        ]
        for keyed, node_rows in zip(tables.node_tables, self.node_rows, strict=True):
            self._check_coverage(keyed, node_rows, edges)
        self._note_irregular_ids()
        self._loop_count = int((self.edge_index[0] == self.edge_index[1]).sum())
        if self._loop_count:
            self.notes.append(f"{self._loop_count:,} self-loop(s) were left out.")

    def describe_merged_edges(self, undirected_edge_count: int) -> list[str]:
        if (count := self.edge_index.shape[1] - self._loop_count - undirected_edge_count) > 0:
            merged = f"{count:,} that repeat or reverse another were merged with it"
            return [f"Edges are undirected, so {merged}."]
        return ["Edges were read as undirected."] if self._is_file else []

    def _encode_keys(
        self, keyed: KeyedTable, graph_codes: dict[str, int], id_codes: dict[str, int]
    ) -> _KeyRows:
        """Encode the keys, adding new graph ids to `graph_codes` and new node ids to `id_codes`."""
        table, (lines, columns) = keyed.table, keyed.read_keys()
        graphs, *nodes = (Column(normalize_ids(values), codes) for values, codes in columns)
        is_complete = np.ones(len(lines), bool)
        for column in nodes if keyed.graph_column is None else (graphs, *nodes):
            values = column.values
            if "" in values:
                is_complete &= column.compute_mask(bool)
            if "+" in "".join(values) and (cell := next(filter(_ROUNDED_ID.fullmatch, values), "")):
                message = f"the id {cell!r} was rounded by a spreadsheet; save ids as text."
                raise table.make_error(lines[column.compute_mask(cell.__eq__).argmax()], message)
        if len(bad_lines := lines[~is_complete]) > _MAX_SKIPPED_ROWS:
            message = f"an id is missing here and in {len(bad_lines) - 1:,} more rows."
            raise table.make_error(bad_lines[0], message)
        self.skipped += [f"{table.name}, {table.unit} {n}: an id is missing" for n in bad_lines]
        keys = np.stack([_recode_column(column, id_codes) for column in nodes])
        keys |= _recode_column(graphs, graph_codes) << 32
        key_rows = _KeyRows(table, np.arange(len(lines)), lines, keys)
        return key_rows.select_rows(is_complete) if len(bad_lines) else key_rows

    def _drop_total_row(self, nodes: _KeyRows, edges: _KeyRows, names: np.ndarray) -> _KeyRows:
        if not (len(nodes.rows) and nodes.table.is_file):
            return nodes
        key = nodes.keys[0, -1]
        if names[key & _ID_MASK].casefold().rstrip(":") not in _TOTAL_ROW_IDS or key in edges.keys:
            return nodes
        self.skipped.append(f"{nodes.table.name}, line {nodes.get_line(-1)}: a row of totals")
        return nodes.select_rows(slice(-1))

    def _drop_duplicates(self, nodes: _KeyRows, names: np.ndarray) -> _KeyRows:
        """Keep the first of identical rows, and reject a node that has conflicting rows."""
        table, keys = nodes.table, nodes.keys[0]
        _, first_positions, inverse = np.unique(keys, return_index=True, return_inverse=True)
        originals = first_positions[inverse]
        if not (is_duplicate := originals != np.arange(len(keys))).any():
            return nodes
        hashes = np.fromiter((hash(tuple(row)) for _, row in table.iter_rows()), int)[nodes.rows]
        is_conflict = is_duplicate & ((hashes != hashes[originals]) | (not table.is_file))
        if is_conflict.any():
            position = is_conflict.argmax()
            node, line = names[keys[position] & _ID_MASK], nodes.get_line(position)
            message = f"node {node!r} is listed again in {table.unit} {line}; keep one row."
            raise table.make_error(nodes.get_line(originals[position]), message)
        count = is_duplicate.sum()
        self.notes.append(f"{count:,} row(s) of {table.name} repeat another and were dropped.")
        return nodes.select_rows(~is_duplicate)

    def _check_coverage(self, keyed: KeyedTable, node_rows: NodeRows, edges: _KeyRows) -> None:
        """Note the endpoints that the table lacks; reject one that is a variant of a listed id."""
        ids, graph_ids, table_name = self.ids, self.graph_ids, keyed.table.name
        is_listed, is_endpoint = np.zeros((2, len(ids)), bool)
        is_listed[node_rows.nodes] = is_endpoint[self.edge_index] = True
        if not (unlisted := np.flatnonzero(is_endpoint & ~is_listed).tolist()):
            return

        def make_error(node: int, detail: str) -> GraphwardError:
            line = edges.get_line((self.edge_index == node).any(axis=0).argmax())
            message = f"node {ids[node]!r} is not in {table_name}, {detail}."
            return edges.table.make_error(line, message)

        listed = node_rows.nodes.tolist()
        variants = {(graph_ids[node], _get_fuzzy_key(ids[node])): ids[node] for node in listed}
        for node in unlisted:
            name = ids[node]
            match = variants.get((graph_ids[node], _get_fuzzy_key(name)))
            # Long integers that round to the same float are different ids.
            if match and not ((name + match).isdecimal() and name.lstrip("0") != match.lstrip("0")):
                raise make_error(node, f"which has the similar id {match!r}")
        if variants and len(unlisted) == is_endpoint.sum():
            raise make_error(unlisted[0], "and nor is any other endpoint")
        if keyed.role != "split":
            content = {"node": "label or features", "feature": "features"}.get(keyed.role, "label")
            self.notes.append(
                f"{len(unlisted):,} node(s) have edges but no row in {table_name}, and so no "
                f"{content}: {format_names([ids[node] for node in unlisted], 3)}."
            )

    def _note_irregular_ids(self) -> None:
        ids, notes = self.ids, self.notes
        if "".join(ids).isdecimal():
            return
        if count := len(ids) - len(set(zip(self.graph_ids, map(str.casefold, ids), strict=True))):
            notes.append(f"{count:,} id(s) differ from another only in letter case and stay apart.")
        if len(text_ids := [node for node in ids if not node.isdecimal()]) < len(ids) / 2:
            notes.append(f"Most ids are whole numbers, but not {format_names(text_ids, 3)}.")


def normalize_ids(cells: list[str]) -> list[str]:
    """Rewrite float-formatted integer ids as integers, and missing ids as "".

    "NA" is missing among numeric ids, but valid (Namibia) among text ids.
    """
    if (text := "".join(cells)).isascii() and text.isdecimal():
        return cells
    values = set(cells)
    non_integers = {cell for cell in values if not (cell.isdecimal() and cell.isascii())}
    missing = {cell for cell in non_integers if is_missing(cell) or cell in _FORMULA_ERRORS}
    mapping = dict.fromkeys(missing.intersection(_FORMULA_ERRORS), "")
    has_integers = len(non_integers) < len(values)
    if len(values) > len(missing) and all(
        (cell.isdecimal() and len(cell) < 19)
        or (_FLOAT_ID.fullmatch(cell) and not (has_integers and _THOUSANDS_ID.fullmatch(cell)))
        for cell in non_integers - missing
    ):
        mapping = {cell: "" if cell in missing else _format_integer(cell) for cell in non_integers}
    return [mapping.get(cell, cell) for cell in cells] if mapping else cells


def _format_integer(cell: str) -> str:
    return repr(float(cell)).removesuffix(".0") if "e" in cell else str(int(cell.partition(".")[0]))


def _recode_column(column: Column, codes: dict[str, int]) -> np.ndarray:
    mapping = [codes.setdefault(value, len(codes)) for value in column.values]
    return np.array(mapping, np.int64)[column.codes]


def _factorize_keys(keys: np.ndarray, id_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys in order of first occurrence, and each key's index among them."""
    if keys.max(initial=0) < id_count:  # one graph: the keys are dense already, so skip the sort
        distinct_keys, dense_keys = np.arange(id_count), keys
    else:
        distinct_keys, dense_keys = np.unique(keys, return_inverse=True)
    first_positions = np.full(len(distinct_keys), len(keys), np.int32)
    np.minimum.at(first_positions, dense_keys, np.arange(len(keys), dtype=np.int32))
    order = np.argsort(first_positions)
    ranks = np.argsort(order).astype(np.int32)
    return distinct_keys[order[: (first_positions < len(keys)).sum()]], ranks[dense_keys]


def _get_fuzzy_key(node_id: str) -> tuple[bool, float, str]:
    """Return a key that ignores letter case, number format and thousands separators."""
    return get_label_key(re.sub(r"\D", "", node_id) if _GROUPED_ID.fullmatch(node_id) else node_id)
