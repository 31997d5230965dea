"""Which cells of a grid to compare, and their paired differences as one corrected family."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from graphward.reporting.intervals import PairedDifference, compare_paired
from graphward.reporting.metrics import has_units

CONTROL_AXIS = "control"


@dataclass(frozen=True)
class CellValues:
    axes: Mapping[str, Any]
    """None for an axis that does not apply to the cell."""
    metrics: Mapping[str, Mapping[int, float]]
    """The measured values of each metric, by seed."""
    example_count: int
    """The fewest test inputs behind any of its rates."""


class Contrast(NamedTuple):
    """One planned difference: `metric` of `cell` minus `baseline_metric` of `baseline_cell`."""

    axis: str
    value: Any
    baseline: Any
    metric: str
    baseline_metric: str
    cell: CellValues
    baseline_cell: CellValues

    @property
    def context(self) -> dict[str, Any]:
        """The other axes, which both cells share or which apply to only one of them."""
        axes = dict(self.baseline_cell.axes)
        axes |= {name: value for name, value in self.cell.axes.items() if value is not None}
        return {name: value for name, value in axes.items() if name != self.axis}

    def compute_difference(self, comparison_count: int) -> PairedDifference | None:
        example_count = min(self.cell.example_count, self.baseline_cell.example_count)
        return compare_paired(
            self.cell.metrics[self.metric],
            self.baseline_cell.metrics[self.baseline_metric],
            comparison_count,
            min_deviation=0 if has_units(self.metric) else 1 / max(1, example_count),
        )


class Comparison(NamedTuple):
    contrast: Contrast
    difference: PairedDifference
    comparison_count: int

    def to_json(self) -> dict[str, Any]:
        contrast, difference = self.contrast, self.difference
        return {
            "given": contrast.context,
            "axis": contrast.axis,
            "value": contrast.value,
            "baseline": contrast.baseline,
            "metric": contrast.metric,
            "difference": difference.mean,
            "low": difference.low,
            "high": difference.high,
            "seeds": difference.seeds,
            "comparison_count": self.comparison_count,
            "settled": bool(difference.sign),
        }


def plan_axis_contrasts(
    cells: Sequence[CellValues], axis: str, metric: str, baseline: Any = None
) -> Iterator[Contrast]:
    """Compare each value of `axis` with `baseline`, with the other axes fixed.

    The default baseline is "none" or False if the axis has it, and otherwise its first value.
    """
    cells = [cell for cell in cells if metric in cell.metrics and cell.axes.get(axis) is not None]
    values = [cell.axes[axis] for cell in cells]
    if baseline is None:
        baseline = min(values, key=lambda v: not (v == "none" or v is False), default=None)
    baseline_groups = defaultdict[frozenset[str], list[CellValues]](list)
    for cell in cells:
        if cell.axes[axis] == baseline:
            baseline_groups[_get_applicable_axes(cell) - {axis}].append(cell)

    @cache
    def index_baselines(group: frozenset[str], names: frozenset[str]) -> dict[Any, Any]:
        index = defaultdict(list)
        for cell in baseline_groups[group]:
            index[_select_axes(cell, names)].append(cell)
        return index

    for cell in cells:
        for group in baseline_groups if cell.axes[axis] != baseline else ():
            names = group & _get_applicable_axes(cell)
            for other in index_baselines(group, names)[_select_axes(cell, names)]:
                yield Contrast(axis, cell.axes[axis], baseline, metric, metric, cell, other)


def _get_applicable_axes(cell: CellValues) -> frozenset[str]:
    return frozenset(name for name, value in cell.axes.items() if value is not None)


def _select_axes(cell: CellValues, names: frozenset[str]) -> tuple[Any, ...]:
    return tuple(cell.axes[name] for name in sorted(names))


def plan_control_contrasts(
    cells: Sequence[CellValues], control: str, metric: str
) -> Iterator[Contrast]:
    """Compare each cell's `metric` with its own CONTROL_METRIC, such as twin_accuracy."""
    for cell in cells:
        if {metric, control_metric := f"{control}_{metric}"} <= cell.metrics.keys():
            yield Contrast(CONTROL_AXIS, "run", control, metric, control_metric, cell, cell)


def compute_comparisons(contrasts: Iterable[Contrast]) -> list[Comparison]:
    """Return the contrasts that share a seed, corrected for the number that have an interval."""
    pairs = [(entry, result) for entry in contrasts if (result := entry.compute_difference(1))]
    comparison_count = max(1, sum(result.low is not None for _, result in pairs))
    return [
        Comparison(contrast, corrected, comparison_count)
        for contrast, _ in pairs
        if (corrected := contrast.compute_difference(comparison_count))
    ]
