"""The interface of the code that executes a batch of replicas on one device."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from graphward.core.executor import WorkerPool
from graphward.data.graphs import Graphs
from graphward.models.flat import Weights
from graphward.models.spec import ModelSpec
from graphward.training.passes import PassResult, TrainingPass


@dataclass(frozen=True, eq=False)
class LogitsRequest:
    """One model's outputs in evaluation mode. `spec.parts` is None."""

    spec: ModelSpec
    weights: Weights
    graph_sets: Sequence[Graphs]


class ReplicaEngine(ABC):
    """Its methods are called by one thread at a time, with specs that have one `get_shape_key`."""

    computes_logits: ClassVar[bool] = False
    """False if scoring each model on a worker thread is as fast."""

    def __init__(self, device: str, workers: WorkerPool) -> None:
        self.device, self.workers = device, workers

    @abstractmethod
    def train(self, passes: Sequence[TrainingPass]) -> list[PassResult]:
        """Return what `run_pass` returns for each of `passes`, up to rounding."""

    def compute_logits(self, requests: Sequence[LogitsRequest]) -> list[list[np.ndarray]]:
        """Return the outputs for each graph set of each request. Requires `computes_logits`."""
        raise NotImplementedError


def get_shape_key(spec: ModelSpec) -> Hashable:
    """Return a value that is equal for models with the same tensor shapes and the same ops."""
    edges = spec.edge_features and (spec.edge_features.is_categorical, spec.edge_input_dim)
    inputs = spec.features.kind, spec.input_dim, edges
    outputs = spec.objective_name, len(spec.classes)
    return spec.layer, spec.width, spec.depth, spec.heads, spec.readout, inputs, outputs
