"""Numbers with decimal commas, thousands separators, currency symbols or percent signs.

"1.200" and "1,200" each have two interpretations. A column's other cells, or the table's other
columns, must determine which applies; otherwise the value is rejected.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import isnan

import numpy as np

from graphward.data.labels import parse_number
from graphward.io.tabular.table import Table

_UNIT = re.compile(r"^([+-]?)[$€£¥₹] ?| ?[$€£¥₹%]$")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(
    r"(?P<integer>[+-]?[1-9]\d{0,2}(?P<group>[., '\u2019])(?:(?:\d{3}(?P=group))*|(?:\d\d,)+)\d{3})"
    r"(?:(?!(?P=group))(?P<decimal>[.,])(?P<fraction>\d+))?"
)
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {".": "point", ",": "comma"}


@dataclass
class NumberFormat:
    """Parses one column's cells, and collects the evidence on its marks."""

    thousands_mark: str | None = None
    """Ambiguous cells with this mark are read as thousands; others as decimals."""
    decimal_marks: set[str] = field(default_factory=set)  # in unambiguous cells
    group_marks: set[str] = field(default_factory=set)  # between thousands, in unambiguous cells
    ambiguous_cells: dict[str, tuple[int, str]] = field(default_factory=dict)
    """By mark, the line and text of the first ambiguous cell."""
    has_trailing_zero: bool = False
    """Whether an ambiguous cell ends in 0, as a decimal does only in a fixed-width format."""
    max_integer: float = 0  # the largest magnitude below 1,000 among cells without a mark
    has_percent: bool = False

    def parse_cell(self, cell: str, line: int = 0) -> float:
        if cell.startswith("(") and cell.endswith(")") and cell[1:2] not in "(+-":
            return -self.parse_cell(cell[1:-1], line)  # accounting notation
        text = _UNIT.sub(r"\1", cell.replace("\u2212", "-"), count=1)
        value = self._parse_digits(text, line)
        if cell.endswith("%") and not isnan(value):
            self.has_percent = True
            return value / 100
        return value

    def parse_in_bulk(self, cells: Sequence[str]) -> np.ndarray | None:
        try:
            numbers = np.array(cells, np.float64)
        except ValueError:
            return None
        if "." not in "".join(cells):
            magnitudes = np.abs(numbers)
            self.max_integer = magnitudes.max(initial=self.max_integer, where=magnitudes < 1000)
            return numbers
        if any("." in cell and not _AMBIGUOUS.fullmatch(cell.strip()) for cell in cells):
            self.decimal_marks.add(".")
        return numbers if "." in self.decimal_marks else None

    def _parse_digits(self, text: str, line: int) -> float:
        if ambiguous := _AMBIGUOUS.fullmatch(text):
            mark = ambiguous[1]
            self.ambiguous_cells.setdefault(mark, (line, text))
            self.has_trailing_zero |= text.endswith("0")
            return float(text.replace(mark, "" if mark == self.thousands_mark else "."))
        if grouped := _GROUPED.fullmatch(text):
            self.group_marks.add(grouped["group"])
            self.decimal_marks.update(grouped["decimal"] or "")
            return float(re.sub(r"[^\d-]", "", grouped["integer"]) + f".{grouped['fraction'] or 0}")
        if not isnan(value := parse_number(text)):
            if marks := _OTHER_MARK.keys() & text:
                self.decimal_marks |= marks
            elif abs(value) < 1000:
                self.max_integer = max(self.max_integer, abs(value))
        return value


def resolve_thousands_marks(table: Table, formats: Mapping[int, NumberFormat]) -> dict[int, str]:
    """Return the mark of each column whose ambiguous cells are thousands; raise if undecidable."""
    table_marks = {mark for column in formats.values() for mark in column.decimal_marks}
    thousands_marks = {}
    for index, column in formats.items():
        for mark, (line, text) in column.ambiguous_cells.items():
            is_thousands = _is_thousands_mark(mark, column, table_marks, table.separator)
            if is_thousands is None:
                integer, fraction = text.split(mark)
                decimal = f"{integer}.{fraction}".rstrip("0").rstrip(".")
                raise table.make_error(
                    line,
                    f"{text!r} in column {table.header[index]!r}: its {_MARK_NAMES[mark]} may "
                    f"mark decimals or thousands ({decimal} or {integer}{fraction}). Save the file "
                    f"without thousands separators, or write the decimal as {integer}.{fraction}0.",
                )
            if is_thousands:
                thousands_marks[index] = mark
    return thousands_marks


def _is_thousands_mark(
    mark: str, column: NumberFormat, table_marks: set[str], separator: str | None
) -> bool | None:
    """Return None if the evidence is absent or contradictory."""
    other_mark = _OTHER_MARK[mark]
    if mark in column.group_marks:
        return None if mark in column.decimal_marks else True
    if mark in column.decimal_marks:
        return False
    if separator is None and mark == "." and not column.has_trailing_zero:
        return False  # typed values, as Python prints them
    if other_mark in column.decimal_marks or other_mark in column.ambiguous_cells:
        return None
    if table_marks == {other_mark}:
        return True
    # A fixed-width format would print 950 beside 1.200 as 950.000.
    if column.has_trailing_zero and column.max_integer > 0:
        return None
    if table_marks == {mark}:
        return False
    # Semicolons separate cells where the comma is the decimal mark.
    is_conventional = mark == "." and separator != ";" and not table_marks
    return False if is_conventional and column.max_integer < 100 else None
