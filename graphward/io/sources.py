"""Loading of data from a path, a name or objects."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

from graphward.core.errors import GraphwardError, format_suggestion
from graphward.core.text import join_column_names
from graphward.data.dataset import ColumnSelection, Dataset, ObjectiveName, OneGraphError
from graphward.data.nodes.examples import NodeDataset
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.data.synthetic import NAME as SYNTHETIC
from graphward.data.synthetic import make_synthetic_dataset
from graphward.io.downloads import create_downloader, fetch_file, get_data_directories
from graphward.io.limits import wrap_read_errors
from graphward.io.molecules.chemistry import add_ogb_features
from graphward.io.networks import discovery
from graphward.io.nodes.npz import read_npz, read_npz_with_companions
from graphward.io.nodes.planetoid import SUFFIXES, find_planetoid_files, read_planetoid
from graphward.io.objects import read_dataset_object, read_graph_object
from graphward.io.registry import DATASET_READERS, DATASET_TYPES, GRAPH_READERS
from graphward.io.tabular.table import normalize_column_name
from graphward.io.tu.reader import is_tu_directory, read_tu

TU_URL = "https://www.chrsmrrs.com/graphkerneldatasets/"
PLANETOID_URL = "https://github.com/kimiyoung/planetoid/raw/master/data/"
NPZ_URL = "https://raw.githubusercontent.com/danielzuegner/gnn-meta-attack/master/data/"
_PLANETOID_NAMES = {"cora": "Cora", "citeseer": "Citeseer", "pubmed": "Pubmed"}
_GRAPH_NAMES = _PLANETOID_NAMES | {"cora_ml": "Cora-ML", "polblogs": "PolBlogs"}


def load_data(source: Any, task: str = "auto", **columns: Any) -> Dataset:
    """Return a set of graphs, or a `NodeDataset` if `source` is one graph or `task` is "node"."""
    if isinstance(source, NodeDataset):
        return source
    if Dataset in DATASET_TYPES[task]:
        try:
            if isinstance(source, tuple) and len(source) == 3 and hasattr(source[0], "shape"):
                raise OneGraphError("The data")
            return load_dataset(source, **columns)
        except OneGraphError:
            if NodeDataset not in DATASET_TYPES[task]:
                raise
    require_node_objective(columns.get("objective", "auto"))
    return NodeDataset.from_graph(load_graph(source, label=columns.get("label")))


def require_node_objective(objective: str) -> None:
    if objective not in ("auto", "multiclass"):
        raise GraphwardError(
            f"--objective {objective} needs a set of graphs; the nodes of one graph have one "
            "class each."
        )


def load_dataset(
    source: Any,
    *,
    label: str | Sequence[str] | None = None,
    smiles: str | None = None,
    client_column: str | None = None,
    labelled: bool = True,
    objective: str = "auto",
    split_column: str | None = None,
    features: Literal["ogb"] | None = None,
) -> Dataset:
    """Load a set of graphs, with their classes or target values.

    Args:
        source: A file, a directory, the name of a TU data set, "synthetic", or DGL, PyG,
            NetworkX or SciPy graphs.
        label: The column or array of classes or values; several columns, as a list or separated
            by commas; or "all", for every numeric column.
        smiles: The column of SMILES.
        client_column: The column of sites.
        labelled: If False, graphs without a class are kept, with the label -1.
        objective: "multiclass", "multilabel", "regression", or "auto" to infer it from the values.
        split_column: The column that marks each row as train, validation or test.
        features: "ogb" gives molecules the atom and bond features of PyG's `from_smiles`.

    Raises:
        GraphwardError: `source` is missing or malformed, or is one graph.
    """
    if objective not in (choices := ("auto", *get_args(ObjectiveName))):
        raise GraphwardError(f"--objective is {objective!r}; expected one of {', '.join(choices)}.")
    if features not in (None, "ogb"):
        raise GraphwardError(f"features is {features!r}; expected 'ogb' or None.")
    if isinstance(source, NodeGraph):
        raise OneGraphError("The data")
    label = label if label is None or isinstance(label, str) else join_column_names(label)
    columns = ColumnSelection(label, smiles, client_column, labelled, objective, split_column)
    dataset = source if isinstance(source, Dataset) else _read_dataset(source, columns)
    if dataset.classes and objective not in ("auto", dataset.objective):
        raise GraphwardError(
            f"--objective {objective} does not apply to {dataset.name}, whose objective is "
            f"{dataset.objective}."
        )
    return add_ogb_features(dataset) if features else dataset


def _read_dataset(source: Any, columns: ColumnSelection) -> Dataset:
    if not isinstance(source, str | os.PathLike):
        return read_dataset_object(source, columns)
    if (text := os.fspath(source).strip()).casefold() == SYNTHETIC:
        return make_synthetic_dataset()
    with _resolve_path(text) as (path, is_name):
        if not path.exists():
            if path.name.startswith("ind."):
                raise OneGraphError(text)
            if not is_name:
                raise _make_missing_path_error(path, text)
            return read_tu(_find_tu_dataset(text), columns)
        for read in DATASET_READERS:
            if (dataset := read(path, columns)) is not None:
                return dataset
        files = [] if is_tu_directory(path) else [path, *path.glob("*"), *path.glob("raw/*")]
        if any(f.suffix.lower() == ".npz" or f.name.lower().startswith("ind.") for f in files):
            raise OneGraphError(path)
        _require_zip_archive(path, ".zip")
        return read_tu(path, columns)


def load_graph(source: Any, *, label: str | None = None) -> NodeGraph:
    """Load one graph, whose nodes are to be classified.

    Args:
        source: A file, a directory, a name such as Cora, "synthetic", a DGL, PyG or NetworkX
            graph, or the tuple (adjacency, features, labels).
        label: The nodes' column or attribute of classes. "none" reads no classes.

    Raises:
        GraphwardError: `source` is missing or malformed, or holds several graphs.
    """
    if not isinstance(source, str | os.PathLike):
        return read_graph_object(source, label)
    if (text := os.fspath(source).strip()).casefold() == SYNTHETIC:
        return make_synthetic_graph()
    with _resolve_path(text) as (path, is_name):
        for read in GRAPH_READERS if path.exists() else ():
            if (graph := read(path, label)) is not None:
                return graph
        if path.is_dir() and not (is_name and _normalize_name(text) in _GRAPH_NAMES):
            raise GraphwardError(
                f"{text} holds no Planetoid files (ind.NAME.graph), no single npz, GML or GraphML "
                "graph and no table called edges."
            )
        if is_name and not path.is_file():
            return _load_named_graph(text)
        # Planetoid files are named by one of them, by their common stem or by the data set.
        stem, is_npz = path.name.lower().removeprefix("ind."), path.suffix.lower() == ".npz"
        for name, files in () if is_npz else find_planetoid_files(path.parent).items():
            if stem in (name, *(f"{name}.{suffix}" for suffix in ("x", "*", *SUFFIXES))):
                return read_planetoid(name, files)
        if not path.exists():
            raise _make_missing_path_error(path, str(path))
        _require_zip_archive(path, ".npz")
        return read_npz_with_companions(path, discovery.select_siblings(path), label)


@contextmanager
def _resolve_path(text: str) -> Iterator[tuple[Path, bool]]:
    """Yield the path and whether `text` may be a data set's name, and wrap read errors."""
    with wrap_read_errors(f"Cannot read {text}", OSError, RuntimeError):
        path = Path(text).expanduser()
        yield path, path.name == text and not path.suffix


def _make_missing_path_error(path: Path, text: str) -> GraphwardError:
    hint = format_suggestion(path.name, (file.name for file in path.parent.glob("*")))
    return GraphwardError(f"There is no file or directory {text}.{hint}")


def _require_zip_archive(path: Path, suffix: str) -> None:
    if path.is_file() and path.suffix.lower() != suffix and not zipfile.is_zipfile(path):
        raise GraphwardError(
            f"{path} is in no format that is read: tables (.csv, .tsv, .txt, .xlsx), .smi, .sdf, "
            f".graphml, .gml, .cites, files from dgl.save_graphs, and {suffix}."
        )


def _normalize_name(name: str) -> str:
    return name.lower().replace("-", "_").replace("coraml", "cora_ml")


def _find_tu_dataset(name: str) -> Path:
    directories = get_data_directories("tu")
    local_paths = [path for directory in directories for path in sorted(directory.glob("*"))]
    for path in local_paths:
        if path.name.casefold() in (name.casefold(), f"{name}.zip".casefold()):
            return path
    if normalize_column_name(name) in map(normalize_column_name, _GRAPH_NAMES):
        raise OneGraphError(name)
    remote_names = create_downloader("tu", TU_URL).registry
    for file_name in remote_names:
        if file_name.casefold() == f"{name}.zip".casefold():
            return fetch_file("tu", TU_URL, file_name, name)
    entries = [*local_paths, *remote_names, SYNTHETIC, *_GRAPH_NAMES.values()]
    hint = format_suggestion(name, [Path(entry).stem for entry in entries])
    raise GraphwardError(
        f"There is no file, directory or data set {name!r}.{hint} "
        f"Give the path of a TU zip, or put it at {directories[0] / name}.zip."
    )


def _load_named_graph(name: str) -> NodeGraph:
    key = _normalize_name(name)
    for directory in get_data_directories("planetoid"):
        if len(files := find_planetoid_files(directory).get(key, {})) == len(SUFFIXES):
            return read_planetoid(key, files)
    # Cora and Citeseer also exist as npz files, in another node order and with no split.
    if key in _PLANETOID_NAMES:
        paths = (fetch_file("planetoid", PLANETOID_URL, f"ind.{key}.{s}", name) for s in SUFFIXES)
        return read_planetoid(key, dict(zip(SUFFIXES, paths, strict=True)))
    local_paths = {
        _normalize_name(path.stem): path
        for directory in get_data_directories("npz")[::-1]
        for path in directory.glob("*.npz")
    }
    if key not in local_paths and key not in _GRAPH_NAMES:
        names = [*_GRAPH_NAMES.values(), SYNTHETIC]
        hint = format_suggestion(name, [*local_paths, *names])
        raise GraphwardError(
            f"There is no file, directory or graph {name!r}.{hint} "
            f"This command classifies nodes: give a file or one of {', '.join(names)}."
        )
    graph = read_npz(local_paths.get(key) or fetch_file("npz", NPZ_URL, f"{key}.npz", name))
    return replace(graph, name=_GRAPH_NAMES.get(key, graph.name))
