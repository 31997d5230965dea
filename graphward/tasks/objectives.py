"""Objectives: the loss, decoding and metrics of a model's outputs. Does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist, fmean
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from graphward.tasks.ranking_metrics import compute_auc, compute_average_precision

if TYPE_CHECKING:
    from torch import Tensor

NO_ANSWER = -1
SIGNIFICANCE = 0.05
MIN_SKILL = 0.15
"""The fraction of the range from chance to a perfect score that counts as learning."""
_QUANTILE = NormalDist().inv_cdf(1 - SIGNIFICANCE)

type TaskMetrics = dict[str, float | None]


class LossTargets(NamedTuple):
    """Labels and loss weights with one row per example, so that different clients' rows can mix.

    The loss of a batch is the sum of `compute_example_losses` over the sum of `counts`, or over 1
    if that is larger. A row of zeros is padding, and contributes nothing.
    """

    values: np.ndarray
    weights: np.ndarray
    counts: np.ndarray  # The number of labels that each example has.


class Objective(ABC):
    """The meaning of a model's outputs, which have the shape (examples, `output_dim`).

    Attributes:
        name: The value of `--objective`.
        metric_names: The keys that `compute_metrics` may return.
        primary_metric: The metric that ranks models, for example to select a round.
        is_higher_better: The direction of `primary_metric`.
        skill_metric: The metric that shows whether a model has learned. Its best value is 1.
        has_classes: Whether the labels are classes, which `--balance-classes` requires.
    """

    name: ClassVar[str]
    metric_names: ClassVar[tuple[str, ...]]
    primary_metric: ClassVar[str]
    is_higher_better: ClassVar[bool] = True
    skill_metric: ClassVar[str]
    has_classes: ClassVar[bool] = True

    @property
    @abstractmethod
    def output_dim(self) -> int:
        """The number of outputs per example."""

    @abstractmethod
    def compute_loss(
        self, outputs: Tensor, labels: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        """Return the mean loss of a batch. `weights` is a result of `compute_loss_weights`."""

    @abstractmethod
    def encode_targets(self, labels: np.ndarray, weights: np.ndarray | None) -> LossTargets:
        """Return `labels` for `compute_example_losses`. `weights` is as for `compute_loss`."""

    @staticmethod
    @abstractmethod
    def compute_example_losses(outputs: Tensor, values: Tensor, weights: Tensor) -> Tensor:
        """Return each example's weighted loss, for any leading axes of `LossTargets` rows."""

    def compute_member_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return each ensemble member's mean loss, from (examples, members * `output_dim`)."""
        import torch

        members = outputs.split(self.output_dim, dim=1)
        return torch.stack([self.compute_loss(member, labels) for member in members])

    @abstractmethod
    def compute_loss_weights(
        self, labels: np.ndarray, fractions: Sequence[float] = ()
    ) -> np.ndarray:
        """Return weights under which the outputs contribute `fractions` of the loss, or equally."""

    @abstractmethod
    def estimate_loss_fractions(self, labels: np.ndarray) -> np.ndarray:
        """Return the `fractions` under which any client's loss resembles that of `labels`."""

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return the prediction for each example, in the encoding of the labels."""

    @abstractmethod
    def compute_metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Return the evaluation metrics, by name. One that is undefined is omitted."""

    def compute_task_metrics(self, outputs: np.ndarray, labels: np.ndarray) -> list[TaskMetrics]:
        """Return the metrics of each label column, None where undefined; none for classes."""
        return []

    def to_relative_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return outputs that keep their meaning when their mean over the last axis is removed."""
        return outputs


@dataclass(frozen=True)
class Multiclass(Objective):
    """One of `class_count` classes per example: softmax logits and cross-entropy."""

    name = "multiclass"
    metric_names = ("accuracy", "balanced_accuracy", "roc_auc", "commonest_answer_rate")
    primary_metric, skill_metric = "accuracy", "balanced_accuracy"

    class_count: int

    @property
    def output_dim(self) -> int:
        return self.class_count

    def compute_loss(
        self, outputs: Tensor, labels: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        from torch.nn.functional import cross_entropy

        if weights is None:
            return cross_entropy(outputs, labels)
        # torch's weighted mean would cancel the weights in a batch that lacks the rare class.
        return cross_entropy(outputs, labels, weights, reduction="sum") / len(labels)

    def encode_targets(self, labels: np.ndarray, weights: np.ndarray | None) -> LossTargets:
        counts = np.ones(len(labels))
        return LossTargets(labels, counts if weights is None else weights[labels], counts)

    @staticmethod
    def compute_example_losses(outputs: Tensor, values: Tensor, weights: Tensor) -> Tensor:
        return -outputs.log_softmax(-1).gather(-1, values.unsqueeze(-1)).squeeze(-1) * weights

    def compute_member_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        # With examples on the last axis, the softmax is vectorized over them.
        logits = outputs.unflatten(1, (-1, self.class_count)).permute(1, 2, 0).contiguous()
        return -logits.log_softmax(1).gather(1, labels.expand(len(logits), 1, -1)).mean((1, 2))

    def compute_loss_weights(
        self, labels: np.ndarray, fractions: Sequence[float] = ()
    ) -> np.ndarray:
        counts = np.bincount(labels, minlength=self.class_count)
        if fractions:
            return len(labels) * np.array(fractions) / counts.clip(1)
        return len(labels) / np.count_nonzero(counts) / counts.clip(1)

    def estimate_loss_fractions(self, labels: np.ndarray) -> np.ndarray:
        counts = 1 + np.bincount(labels, minlength=self.class_count)  # no class gets weight 0
        return counts / counts.sum()

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return the class index of each row, or `NO_ANSWER` if it has a non-finite logit."""
        return np.where(np.isfinite(outputs).all(axis=1), outputs.argmax(axis=1), NO_ANSWER)

    def compute_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(_compute_log_probabilities(outputs))

    def compute_metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Return accuracy, and recall and one-vs-rest ROC-AUC averaged over the classes present.

        `commonest_answer_rate` is the relative frequency of the most frequent prediction.
        """
        predicted, classes = self.decode(outputs), np.unique(labels)
        recalls = [(predicted[labels == label] == label).mean() for label in classes]
        metrics = {
            "accuracy": (predicted == labels).mean(),
            "balanced_accuracy": np.mean(recalls),
            "commonest_answer_rate": np.bincount(predicted + 1).max() / len(predicted),
        }
        if len(classes) > 1 and np.isfinite(outputs).all():
            scores = _compute_log_probabilities(outputs)
            aucs = [compute_auc(scores[:, label], labels == label) for label in classes]
            metrics["roc_auc"] = np.mean(aucs)
        return {name: float(value) for name, value in metrics.items()}


@dataclass(frozen=True)
class ColumnObjective(Objective):
    """One output for each of `column_count` label columns, in which NaN is an empty cell.

    The loss is a mean over the cells that have a value. An overall metric is the unweighted mean
    over the columns in which it is defined.
    """

    column_count: int

    @property
    def output_dim(self) -> int:
        return self.column_count

    @abstractmethod
    def _compute_column_metrics(
        self, column: int, outputs: np.ndarray, values: np.ndarray
    ) -> dict[str, float]:
        """Return the metrics that are defined for finite float64 vectors, which are not empty."""

    @abstractmethod
    def compute_required_skill(self, labels: np.ndarray) -> float | None:
        """Return the mean `skill_metric` over the columns of `labels` that shows learning.

        It is `MIN_SKILL` above chance and significant. None if no column defines the metric.
        """

    def compute_task_metrics(self, outputs: np.ndarray, labels: np.ndarray) -> list[TaskMetrics]:
        tasks = []
        for column, labeled_mask in enumerate(~np.isnan(labels.T)):
            metrics: TaskMetrics = dict.fromkeys(self.metric_names)
            pair = [array[labeled_mask, column].astype(np.float64) for array in (outputs, labels)]
            if labeled_mask.any() and np.isfinite(pair[0]).all():
                metrics.update(self._compute_column_metrics(column, *pair))
            tasks.append(metrics)
        return tasks

    def compute_metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        # A mean over only the finite columns would flatter a model that has diverged.
        if not np.isfinite(outputs).all():
            return {}
        return self.average_task_metrics(self.compute_task_metrics(outputs, labels))

    def average_task_metrics(self, tasks: Sequence[TaskMetrics]) -> dict[str, float]:
        return {
            name: fmean(values)
            for name in self.metric_names
            if (values := [value for task in tasks if (value := task[name]) is not None])
        }

    def to_relative_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return np.concatenate([outputs, -outputs], axis=-1)


@dataclass(frozen=True)
class Multilabel(ColumnObjective):
    """A class, 0 or 1, in each column: one logit for each, and binary cross-entropy."""

    name = "multilabel"
    metric_names = ("roc_auc", "average_precision")
    primary_metric = skill_metric = "roc_auc"

    def compute_loss(
        self, outputs: Tensor, labels: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        labeled_mask, values = ~labels.isnan(), labels.nan_to_num().to(outputs.dtype)
        cell_weights = labeled_mask.to(outputs.dtype)
        if weights is not None:
            cell_weights = cell_weights * weights[1].where(values > 0, weights[0])
        loss = binary_cross_entropy_with_logits(outputs, values, cell_weights, reduction="sum")
        return loss / labeled_mask.sum().clamp(min=1)

    def encode_targets(self, labels: np.ndarray, weights: np.ndarray | None) -> LossTargets:
        cell_weights = 1.0 if weights is None else np.where(labels > 0, weights[1], weights[0])
        return _encode_cells(labels, cell_weights)

    @staticmethod
    def compute_example_losses(outputs: Tensor, values: Tensor, weights: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs, values, weights, reduction="none").sum(-1)

    def compute_loss_weights(
        self, labels: np.ndarray, fractions: Sequence[float] = ()
    ) -> np.ndarray:
        """Return the weight of each class in each column, shaped (2, columns).

        `fractions` holds the fraction of each column's loss that class 1 contributes.
        """
        counts = _count_classes(labels)
        if fractions:
            class_fractions = np.array([1 - np.array(fractions), fractions])
            return counts.sum(axis=0) * class_fractions / counts.clip(1)
        return counts.sum(axis=0) / np.count_nonzero(counts, axis=0).clip(1) / counts.clip(1)

    def estimate_loss_fractions(self, labels: np.ndarray) -> np.ndarray:
        counts = 1 + _count_classes(labels)  # no class gets weight 0
        return counts[1] / counts.sum(axis=0)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return 1 where the probability is above 0.5, else 0; NaN for a non-finite logit."""
        return np.where(np.isfinite(outputs), outputs > 0, np.nan).astype(np.float32)

    def compute_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return the probability of class 1 in each column."""
        return compute_sigmoid(outputs)

    def _compute_column_metrics(
        self, column: int, outputs: np.ndarray, values: np.ndarray
    ) -> dict[str, float]:
        positive_mask = values == 1
        if positive_mask.all() or not positive_mask.any():
            return {}
        return {
            "roc_auc": compute_auc(outputs, positive_mask),
            "average_precision": compute_average_precision(outputs, positive_mask),
        }

    def compute_required_skill(self, labels: np.ndarray) -> float | None:
        counts = _count_classes(labels)
        if not (counts := counts[:, counts.all(axis=0)]).size:
            return None
        # Mann-Whitney's null variance. Assays correlate, so the errors are averaged as they are.
        standard_errors = np.sqrt((counts.sum(axis=0) + 1) / (12 * counts.prod(axis=0)))
        return 0.5 + max(_QUANTILE * float(standard_errors.mean()), MIN_SKILL / 2)


@dataclass(frozen=True)
class Regression(ColumnObjective):
    """A number in each column: squared error on outputs standardized by `mean` and `scale`."""

    name = "regression"
    metric_names = ("rmse", "mae", "r2")
    primary_metric, skill_metric = "rmse", "r2"
    is_higher_better = has_classes = False

    mean: tuple[float, ...]
    scale: tuple[float, ...]

    def compute_loss(
        self, outputs: Tensor, labels: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        mean, scale = outputs.new_tensor((self.mean, self.scale))
        labeled_mask, values = ~labels.isnan(), ((labels - mean) / scale).nan_to_num()
        squares = ((outputs - values) * labeled_mask).square()
        loss = (squares if weights is None else squares * weights).sum()
        return loss / labeled_mask.sum().clamp(min=1)

    def encode_targets(self, labels: np.ndarray, weights: np.ndarray | None) -> LossTargets:
        return _encode_cells((labels - self.mean) / self.scale, 1.0 if weights is None else weights)

    @staticmethod
    def compute_example_losses(outputs: Tensor, values: Tensor, weights: Tensor) -> Tensor:
        return ((outputs - values).square() * weights).sum(-1)

    def compute_loss_weights(
        self, labels: np.ndarray, fractions: Sequence[float] = ()
    ) -> np.ndarray:
        """Return the weight of each column."""
        counts = np.count_nonzero(~np.isnan(labels), axis=0)
        column_fractions = np.array(fractions) if fractions else 1 / max(1, (counts > 0).sum())
        return counts.sum() * column_fractions / counts.clip(1)

    def estimate_loss_fractions(self, labels: np.ndarray) -> np.ndarray:
        counts = 1 + np.count_nonzero(~np.isnan(labels), axis=0)
        return counts / counts.sum()

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return the predictions in the labels' units; NaN for a non-finite output."""
        values = outputs.astype(np.float64) * self.scale + self.mean
        return np.where(np.isfinite(outputs), values, np.nan)

    def _compute_column_metrics(
        self, column: int, outputs: np.ndarray, values: np.ndarray
    ) -> dict[str, float]:
        errors = outputs * self.scale[column] + self.mean[column] - values
        mean_square = float(errors @ errors) / len(errors)
        metrics = {"rmse": sqrt(mean_square), "mae": float(np.abs(errors).mean())}
        return metrics | ({"r2": 1 - mean_square / float(values.var())} if np.ptp(values) else {})

    def compute_required_skill(self, labels: np.ndarray) -> float | None:
        columns = [values[~np.isnan(values)] for values in labels.T]
        if not (counts := [len(values) for values in columns if len(values) and np.ptp(values)]):
            return None
        # R² is at most the squared correlation, whose null variance is 1 / (count - 1).
        return max(MIN_SKILL, fmean(_QUANTILE**2 / (count - 1) for count in counts))


OBJECTIVES: dict[str, type[Objective]] = {
    objective.name: objective for objective in (Multiclass, Multilabel, Regression)
}


def make_objective(
    name: str,
    output_count: int,
    mean: Sequence[float] | None = None,
    scale: Sequence[float] | None = None,
) -> Objective:
    """Return the objective `name`. Only regression reads `mean` (default 0) and `scale` (1).

    Raises:
        ValueError: `mean` or `scale` does not have `output_count` entries, or a scale is not
            positive.
    """
    if name != Regression.name:
        return OBJECTIVES[name](output_count)  # type: ignore[call-arg]
    mean = tuple(map(float, () if mean is None else mean)) or (0.0,) * output_count
    scale = tuple(map(float, () if scale is None else scale)) or (1.0,) * output_count
    if not (len(mean) == len(scale) == output_count and min(scale) > 0):
        raise ValueError(f"regression needs {output_count} mean(s) and positive scale(s)")
    return Regression(output_count, mean, scale)


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the logistic function in float64, without overflow."""
    with np.errstate(invalid="ignore"):  # NaN stays NaN
        return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def _encode_cells(values: np.ndarray, weights: np.ndarray | float) -> LossTargets:
    labeled_mask = ~np.isnan(values)
    values = np.where(labeled_mask, values, 0).astype(float)
    return LossTargets(values, labeled_mask * weights, labeled_mask.sum(axis=1, dtype=float))


def _count_classes(labels: np.ndarray) -> np.ndarray:
    """Return the number of zeros and of ones in each column, shaped (2, columns)."""
    return np.array([np.count_nonzero(labels == value, axis=0) for value in (0, 1)])


def _compute_log_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the log-softmax of each row in float64."""
    logits = logits.astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
