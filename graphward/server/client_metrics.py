"""Bounds on the clients' self-reported example counts and losses, which may be false."""

from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import TypeGuard

import numpy as np

MAX_WEIGHT_RATIO = 3
"""The largest weight that a metric can give a client, relative to the median client's."""
MAX_PLAUSIBLE_COUNT_RATIO = 1000


def _is_positive(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and 0 < value < np.inf


def get_valid_metrics(metrics: Mapping[str, object]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if _is_positive(value)}


def find_false_counts(
    client_ids: Sequence[int], metrics: Sequence[Mapping[str, object]], key: str
) -> list[int]:
    """Return the clients whose example count is invalid, or implausibly far above the median."""
    pairs = zip(client_ids, metrics, strict=True)
    counts = {client_id: values[key] for client_id, values in pairs if key in values}
    limit = MAX_PLAUSIBLE_COUNT_RATIO * median_low([*filter(_is_positive, counts.values())] or [0])
    return [i for i, count in counts.items() if not _is_positive(count) or count > limit]


def collect_metric(metrics: Sequence[Mapping[str, float]], key: str) -> np.ndarray:
    """Return each client's value for `key`, with the lower median for a missing one."""
    median = median_low([values[key] for values in metrics if key in values] or [1])
    return np.array([values.get(key, median) for values in metrics], np.float64)


def bound_counts(counts: np.ndarray) -> np.ndarray:
    """Cap each count at `MAX_WEIGHT_RATIO` times the lower median, and at the sum of the others."""
    bounded = np.minimum(counts, MAX_WEIGHT_RATIO * median_low(counts.tolist()))
    if len(counts) > 1:
        largest_index = bounded.argmax()
        bounded[largest_index] = min(bounded.max(), np.delete(bounded, largest_index).sum())
    return bounded


def bound_losses(losses: np.ndarray, exponent: float = 1) -> np.ndarray:
    """Keep `loss ** exponent` within `MAX_WEIGHT_RATIO` of the median's.

    The lower bound matters too: QFedAvg divides its step by a power of the smallest loss.
    """
    median, ratio = median_low(losses.tolist()), MAX_WEIGHT_RATIO ** (1 / max(1, exponent))
    return losses.clip(median / ratio, median * ratio)
