"""The result of `graphward extract`: its report and its terminal output."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from graphward.attacks.extraction.metrics import METRICS
from graphward.attacks.extraction.registry import BUDGETED_SELECTORS
from graphward.core.results import Output, Result, Table
from graphward.experiments.extraction.summary import ExtractionSummary
from graphward.models.files import MODEL_FILE
from graphward.reporting.intervals import describe_margin, format_margin
from graphward.reporting.page import encode_figure, render_page

_PALETTE = ("#c2410c", "#b8860b", "#566170", "#15803d", "#1d6fb8", "#7e3fb0")
_COLORS = dict(zip(BUDGETED_SELECTORS, cycle(_PALETTE)))


class ExtractionResult(Result[ExtractionSummary]):
    """A finished extraction run. Its directory holds the surrogate as model.safetensors."""

    def format_output(self) -> Output:
        seed_count = self.summary["seeds"]
        lines = [describe_margin(seed_count) * (seed_count > 1), self._format_verdict()]
        if (query_count := self.summary["bought"]) is not None:
            lines.append(f"This run was charged for {query_count:,} new answer(s).")
        files = {"stolen_model": MODEL_FILE}
        return self.build_output(self._format_table(), lines=lines, files=files)

    def render_report(self) -> str:
        summary, curves = self.summary, self.summary["curves"]
        metric = next((name for name in METRICS if summary.get(name) is not None), "")
        table = [["Queries", *(f"{point['queries']:,}" for point in curves[summary["selector"]])]]
        for name in filter(_COLORS.get, curves):
            table.append([name, *(_format_metric(point, metric) for point in curves[name])])
        return render_page(
            __name__,
            "extraction.html",
            title=f"Model extraction on {summary['data']['name']}",
            verdict=self._format_verdict(),
            rows=self._format_table(),
            metric=metric,
            plot=metric and encode_figure(_plot_curves(curves, metric)),
            curve_table=table,
            caption=describe_margin(summary["seeds"]),
            summary=summary,
        )

    def _format_table(self) -> Table:
        summary, rows = self.summary, [["", "Queries", "Fidelity", "Accuracy", "Macro-F1"]]
        entries = {name: points[-1] for name, points in summary["curves"].items()}
        entries |= {"Commonest answer": summary["commonest"], "The victim": summary["victim"]}
        for name, entry in entries.items():
            count = f"{entry['queries']:,}" if "queries" in entry else ""
            rows.append([name, count, *(_format_metric(entry, metric) for metric in METRICS)])
        return [row for row in rows if any(row[1:])]

    def _format_verdict(self) -> str:
        summary = self.summary
        prefix = (
            f"With {summary['budget']:,} queries ({summary['victim']['answers']}) and the features "
            f"of {summary['pool']:,} nodes, the attacker's copy"
        )
        if summary["fidelity"] is not None:
            return (
                f"{prefix} agrees with the victim on {summary['fidelity']:.1%} of the other nodes. "
                "Always giving the commonest answer agrees on "
                f"{summary['commonest']['fidelity']:.1%}."
            )
        if summary["accuracy"] is not None:
            return f"{prefix} classifies {summary['accuracy']:.1%} of the other nodes correctly."
        return f"{prefix} is built, but there is nothing to score it against."


def _format_metric(row: Mapping[str, Any], name: str) -> str:
    if row.get(name) is None:
        return ""
    return format_margin(row[name], row[f"{name}_margin"], "{:.3f}".format)


def _plot_curves(curves: Mapping[str, Sequence[Mapping[str, Any]]], metric: str) -> Figure:
    figure, keys = Figure(figsize=(10, 4.2)), ("queries", metric, f"{metric}_margin")
    axes = figure.add_axes((0.07, 0.12, 0.92, 0.86), xlabel="Queries", ylabel=metric.capitalize())
    for name, points in curves.items():
        x, y, margin = np.array([[point[key] for point in points] for key in keys], float)
        if name in _COLORS:
            axes.plot(x, y, "o-", color=_COLORS[name], label=name, markersize=4)
            axes.fill_between(x, y - margin, y + margin, color=_COLORS[name], alpha=0.1, lw=0)
        else:
            axes.axhline(y[0], color="black", ls="--", lw=1, label=f"{name} ({x[0]:,.0f} queries)")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.legend(frameon=False, loc="lower right", ncols=2)
    return figure
