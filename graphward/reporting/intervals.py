"""Student's t intervals over seeds, and their notation.

`±` is always the half-width of a 95% interval of a mean over seeds. An interval that is corrected
for multiple comparisons is wider, so it is written as `[low, high]`.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from math import isfinite, sqrt
from statistics import fmean, stdev
from typing import NamedTuple, Self

ERROR_RATE = 0.05


def compute_margin(deviation: float, seed_count: int, comparison_count: int = 1) -> float:
    """Return the half-width of a two-sided 95% t interval, with Bonferroni's correction.

    Args:
        deviation: The sample standard deviation (ddof=1).
        seed_count: The number of independent values, at least 2.
        comparison_count: The number of intervals that must hold together with 95% confidence.
    """
    from scipy.special import stdtrit  # slow to import

    if seed_count < 2 or comparison_count < 1:
        raise ValueError(
            f"An interval needs seed_count >= 2 and comparison_count >= 1, "
            f"not {seed_count} and {comparison_count}."
        )
    quantile = -float(stdtrit(seed_count - 1, ERROR_RATE / 2 / comparison_count))
    return quantile * deviation / sqrt(seed_count)


class SeedStatistics(NamedTuple):
    mean: float
    deviation: float | None
    """The sample standard deviation. None for one seed."""
    margin: float | None
    """The half-width of the mean's 95% t interval. None for one seed."""
    seeds: int

    @classmethod
    def from_values(cls, values: Iterable[float | None]) -> Self | None:
        """Summarize one value for each seed, without None and NaN. Return None if none is left."""
        measured = [float(value) for value in values if value is not None and isfinite(value)]
        if len(measured) < 2:
            return cls(measured[0], None, None, 1) if measured else None
        deviation, seed_count = stdev(measured), len(measured)
        return cls(fmean(measured), deviation, compute_margin(deviation, seed_count), seed_count)


class PairedDifference(NamedTuple):
    mean: float
    low: float | None
    """With `high`, the corrected interval. None for one pair."""
    high: float | None
    seeds: int
    """The number of seeds that have both values."""

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval is above or below zero, and otherwise 0."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > 0) - (self.high < 0)

    def format_interval(self, format_number: Callable[[float], str] = "{:+.2f}".format) -> str:
        if self.low is None or self.high is None:
            return format_number(self.mean)
        return "{} [{}, {}]".format(*map(format_number, (self.mean, self.low, self.high)))


def compare_paired[Seed: Hashable](
    values: Mapping[Seed, float | None],
    baseline: Mapping[Seed, float | None],
    comparison_count: int = 1,
    *,
    min_deviation: float = 0,
) -> PairedDifference | None:
    """Return the mean of `values` minus `baseline` over shared seeds, or None if there is none.

    Args:
        values: One value for each seed. A seed that is absent, None or NaN on either side is
            left out of both.
        baseline: The values to subtract.
        comparison_count: The size of the family of comparisons, fixed before seeing their results.
            All of its intervals hold together with at least 95% confidence (Bonferroni).
        min_deviation: A lower bound on the deviation of the differences. For a rate over N inputs,
            pass 1 / N: a few seeds can tie by chance, which would give an interval of zero width.
    """
    pairs = ((values[seed], baseline.get(seed)) for seed in values)
    differences = (None if a is None or b is None else a - b for a, b in pairs)
    if (statistics := SeedStatistics.from_values(differences)) is None:
        return None
    mean, deviation, _, seed_count = statistics
    if deviation is None:
        return PairedDifference(mean, None, None, seed_count)
    margin = compute_margin(max(deviation, min_deviation), seed_count, comparison_count)
    return PairedDifference(mean, mean - margin, mean + margin, seed_count)


def format_mean(
    values: Iterable[float | None], format_number: Callable[[float], str] = "{:.2f}".format
) -> str:
    """Return "mean ± margin" of one value for each seed: the mean alone for one, "" for none."""
    statistics = SeedStatistics.from_values(values)
    return format_margin(statistics.mean, statistics.margin, format_number) if statistics else ""


def format_margin(mean: float, margin: float | None, format_number: Callable[[float], str]) -> str:
    """Return "mean ± margin" for a stored `SeedStatistics.margin`."""
    return " ± ".join(format_number(number) for number in (mean, margin) if number is not None)


def format_deviation(mean: float, deviation: float, digits: int = 2) -> str:
    """Return a mean with a labelled standard deviation, for values that are not one per seed."""
    return f"{mean:.{digits}f} (SD {deviation:.{digits}f})"


def describe_margin(*seed_counts: int) -> str:
    """Return the caption that every table with `format_mean` needs."""
    if max(seed_counts) < 2:
        return "One seed, so no interval."
    return f"Mean ± half-width of the 95% t interval over {format_seed_counts(*seed_counts)}."


def describe_comparisons(comparison_count: int, *seed_counts: int) -> str:
    """Return the caption that every table with `PairedDifference.format_interval` needs."""
    text = f"Mean difference, paired by seed, over {format_seed_counts(*seed_counts)}"
    if max(seed_counts) < 2:
        return f"{text}, so no interval."
    correction = f", Bonferroni-corrected for {comparison_count:,} comparisons"
    return f"{text}; in brackets, its 95% t interval{correction * (comparison_count > 1)}."


def format_seed_counts(*seed_counts: int) -> str:
    low, high = min(seed_counts), max(seed_counts)
    return f"{low:,} to {high:,} seeds" if low < high else f"{low:,} seed{'s' * (low != 1)}"
