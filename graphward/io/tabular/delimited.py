"""Reader for delimited text: a streaming parser, and a pandas fast path for large regular files."""

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from graphward.io.networkx_edge_lists import normalize_edge_list
from graphward.io.tabular.table import Column, Row, Table
from graphward.io.tu.numeric_text import decode_text

MIN_BULK_BYTES = 4 * 1024**2
"""Below this size, importing pandas takes longer than streaming the rows."""
_SEPARATORS, _SAMPLE_LINES = "\t;,|", 100
_LEADING_ZERO = re.compile(rb"0(?<![\w.]0)\d")


class DelimitedTable(Table):
    separator: str

    def __init__(self, name: str, content: bytes) -> None:
        decode_text(name, content)  # raises unless the content is UTF-8
        self._content, separator, notes = normalize_edge_list(name, content)
        self.separator = separator or _detect_separator(self._content)
        super().__init__(name)
        self._notes += notes

    def _iter_raw_rows(self) -> Iterator[Row]:
        lines, separator = _open_text(self._content), self.separator
        if separator == " ":
            lines = (line.strip().replace("\t", " ") for line in lines)
        reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
        try:
            for cells in reader:
                if reader.line_num > line and any(_has_unclosed_quote(c, separator) for c in cells):
                    raise csv.Error
                if line > 1 or not (cells and cells[0].startswith("sep=")):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error:
            max_length = csv.field_size_limit()
            message = f"a quote is never closed, or a cell exceeds {max_length:,} characters."
            raise self.make_error(line, message) from None

    def _encode_columns(self, indices: list[int]) -> tuple[np.ndarray, list[Column]]:
        if indices and len(self._content) >= MIN_BULK_BYTES:
            columns = self._parse_in_bulk(indices)
            if columns is not None and not self._has_skippable_rows(indices, columns):
                return self.first_line + np.arange(len(columns[0].codes), dtype=np.int32), columns
        return super()._encode_columns(indices)

    def _parse_in_bulk(self, indices: list[int]) -> list[Column] | None:
        """Parse the columns `indices` (ascending), or return None if the rows are irregular.

        The streaming parser handles irregular rows, and reports the line of an error.
        """
        body = self._content.removeprefix(codecs.BOM_UTF8).split(b"\n", self.first_line - 1)[-1]
        body = body.rstrip(b"\r\n") + (b"\r\n" if b"\r" in body else b"\n")
        if self.separator == " ":
            body = body.replace(b"\t", b" ").replace(b" \n", b"\n")
        if not (self.separator.isascii() and self._is_regular(body)):
            return None

        import pandas as pd

        # "007" and "+7" are ids distinct from "7", so either form disables integer parsing.
        is_canonical = b"+" not in body and not _LEADING_ZERO.search(body)
        integer_indices = {
            i for i in indices if is_canonical and "".join(self.sample[i]).isdecimal()
        }
        dtypes = dict.fromkeys({*indices} - integer_indices, object)
        options = {"sep": self.separator, "header": None, "usecols": indices, "na_filter": False}
        options |= {"skipinitialspace": True, "skip_blank_lines": False}
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = pd.read_csv(io.BytesIO(body), dtype=dtypes, **options)
            if any(frame[index].dtype != np.int64 for index in integer_indices):
                frame = pd.read_csv(io.BytesIO(body), dtype=object, **options)
        except ValueError:
            return None
        if len(frame) != body.count(b"\n"):
            return None
        return [
            Column(list(map(str, values.tolist())), codes.astype(np.int32))
            for codes, values in (pd.factorize(frame[index].to_numpy()) for index in indices)
        ]

    def _is_regular(self, body: bytes) -> bool:
        """Return whether all lines have the same separators and quotes, and none is a comment."""
        separator = self.separator.encode()
        if b"\0" in body or any(
            mark in body and (body.startswith(mark) or b"\n" + mark in body)
            for mark in (b"#", b"%")
        ):
            return False
        delimiters = body.translate(None, bytes(set(range(256)) - {*separator, *b'"\r\n'}))
        first_row = delimiters[: delimiters.index(b"\n") + 1]
        return (
            first_row.count(separator) == len(self.header) - 1
            and first_row.count(b'"') % 2 == 0
            and delimiters.count(first_row) * len(first_row) == len(delimiters)
        )

    def _has_skippable_rows(self, indices: list[int], columns: list[Column]) -> bool:
        """Return whether some row may be empty or repeat the header."""
        is_empty, is_header = np.ones((2, len(columns[0].codes)), bool)
        for index, column in zip(indices, columns, strict=True):
            is_empty &= ~column.compute_mask(str.strip)
            is_header &= self.has_header and column.compute_mask(self._raw_header[index].__eq__)
        return bool((is_empty | is_header).any())


def _open_text(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")


def _detect_separator(content: bytes) -> str:
    """Return the separator that splits the most lines into an equal number of cells."""
    lines = [line for line in islice(_open_text(content), _SAMPLE_LINES) if line.strip()]
    if lines and (declaration := re.match(r'"?sep=(.)', lines[0])):
        return declaration[1]
    lines = [line for line in lines if not line.startswith(("# ", "% "))] or lines
    if all(re.match(r"\d+ \d+( |$)", line.rstrip()) for line in lines):
        return " "  # an edge list whose later fields may contain commas

    def count_consistent_rows(separator: str) -> int:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            widths.update(len(cells) for cells in rows if len(cells) > 1)
        return max(widths.values(), default=0)

    separator = max(_SEPARATORS, key=count_consistent_rows)
    multi_token_count = sum(len(line.split()) > 1 for line in lines)
    return separator if 2 * count_consistent_rows(separator) >= multi_token_count else " "


def _has_unclosed_quote(cell: str, separator: str) -> bool:
    """Return whether a multi-line cell consists of table rows: each later line has separators."""
    later_lines = [line for line in cell.splitlines()[1:] if line]
    if separator == " " or not later_lines:
        return separator == " "
    counts = {line.count(separator) for line in later_lines}
    return 0 not in counts and (cell.endswith("\n") or (len(later_lines) > 1 and len(counts) == 1))
