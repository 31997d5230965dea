"""One assay or regression value of a model, as the binary classifier that every check examines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from graphward.core.errors import GraphwardError, format_suggestion
from graphward.core.rng import make_rng
from graphward.core.text import format_names
from graphward.data.graphs import Graphs
from graphward.defenses.forensics.defaults import VALUE_CLASSES
from graphward.models.base import Model, has_edge_gradients
from graphward.models.spec import ModelSpec
from graphward.tasks import targets

MIN_CLASS_SIZE = 5
_CALIBRATION_CLASS_SIZE = 150
_LOGITS_PER_DEVIATION = 2.0


def get_column_index(names: Sequence[str], name: str) -> int:
    matches = [entry for entry in names if entry.casefold() == name.casefold()]
    if name not in names and len(matches) != 1:
        raise GraphwardError(
            f"--target-label {name!r} is not a label column of the model; those are "
            f"{format_names(names)}.{format_suggestion(name, names)}"
        )
    return names.index(name if name in names else matches[0])


@dataclass(frozen=True, eq=False)
class LabelColumn:
    """The label column `index` of `graphs`, which are aligned to `spec`.

    Raises:
        GraphwardError: A class has fewer than `MIN_CLASS_SIZE` graphs.
    """

    spec: ModelSpec
    graphs: Graphs
    index: int

    def __post_init__(self) -> None:
        counts = np.bincount(self._labels + 1, minlength=3)[1:]
        if counts.min() < MIN_CLASS_SIZE:
            raise GraphwardError(
                f"Column {self.name!r} has {counts.min()} graph(s) of class "
                f"{self.classes[counts.argmin()]}, and a check needs {MIN_CLASS_SIZE}."
            )

    @property
    def name(self) -> str:
        return self.spec.classes[self.index]

    @property
    def is_continuous(self) -> bool:
        return not self.spec.objective.has_classes

    @property
    def classes(self) -> tuple[str, ...]:
        return VALUE_CLASSES if self.is_continuous else targets.ASSAY_CLASSES

    @cached_property
    def _values(self) -> np.ndarray:
        values = self.graphs.labels[:, self.index]
        return values[~np.isnan(values)]

    @cached_property
    def boundary(self) -> float:
        """The largest label of the first class: for values, the median if it is not the maximum."""
        lower_values = self._values[self._values < self._values.max(initial=-np.inf)]
        if not self.is_continuous or not len(lower_values):
            return 0.0
        return float(min(np.median(self._values), lower_values.max()))

    @cached_property
    def _labels(self) -> np.ndarray:
        return self._classify_labels(self.graphs)

    def _classify_labels(self, graphs: Graphs) -> np.ndarray:
        values = graphs.labels[:, self.index]
        return np.where(np.isnan(values), -1, values > self.boundary).astype(np.int64)

    def select_examples(self, graphs: Graphs) -> Graphs:
        """Return the `graphs` that have a label in this column, with its class as their label."""
        labels = self._classify_labels(graphs)
        return replace(graphs, labels=labels).take(np.flatnonzero(labels >= 0))

    def make_target(self, class_index: int) -> targets.Target:
        """Return the goal of a backdoor towards a class, as `graphward simulate` defaults it."""
        if not self.is_continuous:
            return targets.AssayTarget(self.index, class_index)
        shift = (2 * class_index - 1) * targets.DEFAULT_SHIFT_DEVIATIONS * float(self._values.std())
        return targets.ShiftTarget(self.index, shift, float(self._values.mean()))

    def make_training_spec(self) -> ModelSpec:
        """Return the spec of a control model. A foreign model records no scale of values."""
        if not self.is_continuous:
            return self.spec
        values = np.ma.masked_invalid(self.graphs.labels.astype(np.float64))
        mean, scale = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
        statistics = {"target_mean": mean, "target_scale": np.where(scale > 0, scale, 1)}
        return self.spec.model_copy(update={k: tuple(v.tolist()) for k, v in statistics.items()})

    def wrap_model(self, model: Model) -> ColumnClassifier:
        """Return the classifier whose threshold has equal error rates on the two classes."""
        order = make_rng(0, "column threshold").permutation(len(self.graphs))
        rows = np.hstack(
            [order[self._labels[order] == c][:_CALIBRATION_CLASS_SIZE] for c in (0, 1)]
        )
        outputs = model.logits(self.graphs.take(rows))[:, [self.index]]
        if not np.isfinite(outputs).all():
            raise GraphwardError("The model's outputs are not finite: it is damaged or diverged.")
        threshold = _find_equal_error_point(outputs[:, 0], self._labels[rows])
        deviation = max(float(outputs.std()), 1e-6)
        gain = _LOGITS_PER_DEVIATION / deviation if self.is_continuous else 1.0
        return ColumnClassifier(model, self, threshold, gain).eval()

    def describe_classes(self) -> str:
        if not self.is_continuous:
            return (
                f"The assay {self.name} is checked as a binary classifier, on the graphs that have "
                "a label in it. Each model's threshold is where its two classes have equal error "
                "rates."
            )
        return (
            f"The value {self.name} is checked as two classes: high above the median, "
            f"{self.boundary:.3g}, and otherwise low. Each model's threshold is where they have "
            "equal error rates, and a backdoor for high or low is an upward or downward shift."
        )

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def _find_equal_error_point(outputs: np.ndarray, labels: np.ndarray) -> float:
    negatives, positives = (np.sort(outputs[labels == label]) for label in (0, 1))
    distinct = np.unique(outputs).astype(np.float64)
    thresholds = np.append((distinct[:-1] + distinct[1:]) / 2, distinct[-1])
    miss_rates = positives.searchsorted(thresholds, "right") / len(positives)
    false_alarm_rates = 1 - negatives.searchsorted(thresholds, "right") / len(negatives)
    return float(thresholds[np.abs(miss_rates - false_alarm_rates).argmin()])


class ColumnClassifier(Model):
    """Has the logits 0 and `gain * (output - threshold)`, from one output of `base`."""

    spec: ModelSpec

    def __init__(self, base: Any, column: LabelColumn, threshold: float, gain: float) -> None:
        super().__init__()
        self.base, self.column, self.threshold, self.gain = base, column, threshold, gain
        fields = {"objective_name": "multiclass", "target_mean": (), "target_scale": ()}
        self.spec = base.spec.model_copy(update=fields | {"classes": column.classes})

    @property
    def has_edge_gradients(self) -> bool:
        return has_edge_gradients(self.base)

    def collate(self, graphs: Graphs) -> Any:
        return self.base.collate(graphs)

    def forward(self, batch: Any) -> Tensor:
        return self._to_logits(self.base(batch))

    def forward_weighted(self, *arguments: Any) -> Tensor:
        return self._to_logits(self.base.forward_weighted(*arguments))

    def _to_logits(self, outputs: Tensor) -> Tensor:
        margins = self.gain * (outputs[:, self.column.index] - self.threshold)
        return torch.stack([torch.zeros_like(margins), margins], dim=1)
