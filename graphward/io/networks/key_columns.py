"""Finds the header and the key columns of a table: an edge's endpoints, or a node's id."""

import re
from collections.abc import Callable, Collection
from math import isnan

from graphward.core.errors import GraphwardError
from graphward.core.text import format_names, normalize_text
from graphward.data.labels import parse_number
from graphward.io.networks.array_files import pivot_feature_triplets
from graphward.io.networks.discovery import Role
from graphward.io.networks.graph_tables import GRAPH_ID_KEYS, KeyedTable
from graphward.io.networks.indexing import normalize_ids
from graphward.io.tabular.table import Table, is_missing, normalize_column_name, tokenize_name

_ENDPOINT_PAIRS = [
    pair.split("-")
    for pair in """source-target src-dst from-to source-destination src-dest src-tgt src-target
    source-dest head-tail start-end sender-receiver sender-recipient origin-destination
    parent-child citing-cited u-v i-j a-b 1-2""".split()  # noqa: SIM905
]
_KEY_AFFIXES = re.compile("^(node|vertex|id)+|(node|vertex|id|name)+$")
_NOT_ENDPOINTS = {"", *"weight type time timestamp date label class id edgeid".split()}  # noqa: SIM905
_MAX_UNCHECKED_COLUMNS, _MAX_UNNAMED_COLUMNS = 4, 16
NODE_ID_KEYS = ("nodeid", "id", "node", "vertexid", "vertex", "nodename", "name")
_COLUMN_TOKENS = frozenset(
    """id ids node nodes vertex name user source target src dst from to follower followee
    weight label labels class feature features category group type""".split()  # noqa: SIM905
)
_SUFFIX_PAIRS = ("01", "12", "ab", "ij", "uv", "xy")
_MIN_ROWS_FOR_LETTER_CASE = 20


def find_named_endpoints(table: Table) -> tuple[int, int] | None:
    keys = list(map(normalize_column_name, table.header))
    stems = [_KEY_AFFIXES.sub("", key) for key in keys]
    for source, target in _ENDPOINT_PAIRS:
        if source in stems and target in stems:
            indices = stems.index(source), stems.index(target)
            ids = [cell for index in indices for cell in table.sample[index]]
            if len(source) > 1:
                is_header = not all(table.header[index] in ids for index in indices)
            else:  # "a" and "1", or "node1" above "node3", may also be ids
                prefix = keys[indices[0]].removesuffix(source)
                id_keys = map(normalize_column_name, ids)
                is_header = bool(prefix) and not any(key.startswith(prefix) for key in id_keys)
            if is_header:
                return indices
    return None


def make_edge_table(table: Table, node_ids: Collection[str]) -> KeyedTable:
    graph, header = table.find_column(GRAPH_ID_KEYS), table.header
    if endpoints := find_named_endpoints(table):
        return KeyedTable(table, endpoints, graph)
    excluded = table.find_columns(_NOT_ENDPOINTS)
    candidates = sorted({*range(len(header))} - {graph, *excluded})
    # With only two columns, a cell such as "date" may be a node id.
    candidates = [0, 1] if len(header) == 2 and graph is None and all(header) else candidates
    if table.has_header and graph is None and candidates[:2] == [0, 1]:
        _reject_adjacency_formats(table)
        table.accepts_long_row = _get_long_row_rule(table)
        _resolve_edge_header(table, node_ids)
    if not table.has_header and len(header) >= 2:
        _reject_names_with_spaces(table)
        sources, targets, *_ = table.sample
        is_chained = len(header) <= _MAX_UNNAMED_COLUMNS and not {*sources}.isdisjoint(targets)
        if len(header) <= _MAX_UNCHECKED_COLUMNS or is_chained:
            return KeyedTable(table, (0, 1))
    elif len(candidates) >= 2 and {*candidates}.isdisjoint(excluded):
        table.accepts_long_row = None
        first, second = (normalize_column_name(header[index]) for index in candidates[:2])
        if len(candidates) == 2 or first[:-1] == second[:-1]:
            return KeyedTable(table, (candidates[0], candidates[1]), graph)
    raise GraphwardError(
        f"{table.name} is not an edge table, or its endpoint columns are ambiguous. "
        f"Name them source and target; its first row is {format_names(header)}. "
        "A table of molecules needs a column of SMILES."
    )


def _is_integer_pair(cells: list[str]) -> bool:
    return len(cells) >= 2 and cells[0].isdecimal() and cells[1].isdecimal()


def _get_long_row_rule(table: Table) -> Callable[[list[str]], bool]:
    """Return a predicate that accepts a weight or attributes that only some edges have."""
    is_ragged = len({len(cells) for _, cells in table.leading_rows}) > 1

    def accepts_long_row(cells: list[str]) -> bool:
        has_weight = not isnan(parse_number(cells[2]))
        if is_ragged:
            return has_weight or _is_integer_pair(cells)
        return has_weight and len(cells) == 3

    return accepts_long_row


def _reject_adjacency_formats(table: Table) -> None:
    rows = [cells for _, cells in table.leading_rows]
    widths = {len(cells) for cells in rows}
    if not all(cell.strip().isdecimal() for cells in rows for cell in cells):
        return
    if len(widths) > 2 and len({cells[0] for cells in rows}) == len(rows):
        kind = "list"
    elif widths == {len(rows)} and len(rows) > 2 and set().union(*rows) <= {"0", "1"}:
        kind = "matrix"
    else:
        return
    raise GraphwardError(
        f"{table.name} looks like an adjacency {kind}, which is not supported. Save it with one "
        "edge per row, or with scipy.sparse.save_npz."
    )


def _reject_names_with_spaces(table: Table) -> None:
    """Reject a row such as "New York Boston" among rows of two tokens."""
    rows = [row for row in table.leading_rows if row[0] >= table.first_line]
    if table.separator == " " and any(len(cells) == 2 for _, cells in rows):
        for line, cells in rows:
            if len(cells) > 2 and not _is_integer_pair(cells) and isnan(parse_number(cells[2])):
                raise table.make_error(
                    line,
                    f"this row has {len(cells)} fields, and others have 2. If a node name contains "
                    "a space, separate the columns with tabs or commas.",
                )


def make_node_table(table: Table, role: Role, endpoint_ids: Collection[str]) -> KeyedTable:
    graph = table.find_column(GRAPH_ID_KEYS)
    named = table.rank_columns(NODE_ID_KEYS)
    has_keys = graph is not None or bool(named)
    if table.is_file and table.has_header and not has_keys:
        _resolve_node_header(table, endpoint_ids)
    if role in ("label", "feature") and not has_keys and _lacks_ids(table, role, endpoint_ids):
        return KeyedTable(table, (), role=role, first_id=_infer_first_id(table, endpoint_ids))
    if role == "feature" and graph is None and named and table.find_columns(["featureid"]):
        return KeyedTable(pivot_feature_triplets(table, named[0]), (0,), role=role)
    if not table.has_header:
        return KeyedTable(table, (0,), role=role)

    columns = [index for index in range(len(table.header)) if index != graph]
    # Edges may reference a name or a "new_id" column although the table also has an id column.
    suffixed = [index for index in columns if tokenize_name(table.header[index])[-1:] == ["id"]]
    candidates = list(dict.fromkeys(named + columns[:2] + suffixed))
    if not candidates:
        raise GraphwardError(f"{table.name} has no column of node ids; name it id.")
    overlaps = [
        sum(node in endpoint_ids for node in set(normalize_ids(column.values)))
        for column in table.read_encoded(candidates)[1]
    ]
    is_named = named and 2 * overlaps[0] >= max(overlaps)
    id_index = named[0] if is_named else candidates[overlaps.index(max(overlaps))]
    return KeyedTable(table, (id_index,), graph, role=role)


def _lacks_ids(table: Table, role: Role, endpoint_ids: Collection[str]) -> bool:
    """Return whether the table has only values, so that a row's position is its node id."""
    if len(table.header) <= 1:
        return True
    if role == "label" or not table.header[0]:
        return False
    lines, columns = table.read_encoded([0, 1] if table.has_header else [0])
    distinct_ids = (set(normalize_ids(column.values)) for column in columns)
    return not any(
        len(ids) > 0.9 * len(lines)
        and 2 * len(ids.intersection(endpoint_ids)) >= min(len(ids), len(endpoint_ids))
        for ids in distinct_ids
    )


def _infer_first_id(table: Table, endpoint_ids: Collection[str]) -> int:
    """Return the id of the first row's node: 0 or 1."""
    row_count = table.count_rows()
    if endpoint_ids and all(node.isdecimal() and len(node) < 19 for node in endpoint_ids):
        numbers = list(map(int, endpoint_ids))
        min_id, max_id = min(numbers), max(numbers)
        first_id = int(min_id > 0 and row_count == max_id)
        # In a text file, one extra row may be a numeric header.
        is_certain = not table.is_file or (min_id == 0 and row_count != max_id + 2)
        if first_id or (row_count > max_id and is_certain):
            table.add_note(
                f"{table.name} has no node ids, so its rows were matched to the nodes "
                f"{first_id} to {first_id + row_count - 1} in order."
            )
            return first_id
        id_range = f"run from {min_id} to {max_id}"
    else:
        id_range = "are not row numbers"
    raise GraphwardError(
        f"{table.name} has {row_count:,} rows and no column of node ids, and the ids of the edges "
        f"{id_range}. Add a first column named id, or move the file to another directory."
    )


def _resolve_edge_header(table: Table, node_ids: Collection[str]) -> None:
    sample = table.sample
    sample_ids = sample[0] + sample[1]

    def is_edge(cells: list[str]) -> bool:
        pair = cells[:2]
        if all(map(_is_number, pair)) or any(c in sample_ids or c in node_ids for c in pair):
            return True
        if _has_text_above_numbers(cells, sample):
            return False
        if not any(node in node_ids for node in sample_ids) and _resembles_ids(pair, sample_ids):
            return True
        endpoints = table.read_encoded([0, 1])[1]  # last, since it reads the whole file
        return any(cell in column.values for cell in pair for column in endpoints)

    rows = {line: list(map(normalize_text, cells)) for line, cells in table.leading_rows}
    first_row = rows.get(table.header_line, ["#"])
    is_commented = first_row[0].startswith("#") and not any(
        cell.startswith("#") for cell in (*first_row[1:2], *sample[0], *sample[1])
    )
    if is_commented or not is_edge([*first_row, ""][: max(2, len(first_row))]):
        names = format_names(table.header)
        table.add_note(f"Line {table.header_line} of {table.name} was read as a header: {names}.")
        return
    # A row above may be narrower only because its edge has no weight.
    first_line = min(
        line
        for line, cells in rows.items()
        if line == table.header_line
        or (line < table.header_line and 2 <= len(cells) < len(first_row) and is_edge(cells))
    )
    table.drop_header(first_line)
    table.add_note(
        f"{table.name} has no header: line {first_line} was read as an edge between "
        f"{rows[first_line][0]!r} and {rows[first_line][1]!r}. If it is a header, change it to "
        "source and target."
    )


def _resolve_node_header(table: Table, endpoint_ids: Collection[str]) -> None:
    """Drop the header of `table`, which has no id column name, if it is a data row."""
    first_row, sample = table.header, table.sample
    if not first_row[0] or _has_default_column_names(table, endpoint_ids):
        is_data = False  # as pandas writes an index column, or columns with no names
    elif first_row[0] in endpoint_ids or all(map(_is_number, first_row)):
        is_data = True
    elif _has_text_above_numbers(first_row, sample):
        is_data = False
    else:
        has_repeat = any(cell in cells for cell, cells in zip(first_row, sample, strict=True))
        has_number = any(map(_is_number, first_row))
        has_repeat |= len(first_row) == 1 and table.has_repeated_first_row
        is_id = _get_id_pattern(first_row[0]) in set(map(_get_id_pattern, sample[0]))
        has_name = any(map(_has_column_token, first_row))
        is_data = has_repeat or (not has_name and (has_number or is_id))
    if is_data:
        table.drop_header()
    decision = "as data; the file has no header" if is_data else "as a header"
    table.add_note(f"Line {table.header_line} of {table.name} was read {decision}.")


def _has_default_column_names(table: Table, endpoint_ids: Collection[str]) -> bool:
    """Return whether the first row is 0, 1, 2, ... and cannot be the row of node 0."""
    if len(table.header) < 2 or table.header != list(map(str, range(len(table.header)))):
        return False
    column = table.read_column(0)
    are_ids = len(column.values) == len(column.codes) and "".join(column.values).isdecimal()
    return not are_ids or "0" in column.values or "0" not in endpoint_ids


def _is_number(cell: str) -> bool:
    return not isnan(parse_number(cell))


def _has_column_token(cell: str) -> bool:
    return any(token.rstrip("0123456789") in _COLUMN_TOKENS for token in tokenize_name(cell))


def _has_text_above_numbers(first_row: list[str], sample: list[list[str]]) -> bool:
    return any(
        not (_is_number(cell) or is_missing(cell))
        and (values := [value for value in set(cells) if not is_missing(value)])
        and all(map(_is_number, values))
        for cell, cells in zip(first_row, sample, strict=False)
    )


def _get_id_pattern(cell: str) -> str:
    """Replace each run of digits with 0: 'v12' and 'v7' both give 'v0'."""
    return re.sub(r"\d+", "0", cell)


def _get_character_classes(cell: str) -> str:
    """Replace each run of one character class with A, a or 0: 'Ann7' gives 'Aa0'."""
    return re.sub(r"[A-Z]+", "A", re.sub(r"[^\W\dA-Z_]+", "a", _get_id_pattern(cell)))


def _resembles_ids(pair: list[str], ids: list[str]) -> bool:
    """Return whether two cells that occur nowhere else resemble `ids` more than column names."""
    if {*map(_get_id_pattern, pair)} <= {*map(_get_id_pattern, ids)}:
        return True
    first, second = map(normalize_column_name, pair)
    has_same_prefix = len(first) > 1 and first[:-1] == second[:-1]
    is_numbered_pair = has_same_prefix and first[-1] + second[-1] in _SUFFIX_PAIRS
    if is_numbered_pair or first == second or all(map(_has_column_token, pair)):
        return False
    id_classes = set(map(_get_character_classes, ids))
    if id_classes and not id_classes.intersection(map(_get_character_classes, pair)):
        is_uniform = len(id_classes) == 1 and len(ids) >= 2 * _MIN_ROWS_FOR_LETTER_CASE
        return not (is_uniform or all("0" in classes for classes in id_classes))
    return True
