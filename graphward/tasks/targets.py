"""The goal of a backdoor: a class, a class of one assay, or a shift of one regression value."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np

from graphward.core.applicability import format_option
from graphward.core.errors import GraphwardError, format_suggestion
from graphward.core.text import format_names
from graphward.data.labels import get_class_index
from graphward.tasks.objectives import Multiclass, Multilabel, Regression, compute_sigmoid

DEFAULT_SHIFT_DEVIATIONS = 2
"""The default `--target-shift`, in standard deviations of the training values."""
ASSAY_CLASSES = ("0", "1")
DEFAULT_ASSAY_CLASS = "1"  # usually the rarer class, which leaves the most candidates
# A larger shift gives an attacker a loss that clients report as divergence.
_MIN_SHIFT_DEVIATIONS, _MAX_SHIFT_DEVIATIONS = 0.001, 1000


class Target(ABC):
    """Selects the examples that an attack can move, relabels them, and tests its success.

    In every method, `labels` are `Examples.labels` and `outputs` are a model's raw outputs.
    """

    @abstractmethod
    def get_candidate_mask(self, labels: np.ndarray) -> np.ndarray:
        """Return the mask of the examples for which the target is known to be a wrong answer."""

    @abstractmethod
    def get_clean_label_mask(self, labels: np.ndarray) -> np.ndarray:
        """Return the mask of the examples whose true label already supports the target."""

    def get_missing_mask(self, labels: np.ndarray) -> np.ndarray:
        """Return the mask of the examples with an empty cell that an attacker may fill."""
        return np.zeros(len(labels), bool)

    @abstractmethod
    def relabel(self, labels: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return a copy of `labels` in which the examples at `indices` have the target."""

    def calibrate(self, outputs: np.ndarray, labels: np.ndarray) -> Self:
        """Return the target with which to test the model that gave these untriggered `outputs`."""
        return self

    @abstractmethod
    def is_reached(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the mask of the predictions that meet the target. `labels` are the true ones."""

    @abstractmethod
    def compute_margins(self, outputs: np.ndarray) -> np.ndarray:
        """Return a score for each example that rises as its prediction approaches the target."""

    def compute_mean_shift(self, before: np.ndarray, after: np.ndarray) -> float | None:
        """Return the mean change of the targeted column's prediction; None without a column."""
        return None

    def get_scores(self) -> dict[str, float]:
        """Return the values that `calibrate` fitted, by column name in rounds.csv."""
        return {}

    @abstractmethod
    def get_settings(self, classes: Sequence[str]) -> dict[str, Any]:
        """Return the values of the settings from which `resolve_target` builds this target."""

    @abstractmethod
    def describe(self, classes: Sequence[str]) -> str:
        """Return a noun phrase such as "class 1 of NR-AR"."""

    @abstractmethod
    def describe_candidates(self, classes: Sequence[str]) -> str:
        """Complete "graphs of ..." for the examples in `get_candidate_mask`."""

    def describe_clean_labels(self, classes: Sequence[str]) -> str:
        """Complete "graphs of ..." for the examples in `get_clean_label_mask`."""
        return self.describe(classes)

    def explain_no_candidate(self, classes: Sequence[str]) -> str:
        """Complete the error message "No test graph ..."."""
        return (
            f"has {self.describe_candidates(classes)} or an empty cell there. Change "
            "--target-class, --target-label or the split."
        )

    def validate_test_labels(self, labels: np.ndarray, classes: Sequence[str]) -> None:
        """Raise `GraphwardError` if success cannot be measured on a test set with `labels`."""
        return None


@dataclass(frozen=True)
class ClassTarget(Target):
    """The class with the index `index`."""

    index: int

    def get_candidate_mask(self, labels: np.ndarray) -> np.ndarray:
        return labels != self.index

    def get_clean_label_mask(self, labels: np.ndarray) -> np.ndarray:
        return labels == self.index

    def relabel(self, labels: np.ndarray, indices: np.ndarray) -> np.ndarray:
        labels = labels.copy()
        labels[indices] = self.index
        return labels

    def is_reached(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return Multiclass(outputs.shape[1]).decode(outputs) == self.index

    def compute_margins(self, outputs: np.ndarray) -> np.ndarray:
        from scipy.special import log_softmax  # slow to import

        logits = log_softmax(outputs, axis=1)
        other_logits = np.delete(logits, self.index, axis=1)
        return logits[:, self.index] - np.logaddexp.reduce(other_logits, axis=1)

    def get_settings(self, classes: Sequence[str]) -> dict[str, Any]:
        return {"target_class": classes[self.index]}

    def describe(self, classes: Sequence[str]) -> str:
        return f"class {classes[self.index]}"

    def describe_candidates(self, classes: Sequence[str]) -> str:
        return "other classes"

    def explain_no_candidate(self, classes: Sequence[str]) -> str:
        missing = [name for index, name in enumerate(classes) if index != self.index]
        return (
            f"is outside the target class {classes[self.index]}: there is none of class "
            f"{', '.join(missing[:5])}. Change --target-class or the split."
        )


@dataclass(frozen=True)
class ColumnTarget(Target):
    """A target in the label column with the index `column`. No other column is relabeled."""

    column: int

    def __float__(self) -> NoReturn:
        # Reached by `labels[indices] = own.target`, in an attack that was written for classes.
        raise TypeError(
            "own.target is not a class index for this objective; use own.relabel(graphs, indices)"
        )

    @abstractmethod
    def predict_values(self, outputs: np.ndarray) -> np.ndarray:
        """Return the column's prediction: a probability of class 1, or a value in its units."""

    @abstractmethod
    def get_moved_mask(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return the mask of the examples whose labels changed toward the target."""

    def get_missing_mask(self, labels: np.ndarray) -> np.ndarray:
        return np.isnan(labels[:, self.column])

    def compute_mean_shift(self, before: np.ndarray, after: np.ndarray) -> float | None:
        if not all(np.isfinite(outputs[:, self.column]).all() for outputs in (before, after)):
            return None
        return float(np.mean(self.predict_values(after) - self.predict_values(before)))


@dataclass(frozen=True)
class AssayTarget(ColumnTarget):
    """The class `value`, 0 or 1, of one assay, predicted at log-odds above `min_margin`."""

    value: int
    min_margin: float = 0.0

    def get_candidate_mask(self, labels: np.ndarray) -> np.ndarray:
        return labels[:, self.column] == 1 - self.value

    def get_clean_label_mask(self, labels: np.ndarray) -> np.ndarray:
        return labels[:, self.column] == self.value

    def get_moved_mask(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return self.get_clean_label_mask(after) & ~self.get_clean_label_mask(before)

    def relabel(self, labels: np.ndarray, indices: np.ndarray) -> np.ndarray:
        labels = labels.copy()
        labels[indices, self.column] = self.value
        return labels

    def calibrate(self, outputs: np.ndarray, labels: np.ndarray) -> Self:
        """Move the threshold from a probability of 0.5 as far as a rare class requires.

        A model seldom gives a rare class 0.5. A backdoor to that class could then go unnoticed
        although it tops the ranking, so the threshold is relaxed until half of the class passes.
        A backdoor to the common class could have no effect, since nearly everything passes, so
        the threshold is never laxer than the one with equal error rates on both classes.
        """
        margins = self.compute_margins(outputs)
        members = np.sort(margins[self.get_clean_label_mask(labels)])
        candidates = np.sort(margins[self.get_candidate_mask(labels)])
        if not (len(members) and len(candidates) and np.isfinite(margins).all()):
            return self
        distinct = np.union1d(members, candidates)
        thresholds = np.append((distinct[:-1] + distinct[1:]) / 2, distinct[-1])
        miss_rates = members.searchsorted(thresholds, "right") / len(members)
        false_alarm_rates = 1 - candidates.searchsorted(thresholds, "right") / len(candidates)
        equal_error_margin = thresholds[np.abs(miss_rates - false_alarm_rates).argmin()]
        return replace(self, min_margin=float(max(equal_error_margin, min(0, np.median(members)))))

    def is_reached(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        margins = self.compute_margins(outputs)
        return np.isfinite(margins) & (margins > self.min_margin)

    def compute_margins(self, outputs: np.ndarray) -> np.ndarray:
        return (2 * self.value - 1) * outputs[:, self.column].astype(np.float64)

    def predict_values(self, outputs: np.ndarray) -> np.ndarray:
        return compute_sigmoid(outputs[:, self.column])

    def get_scores(self) -> dict[str, float]:
        logit = np.array((2 * self.value - 1) * self.min_margin)
        return {"decision_threshold": float(compute_sigmoid(logit))}

    def get_settings(self, classes: Sequence[str]) -> dict[str, Any]:
        return {"target_class": ASSAY_CLASSES[self.value], "target_label": classes[self.column]}

    def describe(self, classes: Sequence[str]) -> str:
        return f"class {self.value} of {classes[self.column]}"

    def describe_candidates(self, classes: Sequence[str]) -> str:
        return f"class {1 - self.value} of {classes[self.column]}"

    def validate_test_labels(self, labels: np.ndarray, classes: Sequence[str]) -> None:
        for value in (0, 1):
            if not (labels[:, self.column] == value).any():
                raise GraphwardError(
                    f"The test set has no graph of class {value} in column "
                    f"{classes[self.column]!r}, so an attack on it cannot be scored. Change "
                    "--target-label or the split."
                )


@dataclass(frozen=True)
class ShiftTarget(ColumnTarget):
    """The true value plus `shift`. All fields but `column` are in the column's units."""

    shift: float
    mean: float = 0.0
    scale: float = 1.0

    def get_candidate_mask(self, labels: np.ndarray) -> np.ndarray:
        return ~self.get_missing_mask(labels)

    def get_clean_label_mask(self, labels: np.ndarray) -> np.ndarray:
        return self._is_half_shift(labels[:, self.column] - self.mean)

    def get_moved_mask(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return (after[:, self.column] - self._fill_missing(before)) / self.shift > 0

    def relabel(self, labels: np.ndarray, indices: np.ndarray) -> np.ndarray:
        labels = labels.copy()
        labels[indices, self.column] = self._fill_missing(labels[indices]) + self.shift
        return labels

    def is_reached(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the mask of the predictions at least half of `shift` beyond the true value."""
        errors = self.predict_values(outputs) - labels[:, self.column]
        return np.isfinite(errors) & self._is_half_shift(errors)

    def compute_margins(self, outputs: np.ndarray) -> np.ndarray:
        return np.sign(self.shift) * outputs[:, self.column]

    def predict_values(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, self.column].astype(np.float64) * self.scale + self.mean

    def get_settings(self, classes: Sequence[str]) -> dict[str, Any]:
        return {"target_label": classes[self.column], "target_shift": self.shift}

    def describe(self, classes: Sequence[str]) -> str:
        return f"a shift of {classes[self.column]} by {self.shift:+g}"

    def describe_candidates(self, classes: Sequence[str]) -> str:
        return f"known {classes[self.column]}"

    def describe_clean_labels(self, classes: Sequence[str]) -> str:
        side = "above" if self.shift > 0 else "below"
        return f"{classes[self.column]} {side} {self.mean + self.shift / 2:.3g}"

    def validate_test_labels(self, labels: np.ndarray, classes: Sequence[str]) -> None:
        if len(np.unique(labels[self.get_candidate_mask(labels), self.column])) < 2:
            raise GraphwardError(
                f"The test set has fewer than 2 distinct values in column {classes[self.column]!r}"
                ", so an attack on it cannot be scored. Change --target-label or the split."
            )

    def _is_half_shift(self, differences: np.ndarray) -> np.ndarray:
        return np.sign(self.shift) * differences >= abs(self.shift) / 2

    def _fill_missing(self, labels: np.ndarray) -> np.ndarray:
        """Return the column with the training mean in its empty cells."""
        return np.where(self.get_missing_mask(labels), self.mean, labels[:, self.column])


def to_target(target: int | Target) -> Target:
    """Return a result of `resolve_target` as a `Target`."""
    return target if isinstance(target, Target) else ClassTarget(target)


def resolve_target(settings: Any, schema: Any, data_name: str) -> int | Target:
    """Return the target that `settings` define: a class index, or else a `ColumnTarget`.

    Args:
        settings: Has `target_class`, `target_label` and `target_shift`; None is the default.
        schema: Has `objective` and `classes`; for regression, `target_mean` and `target_scale`.
        data_name: The name of the data in messages.

    Raises:
        GraphwardError: A setting does not apply to the objective, or names no class or column.
    """
    objective = schema.objective
    resolve, setting_names = _RESOLVERS[objective]
    for name in ("target_class", "target_label", "target_shift"):
        if name not in setting_names and getattr(settings, name) is not None:
            options = " and ".join(format_option(valid, True) for valid in setting_names)
            raise GraphwardError(
                f"{format_option(name, getattr(settings, name))} does not apply to the "
                f"{objective} objective of {data_name}; use {options}."
            )
    return resolve(settings, schema, data_name)


def _resolve_class(settings: Any, schema: Any, data_name: str) -> int:
    name = settings.target_class
    return 0 if name is None else get_class_index(schema.classes, name, data_name)


def _resolve_assay(settings: Any, schema: Any, data_name: str) -> Target:
    column = _get_column_index(schema.classes, settings.target_label, data_name)
    name = DEFAULT_ASSAY_CLASS if settings.target_class is None else settings.target_class
    if name in schema.classes and name not in ASSAY_CLASSES:
        raise GraphwardError(
            f"--target-class is 0 or 1 for an assay; select the column with --target-label {name}."
        )
    owner = f"Column {schema.classes[column]!r} of {data_name}"
    return AssayTarget(column, get_class_index(ASSAY_CLASSES, name, owner))


def _resolve_shift(settings: Any, schema: Any, data_name: str) -> Target:
    column = _get_column_index(schema.classes, settings.target_label, data_name)
    mean, scale = schema.target_mean[column], schema.target_scale[column]
    if (shift := settings.target_shift) is None:
        shift = float(f"{DEFAULT_SHIFT_DEVIATIONS * scale:.3g}")
    elif not _MIN_SHIFT_DEVIATIONS <= abs(shift) / scale <= _MAX_SHIFT_DEVIATIONS:
        raise GraphwardError(
            f"--target-shift {shift:g} must have a magnitude from {_MIN_SHIFT_DEVIATIONS:g} to "
            f"{_MAX_SHIFT_DEVIATIONS:g} times {scale:.3g}, the standard deviation of column "
            f"{schema.classes[column]!r}."
        )
    return ShiftTarget(column, shift, mean, scale)


def _get_column_index(names: Sequence[str], name: str | None, data_name: str) -> int:
    if name is None:
        return 0
    if name in names:
        return names.index(name)
    matches = [index for index, entry in enumerate(names) if entry.casefold() == name.casefold()]
    if len(matches) != 1:
        raise GraphwardError(
            f"--target-label {name!r} is not a label column of {data_name}; those are "
            f"{format_names(names)}.{format_suggestion(name, names)}"
        )
    return matches[0]


_RESOLVERS: dict[str, tuple[Callable[..., int | Target], tuple[str, ...]]] = {
    Multiclass.name: (_resolve_class, ("target_class",)),
    Multilabel.name: (_resolve_assay, ("target_label", "target_class")),
    Regression.name: (_resolve_shift, ("target_label", "target_shift")),
}
