"""The parts of hardening that depend on the task level."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from graphward.core.errors import GraphwardError
from graphward.models.base import LabeledBatch, Model


@dataclass(frozen=True, kw_only=True)
class StudentPlan:
    """What a level supplies to the training loop of `harden_model`."""

    student: Model
    iter_batches: Callable[[int], Iterable[LabeledBatch]]
    """Returns the given number of batches. It is called once for each stage."""
    loss_fn: Callable[[Tensor, Tensor], Tensor]
    search_triggers: Callable[[Model], None] = lambda _: None
    """Adapts the triggers of later batches to the student. It is called between stages."""
    steps: int
    batch_size: int
    learning_rate: float
    transfer_count: int


def require_finite_outputs(outputs: np.ndarray) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise GraphwardError("Cannot harden a model whose outputs on clean data are not finite.")
    return outputs
