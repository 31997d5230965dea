"""The optimization loop of decomposition, inversion and unlearning."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from graphward.training.optimizers import Adam


def minimize_loss(
    parameters: Iterable[Tensor],
    loss_fn: Callable[[float], Tensor],
    steps: int,
    learning_rate: float,
) -> None:
    """Run Adam, with a decay over the last third. `loss_fn` takes the completed fraction."""
    optimizer = Adam(
        list(parameters), learning_rate, schedule=lambda i: min(1, 3 * (1 - i / steps))
    )
    for step in range(steps):
        with torch.enable_grad():
            loss = loss_fn(step / steps)
            gradients = torch.autograd.grad(loss, optimizer.parameters, materialize_grads=True)
        # One out-of-distribution batch can multiply the gradient by 1,000, which would stall Adam.
        norm = torch.nn.utils.get_total_norm(gradients).clamp(min=1)
        optimizer.step([gradient / norm for gradient in gradients])
