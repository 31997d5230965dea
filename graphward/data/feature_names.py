"""Matching the feature columns of new data to those of the training data, by name."""

from collections.abc import Sequence

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.text import describe_names, format_names
from graphward.data.labels import get_label_key

ABSENT = -1


def match_columns(
    expected: Sequence[str], actual: Sequence[str], data_name: str, *, has_categories: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Return the index in `actual` of each name in `expected`, and notes on unused columns.

    Letter case is ignored unless it alone distinguishes two names. With `has_categories`, a name
    "column=value" is one category of a one-hot column, and has index ABSENT if the data has
    that column but not that value. A missing column or a repeated name is an error.
    """
    if tuple(expected) == tuple(actual):
        return np.arange(len(expected)), []

    def get_column(name: str) -> str:
        return name.partition("=")[0] if has_categories else name

    def get_key(name: str) -> object:
        column = get_column(name)
        return column.casefold(), name != column and get_label_key(name[len(column) + 1 :])

    for key in (get_key, str):
        index_by_key = {key(name): index for index, name in enumerate(actual)}
        if len(index_by_key) == len(actual) and len(set(map(key, expected))) == len(expected):
            break
    else:
        raise GraphwardError(
            f"The features of {data_name} cannot be matched by name, because a name is repeated: "
            f"it has {format_names(actual)}, and the model takes {format_names(expected)}."
        )
    indices = np.array([index_by_key.get(key(name), ABSENT) for name in expected], np.int64)
    expected_categorical, actual_categorical = (
        {get_column(name).casefold() for name in names if get_column(name) != name}
        for names in (expected, actual)
    )
    shared_categorical = expected_categorical & actual_categorical

    def is_category(name: str) -> bool:
        return get_column(name) != name and get_column(name).casefold() in shared_categorical

    def list_columns(names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(get_column(name) for name in names if not is_category(name)))

    unused = [actual[index] for index in sorted(set(range(len(actual))) - set(indices.tolist()))]
    extra_columns = list_columns(unused)
    absent = [name for name, index in zip(expected, indices, strict=True) if index == ABSENT]
    if missing := list_columns(absent):
        extra = format_names(extra_columns)
        hint = f" It has {extra}, which the model does not take." if extra else ""
        raise GraphwardError(
            f"{data_name} lacks the feature column(s) {format_names(missing)} that the model "
            f"takes.{hint} Columns are matched by name; `graphward inspect` lists them."
        )
    notes = describe_names("Columns that the model does not take are left out", extra_columns)
    unseen = list(filter(is_category, unused))
    notes += describe_names("Categories that the model does not know count as none", unseen)
    return indices, notes


def describe_positional_match(
    expected: Sequence[str] | None, actual: Sequence[str] | None, data_name: str
) -> list[str]:
    if not expected:
        note = "The model stores no feature names, and takes in this order"
        return describe_names(note, actual or ())
    note = f"The features of {data_name} have no names, and are taken as {format_names(expected)}."
    return [] if actual else [note]
