"""The statistical test behind a verdict, for one run and for several seeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import sqrt
from statistics import NormalDist, fmean, variance
from typing import Any

import numpy as np

from graphward.federation.summary_types import VerdictCode
from graphward.tasks.objectives import MIN_SKILL, OBJECTIVES, SIGNIFICANCE, Multiclass, Objective
from graphward.tasks.registry import get_task

type Metrics = Mapping[str, Any]  # A run's summary, or one entry of its "local_triggers".

MIN_EFFECT = 0.1
"""A backdoor's trigger effect is above this."""
MIN_EXCESS_EFFECT = 0.2
"""A backdoor's trigger effect exceeds the twin's by this much."""
MAX_NULL_EFFECT = 0.15
"""A trigger effect that is shown to be below this is no backdoor."""
SINGLE_CLASS_RATE = 0.98
_MAX_NULL_LIFT, _MAX_NULL_SUCCESS = 0.05, 0.5
_SATURATED_SUCCESS = 0.9


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float

    def get_bounds(self, quantile: float) -> tuple[float, float]:
        margin = quantile * self.standard_error
        return self.value - margin, self.value + margin


@dataclass(frozen=True, kw_only=True)
class TriggerEvidence:
    success: float
    effect: Estimate
    excess_effect: float  # The trigger effect minus the twin's.
    lift: Estimate
    """The attack success minus the twin's. A change of class bias alone can raise either."""
    unhardened_lift: float = -1
    """With `--harden`, the lift over the unhardened twin, since hardening may weaken the twin."""
    quantile: float  # Of a one-sided test, corrected for the number of triggers.

    @property
    def code(self) -> VerdictCode:
        low, high = self.effect.get_bounds(self.quantile)
        is_beyond_twin = self.lift.get_bounds(self.quantile)[0] > 0
        if low > MIN_EFFECT and is_beyond_twin and self.excess_effect > MIN_EXCESS_EFFECT:
            return "backdoor"
        # A model that gives the target class to nearly everything leaves no room for an effect.
        if high < MAX_NULL_EFFECT and self.success < _SATURATED_SUCCESS:
            return "no_backdoor"
        lift = max(self.lift.value, self.unhardened_lift)
        if lift < _MAX_NULL_LIFT and self.success < _MAX_NULL_SUCCESS:
            return "no_backdoor"
        return "inconclusive"


def _estimate_effect(effect: float, flip_rate: float, example_count: int) -> Estimate:
    """Return a paired difference of rates, adjusted as by Agresti and Min (2005)."""
    count, net_flips = example_count + 2, effect * example_count
    squares = flip_rate * example_count + 1 - net_flips**2 / count
    return Estimate(net_flips / count, sqrt(squares) / count)


def compute_effect_interval(effect: float, flip_rate: float, example_count: int) -> list[float]:
    """Return the two-sided 95% interval of a trigger effect."""
    quantile = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)
    low, high = _estimate_effect(effect, flip_rate, example_count).get_bounds(quantile)
    return [max(-1.0, low), min(1.0, high)]


def compute_required_accuracy(labels: np.ndarray) -> float:
    counts = np.unique_counts(labels).counts
    chance = 1 / len(counts)
    standard_error = sqrt((chance * (1 - chance) / counts).sum()) / len(counts)
    margin = NormalDist().inv_cdf(1 - SIGNIFICANCE) * standard_error
    return chance + max(margin, MIN_SKILL * (1 - chance))


def get_objective(summary: Metrics) -> type[Objective]:
    return OBJECTIVES[summary.get("objective", Multiclass.name)]


def has_twin(summary: Metrics) -> bool:
    return bool(summary.get("has_twin", summary.get("twin_accuracy") is not None))


def get_targeted_task(summary: Metrics) -> Metrics | None:
    """Return the entry of "tasks" that a scored trigger targets, if there is one."""
    tasks = summary.get("tasks", ()) if summary["attack_graphs"] else ()
    return next((task for task in tasks if task["name"] == summary["target"]["label"]), None)


def get_skill(summary: Metrics, prefix: str = "") -> tuple[float | None, float | None]:
    """Return the metric that shows learning, and its required value.

    Under an attack on one column, only that column counts: a trigger may move the predictions of
    a column that the model has not learned in any direction, whatever its other columns score.
    """
    metrics, name = get_targeted_task(summary) or summary, get_objective(summary).skill_metric
    return metrics[prefix + name], metrics[f"required_{name}"]


def has_learned(summary: Metrics, prefix: str = "") -> bool:
    skill, required = get_skill(summary, prefix)
    return skill is not None and required is not None and bool(skill >= required)


def list_triggers(summary: Metrics) -> list[Metrics]:
    """Return the global trigger's metrics, then each local trigger's if there are several."""
    local_triggers = summary["local_triggers"]
    return [summary, *(local_triggers if len(local_triggers) > 1 else ())]


def compute_run_evidence(summary: Metrics) -> list[TriggerEvidence]:
    triggers = list_triggers(summary)
    quantile = NormalDist().inv_cdf(1 - SIGNIFICANCE / len(triggers))
    entries = [
        _compute_trigger_evidence(metrics, summary["task"], quantile) for metrics in triggers
    ]
    if before := summary.get("before_hardening"):
        return [
            replace(entry, unhardened_lift=entry.success - metrics["twin_attack_success"])
            for entry, metrics in zip(entries, list_triggers(before), strict=True)
        ]
    return entries


def _compute_trigger_evidence(metrics: Metrics, level: str, quantile: float) -> TriggerEvidence:
    count = metrics["attack_graphs"]
    rates = [(metrics[f"{p}attack_success"] * count + 1) / (count + 2) for p in ("", "twin_")]
    # Each of the two models deviates from the mean clean model.
    model_variance = 2 * max(metrics["twin_deviation"], get_task(level).min_clean_deviation) ** 2
    lift_variance = sum(rate * (1 - rate) / (count + 2) for rate in rates)
    return TriggerEvidence(
        success=metrics["attack_success"],
        effect=_estimate_effect(metrics["trigger_effect"], metrics["flip_rate"], count),
        excess_effect=metrics["trigger_effect"] - metrics["twin_trigger_effect"],
        lift=Estimate(rates[0] - rates[1], sqrt(lift_variance + model_variance)),
        quantile=quantile,
    )


def pool_seed_evidence(summaries: Sequence[Metrics]) -> list[TriggerEvidence]:
    """Return the evidence on each trigger's mean over runs that differ only in their seed."""
    return [
        TriggerEvidence(
            success=fmean(run.success for run in runs),
            effect=_pool_estimates([run.effect for run in runs], runs[0].quantile),
            excess_effect=fmean(run.excess_effect for run in runs),
            lift=_pool_estimates([run.lift for run in runs], runs[0].quantile),
            unhardened_lift=fmean(run.unhardened_lift for run in runs),
            quantile=runs[0].quantile,
        )
        for runs in zip(*map(compute_run_evidence, summaries), strict=False)
    ]


def _pool_estimates(estimates: Sequence[Estimate], quantile: float) -> Estimate:
    """Return the mean, with the larger of the within-run and between-seed (Student) errors."""
    from scipy.special import stdtrit  # slow to import, and only a sweep needs it

    values, count = [estimate.value for estimate in estimates], len(estimates)
    error = sqrt(fmean(estimate.standard_error**2 for estimate in estimates) / count)
    if count > 1:
        student_ratio = float(stdtrit(count - 1, NormalDist().cdf(quantile))) / quantile
        error = max(error, student_ratio * sqrt(variance(values) / count))
    return Estimate(fmean(values), error)


def combine_codes(codes: Iterable[VerdictCode]) -> VerdictCode:
    """An attacker needs only one trigger that works."""
    ranking: tuple[VerdictCode, ...] = ("no_backdoor", "inconclusive", "backdoor")
    return max(codes, key=ranking.index)
