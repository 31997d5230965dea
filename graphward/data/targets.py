"""Targets with one column for each assay: their validation, statistics and alignment."""

from dataclasses import replace

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.text import describe_names, format_names
from graphward.data.dataset import Dataset
from graphward.data.dataset import ObjectiveName as ObjectiveName
from graphward.data.labels import get_label_key, parse_binary, parse_number

_MIN_STRATUM_SIZE = 5


def number_columns(count: int) -> tuple[str, ...]:
    """Return the names of target columns that their source does not name."""
    return tuple(str(index + 1) for index in range(count))


def validate_training_targets(dataset: Dataset, targets: np.ndarray) -> None:
    """Refuse a column of `targets`, the training rows of `dataset`, that cannot be learned."""
    minimum, maximum = np.fmin.reduce(targets), np.fmax.reduce(targets)
    problems = {"no value": np.isnan(minimum), "only one distinct value": minimum == maximum}
    for description, mask in problems.items():
        if names := [dataset.classes[index] for index in np.flatnonzero(mask)]:
            value = minimum[mask][0]
            detail = f" ({value:g})" if len(names) == 1 and not np.isnan(value) else ""
            raise GraphwardError(
                f"Cannot train on the column(s) {format_names(names)} of {dataset.name}: the "
                f"{len(targets):,} training rows have {description} there{detail}. Name the other "
                "columns with --label, or change the split."
            )


def compute_strata(dataset: Dataset) -> np.ndarray:
    """Return each graph's class; for multi-label data, its rarest positive assay, from 1."""
    labels = dataset.graphs.labels
    if dataset.objective == "multiclass":
        return labels
    if dataset.objective == "regression":
        return np.zeros(len(labels), np.int64)
    is_positive = labels == 1
    is_positive = is_positive[:, np.argsort(is_positive.sum(axis=0), kind="stable")]
    strata = np.where(is_positive.any(axis=1), is_positive.argmax(axis=1) + 1, 0)
    # The held-out fraction of a tiny stratum would round to no row, so those are pooled.
    return np.where(np.bincount(strata)[strata] < _MIN_STRATUM_SIZE, labels.shape[1] + 1, strata)


def align_targets(
    dataset: Dataset, names: tuple[str, ...], objective: ObjectiveName, owner: str
) -> Dataset:
    """Return `dataset` with the target columns `names`, and NaN in those that it lacks."""
    actual, values = dataset.classes, dataset.graphs.labels
    if dataset.objective == "multiclass":  # one column of few values, read without the schema
        actual = (dataset.columns.get("label", "label"),)
        values = _decode_classes(dataset, objective, owner)[values, None]
    indices = _match_names(names, actual)
    notes = []
    is_positional = len(names) == 1 or number_columns(len(names)) in (names, actual)
    if max(indices) < 0 and len(names) == len(actual) and is_positional:
        indices = list(range(len(names)))
        expected = format_names(names)
        notes.append(f"The column(s) {format_names(actual)} are taken as the {owner}'s {expected}.")
    if max(indices) < 0:
        raise GraphwardError(
            f"{dataset.name} has none of the {owner}'s target columns {format_names(names)}; it "
            f"has {format_names(actual)}. Columns are matched by name."
        )
    missing_column = np.full((len(values), 1), np.nan, np.float32)
    targets = np.ascontiguousarray(np.hstack([values, missing_column])[:, indices])
    is_invalid = (targets != 0) & (targets != 1) & ~np.isnan(targets)
    if objective == "multilabel" and is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        raise GraphwardError(
            f"The {owner}'s objective is multilabel, and the column {names[column]!r} of "
            f"{dataset.name} has the value {targets[row, column]:g} (graph "
            f"{dataset.ids[row] if dataset.ids else row + 1}); expected 0, 1 or an empty cell."
        )
    unused = [actual[index] for index in sorted(set(range(len(actual))) - set(indices))]
    absent = [name for name, index in zip(names, indices, strict=True) if index < 0]
    notes += describe_names(f"Target columns that the {owner} lacks are left out", unused)
    notes += describe_names(f"{dataset.name} has no values for the target columns", absent)
    graphs = replace(dataset.graphs, labels=targets)
    return replace(dataset, graphs=graphs, classes=names, objective=objective).with_notes(*notes)


def _decode_classes(dataset: Dataset, objective: ObjectiveName, owner: str) -> np.ndarray:
    """Return the value of each class name, followed by NaN for the label -1."""
    parse = parse_binary if objective == "multilabel" else parse_number
    values = np.array([*map(parse, dataset.classes), np.nan], np.float32)
    if objective == "multilabel" and -1 in values and 0 not in values:
        values[values == -1] = 0
    for index in np.flatnonzero(~np.isfinite(values[:-1])):
        raise GraphwardError(
            f"The {owner}'s objective is {objective}, and {dataset.name} has the label "
            f"{dataset.classes[index]!r}, which is not a number."
        )
    return values


def _match_names(expected: tuple[str, ...], actual: tuple[str, ...]) -> list[int]:
    """Return each name's index in `actual`, or -1. An exact match precedes one in another case."""
    exact = {name: index for index, name in enumerate(actual)}
    expected_names = set(expected)
    inexact = {get_label_key(name): i for name, i in exact.items() if name not in expected_names}
    return [
        exact[name] if name in exact else inexact.pop(get_label_key(name), -1) for name in expected
    ]
