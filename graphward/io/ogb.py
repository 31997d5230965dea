"""Readers for the Open Graph Benchmark (Hu et al., 2020): ogbg-*, ogbn-* and ogbl-* data sets."""

import csv
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np
from scipy import sparse

from graphward.core.errors import GraphwardError
from graphward.core.text import describe_names, format_names
from graphward.data.dataset import (
    ColumnSelection,
    Dataset,
    OneGraphError,
    get_unlabeled_mask,
    require_one_graph,
)
from graphward.data.features import MAX_EXACT_INTEGER
from graphward.data.graphs import MAX_NODE_COUNT, Graphs, compute_offsets
from graphward.data.nodes.graph import NodeGraph
from graphward.data.partitioning.nodes import make_split
from graphward.io.arrays import combine_edge_features, interpret_node_values
from graphward.io.limits import (
    Member,
    decompress_by_suffix,
    list_files,
    list_zip_members,
    require_row_count,
    wrap_read_errors,
)
from graphward.io.tabular.labels import UnclearLabelError
from graphward.io.tabular.table import normalize_column_name
from graphward.io.tabular.targets import (
    ALL_COLUMNS,
    Targets,
    describe_label_role,
    read_targets,
    split_label,
)
from graphward.io.tu.numeric_text import NumericTextFile, decode_text

_CSV_SUFFIX = re.compile(r"\.csv(\.gz)?$")
_HETEROGENEOUS = ("num-node-dict", "triplet-type-list")
_MARKERS = ("num-node-list", "num-edge-list", *_HETEROGENEOUS)
_RAW_KEYS = ("edge", "edge-feat", "node-feat", "node-label", "graph-label", *_MARKERS)
_SPLIT_NAMES = ("train", "valid", "test")
_MAPPING = "../mapping/mol"
_MAX_EDGE_COUNT = 2**30


def read_ogb_dataset(path: Path, columns: ColumnSelection) -> Dataset | None:
    """Read a set of graphs. Their ids count from 0, as OGB's split files do."""
    if (directory := find_ogb_directory(path)) is None:
        return None
    sizes = directory.read_sizes()
    if len(sizes) == 1 and (columns.labelled or "node-label" in directory):
        raise OneGraphError(directory.name)
    graph_targets, roles = Targets.from_count(len(sizes)), {}
    try:
        if "graph-label" not in directory:
            raise UnclearLabelError(f"The OGB data set {directory.name} lacks graph-label.csv.gz.")
        graph_targets, roles["label"] = directory.read_labels(
            "graph-label", len(sizes), columns.label, columns.objective
        )
    except UnclearLabelError:
        if columns.labelled or columns.label is not None:
            raise

    sources, targets = directory.read_edges(sizes)
    features, integer_shape = directory.read_node_features(int(sizes.sum())), None
    if features is not None and _are_integers(features):
        features, integer_shape = features.astype(np.int32), features.shape[1:]
    node_labels, node_attributes = interpret_node_values(None, features)
    notes = []
    if loop_count := np.count_nonzero(sources == targets):
        notes.append(f"{loop_count:,} self-loop(s) were left out.")
    train_mask, validation_mask, test_mask = directory.read_split(len(sizes))
    if test_mask is None and (train_mask is not None or validation_mask is not None):
        notes.append("The data's split is not used: it has no test.csv.gz.")
    smiles, labels = directory.read_smiles(len(sizes)), graph_targets.labels
    edge_features = None
    try:
        edge_features = directory.read_edge_features(len(sources))
    except GraphwardError as error:  # most models do not read them
        notes.append(f"The edge features are left out. {error}")
    # Stored multiclass runs train on the validation graphs too.
    has_validation = graph_targets.objective != "multiclass" and test_mask is not None
    dataset = Dataset(
        name=directory.name,
        graphs=Graphs.from_edges(
            sizes, sources, targets, labels, node_labels, node_attributes, edge_features
        ),
        classes=(),
        ids=tuple(map(str, range(len(sizes)))),
        smiles=smiles,
        columns=roles,
        notes=(*notes, *directory.describe_unread()),
        integer_shape=integer_shape,
        test_mask=test_mask,
        validation_mask=validation_mask if has_validation else None,
    )
    return graph_targets.add_to_dataset(dataset).drop_graphs(
        {
            "empty, with no nodes": sizes == 0,
            "no label": get_unlabeled_mask(labels) & columns.labelled,
        }
    )


def read_ogb_graph(path: Path, label: str | None) -> NodeGraph | None:
    """Read one graph. `label` selects one of several tasks; "none" reads no labels."""
    if (directory := find_ogb_directory(path)) is None:
        return None
    sizes = directory.read_sizes()
    require_one_graph(directory.name, len(sizes))
    node_count, edges = int(sizes[0]), directory.read_edges(sizes)
    labels, classes, roles = None, None, {}
    if label != "none" and (label is not None or "node-label" in directory):
        targets, roles["label"] = directory.read_labels("node-label", node_count, label)
        classes, labels = targets.classes, targets.labels
    adjacency = sparse.csr_array((np.ones(edges.shape[1], bool), edges), (node_count, node_count))
    features = directory.read_node_features(node_count)
    graph = NodeGraph.from_arrays(adjacency, features, labels, classes=classes, name=directory.name)
    split, notes = make_split(directory.read_split(node_count), graph.labels)
    graph = replace(graph, split=split, columns=roles)
    return graph.with_notes(*notes, *directory.describe_unread())


def _are_integers(values: np.ndarray) -> bool:
    return bool(((values == np.trunc(values)) & (np.abs(values) <= MAX_EXACT_INTEGER)).all())


def find_ogb_directory(path: Path) -> OgbDirectory | None:
    """Return the data set at `path`: its raw/ directory, that one's parent or a file, or a zip."""
    if path.is_file() and path.suffix.lower() == ".zip":
        with suppress(zipfile.BadZipFile):
            members = list_zip_members(path)
            markers = [member.path for member in members if _get_key(member.path.name) in _MARKERS]
            if len(raw_paths := {marker.parent for marker in markers}) == 1:
                return OgbDirectory(raw_paths.pop(), members, path.stem)
        return None
    is_raw_file = path.is_file() and _get_key(path.name) in _RAW_KEYS
    for directory in [path.parent] if is_raw_file else [path, path / "raw"]:
        if directory.is_dir() and any(_get_key(f.name) in _MARKERS for f in directory.iterdir()):
            directory = directory.resolve()
            is_nested = directory.name.casefold() == "raw"
            root = directory.parent if is_nested else directory
            members = list_files(directory, "*")
            members += list_files(root, "split/*", "split/*/*", "mapping/mol.*")
            return OgbDirectory(PurePosixPath(directory.as_posix()), members, root.name or "ogb")
    return None


def _get_key(name: str) -> str:
    return _CSV_SUFFIX.sub("", name.casefold())


class OgbDirectory:
    """Reads files by key: "edge" is raw/edge.csv.gz or raw/edge.csv."""

    def __init__(self, raw_path: PurePosixPath, members: list[Member], name: str) -> None:
        self.name = name
        root = raw_path.parent if raw_path.name.casefold() == "raw" else raw_path
        self._members: dict[str, Member] = {}
        for member in sorted(members, key=lambda member: member.path):
            if member.path.name.startswith(".") or not member.path.is_relative_to(root):
                continue
            is_raw = member.path.parent == raw_path
            file_name = member.path.name if is_raw else f"../{member.path.relative_to(root)}"
            self._members[_get_key(file_name)] = member
        self._read_keys: set[str] = set()
        if any(key in self._members for key in _HETEROGENEOUS):
            raise GraphwardError(
                f"{name} is a heterogeneous OGB graph; only graphs with one type of node and edge "
                "are read."
            )

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def read_sizes(self) -> np.ndarray:
        return self._read_counts("num-node-list", MAX_NODE_COUNT)

    def read_edges(self, sizes: np.ndarray) -> np.ndarray:
        """Return the edges, shaped (2, edge count), with nodes numbered across all graphs."""
        edge_counts = self._read_counts("num-edge-list", _MAX_EDGE_COUNT)
        table = self._read_table("edge")
        self._require_rows("num-edge-list", len(edge_counts), len(sizes), "graphs")
        edges = table.read_integers(2)
        self._require_rows("edge", len(edges), int(edge_counts.sum()), "edges")
        graph_indices = np.repeat(np.arange(len(sizes)), edge_counts)
        table.require(
            ((edges >= 0) & (edges < sizes[graph_indices, None])).all(axis=1),
            "node ids must run from 0 to their graph's count in num-node-list, less 1.",
        )
        return (edges + compute_offsets(sizes)[graph_indices, None]).T

    def read_node_features(self, node_count: int) -> np.ndarray | None:
        if "node-feat" not in self:
            return None
        table = self._read_table("node-feat")
        values = table.read_numbers()
        self._require_rows("node-feat", len(values), node_count, "nodes")
        table.require((np.abs(values) < 1e37).all(axis=1), "a value is too large for float32.")
        return values

    def read_edge_features(self, edge_count: int) -> np.ndarray | None:
        if "edge-feat" not in self:
            return None
        values = self._read_table("edge-feat").read_numbers()
        self._require_rows("edge-feat", len(values), edge_count, "edges")
        return combine_edge_features(values, None)

    def read_labels(
        self, key: str, row_count: int, label: str | None, objective: str = "multiclass"
    ) -> tuple[Targets, str]:
        """Return the targets, and a description of the selected tasks."""
        rows = list(enumerate(map(str.strip, self._read_lines(key)), 1))
        file_name = self._members[key].path.name
        # An empty line is a missing label, unless the file has enough rows without it.
        while len(rows) > row_count and not rows[-1][1]:
            rows.pop()
        if len(filled_rows := [row for row in rows if row[1]]) == row_count:
            rows = filled_rows
        self._require_rows(key, len(rows), row_count, f"{key.partition('-')[0]}s")
        if all(line.endswith(",") for _, line in filled_rows):
            rows = [(number, line.removesuffix(",")) for number, line in rows]
        task_count = max((line.count(",") for _, line in rows), default=0) + 1
        header = next(self._read_mapping(max_rows=1), [])
        task_names = [name for name in header if name not in ("smiles", "mol_id")]
        if len(task_names) != task_count:
            task_names = [str(index + 1) for index in range(task_count)]
        indices = _select_tasks(task_names, label, file_name)

        def make_error(row: int, message: str) -> GraphwardError:
            return GraphwardError(f"{file_name}, line {rows[row][0]}: {message}")

        cells: list[list[str]] = [[] for _ in indices]
        for row, (_, line) in enumerate(rows):
            values = line.split(",") if line else [""] * task_count
            if len(values) != task_count:
                raise make_error(row, f"expected {task_count} values, found {len(values)}.")
            for column, index in zip(cells, indices, strict=True):
                column.append(values[index].strip(' \t"').removesuffix(".0"))
        names = [task_names[index] for index in indices]
        description = f"{describe_label_role(names)['label']} of {file_name}"
        return read_targets(names, cells, objective, make_error), description

    def read_smiles(self, graph_count: int) -> tuple[str, ...] | None:
        """Return each graph's SMILES from mapping/mol.csv.gz, which the molecule sets have."""
        rows = self._read_mapping()
        if "smiles" not in (header := next(rows, [])):
            return None
        index = header.index("smiles")
        smiles = tuple(row[index] for row in rows if len(row) > index)
        self._require_rows(_MAPPING, len(smiles), graph_count, "graphs")
        return smiles

    def read_split(self, row_count: int) -> list[np.ndarray | None]:
        """Return train, validation and test masks, with None for each absent file."""
        keys = (PurePosixPath(key) for key in self._members if key.startswith("../split/"))
        directory = min((str(key.parent) for key in keys if key.name in _SPLIT_NAMES), default="")
        masks: list[np.ndarray | None] = [None] * len(_SPLIT_NAMES)
        for index, split_name in enumerate(_SPLIT_NAMES):
            if (key := f"{directory}/{split_name}") in self:
                table = self._read_table(key)
                indices = table.read_integers(1)[:, 0]
                is_valid = (indices >= 0) & (indices < row_count)
                table.require(is_valid, f"indices must run from 0 to {row_count - 1:,}.")
                masks[index] = np.bincount(indices, minlength=row_count) > 0
        return masks

    def describe_unread(self) -> list[str]:
        """Return a note on the files of raw/ and split/ that have not been read so far."""
        names = [
            str(PurePosixPath(key.removeprefix("../")).parent / member.path.name)
            for key, member in self._members.items()
            if key not in self._read_keys and ("/" not in key or key.startswith("../split/"))
        ]
        return describe_names("Files that are not used", names)

    def _read_bytes(self, key: str) -> tuple[str, bytes]:
        if (member := self._members.get(key)) is None:
            raise GraphwardError(f"The OGB data set {self.name} lacks {key}.csv.gz.")
        self._read_keys.add(key)
        return member.path.name, decompress_by_suffix(Path(member.path.name), member.read_bytes())

    def _read_table(self, key: str) -> NumericTextFile:
        return NumericTextFile(*self._read_bytes(key))

    def _read_lines(self, key: str) -> list[str]:
        name, content = self._read_bytes(key)
        require_row_count(name, content)
        return decode_text(name, content).splitlines()

    def _read_counts(self, key: str, max_total: int) -> np.ndarray:
        table = self._read_table(key)
        counts = table.read_integers(1)[:, 0]
        if not len(counts):
            raise table.make_error(0, "the file lists no graphs.")
        is_valid = (counts >= 0) & (counts.cumsum(dtype=float) <= max_total)
        table.require(is_valid, f"counts must be from 0, and sum to at most {max_total:,}.")
        return counts

    def _read_mapping(self, max_rows: int | None = None) -> Iterator[list[str]]:
        lines = self._read_lines(_MAPPING) if _MAPPING in self else []
        with wrap_read_errors(f"Cannot read mapping/mol.csv of {self.name}", csv.Error):
            yield from csv.reader(islice(lines, max_rows))

    def _require_rows(self, key: str, actual: int, expected: int, unit: str) -> None:
        if actual != expected:
            raise GraphwardError(
                f"{self._members[key].path.name} has {actual:,} rows, but {self.name} has "
                f"{expected:,} {unit} by its num-node-list and num-edge-list."
            )


def _select_tasks(task_names: list[str], label: str | None, file_name: str) -> list[int]:
    if label is None or label in task_names:
        return [_select_task(task_names, label, file_name)]
    if label.strip().casefold() == ALL_COLUMNS:
        return list(range(len(task_names)))
    return list(dict.fromkeys(_select_task(task_names, n, file_name) for n in split_label(label)))


def _select_task(task_names: list[str], label: str | None, file_name: str) -> int:
    options = f"{format_names(task_names)}; a column number from 1 serves too"
    if label is None:
        if len(task_names) > 1:
            raise UnclearLabelError(
                f"{file_name} has {len(task_names):,} tasks. Name one with --label, or for a set "
                f"of graphs several or all: {options}."
            )
        return 0
    for index, name in enumerate(task_names):
        if normalize_column_name(label) in (normalize_column_name(name), str(index + 1)):
            return index
    raise GraphwardError(f"{file_name} has no task {label!r} for --label. It has {options}.")
