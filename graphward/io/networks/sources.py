"""Selects the reader for a path: GraphML, GML, or a set of tables."""

from dataclasses import replace
from pathlib import Path

from graphward.core.errors import GraphwardError
from graphward.io.molecules.reader import has_molecules, is_molecule_file
from graphward.io.networks import discovery
from graphward.io.networks.assembly import assemble_graph_tables, read_named_tables
from graphward.io.networks.discovery import FileSelection, describe_unread, get_role
from graphward.io.networks.graph_tables import GraphTables
from graphward.io.networks.markup import read_markup
from graphward.io.tabular.files import get_format_suffix, get_stem, is_table
from graphward.io.tu.reader import is_tu_directory


def read_graph_tables(path: Path) -> GraphTables | None:
    """Return None for any other kind of file or directory."""
    if path.is_file() and (graph_tables := read_markup(path)):
        return _add_unread_note(graph_tables, discovery.select_siblings(path).paths[1:])
    selection = _select_tables(path)
    # A GML file often comes with a .txt file that describes it.
    has_titled_edges = any(get_role(file.name) == "edge" for file in selection.paths)
    if path.is_dir() and not has_titled_edges and not is_tu_directory(path):
        files = discovery.list_data_files(path)
        matches = [file for file in files if get_format_suffix(file) in (".gml", ".graphml")]
        if len(matches) == 1 and (graph_tables := read_markup(matches[0])):
            return _add_unread_note(graph_tables, [file for file in files if file not in matches])
    if not selection.paths and not is_molecule_file(path):
        return None
    tables, unread_names = read_named_tables([] if is_molecule_file(path) else selection.paths)
    if is_molecule_file(path) or has_molecules(tables):
        raise GraphwardError(
            f"{path} holds molecules, and this command classifies the nodes of one graph."
        )
    unread_names += [file.name for file in selection.unread_paths]
    return assemble_graph_tables(_get_dataset_name(path), tables, unread_names)


def find_standalone_table(path: Path) -> Path | None:
    """Return the file at `path` that has no edge table, and so may contain molecules."""
    tables = [file for file in _select_tables(path).paths if is_table(file)]
    if not tables and not is_tu_directory(path):
        tables = list(filter(is_molecule_file, path.glob("*")))
    if len(tables) == 1:
        return tables[0]
    if any(get_role(file.name) == "edge" for file in tables):
        return None
    # assay.csv holds molecules even with assay_features.csv beside it.
    candidates = [path] if path in tables else [file for file in tables if not get_role(file.name)]
    return candidates[0] if len(candidates) == 1 else None


def _select_tables(path: Path) -> FileSelection:
    if path.is_dir() and not is_tu_directory(path):
        return discovery.select_in_directory(path)
    if not path.is_dir() and is_table(path):
        return discovery.select_siblings(path)
    return FileSelection([], [])


def _add_unread_note(tables: GraphTables, files: list[Path]) -> GraphTables:
    return replace(tables, notes=(*tables.notes, *describe_unread([file.name for file in files])))


def _get_dataset_name(path: Path) -> str:
    """Use the directory name for a file with a generic name such as edges.csv."""
    if path.is_file() and get_stem(path).lower() in ("edges", "nodes", "graphs"):
        return path.resolve().parent.name or "graph"
    return (path.resolve().name or "graph") if path.is_dir() else get_stem(path)
