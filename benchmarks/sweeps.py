"""Run the sweeps behind a results page, and format statistics over their runs."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import graphward
from graphward.core.callbacks import Callback
from graphward.experiments.sweep.results import load_studies
from graphward.experiments.sweep.statistics import Study
from graphward.federation.result import Run
from graphward.reporting import intervals

AVERAGED_ROUND_COUNT = 10


class _PrintCallback(Callback):
    def on_message(self, text: str) -> None:
        print(text, flush=True)


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("runs"), help="finished runs are reused")
    parser.add_argument("--no-run", action="store_true", help="use only the finished runs")
    return parser


def parse_options(description: str | None) -> argparse.Namespace:
    options = build_parser(description).parse_args()
    options.out = options.out.resolve()
    return options


def run_sweep(source: str | Path, options: argparse.Namespace, **keywords: Any) -> dict[str, Study]:
    directory = options.out / Path(source).stem
    if not options.no_run:
        graphward.sweep(source, out=directory, callback=_PrintCallback(), **keywords)
    return {study.name: study for study in load_studies(directory)}


def get_metric(run: Run, name: str) -> Any:
    summary: Mapping[str, Any] = run.summary
    return summary[name]


def average_last_rounds(run: Run) -> Run:
    """Replace the summary's rates with their means over the last `AVERAGED_ROUND_COUNT` rounds.

    This reduces the variance of a study with few seeds.
    """

    def average_columns(columns: dict[str, str]) -> dict[str, float]:
        means = {
            prefix + key: fmean(rate for rate in rates[-AVERAGED_ROUND_COUNT:] if rate is not None)
            for key, column in columns.items()
            for prefix in ("", "twin_")
            if (rates := run.rounds.get(prefix + column))
        }
        if "twin_attack_success" in means:
            means["backdoor_lift"] = means["attack_success"] - means["twin_attack_success"]
        if "twin_accuracy" in means:
            means["accuracy_drop"] = means["twin_accuracy"] - means["accuracy"]
        return means

    keys = "accuracy", "attack_success", "untriggered_target_rate"
    local_triggers = [
        metrics | average_columns({"attack_success": f"local_{index}_success"})
        for index, metrics in enumerate(run.summary["local_triggers"])
    ]
    means = average_columns({key: key for key in keys})
    summary: Any = run.summary | means | {"local_triggers": local_triggers}
    return replace(run, summary=summary)


def run_averaged_sweep(
    source: str | Path, options: argparse.Namespace, **keywords: Any
) -> dict[str, Study]:
    studies = run_sweep(source, options, **keywords)
    for cell in (cell for study in studies.values() for cell in study.cells):
        cell.runs[:] = map(average_last_rounds, cell.runs)
    return studies


def select_runs(*studies: Study, **settings: Any) -> list[Run]:
    """Return the runs whose settings have the values in `settings`."""
    return [
        run
        for study in studies
        for cell in study.cells
        for run in cell.runs
        if all(getattr(run.settings, name) == value for name, value in settings.items())
    ]


def format_mean(values: Iterable[float | None], *, digits: int = 2) -> str:
    """Return the mean of one value for each seed, with the margin of its 95% t interval."""
    return intervals.format_mean(values, lambda value: f"{value:z.{digits}f}")


def format_metric(runs: Sequence[Run], name: str) -> str:
    seeds = [run.settings.seed for run in runs]
    if len(set(seeds)) < len(seeds):
        raise ValueError(f"An interval of {name} needs one run for each seed; these have {seeds}.")
    return format_mean(get_metric(run, name) for run in runs)
