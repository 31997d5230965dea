"""Truncation, rounding and noise for a served model's outputs, and their cost in utility."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from graphward.core.devices import limit_threads
from graphward.core.errors import GraphwardError
from graphward.data.nodes.graph import NodeGraph
from graphward.models.node.base import NodeModel
from graphward.models.predictions import Predictions


@dataclass(frozen=True)
class OutputPerturbation:
    probabilities: bool = False
    decimals: int | None = None
    noise: float = 0.0
    """The standard deviation of Gaussian noise on the logits. It may change the label."""

    def apply(self, logits: np.ndarray, rng: np.random.Generator) -> Predictions:
        """Return one fixed prediction a node: noise drawn for each query could be averaged out."""
        logits = logits.astype(np.float64)
        if self.noise:
            logits += self.noise * rng.standard_normal(logits.shape)
        if not self.probabilities:
            return Predictions(logits.argmax(1), None)
        probabilities = softmax(logits, axis=1)
        if self.decimals is not None:
            probabilities = probabilities.round(self.decimals)
        return Predictions(logits.argmax(1), probabilities)

    def __str__(self) -> str:
        text = "probabilities" if self.probabilities else "labels only"
        if self.decimals is not None:
            text += f" to {self.decimals} decimal place(s)"
        return f"{text}, with noise of {self.noise:g}" if self.noise else text


@limit_threads()  # the same bits after every restart, and so the same model version
def compute_finite_logits(model: NodeModel, graph: NodeGraph) -> np.ndarray:
    if not np.isfinite(logits := model.logits(graph)).all():
        raise GraphwardError(f"The model's logits on {graph.name} are not finite.")
    return logits


def compute_utility_loss(logits: np.ndarray, predictions: Predictions) -> dict[str, float]:
    """Return the fraction of changed labels, and the mean total variation from softmax(logits).

    A label without probabilities counts as a one-hot distribution.
    """
    served = predictions.probabilities
    if served is None:
        served = np.eye(logits.shape[1])[predictions.labels]
    exact = softmax(logits.astype(np.float64), axis=1)
    return {
        "changed_labels": float(np.mean(predictions.labels != logits.argmax(1))),
        "probability_error": float(np.abs(served - exact).sum(1).mean() / 2),
    }
