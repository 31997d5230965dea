"""The message-passing layers of graph classifiers, each defined once for every module of ops.

A layer that first multiplies its input by a weight does so through `LayerInput.apply_linear`, so
that the product can be fused with the embedding. Biases that BatchNorm would cancel are
omitted. Weights have the shape (inputs, outputs). Attribute names are tensor names in model files.
Axes are counted from the end, because every tensor may have a leading replica axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from graphward.models.graph.batch import GraphBlock
from graphward.models.ops.csr import CsrIndex
from graphward.models.ops.reference import NORM_MOMENTUM, Activation

_RELU_GAIN = sqrt(2)
_GINE_RESIDUAL_GAIN = 0.2


def init_uniform(rng: np.random.Generator, bound: float, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(rng.uniform(-bound, bound, shape).astype(np.float32)))


def _init_glorot(rng: np.random.Generator, width: int, gain: float = 1.0) -> nn.Parameter:
    return init_uniform(rng, gain * sqrt(3 / width), width, width)


def _gather_self(rows: Tensor, block: GraphBlock, ops: ModuleType) -> Tensor:
    return rows if block.self_index is None else ops.gather_sum(rows, block.self_index)


@dataclass(slots=True, eq=False)
class LayerInput:
    """A layer's input rows, and the cheapest way to compute `rows @ weight + bias`."""

    rows: Tensor
    ops: ModuleType
    fused_linear: Callable[[Tensor, Tensor | None], Tensor] | None = None

    def apply_linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.fused_linear:
            return self.fused_linear(weight, bias)
        product, self.rows = self.ops.linear_with_input(self.rows, weight, bias)
        return product


class Affine(nn.Module):
    def __init__(
        self, input_dim: int, output_dim: int, rng: np.random.Generator, bound: float | None = None
    ) -> None:
        super().__init__()
        self.weight = init_uniform(rng, bound or input_dim**-0.5, input_dim, output_dim)
        self.bias = init_uniform(rng, input_dim**-0.5, output_dim)


class Embedding(Affine):
    def forward(self, features: Tensor | CsrIndex, ops: ModuleType) -> LayerInput:
        bias_row = self.bias.unsqueeze(-2)
        if not isinstance(features, Tensor):
            table = torch.cat([self.weight + bias_row, bias_row], -2)  # last row: unknown label
            return LayerInput(ops.gather_sum(table, features), ops)

        # (x @ E) @ W is x @ (E @ W), which is cheaper when there are few attributes.
        def apply_linear(weight: Tensor, bias: Tensor | None) -> Tensor:
            shift = ops.linear(bias_row, weight, bias)
            return ops.linear(features, ops.linear(self.weight, weight, None), shift)

        return LayerInput(ops.linear(features, self.weight, self.bias), ops, apply_linear)


class Norm(nn.Module):
    """BatchNorm over nodes, with an activation and an optional residual connection."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int, activation: Activation) -> None:
        super().__init__()
        self.activation, self.momentum = activation, NORM_MOMENTUM
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def forward(
        self, x: Tensor, residual: Tensor | None, block: GraphBlock, ops: ModuleType
    ) -> Tensor:
        training = self.training and block.uses_batch_statistics
        residual = None if residual is None else _gather_self(residual, block, ops)
        state = self.weight, self.bias, self.running_mean, self.running_var
        options = training, self.activation, self.momentum
        return ops.normalize(x, block.counts, residual, *state, *options)


class GcnLayer(nn.Module):
    """h + relu(BatchNorm(Linear(sum of neighbors))), with no self-loops or degree scaling."""

    def __init__(self, width: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.weight = _init_glorot(rng, width)
        self.norm = Norm(width, "relu")

    def forward(self, h: LayerInput, block: GraphBlock, ops: ModuleType) -> Tensor:
        summed = ops.gather_sum(h.apply_linear(self.weight), block.neighbors)
        return self.norm(summed, h.rows, block, ops)


class GatLayer(nn.Module):
    """h + elu(BatchNorm(GATConv(h))), with self-loops."""

    def __init__(self, width: int, rng: np.random.Generator, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.weight = _init_glorot(rng, width, _RELU_GAIN)
        bound = _RELU_GAIN * sqrt(6 / (width + width // heads))
        self.attention = init_uniform(rng, bound, 2, heads, width // heads)  # source and target
        self.norm = Norm(width, "elu")

    def forward(self, h: LayerInput, block: GraphBlock, ops: ModuleType) -> Tensor:
        # Scores are linear in h too, so one product yields both them and the messages.
        per_head = self.weight.unflatten(-1, (1, self.heads, -1))
        score_weight = (per_head * self.attention.unsqueeze(-4)).sum(-1).flatten(-2)
        rows = h.apply_linear(torch.cat([self.weight, score_weight], dim=-1))
        return self.norm(ops.attend(rows, block.with_self_loops, self.heads), h.rows, block, ops)


class SageLayer(nn.Module):
    """h + BatchNorm(relu(SAGEConv(h))), with the max-pool aggregator."""

    def __init__(self, width: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.pool_weight = _init_glorot(rng, width, _RELU_GAIN)
        self.pool_bias = init_uniform(rng, width**-0.5, width)
        self.own_weight = _init_glorot(rng, width, _RELU_GAIN)
        self.own_bias = init_uniform(rng, width**-0.5, width)
        self.neighbour_weight = _init_glorot(rng, width, _RELU_GAIN)
        self.norm = Norm(width, "relu-first")

    def forward(self, h: LayerInput, block: GraphBlock, ops: ModuleType) -> Tensor:
        messages = h.apply_linear(self.pool_weight, self.pool_bias)
        pooled = ops.gather_max(messages, block.neighbors, 0.0)
        self_rows = _gather_self(h.apply_linear(self.own_weight, self.own_bias), block, ops)
        return self.norm(ops.linear(pooled, self.neighbour_weight, self_rows), h.rows, block, ops)


class GinLayer(nn.Module):
    """h + relu(BatchNorm(MLP(h + sum of neighbors))): GIN-0 with a two-layer MLP."""

    def __init__(self, width: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.inner_weight = _init_glorot(rng, width)
        self.inner_norm = Norm(width, "relu")
        self.outer_weight = _init_glorot(rng, width)
        self.norm = Norm(width, "relu")

    def forward(self, h: LayerInput, block: GraphBlock, ops: ModuleType) -> Tensor:
        summed = ops.gather_sum(h.apply_linear(self.inner_weight), block.with_self_loops)
        hidden = self.inner_norm(summed, None, block, ops)
        return self.norm(ops.linear(hidden, self.outer_weight), h.rows, block, ops)


class GineLayer(GinLayer):
    """As `GinLayer`, with the messages relu(neighbor + Linear(edge features)) (Hu et al., 2020)."""

    def __init__(self, width: int, rng: np.random.Generator, edge_dim: int) -> None:
        super().__init__(width, rng)
        self.edge_embedding = Affine(edge_dim, width, rng)
        # Starting near the identity generalizes better from small tables.
        nn.init.constant_(self.norm.weight, _GINE_RESIDUAL_GAIN)

    def forward(self, h: LayerInput, block: GraphBlock, ops: ModuleType) -> Tensor:
        assert block.edges is not None
        embedding = self.edge_embedding
        features = block.edges.features.to(embedding.weight.dtype)
        edge_rows = ops.linear(features, embedding.weight, embedding.bias)
        summed = ops.sum_messages(h.rows, edge_rows, block.message_index)
        hidden = self.inner_norm(ops.linear(summed, self.inner_weight), None, block, ops)
        return self.norm(ops.linear(hidden, self.outer_weight), h.rows, block, ops)


LAYERS = {"gcn": GcnLayer, "sage": SageLayer, "gin": GinLayer}
