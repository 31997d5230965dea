"""The ops for continuous edge weights, with gradients for those weights.

With weights of 0 and 1, a model's outputs equal those on the unweighted graph.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from graphward.models.ops import numba_autograd, numba_numpy, reference
from graphward.models.ops.csr import CsrIndex, MessageIndex
from graphward.models.ops.kernels.gather import compute_weight_gradient
from graphward.models.ops.numba_autograd import select_ops
from graphward.models.ops.numba_numpy import OpResult
from graphward.models.ops.reference import ATTENTION_SLOPE, compute_messages

_MIN_WEIGHT = 1e-9  # keeps the logarithm of an absent edge finite


def _dispatch_op(name: str) -> Callable[..., Any]:
    """Return the unweighted op `name`, in the form for the device of its first argument."""
    return lambda rows, *args, **kwargs: getattr(select_ops(rows), name)(rows, *args, **kwargs)


linear, linear_with_input = map(_dispatch_op, ("linear", "linear_with_input"))
relu, divide, normalize = map(_dispatch_op, ("relu", "divide", "normalize"))


@dataclass(frozen=True, eq=False)
class WeightedIndex(CsrIndex):
    weights: Tensor = field(kw_only=True)

    def to_edge_rows(self) -> CsrIndex:
        return CsrIndex(self.indptr, np.arange(len(self.indices), dtype=np.int32), self.device)


def _gather_weighted(rows: np.ndarray, index: CsrIndex, weights: np.ndarray) -> OpResult:
    out, backward = numba_numpy.gather_sum(rows, index, weights)
    arrays = index.indptr, index.indices, rows
    return out, lambda grad: (*backward(grad), None, compute_weight_gradient(*arrays, grad))


def gather_sum(rows: Tensor, index: CsrIndex) -> Tensor:
    if not isinstance(index, WeightedIndex):
        return select_ops(rows).gather_sum(rows, index)
    if select_ops(rows) is reference:
        return reference.gather_sum(rows, index, index.weights)
    return numba_autograd.NumpyOp.apply(_gather_weighted, rows, index, index.weights)


def gather_max(rows: Tensor, index: CsrIndex, floor: float) -> Tensor:
    """A `WeightedIndex` requires a `floor` of 0, which is what an absent edge contributes."""
    if not isinstance(index, WeightedIndex):
        return select_ops(rows).gather_max(rows, index, floor)
    edge_rows = rows.index_select(0, index.edge_index[0]) * index.weights[:, None]
    if select_ops(rows) is reference:  # its maximum gives a gradient to a tie with `floor`
        edge_rows = edge_rows.relu()
    return select_ops(rows).gather_max(edge_rows, index.to_edge_rows(), floor)


def sum_messages(rows: Tensor, edge_rows: Tensor, index: MessageIndex) -> Tensor:
    """Multiply each message by its edge's weight. Inputs and outputs have one row per node."""
    neighbors = index.neighbors
    assert isinstance(neighbors, WeightedIndex)
    messages = compute_messages(rows, edge_rows, index) * neighbors.weights[:, None]
    return rows + select_ops(rows).gather_sum(messages, neighbors.to_edge_rows())


def attend(rows: Tensor, index: WeightedIndex, heads: int) -> Tensor:
    """Multiply each edge's attention by its weight before normalization."""
    sources, targets = index.edge_index
    edge_rows, widths = rows.index_select(0, sources), [rows.shape[1] - 2 * heads, heads, heads]
    messages, source_scores, target_scores = edge_rows.split(widths, dim=1)
    self_scores = rows[:, -heads:].index_select(0, targets)
    scores = leaky_relu(source_scores + self_scores, ATTENTION_SLOPE)
    scores = scores + (index.weights[:, None] + _MIN_WEIGHT).log()
    # Invert the score function of `attend`, so that it computes `scores`.
    source_scores = leaky_relu(scores, 1 / ATTENTION_SLOPE) - self_scores
    edge_rows = torch.cat([messages, source_scores, target_scores], 1)
    # The kernel's exponential is accurate only to 2e-7, far above an absent edge's attention.
    return reference.attend(edge_rows, index.to_edge_rows(), heads)
