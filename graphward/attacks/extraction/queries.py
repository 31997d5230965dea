"""The attacker's only access to the victim. It enforces the pool and the budget."""

from collections.abc import Callable

import numpy as np

from graphward.attacks.extraction.attacker_view import AttackerView
from graphward.models.predictions import Predictions

type Oracle = Callable[[np.ndarray], Predictions]
"""Maps node ids in the owner's graph to the victim's predictions."""
type Selector = Callable[[AttackerView, QuerySession, np.random.Generator], None]
"""Spends a session's whole budget. It has no other input than its three arguments."""


class QuerySession:
    def __init__(self, view: AttackerView, oracle: Oracle, budget: int) -> None:
        self.budget, self.nodes = budget, np.empty(0, np.int64)
        self._oracle, self.ids = oracle, view.graph.ids
        self._batches: list[Predictions] = []
        self._candidate_mask = np.zeros(len(view.graph), bool)
        self._candidate_mask[view.pool] = True

    @property
    def remaining(self) -> int:
        return self.budget - len(self.nodes)

    @property
    def candidates(self) -> np.ndarray:
        return np.flatnonzero(self._candidate_mask)

    @property
    def predictions(self) -> Predictions:
        """The victim's predictions for `nodes`, in the same order."""
        self._batches = [Predictions.concatenate(self._batches)]
        return self._batches[0]

    def query(self, nodes: np.ndarray) -> np.ndarray:
        if len(nodes) > self.remaining:
            raise ValueError(f"{len(nodes)} queries exceed the remaining budget, {self.remaining}")
        if len(np.unique(nodes)) < len(nodes) or not self._candidate_mask[nodes].all():
            raise ValueError(f"nodes must be distinct, in the pool and not yet queried: {nodes}")
        self._batches.append(self._oracle(self.ids[nodes]))
        self._candidate_mask[nodes] = False
        self.nodes = np.concatenate([self.nodes, nodes])
        return self._batches[-1].labels


def select_random(_: AttackerView, session: QuerySession, rng: np.random.Generator) -> None:
    session.query(rng.permutation(session.candidates)[: session.remaining])
