"""The statistics and the decision rule of the paper's reproduction."""

from math import inf
from types import SimpleNamespace
from typing import Any

import pytest

from benchmarks import reproduction_samples as samples
from benchmarks.reproduction_findings import (
    Finding,
    Verdict,
    describe_saturated_attack,
    describe_weak_attack,
)

# Mean 0.3 and deviation 0.2108: the 95% margin is 0.151, and 0.267 for 16 comparisons.
VALUES = [0.1, 0.5] * 5


def make_finding(values: list[float], **fields: Any) -> Finding:
    return Finding("claim", lambda _: dict(enumerate(values)), **fields)


def make_run(seed: int, success: float, twin_success: float = 0.0, trigger_count: int = 2) -> Any:
    return SimpleNamespace(
        settings=SimpleNamespace(seed=seed, attack="cba", local_triggers=trigger_count),
        summary={
            "attack_success": success,
            "twin_attack_success": twin_success,
            "backdoor_lift": success - twin_success,
        },
    )


@pytest.mark.parametrize(
    ("low", "high", "expected", "expected_corrected"),
    [
        (0, inf, Verdict.HOLDS, Verdict.HOLDS),
        (0.1, inf, Verdict.HOLDS, Verdict.UNSETTLED),
        (0.2, inf, Verdict.UNSETTLED, Verdict.UNSETTLED),
        (0.5, inf, Verdict.REFUTED, Verdict.UNSETTLED),
        (-inf, 0, Verdict.REFUTED, Verdict.REFUTED),
        (0.1, 0.4, Verdict.UNSETTLED, Verdict.UNSETTLED),
    ],
)
def test_verdict_requires_the_whole_interval(
    low: float, high: float, expected: Verdict, expected_corrected: Verdict
) -> None:
    finding = make_finding(VALUES, low=low, high=high)
    assert finding.compute_interval() == pytest.approx((0.149, 0.451), abs=1e-3)
    assert (finding.compute_verdict(), finding.compute_verdict(16)) == (
        expected,
        expected_corrected,
    )


@pytest.mark.parametrize("values", [[0.2 + 1e-9] * 10, [0.2 - 1e-9] * 10, [0.9], []])
def test_rounding_error_or_one_seed_is_unsettled(values: list[float]) -> None:
    assert make_finding(values, low=0.2).compute_verdict() is Verdict.UNSETTLED


def test_unmet_precondition_is_unsettled() -> None:
    weak_runs, strong_runs = [make_run(0, 0.9, twin_success=0.6)], [make_run(0, 0.99)]
    assert describe_weak_attack(strong_runs) == describe_saturated_attack(weak_runs) == ""
    for reason in (describe_weak_attack(weak_runs), describe_saturated_attack(strong_runs)):
        finding = make_finding(VALUES, low=0, unmet_precondition=reason)
        assert finding.compute_verdict() is Verdict.UNSETTLED


def test_change_averages_within_a_seed_and_pairs_by_seed() -> None:
    after = [make_run(0, 0.2), make_run(1, 0.9), make_run(0, 0.4), make_run(1, 0.7)]
    before = [make_run(1, 0.5, twin_success=0.1), make_run(0, 0.1)]
    sampler = samples.make_change_sampler(after, before, samples.get_success)
    assert sampler("") == pytest.approx({0: 0.2, 1: 0.3})
    assert sampler("twin_") == pytest.approx({0: 0, 1: -0.1})


def test_correlation_is_zero_for_constant_success() -> None:
    runs = [make_run(0, 1 - count / 20, trigger_count=count) for count in (5, 10, 15)]
    sampler = samples.make_correlation_sampler(runs)
    assert (sampler(""), sampler("twin_")) == (pytest.approx({0: -1}), {0: 0})
