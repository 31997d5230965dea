"""A graph classifier whose tensors have a leading replica axis."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from graphward.models.graph.classifier import GraphClassifier
from graphward.models.spec import ModelSpec


class ReplicaClassifier(GraphClassifier):
    """Runs the layers of `GraphClassifier` on views of (replicas, elements) matrices.

    The ops decide how the rows of different replicas are laid out. They receive weights as
    (replicas, inputs, outputs) and vectors as (replicas, width). A product of two parameters has a
    three-dimensional left side, and may serve as a weight, or as a (replicas, 1, width) addend.
    The one-hot embedding is a (replicas, features + 1, width) table.
    """

    def __init__(self, spec: ModelSpec, device: str = "cpu") -> None:
        super().__init__(spec)
        self.to(device)
        buffers = dict(self.named_buffers())
        self.trainable_tensors: list[Tensor] = list(self.parameters())
        groups = {"parameters": self.trainable_tensors} | {
            suffix: [buffer for name, buffer in buffers.items() if name.endswith(suffix)]
            for suffix in ("running_mean", "running_var")
        }
        self._groups = {name: [(t, t.shape) for t in group] for name, group in groups.items()}
        self.dropout_divisors: Sequence[Tensor] = ()
        """One tensor for each of `get_dropout_widths`, laid out as the graphs' rows."""

    def bind(self, matrices: Mapping[str, Tensor]) -> None:
        """Use `matrices`, whose rows have the layout of `FlatModel.vectors`, without copying."""
        for name, group in self._groups.items():
            chunks = matrices[name].split([shape.numel() for _, shape in group], dim=1)
            for (tensor, shape), chunk in zip(group, chunks, strict=True):
                tensor.data = chunk.view(len(chunk), *shape)

    def compute_gradients(self, outputs: Tensor, output_gradients: Tensor | None = None) -> Tensor:
        """Return the gradient of `outputs` as a (replicas, parameters) matrix."""
        gradients = torch.autograd.grad(outputs, self.trainable_tensors, output_gradients)
        return torch.cat([gradient.flatten(1) for gradient in gradients], dim=1)

    def _apply_dropout(self, x: Any, index: int, graph_count: int, ops: Any) -> Any:
        is_active = self.training and self.dropout_divisors
        return ops.divide(x, self.dropout_divisors[index]) if is_active else x
