"""The training loop of every model and objective."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from graphward.models.base import LabeledBatch, Model
from graphward.training.optimizers import Optimizer


@dataclass(frozen=True, eq=False)
class Trainer:
    model: Model
    optimizer: Optimizer
    rng: np.random.Generator  # The source of the model's random draws, such as dropout masks.
    loss_fn: Callable[[Tensor, Tensor], Tensor] | None = None
    """Maps outputs and labels to the loss. The default is the loss of the model's objective."""

    @torch.enable_grad()
    def fit(self, batches: Iterable[LabeledBatch]) -> float:
        """Take one optimizer step per batch, and return the mean loss per example.

        `batches` is consumed within `model.use_rng`, so a lazy iterator collates for training.
        """
        model, parameters = self.model, self.optimizer.parameters
        loss_fn = self.loss_fn or model.spec.objective.compute_loss
        if not model.training:  # a caller may have put some layers in evaluation mode
            model.train()
        losses = []
        with model.use_rng(self.rng):
            for batch in batches:
                loss = loss_fn(model(batch), batch.labels)
                self.optimizer.step(torch.autograd.grad(loss, parameters, materialize_grads=True))
                losses.append((loss.detach(), len(batch.labels)))
        # Reading a loss synchronizes with the device, so it is deferred until the end.
        total_loss, example_count = 0.0, 0
        for loss, batch_size in losses:
            total_loss += loss.item() * batch_size
            example_count += batch_size
        return total_loss / max(1, example_count)


@contextmanager
def freeze_norm_statistics(module: nn.Module) -> Iterator[None]:
    """Train `module` with its BatchNorm layers in evaluation mode.

    Otherwise triggers shift an attacker's statistics, and its weights do not work with the
    aggregated ones.
    """
    for layer in module.train().modules():
        if hasattr(layer, "running_var"):
            layer.eval()
    try:
        yield
    finally:
        module.train()
