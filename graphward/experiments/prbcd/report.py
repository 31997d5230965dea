"""The result of `graphward prbcd`: its report and its terminal output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from graphward.core.errors import GraphwardError
from graphward.core.results import Output, Result, Table
from graphward.defenses.preprocessing.registry import EDGE_FILTERS
from graphward.experiments.prbcd.summary import GRAPH_NAMES
from graphward.io.flips import apply_flips
from graphward.reporting.intervals import describe_margin, format_mean
from graphward.reporting.page import encode_figure, render_page
from graphward.reporting.plots import ATTACKED_COLOR, TWIN_COLOR, style_axes

_METHOD_NAMES = {"projected": "PR-BCD", "greedy": "GR-BCD"}
_COLORS = {"clean": TWIN_COLOR, "random": "#8a94a3", "attacked": ATTACKED_COLOR}


@dataclass(frozen=True)
class PrbcdResult(Result):
    flips: dict[int, np.ndarray] = field(repr=False, compare=False)
    """By seed, the flipped pairs of node ids, shaped (flips, 2)."""
    source: Any = field(repr=False, compare=False)

    def perturbed(self, seed: int | None = None) -> Any:
        """Return a copy of the graph with one seed's flips.

        A DGL, PyG or SciPy graph keeps its type; any other is returned as a NodeGraph.

        Args:
            seed: One of the run's seeds; by default the first.

        Raises:
            GraphwardError: `seed` is not a seed of this run.
        """
        if (seed := min(self.flips) if seed is None else seed) not in self.flips:
            raise GraphwardError(f"seed must be one of {[*self.flips]}, not {seed!r}.")
        return apply_flips(self.source, self.flips[seed], np.zeros((0, 2), np.int64))

    def format_output(self) -> Output:
        lines = [describe_margin(self.summary["seeds"]), self._format_verdict()]
        return self.build_output(self._format_table(), lines=lines, files={"flips": "flips.csv"})

    def render_report(self) -> str:
        summary = self.summary
        return render_page(
            __name__,
            "prbcd.html",
            title=f"{_METHOD_NAMES[summary['method']]} on {summary['data']['name']}",
            rows=self._format_table(),
            verdict=self._format_verdict(),
            caption=describe_margin(summary["seeds"]),
            summary=summary,
            degrees=encode_figure(_plot_degree_groups(summary["by_degree"])),
        )

    def _format_victim(self, defense: str) -> str:
        entry = EDGE_FILTERS.get(defense)
        return self.summary["victim"] + (f" + {entry.display_name}" if entry else "")

    def _format_table(self) -> Table:
        rows = [["Test accuracy", *GRAPH_NAMES.values()]]
        for check in self.summary["checks"]:
            values = (check[f"{name}_accuracy_by_seed"] for name in GRAPH_NAMES)
            cells = (format_mean(accuracies, "{:.3f}".format) for accuracies in values)
            rows.append([self._format_victim(check["defense"]), *cells])
        return rows

    def _format_verdict(self) -> str:
        summary = self.summary
        return (
            f"After {summary['evaluate']} with at most {summary['flip_budget']:,} edge flips "
            f"({100 * summary['budget']:g}% of the edges), the test accuracy of "
            f"{self._format_victim(summary['defense'])} goes from {summary['clean_accuracy']:.1%} "
            f"to {summary['attacked_accuracy']:.1%}. As many random flips leave "
            f"{summary['random_accuracy']:.1%}."
        ) + (" The graph is synthetic." if summary["data"]["synthetic"] else "")


def _plot_degree_groups(groups: Sequence[Mapping[str, Any]]) -> Figure:
    figure = Figure(figsize=(10, 3.6))
    axes, positions = figure.add_axes((0.05, 0.2, 0.94, 0.7)), np.arange(len(groups))
    for offset, (name, color) in enumerate(_COLORS.items(), -1):
        heights = [group[name] for group in groups]
        axes.bar(positions + 0.27 * offset, heights, 0.25, color=color, label=GRAPH_NAMES[name])
    ranges = (sorted({group["min_degree"], group["max_degree"]}) for group in groups)
    labels = [
        f"{' to '.join(map(str, bounds))}\n(n = {group['nodes']:,})"
        for bounds, group in zip(ranges, groups, strict=True)
    ]
    axes.set_xticks(positions, labels)
    axes.set_xlabel("Degree in the clean graph")
    style_axes(axes, "Test accuracy")
    figure.legend(frameon=False, loc="upper right", ncols=3)
    return figure
