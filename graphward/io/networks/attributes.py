"""Converts the attribute columns of a node table to a numeric matrix."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import batched, chain
from math import isnan
from statistics import median_high
from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphward.core.text import normalize_text
from graphward.data.dataset import require_count
from graphward.data.features import MAX_FEATURES
from graphward.io.networks.number_formats import NumberFormat, resolve_thousands_marks
from graphward.io.tabular.table import Table, drop_missing, is_missing, normalize_column_name

_LIST = re.compile(r"[\[(]?\s*[-+.\d][-+.\deE]*([,;\s]+[-+.\d][-+.\deE]*)+\s*[\])]?|\[[-+.\deE]+\]")
_INDEX_LIST = re.compile(r"\[? ?(\d{1,9}(?:[,; ]+\d{1,9})*)? ?\]?", re.ASCII)
_BATCH_CELLS = 500_000


class Attributes(NamedTuple):
    matrix: sparse.csr_array
    numeric_columns: list[int]  # the table columns in `matrix`: numbers, vectors and index lists
    names: list[str]  # one for each column of `matrix`
    text_columns: dict[int, list[str]]
    notes: list[str]


def read_attributes(table: Table, columns: Sequence[int]) -> Attributes:
    """Convert `columns`, sorted by name so that reordering a file's columns has no effect."""
    require_count(table.name, len(columns), "features", MAX_FEATURES)
    columns = sorted(columns, key=lambda index: _get_natural_key(table.header[index]))
    index_columns = [index for index in columns if _are_index_lists(table.sample[index])]
    widths = _infer_widths(table, [index for index in columns if index not in index_columns])
    numeric_widths = {index: width for index, width in widths.items() if width}
    matrix, notes = _read_numbers(table, numeric_widths)
    names = [
        table.header[index] + (f"[{position}]" if width > 1 else "")
        for index, width in numeric_widths.items()
        for position in range(width)
    ]
    for index in index_columns:
        name, block = table.header[index], _read_index_lists(table, index)
        matrix = sparse.hstack([matrix, block], format="csr")
        names += [f"{name}[{position}]" for position in range(block.shape[1])]
        notes.append(describe_index_lists(f"column {name!r} of {table.name}", block))
    notes += table.describe_omitted(sorted({*columns} - {*index_columns, *widths}), "are empty")
    text_indices = [index for index, width in widths.items() if not width]
    text_columns = dict(zip(text_indices, table.read_cells(text_indices)[1], strict=True))
    return Attributes(matrix, [*numeric_widths, *index_columns], names, text_columns, notes)


def encode_index_lists(source: str, rows: Sequence[Sequence[int]]) -> sparse.csr_array:
    width = 1 + max(chain.from_iterable(rows), default=0)
    subject = f"{source}, with the feature index {width - 1:,},"
    require_count(subject, width, "features", MAX_FEATURES)
    row_indices = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    coordinates = row_indices, np.fromiter(chain.from_iterable(rows), np.int64)
    matrix = sparse.csr_array((np.ones(len(row_indices), bool), coordinates), (len(rows), width))
    return matrix.astype(np.float32)


def describe_index_lists(source: str, matrix: sparse.csr_array) -> str:
    return (
        f"The lists in {source} differ in length, so they were read as the indices of "
        f"{matrix.shape[1]:,} binary features."
    )


def drop_label_leaks(
    table: Table, columns: Sequence[int], labels: np.ndarray
) -> tuple[list[int], list[str]]:
    """Return the columns that do not map one-to-one to the row `labels`, and a note on the rest."""
    if not columns:
        return [], []
    row_labels, valid_labels = labels.tolist(), labels[labels >= 0]

    def is_one_to_one(cells: list[str]) -> bool:
        pairs = {pair for pair in zip(cells, row_labels, strict=False) if pair[1] >= 0}
        return len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})

    candidates = [index for index in columns if is_one_to_one(table.sample[index])]
    has_repeats = 1 < len(np.unique(valid_labels)) < len(valid_labels) / 2
    full_columns = zip(candidates, table.read_cells(candidates)[1], strict=True)
    leaks = [index for index, cells in full_columns if has_repeats and is_one_to_one(cells)]
    return [i for i in columns if i not in leaks], table.describe_omitted(leaks, "repeat the class")


def _get_natural_key(name: str) -> list[str]:
    tokens = re.split(r"(\d+)", normalize_column_name(name))
    return [token.zfill(20) if token.isdecimal() else token for token in tokens]


def _are_index_lists(cells: list[str]) -> bool:
    """Return whether the cells list feature indices, as in "3,17,92", not values or vectors."""
    if "".join(cells).isdecimal():
        return False
    if not (cells := drop_missing(cells)) or not all(map(_INDEX_LIST.fullmatch, cells)):
        return False
    lists = [re.findall(r"\d+", cell) for cell in cells]
    return (
        max(Counter(map(len, lists)).values()) <= 0.9 * len(cells)
        and sum(len(set(indices)) == len(indices) for indices in lists) >= 0.9 * len(cells)
        and 4 * sum(isnan(NumberFormat().parse_cell(cell)) for cell in cells) > len(cells)
    )


def _read_index_lists(table: Table, index: int) -> sparse.csr_array:
    lines, (cells,) = table.read_cells([index])
    for line, cell in zip(lines, cells, strict=True):
        if not (_INDEX_LIST.fullmatch(cell) or is_missing(cell)):
            raise _make_cell_error(table, line, index, cell, "a list of feature indices")
    return encode_index_lists(table.name, [[*map(int, re.findall(r"\d+", c))] for c in cells])


def _infer_widths(table: Table, columns: Sequence[int]) -> dict[int, int]:
    """Return the median count of numbers per cell (0 for text) of each non-empty column."""
    values = {index: drop_missing(set(table.sample[index])) for index in columns}
    if unsampled := [index for index in columns if not values[index]]:
        for index, column in zip(unsampled, table.read_encoded(unsampled)[1], strict=True):
            values[index] = drop_missing(set(column.values))
    parse_cell = NumberFormat().parse_cell
    return {
        index: median_high(len(_parse_list(c)) if isnan(parse_cell(c)) else 1 for c in cells)
        for index, cells in values.items()
        if cells
    }


def _parse_list(cell: str) -> list[float]:
    """Return the numbers in a list cell, or an empty list for any other text."""
    if _LIST.fullmatch(cell):
        with suppress(ValueError):
            return list(map(float, cell.strip("[]()").replace(",", " ").replace(";", " ").split()))
    return []


def _read_numbers(table: Table, widths: Mapping[int, int]) -> tuple[sparse.csr_array, list[str]]:
    """Convert the columns in `widths`, with a second pass if some have thousands separators."""
    formats = {index: NumberFormat() for index in widths}
    matrix, missing_count = _convert_rows(table, widths, formats)
    if thousands_marks := resolve_thousands_marks(table, formats):
        formats = {index: NumberFormat(thousands_marks.get(index)) for index in widths}
        matrix, _ = _convert_rows(table, widths, formats)
    notations = {
        "thousands separators": lambda column: column.thousands_mark or column.group_marks,
        "decimal commas": lambda column: (
            "," in column.decimal_marks | column.ambiguous_cells.keys() - {column.thousands_mark}
        ),
        "percentages, which were divided by 100": lambda column: column.has_percent,
    }
    notes = [
        f"Columns of {table.name} that were read with {notation}: {names}."
        for notation, applies in notations.items()
        if (names := table.format_columns(index for index in widths if applies(formats[index])))
    ]
    if missing_count:
        notes.append(f"{missing_count:,} missing number(s) in {table.name} count as 0.")
    return matrix, notes


def _convert_rows(
    table: Table, widths: Mapping[int, int], formats: Mapping[int, NumberFormat]
) -> tuple[sparse.csr_array, int]:
    """Return the matrix and its missing value count. Batching bounds the text held in memory."""
    total_width, missing_count = sum(widths.values()), 0
    if not total_width:
        return sparse.csr_array((table.count_rows(), 0), dtype=np.float32), 0
    require_count(table.name, total_width, "features", MAX_FEATURES)

    def convert_cells(index: int, lines: Sequence[int], cells: Sequence[str]) -> np.ndarray:
        """Return one column of a batch, with shape (rows, width) and NaN for missing values."""
        width, number_format = widths[index], formats[index]
        if width == 1 and (numbers := number_format.parse_in_bulk(cells)) is not None:
            return numbers[:, None]
        values: dict[str, list[float]] = {}
        for line, raw_cell in zip(lines, cells, strict=True):
            if raw_cell in values:
                continue
            if is_missing(cell := normalize_text(raw_cell)):
                values[raw_cell] = [np.nan] * width
            elif width == 1 and not isnan(number := number_format.parse_cell(cell, line)):
                values[raw_cell] = [number]
            elif len(vector := _parse_list(cell)) == width:
                values[raw_cell] = vector
            else:
                expected = "a number" if width == 1 else f"a list of {width} numbers"
                raise _make_cell_error(table, line, index, cell, expected)
        return np.array([values[cell] for cell in cells])

    blocks = [sparse.csr_array((0, total_width), dtype=np.float32)]
    batch_size = 1 + _BATCH_CELLS // max(total_width, len(table.header))
    for batch in batched(table.iter_rows(), batch_size, strict=False):
        lines, rows = zip(*batch, strict=True)
        cells = list(zip(*rows, strict=True))
        block = np.hstack([convert_cells(index, lines, cells[index]) for index in widths])
        if (overflows := np.abs(block) > 1e37).any():
            line = lines[overflows.any(axis=1).argmax()]
            raise table.make_error(line, "a value is too large for float32; the limit is 1e37.")
        missing_count += int(np.isnan(block).sum())
        blocks.append(sparse.csr_array(np.nan_to_num(block).astype(np.float32)))
    return sparse.vstack(blocks, format="csr"), missing_count


def _make_cell_error(table: Table, line: int, index: int, cell: str, expected: str) -> Exception:
    name = table.header[index]
    return table.make_error(line, f"{cell[:40]!r} in column {name!r}: expected {expected}.")
