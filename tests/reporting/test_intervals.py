"""Intervals over seeds: agreement with SciPy, coverage, and missing seeds."""

import numpy as np
import pytest
from scipy import stats

from graphward.reporting.intervals import (
    SeedStatistics,
    compare_paired,
    describe_comparisons,
    describe_margin,
    format_mean,
)


@pytest.mark.parametrize("seed_count", [2, 3, 10])
def test_intervals_equal_scipy(seed_count):
    first, second = np.random.default_rng(seed_count).normal(size=(2, seed_count))
    statistics = SeedStatistics.from_values(first)
    expected = stats.ttest_1samp(first, 0).confidence_interval(0.95)
    assert statistics.mean + statistics.margin == pytest.approx(expected.high)
    difference = compare_paired(dict(enumerate(first)), dict(enumerate(second)), 7)
    expected = stats.ttest_rel(first, second).confidence_interval(1 - 0.05 / 7)
    assert (difference.low, difference.high) == pytest.approx(tuple(expected))


def test_corrected_intervals_hold_together_and_uncorrected_ones_do_not():
    rng, trial_count, comparison_count, seed_count = np.random.default_rng(0), 400, 10, 5
    true_differences = np.linspace(-1, 1, comparison_count)
    covered_counts = {comparison_count: 0, 1: 0}
    for _ in range(trial_count):
        seed_effects = rng.normal(0, 10, seed_count)
        baseline, *cells = seed_effects + rng.normal(size=(1 + comparison_count, seed_count))
        for family_size in covered_counts:
            differences = (
                compare_paired(
                    dict(enumerate(cell + shift)), dict(enumerate(baseline)), family_size
                )
                for cell, shift in zip(cells, true_differences, strict=True)
            )
            covered_counts[family_size] += all(
                difference.low <= shift <= difference.high
                for difference, shift in zip(differences, true_differences, strict=True)
            )
    # 0.93 is 0.95 minus two standard errors of 400 trials.
    assert covered_counts[comparison_count] / trial_count >= 0.93
    assert covered_counts[1] / trial_count < 0.8


def test_pairing_uses_seed_keys_and_skips_missing_values():
    values = {3: 30.6, 0: 0.4, 1: 10.5, 2: None, 4: float("nan"), 5: 1.0}
    difference = compare_paired(values, {0: 0, 1: 10, 2: 20, 3: 30, 4: 40, 6: 60})
    assert (difference.seeds, difference.sign) == (3, 1)
    assert difference.format_interval() == "+0.50 [+0.25, +0.75]"
    assert compare_paired({0: 1}, {0: 0}) == (1, None, None, 1)
    assert compare_paired({0: 1}, {0: 0}).sign == 0
    assert compare_paired({0: 1}, {1: 0}) is None


def test_min_deviation_keeps_a_chance_tie_from_settling_a_comparison():
    baseline = {0: 0.0, 1: 0.0}
    assert compare_paired({0: 0.025, 1: 0.025}, baseline, min_deviation=0.025).sign == 0
    assert compare_paired({0: -1.0, 1: -1.0}, baseline, min_deviation=0.025).sign == -1


def test_captions_state_the_seed_count():
    assert format_mean([0.4, 0.5, None, 0.6]) == "0.50 ± 0.25"
    assert (format_mean([0.4]), format_mean([None])) == ("0.40", "")
    assert describe_margin(10, 8).endswith("95% t interval over 8 to 10 seeds.")
    assert "±" not in describe_margin(1)
    assert "5 seeds" in describe_comparisons(6, 5)
    assert "corrected for 6 comparisons" in describe_comparisons(6, 5)
