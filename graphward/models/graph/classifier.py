"""The graph classifier: embedding, message passing, readout and an MLP."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphward.core.rng import make_rng
from graphward.data.graphs import Graphs
from graphward.models.base import Model
from graphward.models.graph.batch import GraphBatch, build_weighted_batch
from graphward.models.graph.layers import (
    LAYERS,
    Affine,
    Embedding,
    GatLayer,
    GineLayer,
    LayerInput,
    init_uniform,
)
from graphward.models.ops import edge_weighted, numba_autograd
from graphward.models.ops.tape import Tape
from graphward.models.shapes import get_head_widths
from graphward.models.spec import ModelSpec

SUM_DIVISOR = 16.0
"""About a molecule's atom count, so that both terms of the "mean-sum" readout have one scale."""
_GINE_EMBEDDING_BOUND = 0.2  # a row of atom features has few nonzero entries, whatever its width
_GINE_DROPOUT_RATE = 0.2


def get_dropout_widths(spec: ModelSpec) -> list[int]:
    """Return the width of each hidden layer of the head to which dropout applies."""
    return list(get_head_widths(spec.layer, spec.width)[1:]) if spec.layer == "gine" else []


def draw_dropout_divisors(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return infinity for each entry to drop, and the keep probability for the others."""
    drop_mask = rng.random(shape, np.float32) < _GINE_DROPOUT_RATE
    return np.where(drop_mask, np.float32(np.inf), np.float32(1 - _GINE_DROPOUT_RATE))


class GraphClassifier(Model):
    """A built-in message-passing network with one row of outputs for each graph.

    Args:
        spec: The architecture, input features and classes.
        seed: The weight initialization seed.
    """

    spec: ModelSpec

    def __init__(self, spec: ModelSpec, seed: int = 0) -> None:
        super().__init__()
        self.spec, width, rng = spec, spec.width, make_rng(seed, "weights")
        is_gine = spec.layer == "gine"
        self.dropout_widths = get_dropout_widths(spec)
        bound = _GINE_EMBEDDING_BOUND if is_gine else None
        self.embedding = Embedding(spec.input_dim, width, rng, bound)
        if is_gine:
            edge_dims = [spec.edge_input_dim] * spec.depth
            self.layers = nn.ModuleList(GineLayer(width, rng, dim) for dim in edge_dims)
        elif spec.layer == "gat":
            head_counts = [spec.heads] * (spec.depth - 1) + [1]
            self.layers = nn.ModuleList(GatLayer(width, rng, count) for count in head_counts)
        else:
            self.layers = nn.ModuleList(LAYERS[spec.layer](width, rng) for _ in range(spec.depth))
        widths = [*get_head_widths(spec.layer, width), spec.objective.output_dim]
        self.head = nn.ModuleList(Affine(*shape, rng) for shape in pairwise(widths))
        if spec.readout == "mean-sum":  # the first affine map takes both, concatenated
            self.sum_weight = init_uniform(rng, width**-0.5, *widths[:2])

    def collate(self, graphs: Graphs) -> GraphBatch:
        return GraphBatch.from_graphs(graphs, self.spec, self.embedding.weight.device)

    def forward(self, batch: GraphBatch, ops: Any = None) -> Tensor:
        """Return one row of logits per graph. `ops` overrides the choice of the module of ops."""
        default_ops = numba_autograd.select_ops(self.embedding.weight)
        # In evaluation mode, an analysis may hook into a layer or run several backward passes.
        if ops or default_ops is not numba_autograd or not self.training:
            return self._compute_logits(batch, ops or default_ops)
        tape = Tape()
        return tape.to_tensor(self._compute_logits(batch, tape))

    def forward_weighted(
        self, graphs: Graphs, edge_index: np.ndarray, edge_weights: Tensor, features: Tensor
    ) -> Tensor:
        batch = build_weighted_batch(graphs, self.spec, edge_index, edge_weights, features)
        return self(batch, edge_weighted)

    def _compute_logits(self, batch: GraphBatch, ops: Any) -> Any:
        h = self.embedding(batch.features, ops)
        for layer, block in zip(self.layers, batch.blocks, strict=True):
            h = LayerInput(layer(h, block, ops), ops)
        if self.spec.readout == "max":
            x = ops.gather_max(h.rows, batch.readout_index, -torch.inf)
        else:
            x = ops.gather_sum(h.rows, batch.readout_index)
        first, *remaining = self.head
        addend = first.bias
        if self.spec.readout == "mean-sum":
            scaled = ops.divide(x, torch.full((1, 1), SUM_DIVISOR, device=batch.sizes.device))
            addend = ops.linear(scaled, self.sum_weight, addend)
        if self.spec.readout in ("mean", "mean-sum"):
            x = ops.divide(x, batch.sizes[..., None])
        x = ops.linear(x, first.weight, addend)
        for index, affine in enumerate(remaining):
            assert isinstance(affine, Affine)
            x = self._apply_dropout(ops.relu(x), index, len(batch.sizes), ops)
            x = ops.linear(x, affine.weight, affine.bias)
        return x

    def _apply_dropout(self, x: Any, index: int, graph_count: int, ops: Any) -> Any:
        """Drop entries of the head's hidden layer `index`, in training within `use_rng`."""
        if not (self.dropout_widths and self.training and self._rng):
            return x
        divisors = draw_dropout_divisors(self._rng, (graph_count, self.dropout_widths[index]))
        return ops.divide(x, torch.as_tensor(divisors, device=self.embedding.weight.device))
