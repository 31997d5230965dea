"""The layers of node classifiers, each defined once for `reference` and `numba_autograd` ops.

A layer holds all members of an ensemble, so that one pass trains many seeds: the last axis of
every weight and state is (members * outputs). Attribute names are tensor names in model files.
"""

from collections.abc import Callable, Sequence
from math import sqrt
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from graphward.models.node.spec import NodeSpec
from graphward.models.node.subgraph import MessagePassingBlock
from graphward.models.ops import numba_autograd

_MAX_REGISTER_WIDTH = 64
type LinearFn = Callable[[Tensor], Tensor]
"""Maps a weight matrix to the layer's input rows @ weight."""


def apply_member_weights(rows: Tensor, weight: Tensor, ops: ModuleType | None = None) -> Tensor:
    member_count = rows.shape[1] // len(weight)
    width = max(len(weight), weight.shape[1] // member_count)
    if ops is numba_autograd and width <= _MAX_REGISTER_WIDTH:
        return numba_autograd.multiply_members(rows, weight)
    if member_count == 1:
        return rows @ weight
    left, right = (x.unflatten(1, (member_count, -1)).transpose(0, 1) for x in (rows, weight))
    return torch.bmm(left, right).transpose(0, 1).flatten(1)


class LayerInput(NamedTuple):
    linear: LinearFn
    rows: Tensor | None  # None in the first layer, whose input is sparse
    block: MessagePassingBlock
    ops: ModuleType

    def gather(self, weight: Tensor, edge_weights: Tensor) -> Tensor:
        """Return the weighted sum of `rows @ weight` over each output's node and its neighbors."""
        return self.ops.gather_weighted(self.linear(weight), self.block.adjacency, edge_weights)

    def add_neighbor_mean(self, self_weight: Tensor, neighbor_weight: Tensor) -> Tensor:
        mean = self.gather(neighbor_weight, self.block.mean_weights)
        return self.linear(self_weight)[: len(self.block)] + mean


class NodeLayer(nn.Module):
    activation: Callable[[Tensor], Tensor] = staticmethod(torch.relu)  # Applied between layers.

    def __init__(self, spec: NodeSpec, index: int, rngs: Sequence[np.random.Generator]) -> None:
        super().__init__()
        self._rngs = rngs
        self.is_first, self.is_last = index == 0, index == spec.depth - 1
        self.input_dim = spec.width if index else spec.features
        self.output_dim = spec.objective.output_dim if self.is_last else spec.width
        self.bias = self._make_bias(self.output_dim) if spec.bias else None
        self._init_parameters(spec)

    def _init_parameters(self, spec: NodeSpec) -> None:
        self.weight = self._make_weight(self.input_dim, self.output_dim)

    def _make_weight(self, input_dim: int, output_dim: int) -> nn.Parameter:
        bound = sqrt(6 / (input_dim + output_dim))  # Glorot initialization
        weights = [rng.uniform(-bound, bound, (input_dim, output_dim)) for rng in self._rngs]
        return nn.Parameter(torch.from_numpy(np.hstack(weights, dtype=np.float32)))

    def _make_bias(self, output_dim: int, value: float = 0.0) -> nn.Parameter:
        return nn.Parameter(torch.full((len(self._rngs) * output_dim,), value))

    def _add_bias(self, rows: Tensor) -> Tensor:
        return rows if self.bias is None else rows + self.bias


class GcnLayer(NodeLayer):
    """Â h W + b, with Â = D^-1/2 (A + I) D^-1/2 (Kipf and Welling, 2017)."""

    def forward(self, h: LayerInput) -> Tensor:
        return self._add_bias(h.gather(self.weight, h.block.symmetric_weights))


class LinearGcnLayer(GcnLayer):
    """A GCN layer with no activation: the surrogate of Nettack and of model extraction."""

    activation = staticmethod(lambda rows: rows)


class GatLayer(NodeLayer):
    """Attention with self-loops; the last layer has one head (Veličković et al., 2018)."""

    activation = staticmethod(nn.functional.elu)

    def _init_parameters(self, spec: NodeSpec) -> None:
        super()._init_parameters(spec)
        self.heads = len(self._rngs) * (1 if self.is_last else spec.heads)
        self.attention = self._make_weight(2, self.output_dim)  # source and target coefficients

    def forward(self, h: LayerInput) -> Tensor:
        messages = h.linear(self.weight)
        # Each head is treated as a member with two outputs.
        head_weights = self.attention.view(2, self.heads, -1).permute(2, 1, 0).flatten(1)
        scores = apply_member_weights(messages, head_weights, h.ops)
        rows = torch.cat([messages, scores[:, ::2], scores[:, 1::2]], dim=1)
        return self._add_bias(h.ops.attend(rows, h.block.adjacency, self.heads))


class SageLayer(NodeLayer):
    """h W + mean(neighbors) V + b (Hamilton et al., 2017)."""

    def _init_parameters(self, spec: NodeSpec) -> None:
        super()._init_parameters(spec)
        self.neighbour_weight = self._make_weight(self.input_dim, self.output_dim)

    def forward(self, h: LayerInput) -> Tensor:
        return self._add_bias(h.add_neighbor_mean(self.weight, self.neighbour_weight))


class GinLayer(NodeLayer):
    """MLP(h + sum(neighbors)): GIN-0 with a two-layer MLP (Xu et al., 2019)."""

    def _init_parameters(self, spec: NodeSpec) -> None:
        self.weight = self._make_weight(self.input_dim, spec.width)
        self.inner_bias = self._make_bias(spec.width)
        self.outer_weight = self._make_weight(spec.width, self.output_dim)

    def forward(self, h: LayerInput) -> Tensor:
        hidden = h.ops.gather_sum(h.linear(self.weight), h.block.adjacency) + self.inner_bias
        return self._add_bias(apply_member_weights(hidden.relu(), self.outer_weight, h.ops))


class ColumnLayer(NodeLayer):
    """The highway layer of a Column Network (Pham et al., 2017).

    A gate interpolates between h and relu(h W + mean(neighbors) V + b). The first layer uses a
    projection of the features as h, and the last appends the linear classifier.
    """

    activation = staticmethod(lambda rows: rows)

    def _init_parameters(self, spec: NodeSpec) -> None:
        shape = self.input_dim, spec.width
        self.weight, self.neighbour_weight, self.gate_weight, self.neighbour_gate_weight = (
            self._make_weight(*shape) for _ in range(4)
        )
        self.inner_bias = self._make_bias(spec.width)
        self.gate_bias = self._make_bias(spec.width, 1.0)
        if self.is_first:
            self.entry_weight = self._make_weight(*shape)
        self.exit_weight = self._make_weight(spec.width, self.output_dim) if self.is_last else None
        self.bias = self.bias if self.is_last else None

    def forward(self, h: LayerInput) -> Tensor:
        update = h.add_neighbor_mean(self.weight, self.neighbour_weight)
        gate = h.add_neighbor_mean(self.gate_weight, self.neighbour_gate_weight)
        carry = h.linear(self.entry_weight) if h.rows is None else h.rows
        update, gate = (update + self.inner_bias).relu(), (gate + self.gate_bias).sigmoid()
        output = carry[: len(h.block)].lerp(update, gate)
        if self.exit_weight is None:
            return output
        return self._add_bias(apply_member_weights(output, self.exit_weight, h.ops))


LAYERS = {
    "gcn": GcnLayer,
    "linear": LinearGcnLayer,
    "gat": GatLayer,
    "sage": SageLayer,
    "gin": GinLayer,
    "cln": ColumnLayer,
}
