"""The intermediate form that each reader produces: an edge table, node tables and a graph table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphward.io.networks.discovery import Role
from graphward.io.tabular.table import Column, MemoryTable, Table, drop_missing

GRAPH_ID_KEYS = ("graphid", "graph", "gid", "graphname", "moleculeid", "molid", "networkid")


class KeyedTable(NamedTuple):
    """A table, and the columns that identify the edge, node or graph of each row."""

    table: Table
    key_columns: tuple[int, ...]  # the endpoints of an edge, or the id of a node; none for a graph
    graph_column: int | None = None
    role: Role = "node"  # the content of a node table, according to its title
    first_id: int | None = None  # the node id of the first row, for a table with no id column
    default_label: str | None = None  # the label column by the convention of the file format

    @property
    def attribute_columns(self) -> list[int]:
        """The non-key columns. An unnamed column is an exported row index, and is excluded."""
        keys = (*self.key_columns, self.graph_column)
        return [index for index, name in enumerate(self.table.header) if name and index not in keys]

    def read_keys(self) -> tuple[np.ndarray, list[Column]]:
        if self.graph_column is not None:
            return self.table.read_encoded([self.graph_column, *self.key_columns])
        lines, columns = self.table.read_encoded(self.key_columns)
        if self.first_id is not None:
            ids = range(self.first_id, self.first_id + len(lines))
            columns = [Column(list(map(str, ids)), np.arange(len(lines)))]
        return lines, [Column([""], np.zeros(len(lines), np.int8)), *columns]


@dataclass(frozen=True, kw_only=True)
class GraphTables:
    name: str
    edges: KeyedTable
    node_tables: tuple[KeyedTable, ...] = ()  # a dataset of several graphs has at most one
    graphs: KeyedTable | None = None
    notes: tuple[str, ...] = ()

    def count_graphs(self) -> int:
        keyed = self.graphs or next(iter(self.node_tables), self.edges)
        if keyed.graph_column is None:
            return 1
        return len(set(drop_missing(keyed.table.read_column(keyed.graph_column).values)))

    def collect_notes(self) -> list[str]:
        """Return all notes. Call this last, since reading a table adds to its notes."""
        tables = filter(None, (self.edges, *self.node_tables, self.graphs))
        return [*self.notes, *(note for keyed in tables for note in keyed.table.notes)]


type Record = tuple[int, list[str], dict[str, str]]
"""A position in the source, the graph id followed by the keys, and the attributes by name."""


@dataclass
class GraphTablesBuilder:
    name: str
    source: str  # the table name in messages
    unit: str = "line"
    graphs: list[Record] = field(default_factory=list)
    nodes: list[Record] = field(default_factory=list)
    edges: list[Record] = field(default_factory=list)

    def build_tables(self, notes: Sequence[str]) -> GraphTables:
        # Parentheses keep the key columns' names distinct from attribute names.
        return GraphTables(
            name=self.name,
            edges=self._build_table(self.edges, "(its graph)", "(one end)", "(other end)"),
            node_tables=(self._build_table(self.nodes, "(its graph)", "(the node)"),),
            graphs=self._build_table(self.graphs, "(the graph)"),
            notes=tuple(notes),
        )

    def _build_table(self, records: list[Record], *key_names: str) -> KeyedTable:
        names = list({name: None for *_, values in records for name in values})
        rows = [(line, keys + [values.get(n, "") for n in names]) for line, keys, values in records]
        table = MemoryTable(self.source, [*key_names, *names], rows, self.unit)
        return KeyedTable(table, tuple(range(1, len(key_names))), 0)
