"""Decimal commas and thousands separators in node tables."""

import csv
from contextlib import suppress
from io import StringIO
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward import GraphwardError
from graphward.io.networks.attributes import read_attributes
from graphward.io.tabular.files import read_tables
from graphward.io.tu.numeric_text import NumericTextFile


def read_column(cells, separator=";", other_cell="1"):
    """Return the values of a column `a`, beside a column `b` that repeats `other_cell`."""
    rows = [("id", "a", "b"), *((row, cell, other_cell) for row, cell in enumerate(cells))]
    csv.writer(text := StringIO(), delimiter=separator).writerows(rows)
    (table,) = read_tables(Path("nodes.csv"), text.getvalue().encode()).values()
    attributes = read_attributes(table, [1, 2])
    return attributes.matrix.toarray()[:, 0].tolist(), " ".join(attributes.notes)


@pytest.mark.parametrize(
    ("cells", "separator", "other_cell", "expected", "note"),
    [
        (["1.200", "950"], ";", "0,5", [1200, 950], "thousands separators: 'a'"),
        (["1,200", "950"], ",", "0.5", [1200, 950], "thousands separators: 'a'"),
        (["1.200", "1.200.000"], ";", "1", [1200, 1200000], "thousands"),
        (["1.200", "2.400,5"], ";", "1", [1200, 2400.5], "decimal commas: 'a'"),
        (["1,200", "-2,400.5"], "\t", "1", [1200, -2400.5], "thousands"),
        (["1\xa0200,5", "1'300", "1,20,000"], ";", "1", [1200.5, 1300, 120000], "thousands"),
        (["1,250", "0,5"], ";", "1", [1.25, 0.5], "decimal commas"),
        (["1,250", "2,500"], ";", "0,5", [1.25, 2.5], "decimal commas"),
        (["1.250", "0.5"], ";", "0,5", [1.25, 0.5], ""),
        (["1.250", "2.500"], ",", "1", [1.25, 2.5], ""),
        (["$1,200.50", "(3)", "4 €"], ",", "1", [1200.5, -3, 4], ""),
        (["50%", "12,5 %"], ";", "1", [0.5, 0.125], "divided by 100"),
        (["7"] * 300 + ["1.200"], ";", "0,5", [7] * 300 + [1200], "thousands"),
    ],
)
def test_notation_is_inferred(cells, separator, other_cell, expected, note):
    actual, notes = read_column(cells, separator, other_cell)
    assert actual == expected
    assert note in notes


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["950", "1.200"], ";"),
        (["950", "1.200"], ","),
        (["950", "1.234"], "\t"),
        (["950", "1,200"], ";"),
        (["2,5", "1.200"], ";"),
    ],
)
def test_ambiguous_value_error_has_line_and_hint(cells, separator):
    message = f"line 3: '{cells[1]}' in column 'a'.* decimals or thousands.* Save the file without"
    with pytest.raises(GraphwardError, match=message):
        read_column(cells, separator)


@given(
    st.lists(st.integers(-(10**6), 10**6), min_size=1, max_size=5),
    st.sampled_from([".,", ",.", " ,", "'."]),
    st.integers(0, 3),
    st.booleans(),
)
def test_formatted_numbers_are_exact_or_rejected(integers, marks, decimals, has_fractions):
    def format_number(value, decimals):
        return f"{value:,.{decimals}f}".translate(str.maketrans(",.", marks))

    expected = [integer / 10**decimals for integer in integers]
    cells = [format_number(value, decimals) for value in expected]
    actual = None
    with suppress(GraphwardError):
        actual, _ = read_column(cells, ";", format_number(0.5, 1) if has_fractions else "1")
    assert actual == pytest.approx(expected) or (actual is None and not has_fractions)


def test_numeric_text_file_rejects_thousands_with_decimal_commas():
    assert NumericTextFile("a.txt", b"1,250;0,5\n").read_numbers().tolist() == [[1.25, 0.5]]
    assert NumericTextFile("a.txt", b"1.250\t2\n").read_numbers().tolist() == [[1.25, 2]]
    with pytest.raises(GraphwardError, match=r"line 2: the '.' in '1.200' may mark"):
        NumericTextFile("a.txt", b"950;0,5\n1.200;1,5\n").read_numbers()
