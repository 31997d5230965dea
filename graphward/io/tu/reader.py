"""Reader for the TU text format (Morris et al., TUDataset, 2020), in a zip or a directory."""

import re
import zipfile
from pathlib import Path

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.text import describe_names
from graphward.data.dataset import MAX_CLASSES, ColumnSelection, Dataset
from graphward.data.graphs import Graphs
from graphward.data.targets import number_columns
from graphward.io.arrays import combine_edge_features
from graphward.io.limits import list_files, list_zip_members
from graphward.io.tabular.labels import UnclearLabelError, index_classes
from graphward.io.tabular.targets import Targets, describe_numeric_classes, read_targets
from graphward.io.tu.numeric_text import NumericTextFile

_EDGE_FILE = re.compile(r"(?!\._)(.+)_A\.txt", re.I)  # "._" marks macOS's metadata copies
_MAX_EDGELESS_TAIL_RATIO = 10


def is_tu_directory(path: Path) -> bool:
    return any(_EDGE_FILE.fullmatch(file.name) for file in [*path.glob("*"), *path.glob("*/*")])


class TuFiles:
    """The files NAME_A.txt, NAME_graph_labels.txt and so on, in any letter case."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            # Also one level down: an unpacked zip has NAME/, and PyG's copies have raw/.
            members = list_files(path, "*", "*/*") if path.is_dir() else list_zip_members(path)
        except zipfile.BadZipFile:
            message = f"{path} is not a zip file, or is truncated. Give a TU zip or directory."
            raise GraphwardError(message) from None
        edge_files = [
            (m.path, match[1]) for m in members if (match := _EDGE_FILE.fullmatch(m.path.name))
        ]
        if not edge_files:
            raise GraphwardError(f"{path} holds no TU data set: no file is named NAME_A.txt.")
        if len(edge_files) > 1:
            names = ", ".join(sorted(str(file) for file, _ in edge_files)[:5])
            raise GraphwardError(f"{path} holds several data sets ({names}); give one of them.")
        edge_file, self.name = edge_files[0]
        self._members = {
            m.path.name.casefold(): m for m in members if m.path.parent == edge_file.parent
        }
        self._read_names: set[str] = set()

    def list_unread(self) -> list[str]:
        """Return the names of this data set's files that have not been read so far."""
        return sorted(
            member.path.name
            for name, member in self._members.items()
            if name.startswith(f"{self.name}_".casefold()) and name not in self._read_names
            if "readme" not in name
        )

    def read_optional(self, suffix: str) -> NumericTextFile | None:
        if (member := self._members.get(f"{self.name}_{suffix}.txt".casefold())) is None:
            return None
        self._read_names.add(member.path.name.casefold())
        return NumericTextFile(member.path.name, member.read_bytes())

    def read_required(self, suffix: str) -> NumericTextFile:
        if (table := self.read_optional(suffix)) is None:
            raise GraphwardError(f"{self._path} lacks {self.name}_{suffix}.txt.")
        return table


def read_tu_edge_file(path: Path, columns: ColumnSelection) -> Dataset | None:
    """Read the data set to which the file NAME_A.txt at `path` belongs."""
    if path.is_file() and path.name.lower().endswith("_a.txt") and is_tu_directory(path.parent):
        return read_tu(path.parent, columns)
    return None


def read_tu(path: Path, columns: ColumnSelection) -> Dataset:
    """Read a TU zip or directory. Unless `columns.labelled`, it may lack graph labels."""
    files = TuFiles(path)
    indicator = files.read_required("graph_indicator")
    graph_ids = indicator.read_integers(1)[:, 0] - 1
    if not (node_count := len(graph_ids)):
        raise indicator.make_error(0, "the file lists no nodes.")
    indicator.require(graph_ids >= 0, "graph ids start at 1.")
    indicator.require(graph_ids < 2**31 - 1, "graph ids must be below 2**31.")
    graph_ids = graph_ids.astype(np.int32)
    # The 2019 release of TRIANGLES, among others, keeps its classes in graph_attributes.
    first, second = ("graph_labels", "graph_attributes")[
        :: -1 if columns.objective == "regression" else 1
    ]
    label_table = files.read_optional(first) or files.read_optional(second)
    graph_count, notes = int(graph_ids.max()) + 1, []
    if label_table:
        graph_targets = _read_targets(label_table, graph_ids, indicator, columns.objective)
        if "graph_attributes" in label_table.name.casefold():
            notes.append(f"The {graph_targets.noun} are from {label_table.name}.")
        if extra_count := len(graph_targets.labels) - graph_count:
            notes.append(
                f"{label_table.name} has {extra_count:,} more row(s) than {indicator.name} has "
                "graphs. They are taken as empty graphs at the end; if the file has a header, "
                "delete it."
            )
    elif columns.labelled:
        raise UnclearLabelError(f"{path} lacks {files.name}_graph_labels.txt.")
    else:
        indicator.require(graph_ids < 2 * node_count, "this graph id is far above the node count.")
        graph_targets = Targets.from_count(graph_count)
    labels = graph_targets.labels
    sizes = np.bincount(graph_ids, minlength=len(labels))

    node_labels = node_attributes = None
    if table := files.read_optional("node_labels"):
        values = table.read_integers()
        _require_rows(table, len(values), node_count, "nodes", indicator)
        node_labels = values[:, 0].copy()
        if values.shape[1] > 1:
            notes.append(f"Only the first of {values.shape[1]} node label columns is used.")
    if table := files.read_optional("node_attributes"):
        values = table.read_numbers()
        _require_rows(table, len(values), node_count, "nodes", indicator)
        table.require((np.abs(values) < 1e37).all(axis=1), "a value is too large for float32.")
        node_attributes = values.astype(np.float32)

    edge_table = files.read_required("A")
    sources, targets = edge_index = edge_table.read_integers(2).T - 1
    message = f"node ids run from 1 to {node_count:,}, the number of nodes in {indicator.name}."
    edge_table.require(((edge_index >= 0) & (edge_index < node_count)).all(axis=0), message)
    is_internal = graph_ids[sources] == graph_ids[targets]
    edge_table.require(is_internal, "this edge joins two different graphs.")
    edge_labels = None
    if table := files.read_optional("edge_labels"):
        edge_labels = table.read_numbers()
        _require_rows(edge_table, len(sources), len(edge_labels), "edges", table)
    else:
        _reject_truncation(edge_table, edge_index, graph_ids, sizes)
    edge_attributes = None
    try:
        if table := files.read_optional("edge_attributes"):
            values = table.read_numbers()
            _require_rows(table, len(values), len(sources), "edges", edge_table)
            edge_attributes = values
    except GraphwardError as error:  # most models do not read them
        notes.append(f"The edge attributes are left out. {error}")
    edge_features = combine_edge_features(edge_labels, edge_attributes)
    if loop_count := np.count_nonzero(sources == targets):
        notes.append(f"{loop_count:,} self-loop(s) in {edge_table.name} are ignored.")

    if (np.diff(graph_ids) < 0).any():
        order = np.argsort(graph_ids, kind="stable")
        new_indices = np.argsort(order)
        sources, targets = new_indices[sources], new_indices[targets]
        node_labels = None if node_labels is None else node_labels[order]
        node_attributes = None if node_attributes is None else node_attributes[order]
    graphs = Graphs.from_edges(
        sizes, sources, targets, labels, node_labels, node_attributes, edge_features
    )
    notes += describe_names("Files that are not used", files.list_unread())
    dataset = Dataset(name=files.name, graphs=graphs, classes=(), notes=tuple(notes))
    dataset = graph_targets.add_to_dataset(dataset)
    return dataset.drop_graphs({"empty, with no nodes": sizes == 0})


def _require_rows(
    table: NumericTextFile, actual: int, expected: int, unit: str, reference: NumericTextFile
) -> None:
    if actual == expected:
        return
    if actual < expected:
        message = f"the file ends after {actual:,} {unit}, but {reference.name} has {expected:,}."
    else:
        message = f"the file has {actual:,} {unit}, but {reference.name} ends after {expected:,}."
    hint = table.describe_skipped_header() + reference.describe_skipped_header()
    raise table.make_error(min(actual, expected), message + hint)


def _read_targets(
    table: NumericTextFile, graph_ids: np.ndarray, indicator: NumericTextFile, objective: str
) -> Targets:
    graph_count = int(graph_ids.max()) + 1
    try:
        cells = [table.read_labels(graph_count)]
    except GraphwardError as error:
        try:  # several columns
            cells = table.read_numbers().T.astype(str).tolist()
        except GraphwardError:
            raise error from None
    texts = cells[0]
    if len(texts) not in graph_ids:  # the ids jump past the labels, so one of them is wrong
        indicator.require(graph_ids < len(texts), f"{table.name} has only {len(texts):,} graphs.")
    # Labels past the last id are those of empty graphs. If the indicator is truncated instead,
    # the edges name nodes that it lacks.
    _require_rows(table, min(len(texts), graph_count), graph_count, "graphs", indicator)
    is_one_label = len(cells) == 1 and len(set(texts)) <= MAX_CLASSES
    if is_one_label and objective in ("auto", "multiclass"):
        classes, labels = index_classes(texts, table.make_error)
        return Targets("multiclass", classes, labels, describe_numeric_classes(classes, table.name))
    return read_targets(number_columns(len(cells)), cells, objective, table.make_error)


def _reject_truncation(
    table: NumericTextFile, edge_index: np.ndarray, graph_ids: np.ndarray, sizes: np.ndarray
) -> None:
    """Detect an edge file truncated at a line end, which no count in the format reveals."""
    sources, targets = edge_index
    edge_graph_ids = graph_ids[sources]
    last_graph = int(edge_graph_ids.max(initial=0))
    is_edgeless = (np.bincount(edge_graph_ids, minlength=len(sizes)) == 0) & (sizes > 1)
    tail_count = int(is_edgeless[last_graph:].sum())
    threshold = _MAX_EDGELESS_TAIL_RATIO * (1 + is_edgeless[:last_graph].sum())
    if tail_count >= (threshold if len(sources) else 1):
        last_node = int(np.flatnonzero(graph_ids == graph_ids.max())[-1]) + 1
        raise table.make_error(
            len(sources),
            f"the file looks truncated: the last {tail_count:,} graphs have no edges. "
            f"If that is right, end the file with the line '{last_node}, {last_node}'.",
        )
    if not len(sources):
        return
    # In a file that lists both directions, truncation leaves one-way edges only in its last graph.
    balance = np.bincount(edge_graph_ids, weights=np.sign(targets - sources))
    final_graph = edge_graph_ids[-1]
    if np.flatnonzero(balance).tolist() == [final_graph] and (edge_graph_ids != final_graph).any():
        rows = np.flatnonzero(edge_graph_ids == final_graph)
        forward, backward = sources[rows] << 32 | targets[rows], targets[rows] << 32 | sources[rows]
        if len(unpaired := rows[~np.isin(backward, forward)]):
            raise table.make_error(
                int(unpaired[0]),
                "the file looks truncated: this edge lacks its reverse, "
                "which the edges of every earlier graph have.",
            )
