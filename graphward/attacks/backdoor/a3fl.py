"""A3FL (Zhang, Jia, Chen, Lin and Wu, NeurIPS 2023), with a discrete search for graph triggers."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.base import Attack

if TYPE_CHECKING:
    from graphward.attacks.backdoor.adaptation import AdaptationContext


@dataclass(frozen=True, kw_only=True)
class A3fl(Attack):
    """Optimize each local trigger against the global model, and a copy that has unlearned it.

    In every round, an attacker minimizes L(θ) + λ L(θ') over its trigger, and poisons its data
    again. L is the loss toward the target on triggered examples, θ is the global model, and θ' is
    θ trained on triggered examples with their true labels.

    Args:
        unlearned_weight: λ.
        unlearning_epochs: The passes over the sample that produce θ'.
        sample_size: The examples for unlearning, and for the search, in one round.
    """

    display_name = "A3FL"
    supports_fragments = False

    unlearned_weight: float = 1.0
    unlearning_epochs: int = 4
    sample_size: int = 32

    def adapt_backdoor(self, backdoor: Backdoor, context: AdaptationContext) -> Backdoor:
        from graphward.attacks.backdoor.trigger_search import TriggerSearch  # imports torch

        examples, rng = context.examples, context.rng
        candidates = rng.permutation(backdoor.find_candidates(examples))[: self.sample_size]
        if not len(candidates):
            return backdoor
        # All classes, or the copy would learn to avoid the target instead of ignoring the trigger.
        eligible = np.flatnonzero(backdoor.get_eligible_mask(examples))
        sample = examples.take(rng.permutation(eligible)[: self.sample_size])
        triggered = backdoor.stamp(sample, np.arange(len(sample)), rng)
        unlearned = context.train_copy(triggered, self.unlearning_epochs)
        models = [(context.copy_model(), 1.0), (unlearned, self.unlearned_weight)]
        search = TriggerSearch(backdoor, examples.take(candidates), models, rng)
        return replace(backdoor, parts=search.improve_parts())
