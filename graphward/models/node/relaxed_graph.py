"""A graph in which some node pairs are flipped by a continuous amount, with gradients for those.

A sum over neighbors is the clean graph's sum plus a correction from the pairs. No tensor has a
row per edge, and a pair at amount 0 costs only the dot products of its gradient.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import leaky_relu

from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.pairs import decode_pairs, find_keys
from graphward.models.ops.kernels import gather
from graphward.models.ops.kernels.pairs import accumulate_pairs, compute_pair_gradients
from graphward.models.ops.kernels.vectors import lanes
from graphward.models.ops.numba_numpy import to_numpy
from graphward.models.ops.reference import ATTENTION_SLOPE

_MAX_KERNEL_WIDTH = 128  # `gather_sum` holds a whole row in registers
_MAX_ATTENTION_EXPONENT = 20.0


@dataclass(frozen=True, eq=False)
class RelaxedGraph:
    graph: NodeGraph
    edge_keys: ndarray  # `list_edge_keys(graph)`.
    keys: ndarray  # The distinct pairs to flip.
    amounts: Tensor  # For each pair, from 0 (as in `graph`) to 1 (flipped).

    def __len__(self) -> int:
        return len(self.graph)

    @cached_property
    def _pairs(self) -> tuple[ndarray, ndarray]:
        return decode_pairs(self.keys)

    @cached_property
    def _edge_matches(self) -> tuple[ndarray, ndarray]:
        return find_keys(self.edge_keys, self.keys)

    @cached_property
    def _weight_changes(self) -> Tensor:
        return self.amounts * torch.from_numpy(1 - 2 * self._edge_matches[1].astype(np.float32))

    @cached_property
    def degrees(self) -> Tensor:
        """The weighted degrees, as a column."""
        degrees = torch.from_numpy(self.graph.degrees.astype(np.float32))
        for nodes in self._pairs:
            degrees = degrees.index_add(0, torch.from_numpy(nodes), self._weight_changes)
        return degrees[:, None]

    @cached_property
    def weighted_edges(self) -> tuple[Tensor, Tensor]:
        """The edge index and weights of the clean edges and the pairs, in both directions."""
        (positions, is_edge), changes = self._edge_matches, self._weight_changes
        edge_indices = torch.from_numpy(positions[is_edge])
        clean = torch.ones(len(self.edge_keys)).index_add(0, edge_indices, changes[is_edge])
        weights = torch.cat([clean, changes[~is_edge]])
        keys = np.concatenate([self.edge_keys, self.keys[~is_edge]])
        pairs = torch.from_numpy(np.stack(decode_pairs(keys)))
        return torch.cat([pairs, pairs.flip(0)], dim=1), weights.repeat(2)

    def sum_neighbors(self, rows: Tensor) -> Tensor:
        return _NeighborSum.apply(rows, self._weight_changes, self.graph, self._pairs)

    def average_neighbors(self, rows: Tensor) -> Tensor:
        return self.sum_neighbors(rows) / self.degrees.clamp(min=1)

    def convolve(self, rows: Tensor) -> Tensor:
        """Return D^-1/2 (A + I) D^-1/2 `rows`."""
        scales = (self.degrees + 1).rsqrt()
        scaled = rows * scales
        return (self.sum_neighbors(scaled) + scaled) * scales

    def attend(self, rows: Tensor, heads: int, slope: float = ATTENTION_SLOPE) -> Tensor:
        """As `reference.attend`, with each edge's attention multiplied by its weight."""
        edge_index, weights = self.weighted_edges
        sources, targets = torch.cat([edge_index, torch.arange(len(self)).expand(2, -1)], dim=1)
        weights = torch.cat([weights, torch.ones(len(self))])[:, None]
        messages, source_scores, target_scores = rows.tensor_split([-2 * heads, -heads], dim=1)
        scores = source_scores.index_select(0, sources) + target_scores.index_select(0, targets)
        scores = leaky_relu(scores, slope)
        # An absent edge must not set the maximum, or the present edges' terms could underflow.
        present_scores = scores.detach().masked_fill(weights == 0, -torch.inf)
        maxima = torch.full((len(self), heads), -torch.inf)
        maxima.scatter_reduce_(0, targets[:, None].expand(-1, heads), present_scores, "amax")
        terms = weights * (scores - maxima[targets]).clamp(max=_MAX_ATTENTION_EXPONENT).exp()
        messages = messages.unflatten(1, (heads, -1))
        weighted = messages.index_select(0, sources) * terms[:, :, None]
        totals = torch.zeros(messages.shape).index_add(0, targets, weighted)
        return (totals / torch.zeros_like(maxima).index_add(0, targets, terms)[..., None]).flatten(
            1
        )


def _sum_rows(
    graph: NodeGraph, pairs: tuple[ndarray, ndarray], changes: Tensor, rows: Tensor
) -> Tensor:
    sums = [
        gather.gather_sum(graph.indptr, graph.indices, None, to_numpy(chunk), lanes(chunk.shape[1]))
        for chunk in rows.split(_MAX_KERNEL_WIDTH, dim=1)
    ]
    out = np.hstack(sums) if len(sums) > 1 else sums[0]
    accumulate_pairs(*pairs, to_numpy(changes), to_numpy(rows), out)
    return torch.from_numpy(out)


class _NeighborSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, changes: Tensor, graph: NodeGraph, pairs: tuple[ndarray, ndarray]
    ) -> Tensor:
        ctx.save_for_backward(rows, changes)
        ctx.graph, ctx.pairs = graph, pairs
        return _sum_rows(graph, pairs, changes, rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, changes = ctx.saved_tensors
        # The adjacency matrix is symmetric, so the backward pass is the same sum.
        rows_grad = _sum_rows(ctx.graph, ctx.pairs, changes, grad) if rows.requires_grad else None
        changes_grad = compute_pair_gradients(*ctx.pairs, to_numpy(rows), to_numpy(grad))
        return rows_grad, torch.from_numpy(changes_grad), None, None
