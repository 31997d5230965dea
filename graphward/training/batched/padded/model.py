"""What training and scoring share for one model shape: the module, the data and the memory use."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from graphward.models.flat import Weights
from graphward.models.graph.replicas import ReplicaClassifier
from graphward.models.shapes import EDGE_FEATURE_LAYERS
from graphward.models.spec import ModelSpec
from graphward.training.batched.padded.backends import REFERENCE_BACKEND, Backend
from graphward.training.batched.padded.batch import SlotCounts, assemble_batch
from graphward.training.batched.padded.store import GraphStore
from graphward.training.batched.padded.transfer import allocate_staging, upload_array

_ROWS_PER_LAYER = 6  # that a backward pass retains, or that a layer allocates
_PARAMETER_COPIES = 10  # with the optimizer's state, the gradients and the results


class PaddedModel:
    """The replicas of all models that have the shape of `spec`.

    Attributes:
        sizes: The length of each vector of `Weights`, in the order of a weight matrix's columns.
    """

    def __init__(
        self, spec: ModelSpec, backend: Backend, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.spec, self.backend, self.device, self.dtype = spec, backend, device, dtype
        self.module, self.store = ReplicaClassifier(spec, str(device)), GraphStore(device, dtype)
        statistic_count = sum(buffer.numel() for buffer in self.module.buffers()) // 2
        self.sizes = {"parameters": sum(p.numel() for p in self.module.trainable_tensors)}
        self.sizes |= dict.fromkeys(("running_mean", "running_var"), statistic_count)

    def count_slots(self, tables: np.ndarray) -> SlotCounts:
        return SlotCounts.from_tables(tables, self.spec.layer in EDGE_FEATURE_LAYERS)

    def estimate_replica_bytes(self, node_count: int, entry_count: int, is_training: bool) -> int:
        """Return a generous estimate of one replica's device memory in one step."""
        spec, layer_count = self.spec, self.spec.depth + 1 if is_training else 1
        floats = node_count * (_ROWS_PER_LAYER * layer_count * spec.width + 2 * spec.input_dim)
        if spec.layer in EDGE_FEATURE_LAYERS or self.backend == REFERENCE_BACKEND:
            floats += 2 * entry_count * (2 * layer_count * spec.width + spec.edge_input_dim)
        floats += (_PARAMETER_COPIES if is_training else 2) * self.sizes["parameters"]
        return floats * self.dtype.itemsize

    def upload(self, array: np.ndarray) -> Tensor:
        return upload_array(array, self.device, self.dtype)

    def upload_weights(self, models: Sequence[Weights]) -> dict[str, Tensor]:
        """Return matrices with a row for each of `models`. A repeated model is transferred once."""
        keys = [tuple(id(weights[name]) for name in self.sizes) for weights in models]
        distinct = dict(zip(keys, models, strict=True))
        shape = len(distinct), sum(self.sizes.values())
        staging = allocate_staging(shape, self.dtype, self.device)
        for row, weights in zip(staging.numpy(), distinct.values(), strict=True):
            np.concatenate([weights[name] for name in self.sizes], out=row)
        positions = {key: position for position, key in enumerate(distinct)}
        indices = self.upload(np.array([positions[key] for key in keys]))
        matrix = staging.to(self.device, non_blocking=True).index_select(0, indices)
        return dict(zip(self.sizes, matrix.split([*self.sizes.values()], dim=1), strict=True))

    def compute_outputs(
        self,
        matrices: dict[str, Tensor],
        tables: Tensor,
        slot_counts: SlotCounts,
        training_mask: Tensor | None = None,
    ) -> Tensor:
        """Return (replicas, graph slots, outputs). Without `training_mask`, in evaluation mode."""
        if self.module.training != (training_mask is not None):
            self.module.train(training_mask is not None)
        self.module.bind(matrices)
        options = self.spec, self.dtype, training_mask
        batch = assemble_batch(self.store.arrays, tables, slot_counts, *options)
        return self.module(cast(Any, batch), self.backend.ops)
