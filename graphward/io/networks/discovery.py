"""Infers roles from file and worksheet names, and selects the files of one dataset by them."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from graphward.core.text import describe_names
from graphward.io.tabular.files import get_format_suffix, get_stem, is_table
from graphward.io.tabular.table import tokenize_name

type Role = Literal["edge", "node", "graph", "feature", "label", "split"]

# In order of precedence: "node_feature_label" is a node table, and "edge_labels" an edge table.
_ROLE_TOKENS: dict[Role, set[str]] = {
    "edge": {"edge", "edges", "edgelist", "links", "relationships", "cites"},
    "node": {"node", "nodes", "nodelist", "vertices"},
    "graph": {"graphs"},
    "feature": {"feature", "features", "feat", "feats", "attribute", "attributes", "attr", "attrs"},
    "label": {"label", "labels", "target", "targets", "class", "classes", "category", "group"},
    "split": {"split", "splits", "role"},
}
_STOP_TOKENS = {"graph", "network", "adj", "adjacency", "full", "list", "map"}
ARRAY_SUFFIXES = (".json", ".npy", ".npz")
_COMPANION_ROLES: tuple[Role, ...] = ("node", "graph", "feature", "label", "split")
_NOT_DATA = re.compile(r"\.|~\$|readme|licen[cs]e|thumbs\.db$|desktop\.ini$", re.I)
_MAX_UNTITLED_FILES = 3


def get_roles(title: str) -> list[Role]:
    if get_format_suffix(Path(title)) == ".content":
        return ["node"]
    tokens = tokenize_name(title)
    return [role for role, role_tokens in _ROLE_TOKENS.items() if role_tokens.intersection(tokens)]


def get_role(title: str) -> Role | None:
    roles = get_roles(title)
    if roles in (["node", "feature"], ["node", "label"], ["node", "split"]):
        return roles[1]
    return roles[0] if roles else None


def get_dataset_tokens(path: Path) -> frozenset[str]:
    """Return the tokens of the dataset name: {"usa", "air"} for labels-usa-air.txt."""
    return frozenset(tokenize_name(get_stem(path))).difference(_STOP_TOKENS, *_ROLE_TOKENS.values())


class FileSelection(NamedTuple):
    paths: list[Path]
    unread_paths: list[Path]  # files that may belong to the dataset, and are listed in a note


def describe_unread(names: list[str]) -> list[str]:
    return describe_names("Not read", names)


def list_data_files(directory: Path) -> list[Path]:
    paths = sorted(directory.iterdir())
    return [path for path in paths if not _NOT_DATA.match(path.name) and path.is_file()]


def select_in_directory(directory: Path, edge_file: Path | None = None) -> FileSelection:
    """Select the files named for their role or, if there are none, a few untitled tables."""
    files = list_data_files(directory)
    edge_files = [edge_file] if edge_file else _find_edge_files(files)
    tables = [path for path in files if is_table(path)]
    if not edge_file and not any(map(_is_titled_edge_table, files)):
        if len(edge_files) != 1 and len(tables) > _MAX_UNTITLED_FILES:
            return FileSelection([], [])
        if not edge_files:
            return FileSelection(tables, [path for path in files if path not in tables])
    paths = list(edge_files)
    tokens = get_dataset_tokens(edge_files[0])
    for role in _COMPANION_ROLES:
        candidates = [path for path in files if _has_role(path, role) and path not in paths]
        related = [path for path in candidates if get_dataset_tokens(path) == tokens]
        paths += _select_companion(related or candidates, role, edge_files[0])
    return FileSelection(paths, [path for path in files if path not in paths])


def select_siblings(path: Path) -> FileSelection:
    files = [file for file in list_data_files(path.parent) if file.name != path.name]
    edge_file, paths = path, [path]
    if get_role(path.name) in _COMPANION_ROLES:
        candidates = _find_edge_files([file for file in files if _is_related(path, file, files)])
        candidates = _prefer_suffix(candidates, path)
        if not candidates:
            return FileSelection(paths, [])
        edge_file, paths = candidates[0], [path, *candidates]
    tokens = get_dataset_tokens(edge_file)
    for role in _COMPANION_ROLES:
        if role != get_role(path.name):
            candidates = [file for file in files if _has_role(file, role)]
            exact = [file for file in candidates if get_dataset_tokens(file) == tokens]
            related = exact or [file for file in candidates if _is_related(file, edge_file, files)]
            paths += _select_companion(related, role, path)
    others = _find_datasets(files) - {tokens}
    unread_paths = [
        file
        for file in files
        if file not in paths
        if (get_role(file.name) in _COMPANION_ROLES and get_dataset_tokens(file) not in others)
        or frozenset() != get_dataset_tokens(file) == tokens
        if is_table(file) or file.suffix.lower() in ARRAY_SUFFIXES or file.stem == edge_file.stem
    ]
    return FileSelection(paths, unread_paths)


def _find_datasets(files: list[Path]) -> set[frozenset[str]]:
    return {get_dataset_tokens(path) for path in files if _is_edge_candidate(path)}


def _is_edge_candidate(path: Path) -> bool:
    is_readable = is_table(path) or path.suffix.lower() in (".npz", ".gml", ".graphml")
    return is_readable and get_role(path.name) in (None, "edge")


def _is_titled_edge_table(path: Path) -> bool:
    return is_table(path) and get_role(path.name) == "edge"


def _find_edge_files(files: list[Path]) -> list[Path]:
    """Return the edge tables, else those such as edge_features.csv, else the untitled tables."""
    titled = [path for path in files if _is_titled_edge_table(path)]
    primary = [path for path in titled if not {"feature", "label"} & {*get_roles(path.name)}]
    return primary or titled or list(filter(_is_edge_candidate, filter(is_table, files)))


def _has_role(path: Path, role: Role) -> bool:
    suffixes = {"feature": ARRAY_SUFFIXES, "label": ARRAY_SUFFIXES[:2], "split": (".json",)}
    is_readable = is_table(path) or path.suffix.lower() in suffixes.get(role, ())
    return is_readable and get_role(path.name) == role


def _is_related(companion: Path, edge_file: Path, files: list[Path]) -> bool:
    tokens, edge_tokens = get_dataset_tokens(companion), get_dataset_tokens(edge_file)
    if tokens == edge_tokens:
        return True
    other_datasets = _find_datasets(files) - {edge_tokens}
    if not tokens:  # labels.txt beside the only graph
        return not other_datasets
    # email-Eu-core-department-labels.txt beside email-Eu-core.txt
    is_extension = frozenset() < edge_tokens < tokens and get_role(companion.name) == "label"
    return is_extension and not any(edge_tokens < other <= tokens for other in other_datasets)


def _prefer_suffix(candidates: list[Path], reference: Path) -> list[Path]:
    return [path for path in candidates if path.suffix == reference.suffix] or candidates


def _select_companion(candidates: list[Path], role: Role, reference: Path) -> list[Path]:
    """Select the candidate in the format of `reference`, such as nodes.csv over nodes.xlsx.

    On a tie, return all node or graph tables, for the caller to reject, and none of other roles.
    """
    candidates = _prefer_suffix(candidates, reference)
    if role in ("node", "graph"):
        return candidates
    exact = [path for path in candidates if {role, f"{role}s"} & {*tokenize_name(path.name)}]
    return next((group for group in (candidates, exact) if len(group) == 1), [])
