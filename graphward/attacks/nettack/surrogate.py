"""The attacker's model: a two-layer GCN with no activation, whose logits are Â²XW."""

from typing import Any

import numpy as np

from graphward.attacks.nettack.kernels import recompute_sums
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.dataset import MAX_CLASSES
from graphward.data.nodes.graph import NodeGraph, Split

_MAX_TRAINING_NODES = 5000  # more barely change a linear model, and are slow on a large graph


class Surrogate:
    """Weights W on one graph, with the scores C and the sums S that `kernels` defines."""

    def __init__(self, graph: NodeGraph, weights: np.ndarray) -> None:
        self.graph, self.weights = graph, weights
        self.scores = np.ascontiguousarray(graph.features @ weights)
        self.sums = self._sum_neighborhoods(self.scores)

    def compute_logits(self) -> np.ndarray:
        sqrt_degrees = np.sqrt(self.graph.degrees + 1.0)[:, None]
        logits = self._sum_neighborhoods(self.sums / sqrt_degrees)
        return np.divide(logits, sqrt_degrees, out=logits)

    def compute_margins(self, nodes: np.ndarray) -> np.ndarray:
        return compute_margins(self.compute_logits()[nodes], self.graph.labels[nodes])

    def _sum_neighborhoods(self, values: np.ndarray) -> np.ndarray:
        graph, sums = self.graph, np.empty_like(values)
        recompute_sums(
            (graph.indptr, graph.degrees, graph.indices), values, np.arange(len(graph)), sums
        )
        return sums


def compute_margins(values: np.ndarray, labels: np.ndarray | int) -> np.ndarray:
    """Return the label's value minus the largest other value, along the last axis."""
    is_label = np.arange(values.shape[-1]) == np.asarray(labels)[..., None]
    return values.sum(-1, where=is_label) - values.max(-1, where=~is_label, initial=-np.inf)


def train_surrogate(graph: NodeGraph, split: Split, seed: int) -> np.ndarray:
    """Return W = W1 W2, trained with 16 hidden units, raw features and no regularization."""
    from graphward.models.node.spec import NodeSpec
    from graphward.training.node_training import NodeTrainingConfig
    from graphward.training.node_victims import train_victim

    rng = make_rng(seed, "surrogate nodes")
    split = Split(*(np.sort(rng.permutation(nodes)[:_MAX_TRAINING_NODES]) for nodes in split))
    spec = NodeSpec.from_graph(graph, "linear", scaling="none")
    config = NodeTrainingConfig(weight_decay=0, dropout=0)
    # A separate seed, or the attacker would know the first victim's initial weights.
    seeds = [int(rng.integers(2**62))]
    model = train_victim(graph, spec, split, seeds=seeds, training_config=config)
    first, second = (weight.double().numpy(force=True) for weight in model.parameters())
    return first @ second


def validate_weights(source: Any, graph: NodeGraph) -> np.ndarray:
    weights = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    feature_count, class_count = graph.features.shape[1], len(graph.classes)
    if weights.ndim == 2 and not class_count:
        class_count = min(weights.shape[1], MAX_CLASSES)
    if weights.shape != (feature_count, class_count):
        hint = " Transpose them." if weights.shape == (class_count, feature_count) else ""
        raise GraphwardError(
            f"The surrogate's weights must be features by classes, {feature_count:,} by "
            f"{class_count} for {graph.name}, and their shape is {weights.shape}.{hint}"
        )
    if class_count < 2:
        raise GraphwardError(f"{graph.name} needs at least two classes, and has {class_count}.")
    if weights.dtype.kind not in "iuf" or not (abs(weights.astype(float)) < 1e100).all():
        raise GraphwardError("The surrogate's weights must all be finite, real numbers.")
    return weights.astype(np.float64, order="C")
