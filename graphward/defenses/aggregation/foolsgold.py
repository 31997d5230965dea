"""FoolsGold (Fung, Yoon and Beschastnikh, 2018)."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graphward.defenses.aggregation.updates import Aggregate, Updates, compute_cosine_similarities
from graphward.defenses.base import Defense

_MIN_COSINE_DISTANCE = 1e-12


@dataclass(kw_only=True, eq=False)
class FoolsGold(Defense):
    """Lower a client's weight as its summed updates become similar to another client's.

    Histories (1, 0), (1, 0) and (0, 1) get weights 0, 0 and 1. A single attacker has no sybil,
    so this is not expected to stop CBA.
    """

    display_name = "FoolsGold"
    criterion = "similarity"
    update_copy_count, is_pairwise = 2, True

    history: dict[int, np.ndarray] = field(default_factory=dict, repr=False)

    def aggregate(self, updates: Updates) -> Aggregate:
        for client, delta in zip(updates.clients, updates.deltas, strict=True):
            if client in self.history:
                self.history[client] += delta
            else:
                self.history[client] = delta.copy()
        # Sybils are rarely sampled together, so the unsampled clients' histories count too.
        unsampled = sorted(client for client in self.history if not updates.was_sampled(client))
        histories = np.stack([self.history[client] for client in (*updates.clients, *unsampled)])
        scores = compute_trust_scores(compute_cosine_similarities(histories))[: len(updates)]
        return Aggregate(weights=scores / (scores.sum() or 1))

    def state_dict(self) -> Mapping[str, np.ndarray]:
        return {str(client): total for client, total in self.history.items()}

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        self.history = {int(client): total.copy() for client, total in state.items()}


def compute_trust_scores(similarities: np.ndarray) -> np.ndarray:
    """Return each client's learning rate from 0 to 1; the least similar client gets 1."""
    similarities = similarities * (1 - np.eye(len(similarities)))
    maxima = similarities.max(axis=1)
    # Pardon an honest client that is similar to a sybil by chance.
    is_pardoned = maxima[:, None] < maxima
    pardon = np.divide(maxima[:, None], maxima, out=np.ones_like(similarities), where=is_pardoned)
    distances = (1 - (similarities * pardon).max(axis=1)).clip(0, 1)
    if distances.max() < _MIN_COSINE_DISTANCE:
        # Every client has an exact duplicate. The original implementation divides 0 by 0.
        return np.ones(len(similarities))
    distances = (distances / distances.max()).clip(0.01, 0.99)  # keeps the logit finite
    return (np.log(distances / (1 - distances)) + 0.5).clip(0, 1)
