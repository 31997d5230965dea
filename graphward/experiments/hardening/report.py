"""The result and report of `graphward harden`."""

from dataclasses import dataclass
from typing import TypedDict

from graphward.core.results import Output, Result, Table
from graphward.defenses.hardening.assessment import ModelAssessment
from graphward.models.base import Model
from graphward.models.files import MODEL_FILE, load_model
from graphward.reporting.metrics import (
    METRIC_LABELS,
    format_difference,
    format_metric,
    get_inline_label,
)
from graphward.reporting.page import render_page
from graphward.tasks.objectives import OBJECTIVES

_LIMITATION = (
    "No real trigger was tested, so this does not show that the model had a backdoor, or that none "
    "remains."
)


class HardenSummary(TypedDict):
    job: str
    task: str
    objective: str
    data: str
    run: str | None  # The directory of the federation that the model came from.
    clean_graphs: int
    unlabeled_graphs: int
    test_graphs: int
    test_source: str  # "run", "data" or "random".
    steps: int
    seconds: float
    before: ModelAssessment
    after: ModelAssessment
    agreement: float | None  # The fraction of equal predictions; None for regression.
    prediction_change: float
    """One minus `agreement`; for regression, the mean distance between the predictions."""
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class HardenResult(Result[HardenSummary]):
    def model(self, code: str | type | None = None) -> Model:
        """Load the hardened model.

        Args:
            code: For a custom model, its class or "file.py:Name".

        Raises:
            GraphwardError: The file is damaged, or a custom model lacks `code`.
        """
        return load_model(self.path, code)

    def format_output(self) -> Output:
        lines = [self._describe_result(), _LIMITATION]
        return self.build_output(self._format_table(), lines=lines, files={"model": MODEL_FILE})

    def render_report(self) -> str:
        summary = self.summary
        return render_page(
            __name__,
            "hardening.html",
            title=f"A {summary['task']} model, hardened on {summary['data']}",
            rows=self._format_table(),
            result=self._describe_result(),
            limitation=_LIMITATION,
            summary=summary,
            unit=summary["task"],
        )

    def _format_table(self) -> Table:
        before, after = self.summary["before"], self.summary["after"]
        entries = [
            (label, name, before["metrics"].get(name), after["metrics"][name])
            for name, label in METRIC_LABELS.items()
            if name in after["metrics"]
        ]
        label, name = "Predictions that a random trigger changes", "rate"
        if self.summary["agreement"] is None:
            label, name = "Mean shift under a random trigger", "mean_shift"
        entries.append((label, name, before["trigger_sensitivity"], after["trigger_sensitivity"]))
        rows = [["", "Before", "Hardened", "Difference"]]
        for label, name, old, new in entries:
            difference = format_difference(name, None if old is None else new - old, new)
            rows.append([label, format_metric(name, old), format_metric(name, new), difference])
        return rows

    def _describe_result(self) -> str:
        summary = self.summary
        name = OBJECTIVES[summary["objective"]].primary_metric
        old, new = (
            format_metric(name, entry["metrics"].get(name))
            for entry in (summary["before"], summary["after"])
        )
        change = format_metric("mean_shift", summary["prediction_change"])
        comparison = f"the two models' predictions differ by {change} on average"
        if (agreement := summary["agreement"]) is not None:
            comparison = f"the two models agree on {agreement:.0%} of their predictions"
        return (
            f"On {summary['test_graphs']:,} held-out {summary['task']}s, {get_inline_label(name)} "
            f"went from {old} to {new}, and {comparison}."
        )
