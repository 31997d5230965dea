"""Attacks that modify only the attackers' training data."""

from typing import Any

import numpy as np

from graphward.attacks.backdoor.poisoning import Backdoor, compute_poison_budget
from graphward.attacks.base import Attack


class NoAttack(Attack):
    display_name = "no attack"


class Dba(Attack):
    """The distributed backdoor attack: each attacker injects one local trigger."""

    display_name = "DBA"
    min_attacker_count = 2


class Cba(Attack):
    """The centralized backdoor attack: one attacker injects all local triggers."""

    display_name = "CBA"
    is_centralized = True


class CleanLabel(Attack):
    """Inject triggers into examples that have the target, and change no label (Xu and Picek, 2022).

    For regression, those are at least half of the shift beyond the training mean.
    """

    is_clean_label = True

    def poison(self, graphs: Any, own: Backdoor, rate: float, rng: np.random.Generator) -> Any:
        target_mask = own.goal.get_clean_label_mask(graphs.labels)
        indices = np.flatnonzero(target_mask & own.get_eligible_mask(graphs))
        budget = compute_poison_budget(graphs, rate)
        return own.stamp(graphs, rng.permutation(indices)[:budget], rng)
