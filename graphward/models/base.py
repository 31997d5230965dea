"""The interface of all models, and their optional capabilities."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from graphward.data.examples import Examples
from graphward.data.graphs import Graphs
from graphward.models.spec import BaseSpec


class LabeledBatch(Protocol):
    """The part of a collated batch that does not depend on the model."""

    @property
    def labels(self) -> Tensor: ...


class Model(nn.Module, ABC):
    """A module that maps a collated batch to one row of outputs per example.

    Attributes:
        spec: The architecture, input features and classes.
        ensemble_size: The number of independently initialized members that the module holds.
    """

    spec: BaseSpec
    ensemble_size: int = 1
    _rng: np.random.Generator | None = None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def collate(self, examples: Any) -> LabeledBatch:
        """Return the argument of `forward` for `examples` of the level `spec.task`."""

    @contextmanager
    def use_rng(self, rng: np.random.Generator) -> Iterator[None]:
        """Return a context in which stochastic layers, such as dropout, draw from `rng`."""
        previous_rng, self._rng = self._rng, rng
        try:
            yield
        finally:
            self._rng = previous_rng

    def compute_batch_logits(self, batch: LabeledBatch) -> np.ndarray:
        """Switch to evaluation mode and return the outputs for a collated `batch`."""
        if self.training:
            self.eval()
        with torch.no_grad():
            return self(batch).numpy(force=True)

    def logits(self, graphs: Examples) -> np.ndarray:
        """Return the outputs for `graphs`, with the shape (examples, classes)."""
        batches = map(self.collate, graphs.iter_batches())
        return np.concatenate([self.compute_batch_logits(batch) for batch in batches])

    def predict(self, graphs: Examples) -> np.ndarray:
        """Predict the class of each example.

        Args:
            graphs: Examples of the model's level, such as `dataset.graphs`.

        Returns:
            Indices into `spec.classes`; -1 where the logits are not finite.

        Raises:
            GraphwardError: The node features of `graphs` are not those of the model.
        """
        return self.spec.objective.decode(self.logits(graphs))


@runtime_checkable
class SupportsEdgeWeights(Protocol):
    """A graph model that is differentiable with respect to its edges."""

    @property
    def device(self) -> torch.device:
        """The device of the weights, and of the tensors that `forward_weighted` takes."""

    def forward_weighted(
        self, graphs: Graphs, edge_index: np.ndarray, edge_weights: Tensor, features: Tensor
    ) -> Tensor:
        """Return the logits of `graphs` with its edges and node features replaced.

        Args:
            graphs: Defines the nodes of each graph.
            edge_index: Shape (2, edges), with each undirected edge once.
            edge_weights: From 0 (absent) to 1 (present), for each edge.
            features: Encoded features, shape (nodes, feature width). A model of degree features
                ignores them and uses the weighted degrees.
        """


def has_edge_gradients(model: object) -> bool:
    """Return whether `model.forward_weighted` works. For a user's class, its layers decide."""
    return isinstance(model, SupportsEdgeWeights) and getattr(model, "has_edge_gradients", True)
