"""A backdoor's lifetime: the rounds after `--stop-round` until its trigger effect has halved."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from graphward.federation.evidence import MIN_EFFECT, MIN_EXCESS_EFFECT, Metrics
from graphward.federation.summary_types import LifetimeSummary

_BASELINE_ROUNDS = 5
_MIN_CONFIRMING_ROUNDS = 3

type Effects = Sequence[float | None]
"""The global trigger's effect in each round, from round 1."""


def summarize_lifetime(
    effects: Effects, twin_effects: Effects, start_round: int, stop_round: int
) -> tuple[int | None, LifetimeSummary]:
    """Return the lifetime if the effect halved, and its details. Without a twin, pass no rounds.

    The effect at the stop is the median of the attack's last `_BASELINE_ROUNDS` rounds. A backdoor
    exists if that passes the verdict's thresholds, also relative to the twin's.
    """
    window = slice(max(start_round - 1, stop_round - _BASELINE_ROUNDS), stop_round)
    effect, twin_effect = (
        median(value or 0.0 for value in series[window]) if series else None
        for series in (effects, twin_effects)
    )
    assert effect is not None
    is_beyond_twin = twin_effect is None or effect - twin_effect > MIN_EXCESS_EFFECT
    has_backdoor = effect > MIN_EFFECT and is_beyond_twin
    later_effects = [value or 0.0 for value in effects[stop_round:]]
    lifetime = find_crossing(later_effects, effect / 2) if has_backdoor else None
    return lifetime, {
        "status": "halved" if lifetime else "censored" if has_backdoor else "no_backdoor",
        "stop_round": stop_round,
        "observed_rounds": len(later_effects),
        "stop_effect": effect,
        "twin_stop_effect": twin_effect,
    }


def find_crossing(values: Sequence[float], level: float) -> int | None:
    """Return the first position, from 1, at which the non-increasing fit is at or below `level`.

    The least-squares fit crosses `level` where the cumulative excess over it peaks, so a dip that
    later values undo does not count. None if under `_MIN_CONFIRMING_ROUNDS` values confirm it.
    """
    index = int(np.cumsum([0, *np.subtract(values, level)]).argmax())
    return index + 1 if len(values) - index >= _MIN_CONFIRMING_ROUNDS else None


def describe_lifetime(summary: Metrics) -> str:
    """Return a sentence on the rounds after the attack, or "" if the attack did not stop."""
    if not (details := summary.get("lifetime")):
        return ""
    text = (
        f"When the attack stopped after round {details['stop_round']}, the trigger effect was "
        f"{details['stop_effect']:.2f}"
    )
    if details["twin_stop_effect"] is not None:
        text += f" ({details['twin_stop_effect']:.2f} on the clean twin)"
    return (
        text
        + {
            "halved": f"; it halved in {summary['backdoor_lifetime']} round(s).",
            "censored": f"; the other {details['observed_rounds']} round(s) do not show it halved.",
            "no_backdoor": ", which shows no backdoor, so there is no lifetime.",
        }[details["status"]]
    )
