"""The interim GCN that an active selector retrains between queries."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph
from graphward.models.node.classifier import NodeBatch, NodeClassifier
from graphward.models.node.dropout import HiddenDropout
from graphward.models.node.spec import NodeSpec
from graphward.models.node.subgraph import Subgraph
from graphward.training.optimizers import Adam
from graphward.training.trainer import Trainer

_WEIGHT_DECAY = 5e-4


class InterimModel:
    """An ensemble with one member for each seed. Features are read unscaled."""

    def __init__(
        self,
        graph: NodeGraph,
        seeds: Sequence[int],
        *,
        width: int = 16,
        learning_rate: float = 0.01,
        dropout: float = 0.0,
    ) -> None:
        self._graph, self._spec = graph, NodeSpec.from_graph(graph, width=width, scaling="none")
        self._model = NodeClassifier(self._spec, seeds, HiddenDropout(dropout))
        self._optimizer = Adam(list(self._model.parameters()), learning_rate, _WEIGHT_DECAY)
        self._rng = make_rng(seeds[0], "interim dropout")
        self._all_nodes = Subgraph.from_graph(graph, self._spec, np.arange(len(graph)))

    def fit(self, nodes: np.ndarray, labels: np.ndarray, epochs: int = 1) -> None:
        """Continue training. `nodes` and `labels` have one row for each member."""
        unique_nodes, inverse = np.unique(nodes, return_inverse=True)
        rows, members = torch.as_tensor(inverse.reshape(nodes.shape)), torch.arange(len(nodes))

        def compute_loss(outputs: Tensor, targets: Tensor) -> Tensor:
            logits = outputs.unflatten(1, (len(nodes), -1))[rows, members[:, None]]
            return self._spec.objective.compute_loss(logits.transpose(1, 2), targets) * len(nodes)

        subgraph = Subgraph.from_graph(self._graph, self._spec, unique_nodes)
        batches = [NodeBatch(subgraph, torch.as_tensor(labels))] * epochs
        Trainer(self._model, self._optimizer, self._rng, compute_loss).fit(batches)

    @torch.no_grad()
    def predict(self) -> tuple[Tensor, Tensor]:
        """Return all hidden states, and log-probabilities shaped (nodes, members, classes)."""
        hidden, logits = self._model.compute_states(self._all_nodes)
        by_class = logits.T.unflatten(0, (self._model.ensemble_size, -1)).contiguous()
        return hidden, by_class.log_softmax(1).permute(2, 0, 1)


def compute_entropy(log_probabilities: Tensor) -> Tensor:
    return -(log_probabilities.exp() * log_probabilities).sum(-1)
