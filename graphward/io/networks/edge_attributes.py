"""Converts the attribute columns of an edge table to edge features."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.io.networks.attributes import read_attributes
from graphward.io.tabular.table import Table, drop_missing

_ID_KEYS = ("id", "edgeid", "eid", "index", "key", "name")
_CONTINUOUS_KEYS = ("weight", "weights", "distance", "length", "count", "value", "score")
_MAX_CATEGORIES = 100


class EdgeAttributes(NamedTuple):
    features: np.ndarray | None  # one row for each row of the table
    names: tuple[str, ...] | None
    notes: list[str]


def read_edge_attributes(
    table: Table, columns: Sequence[int], encode_category: Callable[[str], int]
) -> EdgeAttributes:
    """Return int64 categories if all columns hold text or integers, and otherwise float32.

    Beside a continuous column, text is one-hot encoded as "column=value". Most models read no
    edge features, so a malformed column gives a note and not an error.
    """
    columns = sorted(set(columns).difference(table.find_columns(_ID_KEYS)))
    if not columns:
        return EdgeAttributes(None, None, [])
    try:
        parsed = read_attributes(table, columns)
    except GraphwardError as error:
        return EdgeAttributes(None, None, [f"Edge features are left out. {error}"])
    categories = {
        index: cells
        for index, cells in parsed.text_columns.items()
        if len(set(cells)) <= _MAX_CATEGORIES
    }
    omitted = sorted(parsed.text_columns.keys() - categories.keys())
    notes = parsed.notes + table.describe_omitted(omitted, "hold text")
    blocks = [parsed.matrix.toarray()] if parsed.numeric_columns else []
    names = list(parsed.names)
    is_categorical = set(parsed.numeric_columns).isdisjoint(table.find_columns(_CONTINUOUS_KEYS))
    is_categorical &= all(((b == np.trunc(b)) & (np.abs(b) < 2**24)).all() for b in blocks)
    for index, cells in categories.items():
        codes = {cell: encode_category(cell) for cell in dict.fromkeys(cells)}
        column = np.array([codes[cell] for cell in cells], np.int64)[:, None]
        if is_categorical:
            blocks.append(column)
            names.append(table.header[index])
        else:
            values = {codes[cell]: cell for cell in sorted(drop_missing(codes))}
            blocks.append(column == np.array(list(values)))
            names += [f"{table.header[index]}={value}" for value in values.values()]
    if not names:
        return EdgeAttributes(None, None, notes)
    dtype = np.int64 if is_categorical else np.float32
    return EdgeAttributes(np.hstack([b.astype(dtype) for b in blocks]), tuple(names), notes)
