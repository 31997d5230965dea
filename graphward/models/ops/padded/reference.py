"""The padded ops in torch: any device and any precision, with static shapes.

Gathers are those of `ops.reference` on the flat rows. `triton_autograd` has GPU kernels with the
same signatures.
"""

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from graphward.models.ops import reference
from graphward.models.ops.csr import CsrIndex, MessageIndex
from graphward.models.ops.padded.index import PaddedNeighbors, PaddedReadout, flatten_index
from graphward.models.ops.reference import NORM_EPSILON, NORM_MOMENTUM, Activation

relu, divide = torch.relu, torch.div


@dataclass(frozen=True, eq=False)
class _FlatIndex:
    """The attributes of a `CsrIndex` that the reference ops read."""

    edge_index: tuple[Tensor, Tensor]
    output_count: int

    def __len__(self) -> int:
        return self.output_count

    @property
    def indptr(self) -> Tensor:
        """The position of each output's self-loop, which is all that `attend` takes from it."""
        return torch.arange(self.output_count + 1, device=self.edge_index[0].device)


def _to_flat_index(index: PaddedNeighbors | PaddedReadout) -> CsrIndex:
    if isinstance(index, PaddedNeighbors):
        return cast(CsrIndex, _FlatIndex(index.edge_index, index.degrees.numel()))
    replica_count, graph_count = index.sizes.shape
    targets = flatten_index(index.nodes.segments, graph_count + 1)  # one more for padding rows
    sources = torch.arange(len(targets), device=targets.device)
    return cast(CsrIndex, _FlatIndex((sources, targets), replica_count * (graph_count + 1)))


def _gather(op: Any, rows: Tensor, index: PaddedNeighbors | PaddedReadout, *args: Any) -> Tensor:
    out = op(rows.flatten(0, 1), _to_flat_index(index), *args).unflatten(0, (len(rows), -1))
    if isinstance(index, PaddedNeighbors):
        return out
    return out[:, :-1].where(index.sizes[..., None] > 0, 0)


def to_rows(tensor: Tensor) -> Tensor:
    """Give a vector for each replica the shape (replicas, 1, width)."""
    return tensor[:, None] if tensor.ndim == 2 else tensor


def linear(x: Tensor, weight: Tensor, addend: Tensor | None = None) -> Tensor:
    return torch.bmm(x, weight) if addend is None else torch.baddbmm(to_rows(addend), x, weight)


def linear_with_input(x: Tensor, weight: Tensor, addend: Tensor | None) -> tuple[Tensor, Tensor]:
    return linear(x, weight, addend), x


def gather_sum(rows: Tensor, index: PaddedNeighbors | PaddedReadout) -> Tensor:
    return _gather(reference.gather_sum, rows, index)


def gather_max(rows: Tensor, index: PaddedNeighbors | PaddedReadout, floor: float) -> Tensor:
    return _gather(reference.gather_max, rows, index, floor)


def attend(rows: Tensor, index: PaddedNeighbors, heads: int) -> Tensor:
    return _gather(reference.attend, rows, index, heads)


def sum_messages(rows: Tensor, edge_rows: Tensor, index: PaddedNeighbors) -> Tensor:
    """`edge_rows` has a row for each entry slot."""
    flat_rows = rows.flatten(0, 1), edge_rows.flatten(0, 1)
    self_rows, edge_ids = (cast(Any, torch.arange(len(x), device=x.device)) for x in flat_rows)
    message_index = MessageIndex(_to_flat_index(index), edge_ids, self_rows)
    return reference.sum_messages(*flat_rows, message_index).view_as(rows)


def normalize(
    x: Tensor,
    counts: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    training: Tensor | bool,
    activation: Activation,
    momentum: float = NORM_MOMENTUM,
) -> Tensor:
    """Return residual + activation(BatchNorm(x)), with zeros in the padding rows.

    `counts` holds each replica's node count. `training` is False, or marks the replicas that use
    and record their batch statistics.
    """
    node_counts = counts.view(-1, 1, 1)
    node_mask = torch.arange(x.shape[1], device=x.device)[:, None] < node_counts
    x = (x.relu() if activation == "relu-first" else x).where(node_mask, 0)
    mean, variance = running_mean, running_var = to_rows(running_mean), to_rows(running_var)
    if isinstance(training, Tensor):
        training_mask, divisors = training.view(-1, 1, 1), node_counts.clamp(min=2).to(x.dtype)
        mean = (x.sum(1, keepdim=True) / divisors).where(training_mask, mean)
        squares = (x - mean).where(node_mask, 0).square().sum(1, keepdim=True)
        variance = (squares / divisors).where(training_mask, variance)
        for running, value in (running_mean, mean), (running_var, squares / (divisors - 1)):
            running.copy_(running.lerp(value.detach(), momentum).where(training_mask, running))
    y = (x - mean) * (to_rows(weight) * (variance + NORM_EPSILON).rsqrt()) + to_rows(bias)
    if activation != "relu-first":
        y = y.relu() if activation == "relu" else torch.nn.functional.elu(y)
    return (y if residual is None else residual + y).where(node_mask, 0)
