"""Adam on a (replicas, parameters) matrix, in which each row has its own settings and state."""

from collections.abc import Callable
from math import log
from typing import NamedTuple

import torch
from torch import Tensor

from graphward.training.optimizers import BETA1, BETA2, EPSILON


class AdamRows(NamedTuple):
    """Contiguous tensors. The first five are matrices, and the rest have one entry per replica."""

    parameters: Tensor
    mean: Tensor
    square: Tensor
    initial_parameters: Tensor
    frozen_mask: Tensor
    steps: Tensor
    learning_rate: Tensor
    weight_decay: Tensor
    proximal_mu: Tensor


type UpdateFn = Callable[[AdamRows, Tensor, Tensor, Tensor, Tensor], None]
"""The signature of `update_rows`."""


def take_step(rows: AdamRows, gradients: Tensor, active_mask: Tensor, update: UpdateFn) -> None:
    """Update the replicas in `active_mask`. The others keep their state, and their step count."""
    steps = rows.steps.add_(active_mask)
    # 1 - beta**steps would lose four digits of float32 in the first steps.
    first, second = (-torch.expm1(steps * log(beta)) for beta in (BETA1, BETA2))
    update(rows, gradients, active_mask, rows.learning_rate / first, second.rsqrt())


def update_rows(
    rows: AdamRows, gradients: Tensor, active_mask: Tensor, step_sizes: Tensor, scales: Tensor
) -> None:
    """`step_sizes` and `scales` hold the bias corrections of the mean and of the square's root."""
    parameters, initial = rows.parameters, rows.initial_parameters
    gradients = gradients + rows.proximal_mu[:, None] * (parameters - initial)
    gradients += rows.weight_decay[:, None] * parameters
    mean = rows.mean.lerp(gradients, 1 - BETA1)
    square = BETA2 * rows.square + (1 - BETA2) * gradients.square()
    update = step_sizes[:, None] * mean / (square.sqrt() * scales[:, None] + EPSILON)
    values = initial.where(rows.frozen_mask, parameters - update), mean, square
    for tensor, value in zip(rows, values, strict=False):
        torch.where(active_mask[:, None], value, tensor, out=tensor)
