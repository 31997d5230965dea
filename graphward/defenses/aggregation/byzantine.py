"""Byzantine-tolerant rules, which bound the influence of a minority of the clients.

The median and the trimmed mean are from Yin, Chen, Ramchandran and Bartlett (2018), Multi-Krum from
Blanchard, El Mhamdi, Guerraoui and Stainer (2017), and the robust learning rate from Ozdayi,
Kantarcioglu and Gel (2021).
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.defenses.aggregation.updates import Aggregate, Updates, compute_squared_distances
from graphward.defenses.base import Defense, DefenseContext


@dataclass(frozen=True, kw_only=True)
class ByzantineTolerantDefense(Defense):
    """Tolerates f = `attacker_count` attackers among more than 2f + `client_margin` clients."""

    setting_names = ("tolerated",)
    client_margin: ClassVar[int] = 0
    min_attacker_count: ClassVar[int] = 1

    attacker_count: int

    @classmethod
    def get_arguments(cls, context: DefenseContext) -> dict[str, Any]:
        return {"attacker_count": count_tolerated(context.settings.tolerated, context.client_count)}

    @classmethod
    def validate_settings(cls, settings: Any, client_count: int) -> None:
        name, fraction = settings.defense, settings.tolerated
        attacker_count = count_tolerated(fraction, client_count)
        if attacker_count < cls.min_attacker_count:
            raise GraphwardError(
                f"{name} with --tolerated 0 is the plain mean; raise it, or use --defense none."
            )
        if 0 < client_count < (min_count := cls.get_min_client_count(attacker_count)):
            is_sampled = getattr(settings, "clients_per_round", None)
            hint = "Raise --clients-per-round" if is_sampled else "Add clients"
            hint += " or lower --tolerated." if attacker_count > 1 else "."
            raise GraphwardError(
                f"{name} needs at least {min_count} clients to tolerate {attacker_count} "
                f"attacker(s) (--tolerated {fraction:g}), and there are {client_count}. {hint}"
            )

    @classmethod
    def get_min_client_count(cls, attacker_count: int) -> int:
        return 2 * attacker_count + cls.client_margin + 1

    def limit_attacker_count(self, reply_count: int) -> int:
        return min(self.attacker_count, (reply_count - 1) // 2)


def count_tolerated(fraction: float, client_count: int) -> int:
    return max(int(fraction > 0), int(fraction * client_count + 1e-9))


class Median(Defense):
    display_name = "median"
    criterion = "none"
    clips_statistics = True
    update_copy_count, is_pairwise = 1, False

    def aggregate(self, updates: Updates) -> Aggregate:
        median = np.median(updates.start + updates.deltas, axis=0, overwrite_input=True)
        return Aggregate.from_unweighted_delta(median - updates.start, updates)


class TrimmedMean(ByzantineTolerantDefense):
    """The mean in each coordinate, without its f smallest and f largest values.

    With f = 1, the updates 1, 2, 4 and 100 give 3.
    """

    display_name = "trimmed mean"
    criterion = "none"
    clips_statistics = True
    update_copy_count, is_pairwise = 1, False

    def aggregate(self, updates: Updates) -> Aggregate:
        trim_count = self.limit_attacker_count(len(updates))
        if not trim_count:  # fewer than three replies: the model stays unchanged
            return Aggregate(weights=np.zeros(len(updates)))
        trimmed = np.sort(updates.deltas, axis=0)[trim_count:-trim_count]
        return Aggregate.from_unweighted_delta(trimmed.mean(axis=0, dtype=np.float64), updates)


class MultiKrum(ByzantineTolerantDefense):
    """Average all but the f updates that lie furthest from their n - f - 2 nearest neighbors.

    n is the round's number of usable replies. With f = 1, the updates 0, 1, 2, 3 and 100 give 1.5.
    """

    display_name = "Multi-Krum"
    client_margin = 2
    update_copy_count, is_pairwise = 0, True

    def aggregate(self, updates: Updates) -> Aggregate:
        weights = np.zeros(len(updates))
        # With fewer than three replies, no outlier can be identified: the model stays unchanged.
        if rejected_count := self.limit_attacker_count(len(updates)):
            # At least f neighbors, so that f identical attackers cannot score 0 in a short round.
            neighbor_count = max(len(updates) - rejected_count - 2, rejected_count)
            distances = np.sort(compute_squared_distances(updates.deltas), axis=1)
            scores = distances[:, 1 : neighbor_count + 1].sum(axis=1)
            selected_indices = np.argsort(scores, kind="stable")[:-rejected_count]
            weights[selected_indices] = 1 / len(selected_indices)
        return Aggregate(weights=weights)


class RobustRate(ByzantineTolerantDefense):
    """Average, but step backwards in each coordinate whose sign the clients do not agree on.

    Agreement is the absolute sum of signs, and must exceed `attacker_count`. With one attacker
    tolerated, (1, 1), (2, 2) and (3, -6) give (2, 1) instead of (2, -1).
    """

    display_name = "robust learning rate"
    criterion = "none"
    min_attacker_count = 0
    update_copy_count, is_pairwise = 1, False

    def aggregate(self, updates: Updates) -> Aggregate:
        threshold = self.limit_attacker_count(len(updates))
        is_agreed = abs(np.sign(updates.deltas).sum(axis=0)) > threshold
        return Aggregate(
            weights=np.full(len(updates), 1 / len(updates)),
            noise=np.where(is_agreed, 0, -2 * updates.deltas.mean(axis=0)),
        )
