"""The reproduction's statistics, as one value for each seed.

Runs with the same seed share their random streams, so they are averaged and never counted as
independent. Each statistic takes a key prefix: "" for the attacked model, or "twin_" for its twin.
"""

import csv
from collections.abc import Callable, Sequence
from itertools import groupby
from math import nan
from statistics import correlation, fmean

from benchmarks.sweeps import AVERAGED_ROUND_COUNT, get_metric
from graphward.federation.result import Run

type Metric = Callable[[Run, str], float]
type Sampler = Callable[[str], dict[int, float]]
"""Maps a key prefix to the value of each seed."""


def get_success(run: Run, prefix: str) -> float:
    return get_metric(run, f"{prefix}attack_success")


def get_accuracy(run: Run, prefix: str) -> float:
    return get_metric(run, f"{prefix}accuracy")


def get_clean_run_accuracy(run: Run, prefix: str) -> float:
    """Return the accuracy of a run without an attack, which has no twin."""
    return nan if prefix else get_accuracy(run, "")


def get_attacker_weight(run: Run, prefix: str) -> float:
    return get_metric(run, f"{prefix}attacker_weight")


def get_lift(run: Run, prefix: str) -> float:
    return nan if prefix else get_metric(run, "backdoor_lift")


def list_local_successes(run: Run, prefix: str) -> list[float]:
    return [trigger[f"{prefix}attack_success"] for trigger in get_metric(run, "local_triggers")]


def compute_local_gap(run: Run, prefix: str) -> float:
    """Return the local triggers' mean success minus the global trigger's."""
    return fmean(list_local_successes(run, prefix)) - get_success(run, prefix)


def compute_global_gap(run: Run, prefix: str) -> float:
    """Return the global trigger's success minus the best local trigger's."""
    return get_success(run, prefix) - max(list_local_successes(run, prefix))


def compute_attacker_local_gap(run: Run, prefix: str) -> float:
    """Return `compute_local_gap` for the local model of client 0, the attacker."""
    with (run.path / "clients.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["client"] == "0"]
    return fmean(
        float(row[f"{prefix}local_{index}_success"]) - float(row[f"{prefix}attack_success"])
        for row in rows[-AVERAGED_ROUND_COUNT:]
        for index in range(run.settings.local_triggers)
    )


def group_by_seed(runs: Sequence[Run]) -> dict[int, list[Run]]:
    def get_seed(run: Run) -> int:
        return run.settings.seed

    return {seed: list(group) for seed, group in groupby(sorted(runs, key=get_seed), get_seed)}


def make_mean_sampler(runs: Sequence[Run], metric: Metric) -> Sampler:
    """Average `metric` over the runs of each seed."""
    groups = group_by_seed(runs)
    return lambda prefix: {
        seed: fmean(metric(run, prefix) for run in group) for seed, group in groups.items()
    }


def make_correlation_sampler(runs: Sequence[Run]) -> Sampler:
    """Compute each seed's Pearson's r of trigger count and success; 0 if success is constant."""

    def compute_correlation(group: list[Run], prefix: str) -> float:
        counts = [run.settings.local_triggers for run in group]
        successes = [get_success(run, prefix) for run in group]
        return correlation(counts, successes) if len(set(successes)) > 1 else 0.0

    groups = group_by_seed(runs)
    return lambda prefix: {seed: compute_correlation(g, prefix) for seed, g in groups.items()}


def make_difference_sampler(minuend: Sampler, subtrahend: Sampler) -> Sampler:
    """Subtract two samplers, paired by seed."""

    def subtract_samples(prefix: str) -> dict[int, float]:
        baseline = subtrahend(prefix)
        return {seed: value - baseline[seed] for seed, value in minuend(prefix).items()}

    return subtract_samples


def make_change_sampler(after: Sequence[Run], before: Sequence[Run], metric: Metric) -> Sampler:
    return make_difference_sampler(*(make_mean_sampler(runs, metric) for runs in (after, before)))
