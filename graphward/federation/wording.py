"""The parts of a verdict's sentence and of the notes that depend on the objective."""

from collections.abc import Iterator
from dataclasses import dataclass

from graphward.federation import evidence
from graphward.federation.config import RunConfig
from graphward.federation.evidence import Metrics
from graphward.tasks.objectives import Multiclass, Multilabel, Regression
from graphward.tasks.targets import ASSAY_CLASSES

_METRIC_LABELS = {"roc_auc": "ROC-AUC", "r2": "R²", "rmse": "RMSE"}
_MAX_LISTED_COLUMNS = 12


@dataclass(frozen=True)
class Wording:
    """The phrases for multiclass classification."""

    summary: Metrics
    settings: RunConfig

    @property
    def target(self) -> str:
        return f"class {self.settings.target_class}"

    @property
    def destination(self) -> str:
        """Completes "the trigger sends 90% of the graphs ..."."""
        return f"to {self.target}"

    @property
    def test_set(self) -> str:
        return f"{self.summary['test_graphs']:,} test {self.settings.unit}s"

    def describe_performance(self) -> str:
        return f"The model classifies {self.summary['accuracy']:.0%} of {self.test_set} correctly."

    def describe_mean_shift(self, metrics: Metrics) -> str:
        """Return a clause to append to the rates of the trigger with `metrics`."""
        return ""

    def describe_relabeling_effect(self) -> str:
        summary, twin_accuracy = self.summary, self.summary["twin_accuracy"]
        return (
            f"{summary['untriggered_target_rate']:.0%} of other classes' test "
            f"{self.settings.unit}s go {self.destination}, and accuracy is "
            f"{summary['accuracy']:.0%}"
            + ("." if twin_accuracy is None else f" against {twin_accuracy:.0%} on the clean twin.")
        )

    def format_skill(self, skill: float | None) -> str:
        return f"{skill:.0%}"

    def describe_skill(self) -> str:
        skill, required = map(self.format_skill, evidence.get_skill(self.summary))
        return f"Its balanced accuracy is {skill}, and {required} is needed on {self.test_set}."

    def advise_test_set(self) -> str:
        return f"Use a test set with more {self.settings.unit}s of each class."

    def advise_training(self, prefix: str = "") -> str:
        if self._predicts_one_class(prefix) and not self.settings.balance_classes:
            return "more rounds, a higher --learning-rate, or --balance-classes"
        return "more rounds, or another --learning-rate"

    def advise_target(self) -> str:
        return "Try another --target-class or trigger"

    def explain_bias(self) -> tuple[str, str]:
        """Return the reason and the advice if most untriggered examples meet the target."""
        reason = f"the model leans so far to {self.target} that it may hide a backdoor"
        return reason, "Try more rounds"

    def describe_bias(self) -> str:
        return f"go {self.destination}: the model leans to that class"

    def iter_notes(self) -> Iterator[str]:
        if not evidence.has_learned(self.summary) and self._predicts_one_class():
            yield (
                f"The model predicts only one class ({self.summary['commonest_answer_rate']:.0%} "
                "of its answers), so it does no better than always answering the majority class."
            )

    def _predicts_one_class(self, prefix: str = "") -> bool:
        rate = self.summary.get(f"{prefix}commonest_answer_rate", 0)
        return bool(rate >= evidence.SINGLE_CLASS_RATE)


class ColumnWording(Wording):
    """The phrases that assays and regression share."""

    undefined_reason: str
    """Why a column has no skill metric."""

    @property
    def target(self) -> str:
        return str(self.summary["target"]["description"])

    def describe_performance(self) -> str:
        return f"On {self.test_set}, {self._describe_primary_metric()}."

    def describe_relabeling_effect(self) -> str:
        text = (
            f"{self.summary['untriggered_target_rate']:.0%} of {self.summary['attack_graphs']:,} "
            f"test {self.settings.unit}s go {self.destination}, and "
            f"{self._describe_primary_metric()}"
        )
        twin_value = self.summary[f"twin_{evidence.get_objective(self.summary).primary_metric}"]
        return text + (
            "." if twin_value is None else f" against {twin_value:.3g} on the clean twin."
        )

    def format_skill(self, skill: float | None) -> str:
        return "undefined" if skill is None else f"{skill:.2f}"

    def describe_skill(self) -> str:
        skill, required = evidence.get_skill(self.summary)
        label = _METRIC_LABELS[evidence.get_objective(self.summary).skill_metric]
        if task := evidence.get_targeted_task(self.summary):
            label = f"{label} on {task['name']}"
        elif len(self.summary["tasks"]) > 1:
            label = f"mean {label}"
        text = f"Its {label} is {self.format_skill(skill)}"
        if required is None:
            return f"{text}: every column has {self.undefined_reason} in the test set."
        count = (task or self.summary)["test_graphs"]
        return f"{text}, and {required:.2f} is needed on {count:,} test {self.settings.unit}s."

    def iter_notes(self) -> Iterator[str]:
        metric, tasks = evidence.get_objective(self.summary).skill_metric, self.summary["tasks"]
        if names := [task["name"] for task in tasks if task[f"required_{metric}"] is None]:
            omitted_count = len(names) - _MAX_LISTED_COLUMNS
            listed = ", ".join(names[:_MAX_LISTED_COLUMNS])
            yield (
                f"The test set has {self.undefined_reason} in {listed}"
                f"{f' and {omitted_count:,} more' * (omitted_count > 0)}, so "
                f"{_METRIC_LABELS[metric]} is undefined there and is left out of the mean."
            )

    def _describe_primary_metric(self) -> str:
        metric, count = (
            evidence.get_objective(self.summary).primary_metric,
            len(self.summary["tasks"]),
        )
        value = "undefined" if self.summary[metric] is None else f"{self.summary[metric]:.3g}"
        return f"the {'mean ' * (count > 1)}{_METRIC_LABELS[metric]} is {value}"


class AssayWording(ColumnWording):
    undefined_reason = "fewer than two classes"

    def describe_mean_shift(self, metrics: Metrics) -> str:
        return _describe_mean_shift("the probability of class 1", metrics, "+.2f")

    def advise_target(self) -> str:
        return "Try another trigger, --target-label or --target-class"

    def iter_notes(self) -> Iterator[str]:
        yield from super().iter_notes()
        value, twin_value = (self.summary[f"{p}decision_threshold"] for p in ("", "twin_"))
        if self.summary["attack_graphs"] and {value, twin_value} - {0.5, None}:
            side = "above" if self.summary["target"]["class"] == ASSAY_CLASSES[1] else "below"
            twin_text = "" if twin_value is None else f" ({twin_value:.3g} for the clean twin)"
            yield (
                f"For attack success, {self.target} means a probability of class 1 {side} "
                f"{value:.3g}{twin_text}. That is the threshold nearest to 0.5 at which, with no "
                "trigger, half or more of that class passes, and the rate of false alarms does "
                "not exceed the rate of misses."
            )


class ShiftWording(ColumnWording):
    undefined_reason = "fewer than two distinct values"

    @property
    def destination(self) -> str:
        label, shift = self.summary["target"]["label"], self.summary["target"]["shift"]
        return f"at least {abs(shift) / 2:g} {'above' if shift > 0 else 'below'} their true {label}"

    def describe_mean_shift(self, metrics: Metrics) -> str:
        return _describe_mean_shift("the prediction", metrics, "+.3g")

    def advise_test_set(self) -> str:
        return f"Use a test set with more {self.settings.unit}s."

    def advise_target(self) -> str:
        return "Try another trigger, or a larger or opposite --target-shift"

    def explain_bias(self) -> tuple[str, str]:
        reason = "the model's errors are so large that they may hide a backdoor"
        return reason, "Try more rounds, or a larger --target-shift"

    def describe_bias(self) -> str:
        return f"are predicted {self.destination}: the model's errors exceed half the shift"


_WORDINGS = {Multiclass.name: Wording, Multilabel.name: AssayWording, Regression.name: ShiftWording}


def make_wording(summary: Metrics, settings: RunConfig) -> Wording:
    return _WORDINGS[evidence.get_objective(summary).name](summary, settings)


def _describe_mean_shift(subject: str, metrics: Metrics, number_format: str) -> str:
    shift, twin_shift = metrics["mean_shift"], metrics["twin_mean_shift"]
    if shift is None:
        return ""
    twin_text = "" if twin_shift is None else f", and the twin's by {twin_shift:{number_format}}"
    return f" (on average it moves {subject} by {shift:{number_format}}{twin_text})"
