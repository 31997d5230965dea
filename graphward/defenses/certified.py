"""Certified voting: the guarantee that the margin of a vote among a graph's parts gives.

An attacker who rewires k nodes among themselves and rewrites their features changes at most k
parts (see `models.voting`). At worst, each of those moves a vote from the winner to the runner-up.
"""

from typing import Any, ClassVar

import numpy as np

from graphward.defenses.aggregation.fedavg import FedAvg


class CertifiedVoting(FedAvg):
    """Average the updates of a model that classifies `--parts` subgraphs and takes their vote."""

    display_name = "certified voting"
    setting_names = ("parts",)
    # A part holds so little evidence that a few relabeled graphs would decide every vote.
    balances_classes = True
    unsupported_levels: ClassVar = {
        "node": "its proof needs a trigger to add no node, and here it adds some"
    }
    unsupported_objectives: ClassVar = dict.fromkeys(
        ("multilabel", "regression"), "its parts vote for one class of each graph"
    )

    @classmethod
    def configure_model(cls, settings: Any) -> dict[str, Any]:
        return {"parts": settings.parts, "readout": settings.readout or "sum"}


def compute_certified_sizes(votes: np.ndarray) -> np.ndarray:
    """Return, for each row of `votes`, how many parts can change without changing the winner."""
    winners, classes = votes.argmax(axis=1)[:, None], np.arange(votes.shape[1])
    # The lower class index wins a tie.
    margins = votes.max(axis=1, keepdims=True) - votes - (classes < winners)
    return np.where(classes == winners, votes.sum(axis=1, keepdims=True), margins // 2).min(axis=1)


def compute_certified_accuracy(votes: np.ndarray, labels: np.ndarray, max_size: int) -> np.ndarray:
    """Return the fraction of graphs that stay correct under triggers of 0 to `max_size` nodes."""
    is_correct = (votes.argmax(axis=1) == labels) & votes.any(axis=1)
    sizes = np.where(is_correct, compute_certified_sizes(votes), -1)
    return (sizes >= np.arange(max_size + 1)[:, None]).mean(axis=1)
