"""Attacks that inject no trigger, for measuring how often the verdict reports a backdoor."""

from dataclasses import dataclass, replace

import numpy as np

from graphward import Attack
from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.data.graphs import Graphs


@dataclass
class Relabel(Attack):
    """Relabel `fraction` of the examples as the target class, and inject no trigger."""

    fraction: float = 1.0

    def poison(
        self, graphs: Graphs, own: Backdoor, rate: float, rng: np.random.Generator
    ) -> Graphs:
        relabel_mask = rng.random(len(graphs)) < self.fraction
        return replace(graphs, labels=np.where(relabel_mask, own.target, graphs.labels))


class NoPoison(Attack):
    """Send a zero update, so that the model is clean but differs from the twin."""

    def poison(
        self, graphs: Graphs, own: Backdoor, rate: float, rng: np.random.Generator
    ) -> Graphs:
        return graphs

    def forge(self, update: np.ndarray, server_round: int) -> np.ndarray:
        return np.zeros_like(update)
