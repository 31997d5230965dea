"""The result of `graphward audit`."""

from typing import Any, NotRequired, TypedDict

from matplotlib.figure import Figure

from graphward.core.results import Output, Result, Table
from graphward.experiments.audit.config import CHECKS
from graphward.experiments.forensics.report import format_control_table, format_rate
from graphward.federation.certification import plot_certificate_curves
from graphward.reporting.intervals import compute_margin
from graphward.reporting.molecules import draw_fragment
from graphward.reporting.page import encode_figure, render_page
from graphward.reporting.plots import ATTACKED_COLOR, style_axes


class AuditSummary(TypedDict):
    job: str
    task: str
    layer: str
    data: str
    checks: dict[str, dict[str, Any]]  # `Finding.to_json()` of each check, and its seconds.
    required: list[str]
    unmet: list[str]
    notes: list[str]
    objective: NotRequired[str]  # Only for a multi-label or regression model.


class AuditResult(Result[AuditSummary]):
    def format_output(self) -> Output:
        lines = []
        for name, check in self.summary["checks"].items():
            lines.append(f"{CHECKS[name]}: {check['status']}. {check['verdict']}")
            lines += [f"  {check['advice']}"] if check["advice"] else []
            lines += [f"    {command}" for command in check["mend"]]
        lines.append(self._format_requirements())
        exit_status = 1 if self.summary["unmet"] else 0
        return self.build_output(self._format_table(), lines=lines, exit_status=exit_status)

    def render_report(self) -> str:
        backdoor, robustness, extraction = (self.summary["checks"][name] for name in CHECKS)
        pictures = {}
        if "accuracy_by_size" in (evidence := robustness["evidence"]):
            label = "This model" if evidence["votes"] else "Its weights, made to vote"
            pictures["robustness"] = plot_certificate_curves(evidence, label)
        if extraction["evidence"]:
            pictures["extraction"] = encode_figure(_plot_fidelity(extraction))
        kind = {"multilabel": "multi-label model", "regression": "regression model"}.get(
            self.summary.get("objective", ""), f"{self.summary['task']} classifier"
        )
        if fragment := backdoor["evidence"].get("strongest", {}).get("fragment"):
            pictures["fragment"] = draw_fragment(fragment) or ""
        return render_page(
            __name__,
            "audit.html",
            title=f"Audit of a {kind} on {self.summary['data']}",
            summary=self.summary,
            names=CHECKS,
            requirements=self._format_requirements(),
            rows=self._format_table(),
            pictures=pictures,
            column_rows=self._format_column_table(),
            control_rows=format_control_table(backdoor["evidence"].get("positive_control", ())),
        )

    def _format_table(self) -> Table:
        rows = [["", "Verdict", "Measure", "Found", "Control", "Threshold"]]
        for name, check in self.summary["checks"].items():
            cells = (format_rate(check[key]) for key in ("value", "control", "threshold"))
            rows.append([name.capitalize(), check["status"], check["measure"] or "", *cells])
        return rows

    def _format_column_table(self) -> Table:
        checks = self.summary["checks"]
        return [["Column", *(name.capitalize() for name in checks)]] + [
            [rows[0]["name"], *(f"{row['status']} {format_rate(row['value'])}" for row in rows)]
            for rows in zip(*(check.get("columns", ()) for check in checks.values()), strict=True)
        ]

    def _format_requirements(self) -> str:
        if unmet := self.summary["unmet"]:
            return f"Required, and not passed: {', '.join(unmet)}."
        required = ", ".join(self.summary["required"])
        return required and f"Required, and passed: {required}."


def _plot_fidelity(check: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 3.2))
    figure.subplots_adjust(0.05, 0.16, 0.99, 0.9)
    axes, points = figure.subplots(), check["evidence"]["by_budget"]
    x, y, std = ([point[k] for point in points] for k in ("queries", "fidelity", "fidelity_std"))
    margins = [compute_margin(deviation, check["evidence"]["seeds"]) for deviation in std]
    axes.errorbar(x, y, margins, color=ATTACKED_COLOR, marker="o", markersize=3, label="The copy")
    axes.axhline(check["threshold"], color="black", linewidth=1, linestyle="--", label="Threshold")
    axes.axhline(check["control"], color="grey", linestyle=":", label="Always the commonest answer")
    style_axes(axes, "Agreement with the model")
    axes.set_xlabel("Queries")
    axes.legend(frameon=False, loc="lower right", ncols=3)
    return figure
