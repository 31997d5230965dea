"""Text files with one record to a line, read so that every error can name its line."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from graphward.core.errors import GraphwardError

_MAX_HEADER_LINES = 10
_SEPARATORS = ',;|\t"\xa0'
_TO_SPACES = str.maketrans(dict.fromkeys(_SEPARATORS, " "))
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.I | re.A)


def decode_text(name: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise GraphwardError(
            f"{name}, line {line}: this is not UTF-8 text; save the file as UTF-8."
        ) from None


def _split_fields(line: str) -> list[str]:
    return line.partition("#")[0].translate(_TO_SPACES).split()


class NumericTextFile:
    """One file with any separator. Empty lines, comments, a title and a header are skipped."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        text = decode_text(name, content)
        self._text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\u2212", "-")
        self._header_line_count = 0

    def make_error(self, row: int, message: str) -> GraphwardError:
        lines = (line for line, _ in islice(self._iter_rows(), row + 1))
        return self._make_line_error(max(lines, default=1), message)

    def describe_skipped_header(self) -> str:
        """Return a hint for errors about counts: a corrupt first value looks like a header."""
        lines = self._header_line_count
        return f" Line {lines} of {self.name} is not data, and was skipped." if lines else ""

    def read_numbers(self, column_count: int | None = None) -> np.ndarray:
        self._skip_header()
        _, first_row = next(self._iter_rows(), (0, ""))
        if not first_row:
            return np.empty((0, column_count or 1))
        if ";" in first_row or re.search(r"\d\t", first_row):
            # The comma is not the separator here, so a spreadsheet wrote it as the decimal mark.
            self._reject_thousands_separators()
            self._text = re.sub(r"(?<=\d),(?=\d)", ".", self._text)
        spaced = io.BytesIO(self._text.translate(_TO_SPACES).encode())
        try:
            values = np.loadtxt(spaced, skiprows=self._header_line_count, ndmin=2, encoding="utf-8")
        except ValueError:
            raise self._find_first_error(column_count) from None
        if column_count not in (None, values.shape[1]):
            raise self._find_first_error(column_count)
        self.require(np.isfinite(values).all(axis=1), "a value is missing or infinite.")
        return values

    def read_integers(self, column_count: int | None = None) -> np.ndarray:
        values = self.read_numbers(column_count)
        is_integer = (values == np.trunc(values)) & (np.abs(values) < 2.0**53)
        self.require(is_integer.all(axis=1), "expected whole numbers.")
        return values.astype(np.int64)

    def read_labels(self, expected_count: int) -> list[str]:
        """Return each line's one value as text. Skip a header if `expected_count` values follow."""
        rows = list(self._iter_rows())
        if all(_is_numeric(text) for _, text in rows[-1:]):
            self._skip_header()
        elif 0 < len(rows) - expected_count <= _MAX_HEADER_LINES:
            headers = {text for _, text in rows[:-expected_count]}
            if headers.isdisjoint(text for _, text in rows[-expected_count:]):
                self._header_line_count = rows[-expected_count][0] - 1
        rows = [(line, text) for line, text in rows if line > self._header_line_count]
        label_by_line = {}
        for line, text in rows:
            if text not in label_by_line:
                cells = _split_fields(text) if _is_numeric(text) else _split_cells(text)
                if len(cells) != 1:
                    raise self._make_line_error(line, f"expected one value, found {len(cells)}.")
                label_by_line[text] = cells[0]
        return [label_by_line[text] for _, text in rows]

    def require(self, is_valid: np.ndarray | np.bool, message: str) -> None:
        if not is_valid.all():
            raise self.make_error(int(np.argmin(is_valid)), message)

    def _make_line_error(self, line: int, message: str) -> GraphwardError:
        return GraphwardError(f"{self.name}, line {line}: {message}")

    def _iter_rows(self) -> Iterator[tuple[int, str]]:
        for line, match in enumerate(re.finditer(r"(?m)^.*$", self._text), start=1):
            if line > self._header_line_count and _split_fields(match[0]):
                yield line, match[0]

    def _reject_thousands_separators(self) -> None:
        """Reject a value such as 1.200 unless other values show that its mark is decimal."""
        for mark in ".," if re.search(r",(?<=\d,)\d", self._text) else ():
            escaped = re.escape(mark)
            match = re.search(rf"(?<![\d.,])[1-9]\d{{0,2}}{escaped}\d{{3}}(?![\d.,eE])", self._text)
            decimal = rf"(?<!\d)(0|\d{{4,}}){escaped}\d|\d{escaped}(\d\d?|\d{{4,}})(?!\d)"
            if match and not re.search(decimal, self._text):
                raise self._make_line_error(
                    self._text.count("\n", 0, match.start()) + 1,
                    f"the {mark!r} in {match[0]!r} may mark decimals or thousands. Save the "
                    "file with decimal points and no thousands separators.",
                )

    def _skip_header(self) -> None:
        for line, text in islice(self._iter_rows(), _MAX_HEADER_LINES):
            numeric = [bool(_NUMBER.fullmatch(field)) for field in _split_fields(text)]
            if 2 * sum(numeric) >= len(numeric):
                return
            self._header_line_count = line

    def _find_first_error(self, column_count: int | None) -> GraphwardError:
        for line, text in self._iter_rows():
            fields = _split_fields(text)
            column_count = column_count or len(fields)
            for field in fields:
                if not _NUMBER.fullmatch(field):
                    return self._make_line_error(line, f"{field[:40]!r} is not a number.")
            if len(fields) != column_count:
                message = f"expected {column_count} value(s), found {len(fields)}."
                return self._make_line_error(line, message)
        return GraphwardError(f"{self.name} is not a table of numbers.")


def _is_numeric(line: str) -> bool:
    return all(_NUMBER.fullmatch(field) for field in _split_fields(line))


def _split_cells(line: str) -> list[str]:
    cells = next(csv.reader([line[: csv.field_size_limit()].strip(";\t ")]))
    return [cell.strip() for cell in cells if cell.strip()]
