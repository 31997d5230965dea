"""Reads node labels, features or splits in JSON, .npy and sparse .npz files as tables."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphward.core.errors import GraphwardError
from graphward.data.nodes.graph import to_csr
from graphward.io.limits import read_limited, wrap_read_errors
from graphward.io.networks.attributes import describe_index_lists, encode_index_lists
from graphward.io.networks.discovery import get_role
from graphward.io.networks.networkx_graphs import format_cell
from graphward.io.nodes.array_archive import open_archive, read_npy
from graphward.io.tabular.table import Column, MemoryTable, Row, Table
from graphward.io.tu.numeric_text import decode_text

_SPLIT_KEYS = {"tr": "train", "va": "val", "te": "test"}  # GraphSAINT's role.json


class ArrayTable(MemoryTable):
    """Columns of equal length, whose rows are numbered from 0."""

    def __init__(
        self, name: str, columns: dict[str, Any], matrix: sparse.csr_array | None = None
    ) -> None:
        super().__init__(name, list(columns), (), "entry")
        self._columns = [np.asarray(column) for column in columns.values()]
        self._row_count = len(self._columns[0]) if matrix is None else matrix.shape[0]
        self.matrix = matrix

    def iter_rows(self, check_width: bool = True) -> Iterator[Row]:
        for row in range(self._row_count):
            yield row, [str(column[row]) for column in self._columns]

    def _encode_columns(self, indices: list[int]) -> tuple[np.ndarray, list[Column]]:
        encoded = (np.unique(self._columns[index], return_inverse=True) for index in indices)
        return np.arange(self._row_count), [
            Column(list(map(str, values.tolist())), codes) for values, codes in encoded
        ]


def read_array_file(path: Path) -> Table | None:
    """Return None for a file that has no per-node entries, such as a metadata file."""
    if path.suffix.lower() == ".json":
        return _read_json(path)
    if path.suffix.lower() == ".npy":
        array = read_npy(path)
    else:
        with open_archive(path) as archive:
            if (array := archive.read_single_matrix()) is None:
                return None
    if get_role(path.name) == "feature":
        matrix = array.reshape(-1, 1) if array.ndim == 1 else array
        return ArrayTable(path.name, {}, to_csr(matrix, "feature matrix", path.name))
    return ArrayTable(path.name, {"label": _flatten_labels(path, array)})


def pivot_feature_triplets(table: Table, id_index: int) -> Table:
    """Convert a table with the columns node id, feature_id and optionally value to a matrix."""
    value_indices = table.find_columns(["value"])[:1]
    lines, (nodes, *columns) = table.read_encoded(
        [id_index, *table.find_columns(["featureid"]), *value_indices]
    )
    with wrap_read_errors(f"{table.name} is not a table of feature values", ValueError):
        features, *values = (np.array(column.values, float)[column.codes] for column in columns)
        if (features % 1).any():
            raise ValueError("a feature_id is not an integer")
        coordinates = nodes.codes, features.astype(np.int64)
        matrix = sparse.coo_array((values[0] if values else np.ones(len(lines)), coordinates))
    matrix = to_csr(matrix, "features", table.name)
    result = ArrayTable(table.name, {"id": _format_cells(nodes.values)}, matrix)
    result.add_note(f"Each row of {table.name} was read as one entry of the feature matrix.")
    return result


def _format_cells(values: Sequence[Any]) -> np.ndarray:
    return np.array(list(map(format_cell, values)), object)


def _flatten_labels(path: Path, labels: np.ndarray) -> np.ndarray:
    """Decode one-hot rows; negative labels become missing."""
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf":
        if not np.isin(labels, (0, 1)).all() or labels.sum(axis=1).max(initial=0) > 1:
            raise GraphwardError(f"A node of {path.name} has several classes; it may have one.")
        labels = np.where(labels.any(axis=1), labels.argmax(axis=1), -1)
    if labels.shape[1:] not in ((), (1,)) or not labels.ndim:
        raise GraphwardError(f"{path.name} has shape {labels.shape}; expected one label per node.")
    labels = labels.ravel()
    text = labels.astype(str)
    return np.where(labels < 0, "", text) if labels.dtype.kind in "if" else text


def _read_json(path: Path) -> Table | None:
    with wrap_read_errors(f"{path.name} is not valid JSON", ValueError, RecursionError):
        document = json.loads(decode_text(path.name, read_limited(path)))
    if not document or not isinstance(document, dict | list):
        return None
    values = list(document.values() if isinstance(document, dict) else document)
    columns = {"id": _format_cells(list(document))} if isinstance(document, dict) else {}
    are_lists = all(isinstance(value, list) for value in values)
    match get_role(path.name):
        case "split" if are_lists and columns:
            names = _format_cells([_SPLIT_KEYS.get(key, key) for key in document])
            ids = _format_cells([node for nodes in values for node in nodes])
            return ArrayTable(path.name, {"id": ids, "split": names.repeat([*map(len, values)])})
        case "label" if are_lists and len({*map(len, values)}) == 1:
            labels = _flatten_labels(path, np.array(values))
            return ArrayTable(path.name, columns | {"label": labels})
        case "label" if not any(isinstance(value, dict | list) for value in values):
            return ArrayTable(path.name, columns | {"label": _format_cells(values)})
        case "feature" if are_lists:
            return _make_feature_table(path, columns, values)
    return None


def _make_feature_table(path: Path, columns: dict[str, Any], rows: list[list[Any]]) -> Table | None:
    try:
        rows = [list(map(float, row)) for row in rows]
    except (TypeError, ValueError, OverflowError) as error:
        if not any(isinstance(value, int | float) for row in rows for value in row):
            return None
        raise GraphwardError(f"{path.name} has a value that is not a number: {error}.") from None
    if len({*map(len, rows)}) == 1:
        matrix = to_csr(np.array(rows), "feature matrix", path.name)
        note = f"The lists in {path.name} have one length, so they were read as feature vectors."
    elif all(value.is_integer() and value >= 0 for row in rows for value in row):
        matrix = encode_index_lists(path.name, [list(map(int, row)) for row in rows])
        note = describe_index_lists(path.name, matrix)
    else:
        raise GraphwardError(
            f"The lists in {path.name} differ in length, and are not lists of feature indices."
        )
    table = ArrayTable(path.name, columns, matrix)
    table.add_note(note)
    return table
