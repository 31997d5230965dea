"""Optimizers built on functional Adam, because torch's optimizer classes import its compiler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Optimizer(Protocol):
    @property
    def parameters(self) -> Sequence[Tensor]:
        """The tensors with respect to which the loss is differentiated."""

    def step(self, gradients: Sequence[Tensor]) -> None:
        """Update `parameters` in place from one gradient for each."""


@dataclass(eq=False)
class Adam:
    """Adam with an L2 penalty, and an optional learning rate schedule."""

    parameters: Sequence[Tensor]
    learning_rate: float
    weight_decay: float = 0.0
    schedule: Callable[[int], float] = lambda _: 1.0
    """Maps the index of a step to a factor for `learning_rate`."""

    def __post_init__(self) -> None:
        self.state = [  # the keys are stored in checkpoints
            {"mean": torch.zeros_like(p), "square": torch.zeros_like(p), "steps": p.new_zeros(())}
            for p in self.parameters
        ]
        self._step_index = 0

    def step(self, gradients: Sequence[Tensor]) -> None:
        with torch.no_grad():
            self._update(gradients, self.learning_rate * self.schedule(self._step_index))
        self._step_index += 1

    def _update(self, gradients: Sequence[Tensor], learning_rate: float) -> None:
        adam(
            list(self.parameters),
            [gradient.contiguous() for gradient in gradients],
            [state["mean"] for state in self.state],
            [state["square"] for state in self.state],
            [],
            [state["steps"] for state in self.state],
            fused=True,
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=learning_rate,
            weight_decay=self.weight_decay,
            eps=EPSILON,
            maximize=False,
        )


@dataclass(eq=False)
class LayerwiseAdam(Adam):
    """Adam on one flat vector, with one second moment for each of its chunks of `sizes`.

    Adam moves every weight equally far, however small the client's gradient. In the federated
    average, clients that lack a feature or class then outweigh the one that has it.
    """

    sizes: Sequence[int] = field(kw_only=True)

    def _update(self, gradients: Sequence[Tensor], learning_rate: float) -> None:
        (vector,), (state,) = self.parameters, self.state
        gradient = gradients[0].add(vector, alpha=self.weight_decay)
        step_count = state["steps"].add_(1).item()
        state["mean"].lerp_(gradient, 1 - BETA1)
        step_size = learning_rate * (1 - BETA2**step_count) ** 0.5 / (1 - BETA1**step_count)
        chunks = (x.split(self.sizes) for x in (vector, gradient, state["mean"], state["square"]))
        for weight, weight_gradient, mean, square in zip(*chunks, strict=True):
            square.lerp_(weight_gradient.square().mean(), 1 - BETA2)
            weight.addcdiv_(mean, square[0].sqrt() + EPSILON, value=-step_size)
