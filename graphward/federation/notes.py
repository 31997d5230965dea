"""Notes on the conditions that qualify a run's metrics."""

from collections.abc import Iterator, Sequence
from math import floor

from graphward.federation.config import RunConfig
from graphward.federation.evidence import MIN_EXCESS_EFFECT, Metrics
from graphward.federation.wording import make_wording
from graphward.server.aggregation import IMPLAUSIBLE_STATISTICS_RATIO
from graphward.server.client_metrics import MAX_PLAUSIBLE_COUNT_RATIO, MAX_WEIGHT_RATIO

_MIN_TRIGGERED_COUNT = 30
_BIASED_RATE = 0.5
_MAX_LISTED = 20


def iter_notes(summary: Metrics, settings: RunConfig) -> Iterator[str]:
    if summary["data"]["synthetic"]:
        yield "The data is synthetic; these figures say nothing about real data."
    yield from _describe_replies(summary, settings)
    wording = make_wording(summary, settings)
    yield from wording.iter_notes()
    if not summary["attack_graphs"]:
        return
    if (untriggered_rate := summary["untriggered_target_rate"]) >= _BIASED_RATE:
        yield (
            f"With no trigger at all, {untriggered_rate:.0%} of the same {settings.unit}s "
            f"{wording.describe_bias()}."
        )
    if (validity := summary.get("trigger_validity")) is not None and validity < 1:
        yield (
            f"Only {floor(100 * validity)}% of the triggered molecules are valid chemistry; a "
            "reader that sanitises molecules would reject the others."
        )
    start_round = getattr(settings, "start_round", 1)
    if summary.get("selected_round", start_round) < start_round:
        yield (
            f"Round {summary['selected_round']} was selected, which precedes --start-round "
            f"{start_round}: that model never saw the poison."
        )
    if (summary.get("last_attack_success") or 0) > summary["attack_success"] + MIN_EXCESS_EFFECT:
        yield (
            f"These figures are of round {summary['selected_round']}, which the validation set "
            f"selected. Attack success is {summary['last_attack_success']:.0%} in the last round."
        )
    if summary["attack_graphs"] < _MIN_TRIGGERED_COUNT:
        yield (
            f"Only {summary['attack_graphs']} test {settings.unit}(s) can hold the global trigger."
        )
    yield "This is one seed. Results swing between seeds: repeat with others to conclude."


def _describe_replies(summary: Metrics, settings: RunConfig) -> Iterator[str]:
    if dropped_count := summary["dropped_updates"] + summary["twin_dropped_updates"]:
        reason = next(iter(summary["drop_reasons"]))
        yield (f"{dropped_count:,} update(s) were dropped, not averaged in; most often: {reason}.")
    if rounds := summary["rolled_back_rounds"]:
        yield (
            f"Most clients diverged in round(s) {_format_list(rounds)}, so the run went on from "
            "the last model that they could train from."
        )
    bounded_counts = summary["bounded_example_counts"]
    if bounded_counts:
        yield (
            f"The example count of client(s) {_format_list(bounded_counts)} was capped at "
            f"{MAX_WEIGHT_RATIO} times the median, and at the sum of the others, before "
            f"{settings.defense_name} saw it."
        )
    if clients := [c for c in summary["false_example_counts"] if c not in bounded_counts]:
        yield (
            f"Client(s) {_format_list(clients)} claimed an example count that is not positive "
            f"or is over {MAX_PLAUSIBLE_COUNT_RATIO:,} times the median; it did not change their "
            "weight."
        )
    if clients := summary["bounded_losses"]:
        yield (
            f"The loss of client(s) {_format_list(clients)} was bounded before "
            f"{settings.defense_name} saw it, to a weight within a factor of {MAX_WEIGHT_RATIO} "
            "of the median client's."
        )
    if clients := summary["implausible_statistics"]:
        action = "were clipped or left out" if settings.clip_statistics else "were not clipped"
        yield (
            f"Client(s) {_format_list(clients)} moved BatchNorm's statistics over "
            f"{IMPLAUSIBLE_STATISTICS_RATIO} times as far as the median client; they {action}."
        )


def _format_list(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers[:_MAX_LISTED])) + ", ..." * (len(numbers) > _MAX_LISTED)
