"""The objectives that the attack maximizes, over the logits and labels of the attacked nodes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

type Loss = Callable[[Tensor, Tensor], Tensor]


def _compute_margins(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the highest score of another class minus the label's."""
    runner_up = scores.detach().scatter(1, labels[:, None], -torch.inf).numpy().argmax(1)
    selected = scores.gather(1, torch.stack([torch.from_numpy(runner_up), labels], dim=1))
    return selected[:, 0] - selected[:, 1]


def _compute_masked_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Sum over the correctly classified nodes, so that no flip is spent on the others."""
    is_correct = _compute_margins(logits.detach(), labels) < 0
    return (cross_entropy(logits, labels, reduction="none") * is_correct).mean()


LOSSES: dict[str, Loss] = {
    "tanh-margin": lambda logits, labels: _compute_margins(logits, labels).tanh().mean(),
    "probability-margin": lambda logits, labels: _compute_margins(logits.softmax(1), labels).mean(),
    "masked": _compute_masked_cross_entropy,
}
