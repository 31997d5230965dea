"""Selects the label column of a table, and encodes its values as classes."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.data.dataset import MAX_CLASSES, UNLABELED
from graphward.data.labels import factorize_labels, get_label_key
from graphward.io.tabular.table import Table, drop_missing, is_missing

type ErrorFactory = Callable[[int, str], GraphwardError]  # takes a row index and a message
type EncodedLabels = tuple[tuple[str, ...], np.ndarray]  # the classes, and each row's class index
LABEL_KEYS = ("class", "label", "y", "classes", "labels", "classlabel")
NON_LABEL_KEYS = ("split", "set", "subset", "fold", "site", "client", "unit", "units")
MAX_FRACTIONAL_CLASSES = 20


class UnclearLabelError(GraphwardError):
    """The label column is ambiguous: there is no candidate, or more than one."""


def find_label_column(
    table: Table, excluded: Collection[int], *, infer: bool, allow_none: bool = False
) -> int | None:
    """Return the column with a name such as class or label.

    With `infer`, fall back to the only column whose values could be classes, and raise
    UnclearLabelError if there are several or, unless `allow_none`, if there is none.
    """
    candidates = [i for i in table.find_columns(LABEL_KEYS[:2]) if i not in excluded]
    candidates = candidates or [i for i in table.find_columns(LABEL_KEYS) if i not in excluded]
    # Beside a column x, y is a coordinate unless its values are categorical.
    y_columns = table.find_columns(["y"]) if candidates and table.find_columns(["x"]) else []
    candidates = [
        i for i in candidates if i not in y_columns or _is_categorical(table.sample[i], 0)
    ]
    if infer and not candidates:
        sample, excluded = table.sample, {*excluded, *table.find_columns(NON_LABEL_KEYS)}
        indices = [
            i for i, cells in enumerate(sample) if i not in excluded and _is_categorical(cells, 0)
        ]
        candidates = [index for index in indices if _is_categorical(sample[index], 2)]
        if len(candidates) < 2:
            columns = zip(indices, table.read_cells(indices)[1], strict=True)
            candidates = [index for index, cells in columns if _is_categorical(cells, 2)]
    if len(candidates) == 1:
        return candidates[0]
    if infer and (candidates or not allow_none):
        raise UnclearLabelError(table.describe_ambiguity(candidates, "classes", "--label"))
    return None


def describe_inferred_label(table: Table, index: int, noun: str = "classes") -> list[str]:
    """Return a note if the label column was selected by its values, not by its name."""
    note = f"The {noun} are from the column {table.header[index]!r}; --label names another."
    return [] if index in table.find_columns(LABEL_KEYS) else [note]


def _is_categorical(cells: Sequence[str], min_classes: int) -> bool:
    keys = set(map(get_label_key, drop_missing(set(cells))))
    if any(number % 1 for _, number, _ in keys):
        return False
    if len(keys) == len(cells) and all(is_text for is_text, _, _ in keys) and min_classes:
        return False  # the names in a table of two rows
    return min_classes <= len(keys) <= min(MAX_CLASSES, max(2, len(cells) // 2))


def index_classes(cells: Sequence[str], make_error: ErrorFactory) -> EncodedLabels:
    """Factorize labels, rejecting too many classes, and text among mostly numeric labels."""
    classes, labels = factorize_labels(cells)
    if len(classes) > MAX_CLASSES:
        message = f"{len(classes):,} different values cannot be classes"
        raise make_error(0, f"{message}; the limit is {MAX_CLASSES}.")
    is_text = labels >= sum(not get_label_key(name)[0] for name in classes)
    if 0 < is_text.sum() < len(cells) / 2:
        row = int(is_text.argmax())
        message = f"this label is not a number, unlike the others: {cells[row][:40]!r}."
        raise make_error(row, message)
    return classes, labels


def read_classes(cells: Sequence[str], make_error: ErrorFactory) -> EncodedLabels:
    """Apply `index_classes` to the cells that are not missing; reject continuous values."""
    missing_values = set(filter(is_missing, set(cells)))
    rows = [row for row, cell in enumerate(cells) if cell not in missing_values]
    values = [cells[row] for row in rows]
    numbers = {get_label_key(value)[1] for value in set(values)}
    if len(numbers) > MAX_FRACTIONAL_CLASSES and any(number % 1 for number in numbers):
        raise make_error(
            rows[0],
            f"the labels are measurements ({len(numbers):,} different numbers), not classes. "
            "Add a column that thresholds them, and name it with --label; a set of graphs also "
            "takes --objective regression.",
        )
    labels = np.full(len(cells), UNLABELED)
    classes, labels[rows] = index_classes(values, lambda i, message: make_error(rows[i], message))
    return classes, labels
