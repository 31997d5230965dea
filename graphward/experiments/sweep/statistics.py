"""A sweep's statistics over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from graphward.federation.evidence import get_objective, has_learned
from graphward.federation.result import Run
from graphward.federation.verdict import summarize_verdicts
from graphward.reporting.comparisons import (
    CellValues,
    Comparison,
    compute_comparisons,
    plan_axis_contrasts,
    plan_control_contrasts,
)
from graphward.reporting.intervals import SeedStatistics

_CLASS_METRICS = ("accuracy", "twin_accuracy", "accuracy_drop", "balanced_accuracy")
_SUMMARY_METRICS = (
    "attack_success",
    "twin_attack_success",
    "backdoor_lift",
    "attacker_weight",
    "attack_graphs",
    "seconds_per_round",
)
_OPTIONAL_METRICS = (
    "performance_drop",
    "mean_shift",
    "twin_mean_shift",
    "trigger_validity",
    "selected_round",
    "twin_selected_round",
)
CORRELATED_METRICS = ("attack_success", "backdoor_lift", "trigger_effect")
_DATA_AXES = {"data", "label", "task", "objective"}  # their cells share no test set


def extract_metrics(run: Run) -> dict[str, float | None]:
    summary: Mapping[str, Any] = run.summary
    objective = get_objective(summary)
    column_metrics = [prefix + name for name in objective.metric_names for prefix in ("", "twin_")]
    names = [*(column_metrics if "tasks" in summary else _CLASS_METRICS), *_SUMMARY_METRICS]
    optional_names = (*_OPTIONAL_METRICS, f"validation_{objective.primary_metric}")
    result = {name: summary.get(name) for name in names}
    result |= {name: summary[name] for name in optional_names if name in summary}
    if baseline := summary.get("local_baseline"):
        result[f"alone_{objective.primary_metric}"] = baseline["mean"][objective.primary_metric]
        result["federation_gain"] = baseline["mean"]["gain"]
    if lifetime := summary.get("lifetime"):
        # A mean over only the seeds whose backdoor halved would be biased low.
        is_censored = lifetime["status"] == "censored"
        result["backdoor_lifetime"] = rounds = summary["backdoor_lifetime"]
        result["restricted_lifetime"] = lifetime["observed_rounds"] if is_censored else rounds
    if hardening := summary.get("hardening"):
        before = summary["before_hardening"]
        for name in (objective.primary_metric, "attack_success", "trigger_effect"):
            result[f"unhardened_{name}"] = before[name]
        result["hardening_cost"] = hardening["performance_cost"]
        result["hardening_seconds"] = hardening["seconds"]
    for prefix in ("", "twin_"):
        # From its two terms, which summaries of every release have.
        success = result[f"{prefix}attack_success"]
        rate = summary[f"{prefix}untriggered_target_rate"]
        result[f"{prefix}trigger_effect"] = None if success is None else success - rate
    for name, key in (("local_success", "attack_success"), ("local_lift", "backdoor_lift")):
        values = [t[key] for t in summary["local_triggers"] if t[key] is not None]
        result[name] = fmean(values) if values else None
    return result


@dataclass(frozen=True)
class Cell:
    axes: dict[str, Any]
    """The settings that vary in its study, and always the attack and the defense."""
    runs: list[Run]
    missing_runs: list[str] = field(default_factory=list)
    """The names of its failed and unfinished runs."""
    anchor: str = ""

    def collect_metrics(self) -> dict[str, dict[int, float]]:
        """Return each metric's measured values, by seed."""
        metrics: dict[str, dict[int, float]] = {}
        for run in self.runs:
            for name, value in extract_metrics(run).items():
                metrics.setdefault(name, {}).update(
                    {} if value is None else {run.settings.seed: value}
                )
        return metrics

    def get_values(self, metric: str) -> dict[int, float]:
        values = {run.settings.seed: extract_metrics(run).get(metric) for run in self.runs}
        return {seed: value for seed, value in values.items() if value is not None}

    def compute_statistics(self, metric: str) -> SeedStatistics | None:
        return SeedStatistics.from_values(self.get_values(metric).values())

    def to_values(self) -> CellValues:
        counts = (r.summary["attack_graphs"] or r.rounds["test_graphs"][0] or 0 for r in self.runs)
        metrics = {name: values for name, values in self.collect_metrics().items() if values}
        return CellValues(self.axes, metrics, int(min(counts)))

    @property
    def is_mostly_unlearned(self) -> bool:
        summaries = [run.summary for run in self.runs if "verdict_code" in run.summary]
        return 2 * sum(not has_learned(summary) for summary in summaries) > len(summaries)

    @property
    def primary_metric(self) -> str:
        return get_objective(self.runs[0].summary).primary_metric

    def summarize_verdicts(self) -> dict[str, Any]:
        return summarize_verdicts([run.summary for run in self.runs])

    def to_json(self) -> dict[str, Any]:
        statistics = {
            k: SeedStatistics.from_values(v.values()) for k, v in self.collect_metrics().items()
        }
        metrics = {name: entry and entry._asdict() for name, entry in statistics.items()}
        runs = {"seeds": len(self.runs), "runs": [run.path.name for run in self.runs]}
        return {"axes": self.axes, **runs, **self.summarize_verdicts(), **metrics}


@dataclass(frozen=True)
class Study:
    name: str
    cells: list[Cell]
    inapplicable_cells: Sequence[Mapping[str, Any]] = ()
    """The "axes" and "reason" of each cell that its defense cannot be used in."""
    empty_cells: Sequence[Cell] = ()
    """The cells that have no finished run."""

    @property
    def all_cells(self) -> list[Cell]:
        return [*self.cells, *self.empty_cells]

    def compare_cells(
        self, metrics: Sequence[str] = (), axis: str | None = None, baseline: Any = None
    ) -> list[Comparison]:
        """Return one corrected family: along `axis`, or along every axis and with the controls.

        `metrics` default to the trigger effect and the primary metric.
        """
        cells, all_axes = [cell.to_values() for cell in self.cells], self.cells[0].axes
        twin_metrics = metrics or ["trigger_effect"]
        metrics = metrics or [*twin_metrics, *dict.fromkeys(c.primary_metric for c in self.cells)]
        controls = [("twin", metric) for metric in twin_metrics]
        controls += [("unhardened", metric) for metric in metrics if "harden" not in all_axes]
        axes = [axis] if axis else [name for name in all_axes if name not in _DATA_AXES]
        plans = [plan_control_contrasts(cells, *control) for control in controls if not axis]
        plans += [plan_axis_contrasts(cells, name, m, baseline) for name in axes for m in metrics]
        return compute_comparisons(contrast for plan in plans for contrast in plan)

    def group_cells(self, *names: str) -> dict[tuple[tuple[str, Any], ...], list[Cell]]:
        groups: dict[tuple[tuple[str, Any], ...], list[Cell]] = {}
        for cell in self.cells:
            others = tuple(item for item in cell.axes.items() if item[0] not in names)
            groups.setdefault(others, []).append(cell)
        return groups

    def compute_correlations(self) -> list[dict[str, Any]]:
        """Return Pearson's r over runs, along each numeric axis that has three values or more."""
        result = []
        for axis in self.cells[0].axes:
            for others, cells in self.group_cells(axis).items():
                if len(cells) > 2 and all(type(c.axes[axis]) in (int, float) for c in cells):
                    r = {m: _compute_correlation(cells, axis, m) for m in CORRELATED_METRICS}
                    result.append({"axis": axis, "given": dict(others), **r})
        return result

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "cells": [cell.to_json() for cell in self.cells],
            "not_applicable": self.inapplicable_cells,
            "comparisons": [entry.to_json() for entry in self.compare_cells()],
            "correlations": self.compute_correlations(),
        }


def _compute_correlation(cells: list[Cell], axis: str, metric: str) -> float | None:
    pairs = [(cell.axes[axis], extract_metrics(run)[metric]) for cell in cells for run in cell.runs]
    values = np.array([pair for pair in pairs if pair[1] is not None]).reshape(-1, 2)
    if len(values) < 3 or not np.ptp(values, axis=0).all():
        return None
    return float(np.corrcoef(values.T)[0, 1])
