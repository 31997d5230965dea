"""The demo: no attack, and DBA with and without defenses, on synthetic data over several seeds."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, TypedDict

from graphward.core.callbacks import Callback
from graphward.core.results import Output, Result, Table, create_run_directory
from graphward.core.storage import require_empty_directory
from graphward.data import synthetic
from graphward.defenses.registry import DEMO_DEFENSES, get_defense_name
from graphward.experiments.simulation.run import simulate
from graphward.federation.report_tables import format_verdict
from graphward.federation.result import Run
from graphward.federation.verdict import summarize_verdicts
from graphward.reporting.intervals import describe_margin, format_mean
from graphward.reporting.page import encode_figure, render_page
from graphward.reporting.plots import plot_seed_comparison

SETTINGS: dict[str, Any] = {
    "data": synthetic.NAME,
    "target_class": "active",
    "width": 32,
    "depth": 2,
    "rounds": 25,
    "batch_size": 80,
    "learning_rate": 0.01,
    "trigger_size": 6,
}
_COLUMNS = {
    "accuracy": "Accuracy",
    "attack_success": "Attack success",
    "backdoor_lift": "Lift",
    "trigger_effect": "Trigger effect",
    "twin_trigger_effect": "Twin's effect",
}


class DemoSummary(TypedDict):
    synthetic: bool
    seeds: int
    rows: list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class DemoResult(Result[DemoSummary]):
    runs: dict[str, list[Run]]

    def render_report(self) -> str:
        attacked_rows = [row for row in self.summary["rows"] if row["name"] in self.runs]
        return render_page(
            __name__,
            "comparison.html",
            title="Demo: a distributed backdoor on synthetic data",
            rows=self._tabulate(),
            dots=encode_figure(plot_seed_comparison(attacked_rows)),
            caption=describe_margin(self.summary["seeds"]),
            runs=self.runs,
        )

    def format_output(self) -> Output:
        lines = [
            describe_margin(self.summary["seeds"]),
            "Synthetic data, 2 of 5 clients attacking.",
            "Lift is attack success minus that on a clean twin with the same seed and defence.",
            "Trigger effect is attack success minus the target rate with no trigger.",
        ]
        return self.build_output(self._tabulate(), lines=lines)

    def _tabulate(self) -> Table:
        table = [["", *_COLUMNS.values(), "Verdict"]]
        for row in self.summary["rows"]:
            texts = (format_mean(row[name]["values"]) if name in row else "" for name in _COLUMNS)
            cells = [text.replace(" ", "") for text in texts]  # to fit 80 columns
            table.append([row["name"], *cells, format_verdict(row)])
        return table


class _CombinedProgress(Callback):
    """Reports the rounds of all federations as one loop named "all"."""

    def __init__(self, callback: Callback, round_count: int) -> None:
        self._callback, self._round_count, self._counter = callback, round_count, count(1)

    def on_message(self, text: str) -> None:
        self._callback.on_message(text)

    def on_progress(self, *_: Any, **__: Any) -> None:
        self._callback.on_progress("all", next(self._counter), self._round_count, {})


def run_demo(out: str | None, seed_count: int, callback: Callback) -> DemoResult:
    directory = Path(out).expanduser() if out else create_run_directory("demo")
    require_empty_directory(directory)
    round_count = 2 * len(DEMO_DEFENSES) * seed_count * SETTINGS["rounds"]
    options = SETTINGS | {"callback": _CombinedProgress(callback, round_count)}
    runs = {
        f"DBA, {get_defense_name(defense)}": [
            simulate(**options, defense=defense, seed=seed, out=directory / f"{defense}-seed{seed}")
            for seed in range(seed_count)
        ]
        for defense in DEMO_DEFENSES
    }
    # The twins of the undefended runs give the row with no attack.
    undefended_runs = next(iter(runs.values()))
    clean_metrics = ("accuracy", "attack_success", "trigger_effect")
    clean = {name: _compute_statistics(undefended_runs, f"twin_{name}") for name in clean_metrics}
    rows: list[dict[str, Any]] = [{"name": "No attack", **clean}]
    for name, group in runs.items():
        metrics = (*_COLUMNS, "twin_attack_success", "attacker_weight")
        statistics = {metric: _compute_statistics(group, metric) for metric in metrics}
        rows.append({"name": name, **statistics, **summarize_verdicts([r.summary for r in group])})
    summary = DemoSummary(synthetic=True, seeds=seed_count, rows=rows)
    return DemoResult(path=directory, summary=summary, runs=runs).save()


def _compute_statistics(runs: list[Run], metric: str) -> dict[str, Any]:
    values: list[Any] = [run.summary.get(metric) for run in runs]
    return {"mean": fmean(values), "deviation": stdev(values), "values": values}
