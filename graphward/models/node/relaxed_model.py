"""A node model's logits as a differentiable function of edge flips."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphward.data.nodes.graph import NodeGraph, scale_features
from graphward.data.nodes.pairs import list_edge_keys
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.layers import GatLayer
from graphward.models.node.relaxed_graph import RelaxedGraph


class RelaxedModel(ABC):
    """One model with fixed weights on one graph, on the CPU."""

    has_edge_tensors = False  # Whether a pass stores a row for each candidate pair.
    is_exact = True  # Whether a pair at amount 0 has no effect on the logits.

    def __init__(self, graph: NodeGraph) -> None:
        self.graph, self.edge_keys = graph, list_edge_keys(graph)

    def compute_logits(self, keys: np.ndarray, amounts: Tensor | None = None) -> Tensor:
        """Return all nodes' logits with the pairs `keys` flipped by `amounts`, or else fully."""
        amounts = torch.ones(len(keys)) if amounts is None else amounts
        return self._forward(RelaxedGraph(self.graph, self.edge_keys, keys, amounts))

    @abstractmethod
    def _forward(self, relaxed: RelaxedGraph) -> Tensor: ...


class RelaxedClassifier(RelaxedModel):
    def __init__(self, model: NodeClassifier, graph: NodeGraph) -> None:
        super().__init__(graph)
        features = scale_features(model.spec.align_features(graph).features, model.spec.scaling)
        self._model, self.has_edge_tensors = model, isinstance(model.layers[0], GatLayer)
        # The first layer's products do not depend on the edges.
        self._linear = cache(lambda weight: torch.from_numpy(features @ weight.numpy(force=True)))

    def _forward(self, relaxed: RelaxedGraph) -> Tensor:
        block: Any = _RelaxedBlock(relaxed)
        return self._model.propagate(self._linear, [block] * self._model.spec.depth, block)[-1]


class _RelaxedBlock:
    """Serves the built-in layers as both their `MessagePassingBlock` and their ops."""

    def __init__(self, relaxed: RelaxedGraph) -> None:
        self.adjacency = relaxed
        self.symmetric_weights, self.mean_weights = relaxed.convolve, relaxed.average_neighbors

    def __len__(self) -> int:
        return len(self.adjacency)

    @staticmethod
    def gather_weighted(rows: Tensor, _: RelaxedGraph, apply: Callable[[Tensor], Tensor]) -> Tensor:
        return apply(rows)

    @staticmethod
    def gather_sum(rows: Tensor, relaxed: RelaxedGraph) -> Tensor:
        return relaxed.sum_neighbors(rows) + rows

    @staticmethod
    def attend(rows: Tensor, relaxed: RelaxedGraph, heads: int) -> Tensor:
        return relaxed.attend(rows, heads)
