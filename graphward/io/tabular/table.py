"""A table with named columns, independent of the file format."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched, islice
from typing import Any, NamedTuple

import numpy as np

from graphward.core.errors import GraphwardError, format_suggestion
from graphward.core.text import describe_names, format_names, normalize_text
from graphward.data.dataset import require_count
from graphward.io.limits import MAX_TABLE_COLUMNS

type Row = tuple[int, list[str]]  # a line number and its cells
_SAMPLE_ROWS, _MAX_TITLE_ROWS, _BATCH_CELLS = 200, 20, 100_000
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "-", "--", "\u2013", "\u2014", "?"}
_COMMON_KEYS = {"smiles", "id", "name", "node", "label", "class", "source", "target", "from"}


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def drop_missing(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if not is_missing(cell)]


def tokenize_name(name: str) -> list[str]:
    """Split 'Node ID', 'node_id' or 'nodeId' into ['node', 'id']."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def normalize_column_name(name: str) -> str:
    """Return the key of a column name, which ignores letter case and punctuation."""
    return "".join(tokenize_name(name))


class Column(NamedTuple):
    """A dictionary-encoded column: row i is `values[codes[i]]`. `values` may have duplicates."""

    values: list[str]
    codes: np.ndarray

    def decode(self) -> list[str]:
        return np.array(self.values, object)[self.codes].tolist()

    def compute_mask(self, predicate: Callable[[str], object]) -> np.ndarray:
        """Return a row mask, evaluating `predicate` once for each of `values`."""
        return np.fromiter(map(predicate, self.values), bool)[self.codes]


class Table:
    """Streams rows, skipping titles, comments, empty rows and repeated headers.

    Only the requested columns are kept in memory.
    """

    unit, is_file, has_header = "line", True, True
    separator: str | None = None  # The field separator of a text file; " " means any whitespace.
    matrix: Any = None  # A sparse matrix of additional unnamed columns, with one row per table row.
    accepts_long_row: Callable[[list[str]], bool] | None = None
    """Selects the rows whose cells past the last column are ignored instead of rejected."""

    def __init__(self, name: str) -> None:
        self.name = name
        non_empty_rows = (row for row in self._iter_raw_rows() if _get_width(row[1]))
        if not (rows := list(islice(non_empty_rows, _SAMPLE_ROWS))):
            raise GraphwardError(f"{name} is empty.")
        require_count(name, max(len(cells) for _, cells in rows), "columns", MAX_TABLE_COLUMNS)
        self.header_line, self._raw_header = _find_header_row(rows, self.separator == " ")
        first_name, *other_names = map(normalize_text, self._raw_header)
        self.header = [first_name.removeprefix("#").strip(), *other_names]
        self.leading_rows = [
            (line, cells[: _get_width(cells)]) for line, cells in rows if not _is_comment(cells)
        ]
        """The first rows other than comments, without trailing empty cells."""
        self._notes: list[str] = []
        self._set_first_line(self.header_line + 1)

    def _iter_raw_rows(self) -> Iterator[Row]:
        raise NotImplementedError

    @property
    def notes(self) -> list[str]:
        """What was ignored or assumed in reading the rows so far."""
        first_used_line = min(self.header_line, self.first_line)
        if not (titles := [row for row in self.leading_rows if row[0] < first_used_line]):
            return self._notes
        line, text = titles[0][0], normalize_text(" ".join(titles[0][1]))[:40]
        return [
            f"{len(titles):,} line(s) above the table in {self.name} were ignored, "
            f"starting with line {line}: {text!r}.",
            *self._notes,
        ]

    @property
    def has_repeated_first_row(self) -> bool:
        """Whether the header row occurs again in `leading_rows`, where it is skipped."""
        first_row = self._raw_header[: _get_width(self._raw_header)]
        return sum(cells == first_row for _, cells in self.leading_rows) > 1

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first `_SAMPLE_ROWS` cells of every column."""
        rows = [cells for _, cells in islice(self.iter_rows(check_width=False), _SAMPLE_ROWS)]
        return [_normalize_cells([row[index] for row in rows]) for index in range(len(self.header))]

    def add_note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)

    def drop_header(self, first_line: int | None = None) -> None:
        """Treat the header row, or the rows from `first_line`, as data; number the columns."""
        width = max((len(cells) for _, cells in self.leading_rows), default=len(self.header))
        self.header = [str(index + 1) for index in range(min(width, len(self.header)))]
        self._raw_header, self.has_header = [], False
        self._set_first_line(first_line or self.header_line)

    def _set_first_line(self, first_line: int) -> None:
        self.first_line = first_line
        vars(self).pop("sample", None)
        self._line_numbers: np.ndarray | None = None
        self._encoded_columns: dict[int, Column] = {}

    def make_error(self, line: int, message: str) -> GraphwardError:
        return GraphwardError(f"{self.name}, {self.unit} {line}: {message}")

    def format_columns(self, indices: Iterable[int]) -> str:
        return format_names([self.header[index] for index in indices])

    def describe_omitted(self, indices: Collection[int], reason: str) -> list[str]:
        names = [self.header[index] for index in indices]
        return describe_names(f"Columns that {reason} are left out", names)

    def describe_ambiguity(self, candidates: Sequence[int], role: str, flag: str) -> str:
        names = self.format_columns(candidates or range(len(self.header)))
        if candidates:
            summary = f"Several columns of {self.name} could hold the {role}: {names}."
            return f"{summary} Name one with {flag}."
        return f"No column of {self.name} looks like {role}. Name one with {flag}; it has {names}."

    def find_columns(self, keys: Collection[str]) -> list[int]:
        names = map(normalize_column_name, self.header)
        return [index for index, name in enumerate(names) if name in keys]

    def rank_columns(self, keys: Sequence[str]) -> list[int]:
        indices = self.find_columns(keys)
        return sorted(indices, key=lambda i: keys.index(normalize_column_name(self.header[i])))

    def find_column(self, keys: Sequence[str]) -> int | None:
        return next(iter(self.rank_columns(keys)), None)

    def has_column(self, name: str) -> bool:
        return bool(self.find_columns([normalize_column_name(name)]))

    def resolve_column(self, name: str, flag: str) -> int:
        for get_key in (
            normalize_text,
            lambda text: normalize_text(text).casefold(),
            lambda text: normalize_column_name(text) or text,
        ):
            keys, key = list(map(get_key, self.header)), get_key(name)
            if keys.count(key) > 1:
                raise GraphwardError(f"{self.name} has several columns {name!r}; rename them.")
            if key in keys:
                return keys.index(key)
        hint = format_suggestion(name, self.header)
        hint = hint or f" Its columns are {format_names(self.header)}."
        raise GraphwardError(f"{self.name} has no column {name!r} for {flag}.{hint}")

    def count_rows(self) -> int:
        return len(self.read_encoded([])[0])

    def read_column(self, index: int) -> Column:
        return self.read_encoded([index])[1][0]

    def read_cells(self, indices: Sequence[int]) -> tuple[list[int], list[list[str]]]:
        """Return the line number of each row, and the normalized cells of each column."""
        lines, columns = self.read_encoded(indices)
        return lines.tolist(), [column.decode() for column in columns]

    def read_encoded(self, indices: Sequence[int]) -> tuple[np.ndarray, list[Column]]:
        """Return the result of `read_cells`, dictionary-encoded. It is cached; do not modify it."""
        pending = sorted({*indices} - self._encoded_columns.keys())
        if pending or self._line_numbers is None:
            self._line_numbers, columns = self._encode_columns(pending)
            for index, (values, codes) in zip(pending, columns, strict=True):
                self._encoded_columns[index] = Column(_normalize_cells(values), codes)
        return self._line_numbers, [self._encoded_columns[index] for index in indices]

    def _encode_columns(self, indices: list[int]) -> tuple[np.ndarray, list[Column]]:
        vocabularies: list[dict[str, int]] = [{} for _ in indices]
        blocks = [np.empty((1 + len(indices), 0), np.int32)]
        batch_size = 1 + _BATCH_CELLS // (20 + len(self.header))
        for batch in batched(self.iter_rows(), batch_size, strict=False):
            codes = [
                [vocabulary.setdefault(cells[index], len(vocabulary)) for _, cells in batch]
                for index, vocabulary in zip(indices, vocabularies, strict=True)
            ]
            blocks.append(np.array([[line for line, _ in batch], *codes], np.int32))
        matrix = np.hstack(blocks)
        return matrix[0], list(map(Column, map(list, vocabularies), matrix[1:], strict=True))

    def iter_rows(self, check_width: bool = True) -> Iterator[Row]:
        """Yield unnormalized rows, padded or truncated to the width of the header."""
        width = len(self.header)
        for line, cells in self._iter_raw_rows():
            if line < self.first_line or cells == self._raw_header:
                continue
            if len(cells) != width or not cells[-1].strip():
                row_width = _get_width(cells)
                if not row_width or (row_width != width and _is_comment(cells)):
                    continue
                if row_width > width and check_width:
                    self._check_long_row(line, cells)
                cells = cells[:width] + [""] * (width - len(cells))
            if cells[0] != "#" and not cells[0].startswith(("# ", "% ")) and cells[0] != "%":
                yield line, cells

    def _check_long_row(self, line: int, cells: list[str]) -> None:
        width = len(self.header)
        if not (self.accepts_long_row and self.accepts_long_row(cells)):
            raise self.make_error(
                line,
                f"this row has {_get_width(cells)} cells, but line {self.header_line} has {width}. "
                "Quote any value that contains the separator.",
            )
        note = f"Some rows of {self.name} have values past column {width}; they are ignored."
        self.add_note(note)


class MemoryTable(Table):
    """Generated rows, which need no header detection and are never skipped."""

    is_file = False

    def __init__(self, name: str, header: list[str], rows: Sequence[Row], unit: str) -> None:
        self.name, self.header, self._rows, self.unit = name, header, rows, unit
        self.header_line, self._raw_header, self.leading_rows, self._notes = 0, [], [], []
        self._set_first_line(0)

    def iter_rows(self, check_width: bool = True) -> Iterator[Row]:
        return iter(self._rows)


def _normalize_cells(cells: list[str]) -> list[str]:
    """Normalize each cell, unless one scan of the whole column shows that none needs it."""
    text = "".join(cells)
    is_normalized = text.isascii() and text.isprintable() and " " not in text
    return cells if is_normalized else list(map(normalize_text, cells))


def _get_width(cells: list[str]) -> int:
    """Return the number of cells up to the last non-empty one."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)


def _is_comment(cells: list[str]) -> bool:
    """Require a space after the marker, or a single cell, because '#tag' may be an id."""
    text = cells[0].strip()
    return text.startswith(("#", "%", "```")) and (text[1:2] in "#% " or _get_width(cells) == 1)


def _find_header_row(rows: list[Row], splits_at_spaces: bool) -> Row:
    """Return the first row that is as wide as the data, or a later one with common column names."""
    widths = Counter(_get_width(cells) for _, cells in rows[::-1] if not _is_comment(cells))
    width = widths.most_common(1)[0][0] if widths else 1
    if splits_at_spaces:
        # Comments are tokenized too. Only one with a token for each column can be a header.
        rows = [
            (line, [" ".join(cells[:2]), *cells[2:]] if cells[0] in ("#", "%") else cells)
            for line, cells in rows
        ]
        rows = [row for row in rows if row[1][0][:1] not in "#%" or len(row[1]) == width] or rows
    candidates = [
        (line, cells)
        for line, cells in rows
        if 2 * (value_count := sum(bool(cell.strip()) for cell in cells)) >= width
        if _get_width(cells) >= width and (width == 1 or value_count > 1 or not cells[0].strip())
    ] or rows

    def count_common_keys(row: Row) -> int:
        keys = set(map(normalize_column_name, row[1]))
        return len(keys & _COMMON_KEYS) + any("smiles" in key for key in keys)

    first_row = next((row for row in candidates if not _is_comment(row[1])), candidates[0])
    best_row = max(candidates[:_MAX_TITLE_ROWS], key=count_common_keys)
    # One common key is weak evidence: a node may be named "Target".
    is_better = count_common_keys(best_row) > max(1, count_common_keys(first_row))
    return best_row if is_better else first_row
