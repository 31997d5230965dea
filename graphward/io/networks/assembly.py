"""Assigns the edge, node and graph tables among files or worksheets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from graphward.core.errors import GraphwardError
from graphward.core.text import format_names
from graphward.io.networks.array_files import read_array_file
from graphward.io.networks.discovery import (
    ARRAY_SUFFIXES,
    Role,
    describe_unread,
    get_dataset_tokens,
    get_role,
    get_roles,
)
from graphward.io.networks.graph_tables import GRAPH_ID_KEYS, GraphTables, KeyedTable
from graphward.io.networks.indexing import normalize_ids
from graphward.io.networks.key_columns import (
    NODE_ID_KEYS,
    find_named_endpoints,
    make_edge_table,
    make_node_table,
)
from graphward.io.tabular.files import get_format_suffix, read_tables
from graphward.io.tabular.table import Table

_NODE_ROLES: tuple[Role, ...] = ("node", "feature", "label", "split")


def read_named_tables(files: Sequence[Path]) -> tuple[dict[str, Table], list[str]]:
    tables: dict[str, Table] = {}
    unread_names = []
    for file in files:
        if file.suffix.lower() not in ARRAY_SUFFIXES:
            worksheets = read_tables(file)
            tables |= worksheets if len(worksheets) > 1 else {file.name: worksheets.popitem()[1]}
        elif table := read_array_file(file):
            tables[file.name] = table
        else:
            unread_names.append(file.name)
    return tables, unread_names


def has_edge_table(tables: Mapping[str, Table]) -> bool:
    return any(
        get_role(title) == "edge" or find_named_endpoints(table) for title, table in tables.items()
    )


def assemble_graph_tables(
    name: str, tables: Mapping[str, Table], unread_names: list[str]
) -> GraphTables:
    titles = _assign_roles(tables)
    for title, table in tables.items():  # the LINQS files have no header
        suffix = get_format_suffix(Path(title))
        if suffix == ".cites" and not find_named_endpoints(table):
            table.drop_header()
        elif suffix == ".content" and not table.find_columns(NODE_ID_KEYS):
            table.drop_header()
            table.header[-1] = "label"
    edge_table = tables[titles["edge"]]
    node_ids = set() if find_named_endpoints(edge_table) else _read_listed_ids(tables, titles)
    edges = make_edge_table(edge_table, node_ids)
    graphs = None if edges.graph_column is None else _extract_graph_table(tables, titles)
    node_tables = _make_node_tables(tables, titles, edges)
    used_names = [keyed.table.name for keyed in (edges, graphs, *node_tables) if keyed]
    unused_names = [table.name for table in tables.values() if table.name not in used_names]
    notes = tuple(describe_unread(unused_names + unread_names))
    return GraphTables(name=name, edges=edges, node_tables=node_tables, graphs=graphs, notes=notes)


def _assign_roles(tables: Mapping[str, Table]) -> dict[Role, str]:
    titles: dict[Role | None, list[str]] = defaultdict(list)
    has_titled_edges = "edge" in map(get_role, tables)
    for title, table in tables.items():
        role = get_role(title)
        if role in ("feature", "label", "split") and table.is_file:
            # drug_target.csv, alone or with a source and a target column, is an edge table.
            is_only_table = len(tables) == 1 and bool(get_dataset_tokens(Path(title)))
            if is_only_table or (not has_titled_edges and find_named_endpoints(table)):
                role = None
        titles[role].append(title)
    untitled = titles.pop(None, [])
    titles["edge"] = titles["edge"] or [
        title for title in untitled if len(untitled) == 1 or find_named_endpoints(tables[title])
    ]
    titles["node"] = titles["node"] or [
        title
        for title in untitled
        if title not in titles["edge"] and tables[title].find_columns(NODE_ID_KEYS)
    ]
    if not titles["edge"]:
        names = format_names([table.name for table in tables.values()])
        raise GraphwardError(
            f"No edge table is among {names}. Name the file edges, or name its endpoint columns "
            "source and target."
        )
    for role in ("edge", "node", "graph"):
        if len(titles[role]) > 1:
            names = format_names([tables[title].name for title in titles[role]])
            message = f"There are several {role} tables: {names}. Keep one, or pass its path."
            raise GraphwardError(message)
    return {role: matches[0] for role, matches in titles.items() if role and len(matches) == 1}


def _read_listed_ids(tables: Mapping[str, Table], titles: Mapping[Role, str]) -> set[str]:
    """Return the likely node ids in the first node, label or split table that has any."""
    min_widths: dict[Role, int] = {"node": 1, "label": 2, "split": 2}
    for role, min_width in min_widths.items():
        if role in titles and len((table := tables[titles[role]]).header) >= min_width:
            return set(table.read_column(table.find_column(NODE_ID_KEYS) or 0).values)
    return set()


def _extract_graph_table(tables: Mapping[str, Table], titles: dict[Role, str]) -> KeyedTable | None:
    """Return the graph table, or else a label table with a single id column."""
    if "graph" not in titles and "label" in titles and "node" not in get_roles(titles["label"]):
        id_columns = tables[titles["label"]].find_columns(GRAPH_ID_KEYS + NODE_ID_KEYS)
        if len(id_columns) == 1:
            titles["graph"] = titles.pop("label")
    if "graph" not in titles:
        return None
    table = tables[titles["graph"]]
    return KeyedTable(table, (), table.find_column((*GRAPH_ID_KEYS, "id", "name")) or 0)


def _make_node_tables(
    tables: Mapping[str, Table], titles: Mapping[Role, str], edges: KeyedTable
) -> tuple[KeyedTable, ...]:
    roles = [role for role in _NODE_ROLES if role in titles]
    if edges.graph_column is not None:  # a dataset of several graphs has one node table
        roles = [
            role
            for role in roles
            if "node" in (role, *get_roles(titles[role]))
            or all(map(tables[titles[role]].find_columns, (GRAPH_ID_KEYS, NODE_ID_KEYS)))
        ][:1]
    if not roles:
        return ()
    sources, targets = edges.table.read_encoded(edges.key_columns)[1]
    endpoint_ids = {*normalize_ids(sources.values), *normalize_ids(targets.values)} - {""}
    node_tables = []
    for role in roles:
        table = tables[titles[role]]
        if role == "label" and _lists_class_names(table, len(endpoint_ids)):
            continue
        is_combined = _is_combined_node_table(table, role, titles)
        keyed = make_node_table(table, "node" if is_combined else role, endpoint_ids)
        if (keyed.graph_column is None) != (edges.graph_column is None):
            with_id, without_id = (edges, keyed) if keyed.graph_column is None else (keyed, edges)
            raise GraphwardError(
                f"{with_id.table.name} has a graph id; {without_id.table.name} needs one too."
            )
        node_tables.append(keyed)
    return tuple(node_tables)


def _is_combined_node_table(table: Table, role: Role, titles: Mapping[Role, str]) -> bool:
    """Return whether node_labels.csv or node_attributes.csv may have both classes and features."""
    return (
        "node" in get_roles(titles[role])
        and titles.keys().isdisjoint({"node", "label"} - {role})
        and len(table.header) > 2
        and bool(table.find_columns(NODE_ID_KEYS))
        and not table.find_columns(["featureid"])
    )


def _lists_class_names(table: Table, node_count: int) -> bool:
    """Return whether a file such as classes.txt has one row for each class, not for each node."""
    if not 1 <= len(table.header) <= 2 or table.has_repeated_first_row:
        return False
    values, codes = table.read_column(len(table.header) - 1)
    is_text = not any(value.lstrip("-").isdecimal() for value in values)
    return is_text and len(values) == len(codes) < node_count - 1
