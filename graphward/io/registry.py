"""The file formats. A reader returns None for a path of another format; the first match wins."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphward.data.dataset import ColumnSelection, Dataset, OneGraphError
from graphward.data.nodes.examples import NodeDataset
from graphward.data.nodes.graph import NodeGraph
from graphward.io.dgl import read_dgl_file
from graphward.io.molecules.reader import NoMoleculesError, is_molecule_file, read_molecules
from graphward.io.networks.graph_dataset import build_graph_dataset
from graphward.io.networks.node_graph import build_node_graph
from graphward.io.networks.sources import find_standalone_table, read_graph_tables
from graphward.io.nodes.npz import read_npz_directory, write_npz
from graphward.io.nodes.planetoid import read_planetoid_directory
from graphward.io.objects import read_dataset_object, read_graph_object
from graphward.io.ogb import read_ogb_dataset, read_ogb_graph
from graphward.io.party_directory import read_party_directory, write_party_directory
from graphward.io.tu.reader import read_tu_edge_file


def _read_dgl_dataset(path: Path, columns: ColumnSelection) -> Dataset | None:
    return (content := read_dgl_file(path)) and read_dataset_object(content, columns, path.stem)


def _read_dgl_graph(path: Path, label: str | None) -> NodeGraph | None:
    content = read_dgl_file(path)
    return content and replace(read_graph_object(content[0], label), name=path.stem)


def _read_table_dataset(path: Path, columns: ColumnSelection) -> Dataset | None:
    if file := find_standalone_table(path):
        with suppress(NoMoleculesError):
            return read_molecules(file, columns)
    if (tables := read_graph_tables(path)) is None:
        return None
    if tables.edges.graph_column is None or (columns.labelled and tables.count_graphs() == 1):
        raise OneGraphError(path)
    return build_graph_dataset(tables, columns)


def _read_table_graph(path: Path, label: str | None) -> NodeGraph | None:
    tables = read_graph_tables(path)
    return None if tables is None else build_node_graph(tables, label)


DATASET_READERS: tuple[Callable[[Path, ColumnSelection], Dataset | None], ...] = (
    read_party_directory,
    read_tu_edge_file,
    read_ogb_dataset,
    lambda path, columns: read_molecules(path, columns) if is_molecule_file(path) else None,
    _read_dgl_dataset,
    _read_table_dataset,
)
"""For a set of graphs. A path that none matches is read as a TU zip or directory."""

GRAPH_READERS: tuple[Callable[[Path, str | None], NodeGraph | None], ...] = (
    read_ogb_graph,
    read_planetoid_directory,
    read_npz_directory,
    _read_dgl_graph,
    _read_table_graph,
)
"""For one graph, given `--label`. A file that none matches is read as Planetoid or npz."""

DATASET_TYPES = {"auto": (Dataset, NodeDataset), "graph": (Dataset,), "node": (NodeDataset,)}
"""By `--task`: the types as which to load a source, in order of preference."""

WRITERS: dict[str, Callable[[Path, Any], None]] = {
    "graph": write_party_directory,
    "node": write_npz,
}
"""By level: the function that writes a `Dataset` into a directory."""
