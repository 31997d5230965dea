"""The interface that built-in node classifiers and adapters of users' classes share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from graphward.data.nodes.graph import NodeGraph
from graphward.models.base import LabeledBatch, Model
from graphward.models.node.spec import NodeSpec


class NodeModel(Model):
    """A model that classifies the nodes of a graph, or an ensemble with one member per seed."""

    spec: NodeSpec

    @abstractmethod
    def compute_member_logits(self, graph: NodeGraph, nodes: np.ndarray) -> np.ndarray:
        """Return the logits of the indices `nodes`, shaped (members, nodes, classes)."""

    @abstractmethod
    def get_member(self, index: int) -> NodeModel:
        """Return one member of the ensemble as a single model."""

    def logits(self, graph: Any, nodes: np.ndarray | None = None) -> np.ndarray:
        """Return logits shaped (nodes, classes), or (members, nodes, classes) for an ensemble.

        `graph` is a `NodeGraph`, or `Nodes` examples as in `Model.logits`.
        """
        if not isinstance(graph, NodeGraph):
            return super().logits(graph)
        nodes = np.arange(len(graph)) if nodes is None else np.asarray(nodes, np.int64)
        logits = self.compute_member_logits(graph, nodes)
        return logits[0] if self.ensemble_size == 1 else logits

    def probabilities(self, graph: NodeGraph, nodes: np.ndarray | None = None) -> np.ndarray:
        """Return float64 class probabilities, one row per node. The arguments are `predict`'s."""
        return torch.from_numpy(self.logits(graph, nodes)).double().softmax(-1).numpy()

    def predict(self, graph: Any, nodes: np.ndarray | None = None) -> np.ndarray:
        """Predict the class of each node, as an index into `spec.classes`.

        Args:
            graph: A `NodeGraph` with the model's features, or `Nodes` examples.
            nodes: Indices of nodes of the `NodeGraph`; all of them by default.

        Raises:
            GraphwardError: The feature columns of `graph` do not match the model's.
        """
        if not isinstance(graph, NodeGraph):
            return super().predict(graph)
        return self.logits(graph, nodes).argmax(-1)


class NodeEnsemble(NodeModel):
    """Separately trained models of one spec."""

    def __init__(self, members: Sequence[NodeModel]) -> None:
        super().__init__()
        self.spec, self.ensemble_size = members[0].spec, len(members)
        self.members: Any = nn.ModuleList(members)

    def collate(self, examples: Any) -> LabeledBatch:
        return self.members[0].collate(examples)

    def forward(self, batch: LabeledBatch) -> torch.Tensor:
        return torch.cat([member(batch) for member in self.members], dim=1)

    def compute_member_logits(self, graph: NodeGraph, nodes: np.ndarray) -> np.ndarray:
        return np.stack([member.logits(graph, nodes) for member in self.members])

    def get_member(self, index: int) -> NodeModel:
        return self.members[index]
