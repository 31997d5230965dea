"""The ops that every model is built from, in torch: any device and any precision.

These definitions are the reference; `numba_autograd` has CPU kernels with the same signatures.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from graphward.models.ops.csr import CsrIndex, MessageIndex

Activation = Literal["relu", "elu", "relu-first"]
ATTENTION_SLOPE = 0.2
NORM_MOMENTUM = 0.1
NORM_EPSILON = 1e-5

relu, divide = torch.relu, torch.div


def linear(x: Tensor, weight: Tensor, addend: Tensor | None = None) -> Tensor:
    """Return x @ weight + addend, where `addend` is a bias or a whole matrix."""
    return x @ weight if addend is None else torch.addmm(addend, x, weight)


def linear_with_input(x: Tensor, weight: Tensor, addend: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return `linear` and x; the kernel then accumulates x's two gradients in its product."""
    return linear(x, weight, addend), x


def gather_sum(rows: Tensor, index: CsrIndex, weights: Tensor | None = None) -> Tensor:
    sources, targets = index.edge_index
    terms = rows.index_select(0, sources)
    terms = terms if weights is None else terms * weights[:, None]
    return rows.new_zeros(len(index), rows.shape[1]).index_add(0, targets, terms)


gather_weighted = gather_sum


def gather_max(rows: Tensor, index: CsrIndex, floor: float) -> Tensor:
    """Return the maximum of the indexed rows and `floor`; a `floor` of 0 also applies a ReLU."""
    sources, targets = index.edge_index
    out = rows.new_full((len(index), rows.shape[1]), floor)
    scatter_index = targets[:, None].expand(-1, rows.shape[1])
    return out.scatter_reduce(0, scatter_index, rows.index_select(0, sources), "amax")


def compute_messages(rows: Tensor, edge_rows: Tensor, index: MessageIndex) -> Tensor:
    """Return relu(source row + edge row) for each entry of `index`."""
    edge_ids = torch.as_tensor(index.edge_ids, device=rows.device)
    sources = index.neighbors.edge_index[0]
    return (rows.index_select(0, sources) + edge_rows.index_select(0, edge_ids)).relu()


def sum_messages(rows: Tensor, edge_rows: Tensor, index: MessageIndex) -> Tensor:
    """Return each output's own row plus the sum of `compute_messages` over its entries."""
    self_rows = rows.index_select(0, torch.as_tensor(index.self_rows, device=rows.device))
    targets = index.neighbors.edge_index[1]
    return self_rows.index_add(0, targets, compute_messages(rows, edge_rows, index))


def attend(rows: Tensor, index: CsrIndex, heads: int) -> Tensor:
    """Apply attention over the indexed rows; each output's first entry is its self-loop.

    A row is a message followed by its scores as a source and as a target, one for each head.
    """
    sources, targets = index.edge_index
    messages, source_scores, target_scores = rows.tensor_split([-2 * heads, -heads], dim=1)
    self_scores = target_scores[sources[torch.as_tensor(index.indptr[:-1], device=rows.device)]]
    scores = functional.leaky_relu(source_scores[sources] + self_scores[targets], ATTENTION_SLOPE)
    scatter_index = targets[:, None].expand(-1, heads)
    max_scores = torch.full_like(self_scores, -torch.inf)
    max_scores = max_scores.scatter_reduce(0, scatter_index, scores.detach(), "amax")
    weights = (scores - max_scores[targets]).exp()
    weights = weights / torch.zeros_like(max_scores).index_add(0, targets, weights)[targets]
    weighted = (messages[sources].unflatten(1, (heads, -1)) * weights[:, :, None]).flatten(1)
    return rows.new_zeros(len(index), weighted.shape[1]).index_add(0, targets, weighted)


def normalize(
    x: Tensor,
    counts: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    activation: Activation,
    momentum: float = NORM_MOMENTUM,
) -> Tensor:
    """Return residual + activation(BatchNorm(x)), where row r represents counts[r] equal rows.

    "relu-first" puts the ReLU before the norm.
    """
    if activation == "relu-first":
        x = x.relu()
    mean, variance = running_mean, running_var
    if training:
        counts = counts.to(x.dtype)
        node_count = counts.sum()
        mean = counts @ x / node_count
        variance = counts @ (x - mean).square() / node_count
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * node_count / (node_count - 1), momentum)
    y = (x - mean) * (weight * (variance + NORM_EPSILON).rsqrt()) + bias
    if activation != "relu-first":
        y = y.relu() if activation == "relu" else functional.elu(y)
    return y if residual is None else residual + y
