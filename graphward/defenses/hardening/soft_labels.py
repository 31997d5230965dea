"""The student's targets: the teacher's predictions, without the bias that poisoning leaves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphward.tasks.objectives import Multiclass, Multilabel, Objective, Regression

_ITERATION_COUNT = 50
_MIN_FRACTION = 1e-4


class SoftLabels(NamedTuple):
    values: np.ndarray
    """Probabilities or values for each transfer example, as `Objective.compute_loss` takes them."""
    weights: np.ndarray
    """The sampling weight of each labeled example, which cancels the party's label skew."""


def compute_soft_labels(
    objective: Objective, outputs: np.ndarray, labels: np.ndarray, label_weight: float
) -> SoftLabels:
    """Return the targets for the teacher's `outputs`, whose first rows have the true `labels`."""
    compute = _METHODS[objective.name]
    values, true_values, weights = compute(objective, outputs.astype(np.float64), labels)
    labeled = values[: len(labels)]
    labeled += label_weight * np.nan_to_num(true_values - labeled)
    return SoftLabels(values.astype(np.float32), weights)


def _calibrate_classes(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return calibrated probabilities, and the estimated class fractions of the federation.

    The party's fractions may be skewed, and those that the teacher implies may be poisoned. The
    estimate is the median of these two and the uniform ones.
    """
    class_count, objective = logits.shape[1], Multiclass(logits.shape[1])
    counts, labeled = np.bincount(labels, minlength=class_count), logits[: len(labels)]

    def fit_bias(fractions: np.ndarray) -> np.ndarray:
        # Each class has one pseudo-example that the teacher predicts correctly, so that the bias of
        # a class that the party lacks or hardly has stays near 0.
        weights, bias = (fractions / (counts + 1))[labels], np.zeros(class_count)
        expected = np.bincount(labels, weights, class_count) + fractions / (counts + 1)
        for _ in range(_ITERATION_COUNT):
            actual = weights @ objective.compute_probabilities(labeled + bias)
            bias += np.log(expected / (actual + fractions / (counts + 1) * np.exp(bias)))
        return bias

    uniform = np.full(class_count, 1 / class_count)
    implied = objective.compute_probabilities(-fit_bias(uniform)[None])[0]
    party = objective.estimate_loss_fractions(labels)
    fractions = np.median([uniform, implied, party], axis=0).clip(_MIN_FRACTION)
    fractions /= fractions.sum()
    return objective.compute_probabilities(logits + fit_bias(fractions)), fractions / party


def _label_classes(_: Objective, outputs: np.ndarray, labels: np.ndarray) -> Any:
    probabilities, weights = _calibrate_classes(outputs, labels)
    return probabilities, np.eye(outputs.shape[1])[labels], weights[labels]


def _label_assays(_: Objective, outputs: np.ndarray, labels: np.ndarray) -> Any:
    columns = []
    for logits, values in zip(outputs.T, labels.T, strict=True):
        rows = np.flatnonzero(~np.isnan(values))
        pairs = np.pad(np.append(logits[rows], logits)[:, None], ((0, 0), (1, 0)))
        columns.append(_calibrate_classes(pairs, values[rows].astype(np.int64))[0][len(rows) :, 1])
    return np.column_stack(columns), labels, np.ones(len(labels))


def _label_values(objective: Objective, outputs: np.ndarray, labels: np.ndarray) -> Any:
    values = objective.decode(outputs)
    errors = values[: len(labels)] - labels
    bias = np.nansum(errors, axis=0) / (1 + np.count_nonzero(~np.isnan(errors), axis=0))
    return values - bias, labels, np.ones(len(labels))


_METHODS: dict[str, Callable[[Objective, np.ndarray, np.ndarray], Any]] = {
    Multiclass.name: _label_classes,
    Multilabel.name: _label_assays,
    Regression.name: _label_values,
}
