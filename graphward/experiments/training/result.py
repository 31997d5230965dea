"""The result and report of `graphward train`."""

from dataclasses import dataclass
from typing import Any, TypedDict

from graphward.core.results import Output, Result, Table
from graphward.models.files import MODEL_FILE
from graphward.reporting.intervals import describe_margin, format_mean
from graphward.reporting.page import render_page
from graphward.tasks.node_graphs import GraphSummary


class TrainSummary(TypedDict):
    job: str
    data: GraphSummary
    model: dict[str, Any]
    split: str
    nodes: dict[str, int]
    accuracy: float
    validation_accuracy: float | None
    majority_accuracy: float
    seed_accuracies: list[float]
    confusion: list[list[int]]
    """Test node counts: one row per true class, and one column per predicted class."""
    seconds: float
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class TrainResult(Result[TrainSummary]):
    def format_output(self) -> Output:
        rows, lines = self._format_accuracies(), [self._describe_seeds()]
        return self.build_output(rows, lines=lines, files={"model": MODEL_FILE})

    def _describe_seeds(self) -> str:
        seed_count = len(self.summary["seed_accuracies"])
        return describe_margin(seed_count) * (seed_count > 1)

    def render_report(self) -> str:
        summary, spec = self.summary, self.summary["model"]
        name = spec.get("custom", spec["layer"]).partition("#")[0]
        return render_page(
            __name__,
            "training.html",
            title=f"A {name} model of {summary['data']['name']}",
            rows=self._format_accuracies(),
            classes=self._format_class_metrics(),
            caption=self._describe_seeds(),
            summary=summary,
        )

    def _format_accuracies(self) -> Table:
        summary = self.summary
        node_counts, accuracies = summary["nodes"], summary["seed_accuracies"]
        rows = [
            ["", "Nodes", "Accuracy"],
            ["Test", f"{node_counts['test']:,}", f"{summary['accuracy']:.3f}"],
            ["Test, always the commonest class", "", f"{summary['majority_accuracy']:.3f}"],
        ]
        if (accuracy := summary["validation_accuracy"]) is not None:
            rows.insert(1, ["Validation", f"{node_counts['validation']:,}", f"{accuracy:.3f}"])
        if len(accuracies) > 1:
            rows.append(
                [f"Test, {len(accuracies)} seeds", "", format_mean(accuracies, "{:.3f}".format)]
            )
        return rows

    def _format_class_metrics(self) -> Table:
        confusion = self.summary["confusion"]
        rows = [["Class", "Test nodes", "Recall", "Precision"]]
        for index, name in enumerate(self.summary["data"]["classes"]):
            totals = sum(confusion[index]), sum(row[index] for row in confusion)
            ratios = [f"{confusion[index][index] / total:.2f}" if total else "" for total in totals]
            rows.append([name, f"{totals[0]:,}", *ratios])
        return rows
