"""Selects a table's target columns, infers the objective, and reads the split column."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from math import isnan
from typing import NamedTuple

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.text import format_names
from graphward.data.dataset import (
    MAX_CLASSES,
    UNLABELED,
    ColumnSelection,
    Dataset,
    ObjectiveName,
    get_unlabeled_mask,
)
from graphward.data.labels import get_label_key, parse_binary, parse_number
from graphward.io.tabular.labels import (
    MAX_FRACTIONAL_CLASSES,
    NON_LABEL_KEYS,
    ErrorFactory,
    UnclearLabelError,
    describe_inferred_label,
    find_label_column,
    read_classes,
)
from graphward.io.tabular.table import Table, drop_missing, is_missing

ALL_COLUMNS = "all"
SPLIT_NAMES = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
_SPLIT_CODES = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST} | dict.fromkeys(
    ("val", "valid", "validation"), VALIDATION
)
_INDEX_KEYS = ("index", "idx", "row", "unnamed0")
_CENSORED = re.compile(r"(?:[<>]=?|[\u2264\u2265~]) ?[-+\u2212]?[.,]?\d.*")
# A number with a qualifier, an accountant's sign or a unit: its column is a target, with an error.
_MEASUREMENT = re.compile(
    r"[(<>=\u2264\u2265~ ]*[-+\u2212]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?"
    r"(?:[)-]| ?%| [^\W\d]{1,4}(?:/\w+)?)?"
)
_CENSORED_MESSAGE = "a censored value. Replace it with a number, or leave the cell empty."
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MAX_VALUE = 1e18  # whose square fits a float32


class Targets(NamedTuple):
    objective: ObjectiveName
    classes: tuple[str, ...]
    labels: np.ndarray
    notes: list[str]

    @classmethod
    def from_count(cls, row_count: int) -> Targets:
        """Return the targets of rows that have none."""
        return cls("multiclass", (), np.full(row_count, UNLABELED), [])

    @property
    def noun(self) -> str:
        return "classes" if self.objective == "multiclass" else "targets"

    def add_to_dataset(self, dataset: Dataset) -> Dataset:
        graphs = replace(dataset.graphs, labels=self.labels)
        dataset = replace(dataset, graphs=graphs, classes=self.classes, objective=self.objective)
        return dataset.with_notes(*self.notes)


def split_label(label: str) -> list[str]:
    """Return the names in `--label`, which is a CSV row."""
    try:
        names = [name.strip() for name in next(csv.reader([label], skipinitialspace=True))]
    except csv.Error:
        return [label]
    return list(filter(None, names)) or [label]


def describe_label_role(names: Sequence[str]) -> dict[str, str]:
    """Return the entry of `Dataset.columns` for the target columns `names`."""
    return {"label": names[0] if len(names) == 1 else format_names(names)} if names else {}


def select_target_columns(
    table: Table, columns: ColumnSelection, excluded: Collection[int]
) -> list[int]:
    """Return the columns that `--label` names, or else the only candidate outside `excluded`."""
    if (label := columns.label) is None:
        return _infer_target_column(table, columns, excluded)
    # A column may be named "all", or have a comma in its name.
    if not table.has_column(label) and label.strip().casefold() == ALL_COLUMNS:
        indices = _find_numeric_columns(table, excluded)
        indices = indices or _infer_target_column(table, columns, excluded)
    else:
        names = [label] if table.has_column(label) else split_label(label)
        exact = {name: index for index, name in enumerate(table.header)}
        if len(exact) < len(table.header):
            exact = {}
        indices = [exact[n] if n in exact else table.resolve_column(n, "--label") for n in names]
    seen_names: set[str] = set()
    for name in (table.header[index] for index in indices):
        if name in seen_names:
            raise GraphwardError(f"--label selects the column {name!r} of {table.name} twice.")
        seen_names.add(name)
    return indices


def _infer_target_column(
    table: Table, columns: ColumnSelection, excluded: Collection[int]
) -> list[int]:
    is_regression = columns.objective == "regression"
    try:
        index = find_label_column(table, excluded, infer=columns.labelled and not is_regression)
        if index is not None or not (is_regression and columns.labelled):
            return [] if index is None else [index]
        message = ""
    except UnclearLabelError as error:
        message = str(error)
    if len(indices := _find_numeric_columns(table, excluded)) == 1:
        cells = table.read_column(indices[0]).values
        if is_regression or _are_measurements(cells):
            return indices
    message = message or table.describe_ambiguity(indices, "targets", "--label")
    hint = " For several targets, separate their names by commas, or give --label all."
    raise UnclearLabelError(message + hint * (len(indices) > 1))


def _find_numeric_columns(table: Table, excluded: Collection[int]) -> list[int]:
    """Return the named columns in which most values are numbers or binary words."""
    excluded = {*excluded, *table.find_columns((*NON_LABEL_KEYS, *_INDEX_KEYS))}
    candidates = [i for i, name in enumerate(table.header) if name and i not in excluded]
    indices = []
    for index, column in zip(candidates, table.read_encoded(candidates)[1], strict=True):
        counts = np.bincount(column.codes, minlength=len(column.values))
        counts[list(map(is_missing, column.values))] = 0
        is_numeric = [
            not isnan(parse_binary(v)) or bool(_MEASUREMENT.fullmatch(v)) for v in column.values
        ]
        if 2 * counts[is_numeric].sum() > counts.sum():
            indices.append(index)
    return indices


def _are_measurements(cells: Collection[str]) -> bool:
    """Return whether the cells have too many different numbers to be classes."""
    keys = map(get_label_key, drop_missing(set(cells)))
    numbers = {number for is_text, number, _ in keys if not is_text}
    has_fractions = any(number % 1 for number in numbers)
    return len(numbers) > (MAX_FRACTIONAL_CLASSES if has_fractions else MAX_CLASSES)


def read_targets(
    names: Sequence[str], cells: Sequence[Sequence[str]], objective: str, make_error: ErrorFactory
) -> Targets:
    """Read one or more columns of `cells`. The `objective` "auto" is inferred from the values."""
    if objective == "multiclass" and len(names) > 1:
        raise GraphwardError(
            f"--objective multiclass takes one column, and --label selects {format_names(names)}."
        )
    is_inferred, notes = objective == "auto", []
    if is_inferred and len(names) == 1:
        objective = "regression" if _are_measurements(cells[0]) else "multiclass"
    if objective == "multiclass":
        for cell in _find_stray_censored_values(cells[0]):
            message = f"the column {names[0]!r} has {cell[:40]!r}, {_CENSORED_MESSAGE}"
            raise make_error(cells[0].index(cell), message)
        classes, labels = read_classes(cells[0], make_error)
        notes += describe_numeric_classes(classes, names[0]) * is_inferred
        return Targets("multiclass", classes, labels, notes)

    def make_cell_error(row: int, column: int, message: str) -> GraphwardError:
        cell = cells[column][row][:40]
        return make_error(row, f"the column {names[column]!r} has {cell!r}, {message}")

    values = np.empty((len(cells[0]), len(names)), np.float32)
    for column, column_cells in enumerate(cells):
        values[:, column] = _parse_values(
            column_cells,
            parse_number if objective == "regression" else parse_binary,
            lambda row, message, column=column: make_cell_error(row, column, message),  # type: ignore[misc]
        )
    if objective != "regression":
        objective = _validate_binary_values(values, names, is_inferred, make_cell_error)
    if is_inferred:
        notes.append(
            f"The objective is {objective}, inferred from the values of {format_names(names, 3)}; "
            "--objective sets another."
        )
    return Targets(objective, tuple(names), values, notes)  # type: ignore[arg-type]


def describe_numeric_classes(classes: Collection[str], name: str) -> list[str]:
    """Return a note if `classes` are many numbers or fractions, which may be measurements."""
    keys = list(map(get_label_key, classes))
    are_values = len(keys) > MAX_FRACTIONAL_CLASSES or any(number % 1 for _, number, _ in keys)
    note = (
        f"The {len(keys):,} different numbers in {name!r} are read as classes; "
        "--objective regression reads them as values."
    )
    return [note] if are_values and not any(is_text for is_text, _, _ in keys) else []


def _find_stray_censored_values(cells: Sequence[str]) -> list[str]:
    """Return the censored values among mostly numbers. Ranges such as "<1" may be class names."""
    counts = Counter(cells)
    number_count = sum(count for cell, count in counts.items() if not isnan(parse_number(cell)))
    is_numeric = 2 * number_count > sum(map(counts.__getitem__, drop_missing(counts)))
    return list(filter(_CENSORED.match, counts)) if is_numeric else []


def _parse_values(
    cells: Sequence[str], parse: Callable[[str], float], make_error: ErrorFactory
) -> np.ndarray:
    numbers = {cell: parse(cell) for cell in drop_missing(dict.fromkeys(cells))}
    for cell, number in numbers.items():
        if _CENSORED.match(cell):
            message = _CENSORED_MESSAGE
        elif isnan(number):
            message = "which is not a number. Leave the cell empty if it was not measured."
        elif abs(number) > _MAX_VALUE:
            message = f"whose magnitude exceeds {_MAX_VALUE:g}."
        else:
            continue
        raise make_error(cells.index(cell), message)
    comma_cells = [cell for cell in numbers if "," in cell]
    ambiguous_cells = list(filter(_THOUSANDS.fullmatch, comma_cells))
    if ambiguous_cells and (ambiguous_cells == comma_cells or any("." in c for c in numbers)):
        message = "whose comma may mark decimals or thousands. Use a decimal point and no comma."
        raise make_error(cells.index(ambiguous_cells[0]), message)
    return np.fromiter((numbers.get(cell, np.nan) for cell in cells), np.float32, len(cells))


def _validate_binary_values(
    values: np.ndarray,
    names: Sequence[str],
    allow_regression: bool,
    make_error: Callable[[int, int, str], GraphwardError],
) -> ObjectiveName:
    """Return the objective of `values`, in which -1 becomes 0 if -1 and 1 are the only ones."""
    is_present = ~np.isnan(values)
    if (np.abs(values[is_present]) == 1).all():
        values[values == -1] = 0
    is_other = is_present & (values != 0) & (values != 1)
    if not is_other.any():
        return "multilabel"
    is_binary = ~is_other.any(axis=0) & (is_present.sum(axis=0) > 2)
    is_signed = (values[is_other] == -1).all()  # -1 often stands for a missing value
    if allow_regression and not is_binary.any() and not is_signed:
        return "regression"
    row, column = np.argwhere(is_other)[0].tolist()
    example = f", as {names[is_binary.argmax()]!r} has" if is_binary.any() else ""
    raise make_error(
        row,
        column,
        f"and a multilabel target has only 0, 1 or an empty cell{example}. Correct it, name other "
        "columns with --label, or give --objective regression.",
    )


def read_split_codes(name: str, cells: Sequence[str], make_error: ErrorFactory) -> np.ndarray:
    """Return TRAIN, VALIDATION or TEST for each cell of the column `name`, and -1 if missing."""
    codes = {}
    for cell in drop_missing(dict.fromkeys(cells)):
        if (code := _SPLIT_CODES.get(get_label_key(cell)[2])) is None:
            raise make_error(
                cells.index(cell),
                f"the column {name!r} has {cell[:40]!r}; --split-column expects train, val, valid, "
                "validation or test.",
            )
        codes[cell] = code
    return np.fromiter((codes.get(cell, -1) for cell in cells), np.int8, len(cells))


class GraphColumns(NamedTuple):
    """The targets, sites and split of a table that has one row for each graph."""

    targets: Targets
    sites: list[str] | None
    split_codes: np.ndarray | None
    roles: dict[str, str]
    used_names: set[str]

    def add_to_dataset(self, dataset: Dataset) -> Dataset:
        codes = self.split_codes
        return replace(
            self.targets.add_to_dataset(dataset),
            sites=None if self.sites is None else tuple(self.sites),
            test_mask=None if codes is None else codes == TEST,
            validation_mask=None if codes is None else codes == VALIDATION,
            columns=self.roles | dataset.columns,
        )

    def find_unusable_rows(self, columns: ColumnSelection) -> dict[str, np.ndarray]:
        """Return the argument of `Dataset.drop_graphs`."""
        no_label = get_unlabeled_mask(self.targets.labels) & columns.labelled
        codes = np.full(len(no_label), TRAIN) if self.split_codes is None else self.split_codes
        no_site = np.array(list(map(is_missing, self.sites)) if self.sites else False)
        return {"no label": no_label, "no site": no_site & (codes == TRAIN), "no split": codes < 0}


def read_graph_columns(table: Table, columns: ColumnSelection) -> GraphColumns:
    options = {
        "site": (columns.client, "--client-column"),
        "split": (columns.split, "--split-column"),
    }
    indices = {
        role: table.resolve_column(name, flag)
        for role, (name, flag) in options.items()
        if name is not None
    }
    label_indices = select_target_columns(table, columns, indices.values())
    lines, values = table.read_cells([*indices.values(), *label_indices])
    cells = dict(zip(indices, values, strict=False))
    roles = {role: table.header[index] for role, index in indices.items()}
    names = [table.header[index] for index in label_indices]

    def make_error(row: int, message: str) -> GraphwardError:
        return table.make_error(lines[row], message)

    targets, codes = Targets.from_count(len(lines)), None
    if names:
        targets = read_targets(names, values[len(indices) :], columns.objective, make_error)
        if columns.label is None:
            targets.notes.extend(describe_inferred_label(table, label_indices[0], targets.noun))
    if "split" in cells:
        codes = read_split_codes(roles["split"], cells["split"], make_error)
    used_names = {*roles.values(), *names}
    roles |= describe_label_role(names)
    return GraphColumns(targets, cells.get("site"), codes, roles, used_names)
