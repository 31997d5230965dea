"""The feature columns of a node model that its trusted graph does not justify.

A trigger's nodes need features that push a victim toward the target class. A class's real features
do that too, but they are also frequent among that class's nodes.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from graphward.data.nodes.examples import add_edges
from graphward.data.nodes.graph import NodeGraph

_MAX_VICTIM_COUNT = 256
_PSEUDO_COUNT = 2
_SCALE_QUANTILE = 0.8  # so a trigger may use a fifth of the columns
_TARGET_SHARPNESS = 6
_EPSILON = 1e-12


class FeatureScores(NamedTuple):
    """Each matrix has the shape (feature columns, classes)."""

    attributions: np.ndarray
    residuals: np.ndarray
    """The part of `attributions` that the graph does not explain, in robust deviations."""
    frequencies: np.ndarray  # For binary features, the number of nodes that have each column.


def compute_attributions(model: Any, graph: NodeGraph, rng: np.random.Generator) -> np.ndarray:
    """Differentiate the centered logits of random nodes by the features of a new neighbor.

    The result is zero for a model that is not differentiable in its features.
    """
    victims, width = rng.permutation(len(graph))[:_MAX_VICTIM_COUNT], graph.features.shape[1]
    edges = np.column_stack([victims, np.full(len(victims), len(graph))])
    extended = add_edges(graph.with_nodes(sparse.csr_array((1, width), dtype=np.float32)), edges)
    # No entry is 0, where the derivative of row normalization is discontinuous.
    mean = graph.features.mean(axis=0)[None] + 1e-6
    row = torch.tensor(mean, dtype=torch.float32, device=model.device, requires_grad=True)
    with torch.enable_grad():
        logits = model.forward_graph(extended, row)[victims].mean(dim=0)
        gradients = [
            torch.autograd.grad(logit, row, retain_graph=True, materialize_grads=True)[0]
            for logit in logits - logits.mean()
        ]
    return np.nan_to_num(torch.cat(gradients).numpy(force=True).T.astype(np.float64))


def score_features(
    attributions: np.ndarray, features: sparse.csr_array, probabilities: np.ndarray
) -> FeatureScores:
    """Regress `attributions` on each column's frequency, and on its excess in each class.

    `probabilities` has each node's label, or else the model's prediction.
    """
    values = features.astype(np.float64) / (np.median(abs(features.data)) if features.nnz else 1)
    frequencies = np.asarray(values.power(2).sum(axis=0))
    counts = frequencies[:, None] + _PSEUDO_COUNT
    excess = values.T @ (probabilities - probabilities.mean(axis=0))
    terms = np.column_stack(
        [np.ones_like(counts), np.log(counts - 1), excess / counts**0.5, excess / (counts + 6)]
    )
    # The weight of a frequent column is noisier, since more nodes contribute to its gradient.
    terms, targets = terms / counts**0.25, attributions / counts**0.25
    residuals = targets - terms @ np.linalg.lstsq(terms, targets)[0]
    residuals -= np.median(residuals, axis=0)
    scale = np.quantile(abs(residuals), _SCALE_QUANTILE, axis=0) + _EPSILON
    return FeatureScores(attributions, residuals / scale, frequencies)


def estimate_target_probabilities(scores: FeatureScores, trigger_width: int) -> np.ndarray:
    """Return, for each class, a weight that is high if a trigger of such width points to it.

    The few largest values are skipped: every class has some strong features, and a trigger has many
    similar ones.
    """

    def average_ranks(values: np.ndarray, start: float, stop: float) -> np.ndarray:
        first = min(int(start * trigger_width), len(values) - 1)
        ranked = -np.sort(-values, axis=0)[first : max(first + 1, int(stop * trigger_width))]
        return np.asarray(ranked.mean(axis=0).clip(_EPSILON))

    rare = scores.attributions[scores.frequencies <= np.median(scores.frequencies)]
    strengths = average_ranks(scores.residuals, 0.45, 1.7)
    strengths *= average_ranks(rare - np.median(rare, axis=0), 0.25, 0.7)
    weights = (strengths / strengths.max()) ** _TARGET_SHARPNESS
    return np.asarray(weights / weights.sum())
