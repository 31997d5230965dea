"""The predictions that a node classifier returns to its clients. Does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Predictions:
    labels: np.ndarray  # each node's class index
    probabilities: np.ndarray | None  # one row per node, or None if only labels are returned

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        rows = [batch.probabilities for batch in batches if batch.probabilities is not None]
        labels = np.concatenate([batch.labels for batch in batches])
        return cls(labels, np.concatenate(rows) if rows else None)

    def take(self, rows: np.ndarray | slice) -> Self:
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return type(self)(self.labels[rows], probabilities)
