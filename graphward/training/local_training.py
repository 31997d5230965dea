"""Mini-batch training of a `FlatModel`, as a federated client runs it in one round."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import torch
from torch import Tensor

from graphward.data.examples import Examples
from graphward.models.flat import FlatModel, Weights
from graphward.training.config import TrainingConfig
from graphward.training.registry import CLIENT_OPTIMIZERS
from graphward.training.trainer import Trainer


@dataclass(frozen=True)
class LocalTrainingResult:
    loss: float
    optimizer_state: Weights  # A client passes this to its next round.


class _FlatOptimizer:
    """Applies the level's optimizer to the flat parameter vector, in one call per step."""

    def __init__(
        self,
        model: FlatModel,
        config: TrainingConfig,
        state: Weights | None,
        proximal_mu: float,
        frozen_mask: np.ndarray | None,
    ) -> None:
        self.parameters, self._vector = model.parameters, model.vectors["parameters"]
        self._initial_vector, self._proximal_mu = self._vector.clone(), proximal_mu
        to_tensor = partial(torch.tensor, device=self._vector.device)
        self._frozen_mask = None if frozen_mask is None else to_tensor(frozen_mask)
        sizes = [parameter.numel() for parameter in self.parameters]
        self._optimizer = CLIENT_OPTIMIZERS[config.model.task](
            [self._vector], config.learning_rate, config.weight_decay, sizes=sizes
        )
        self.state = self._optimizer.state[0]
        if state:
            self.state.update({name: to_tensor(state[name]) for name in self.state})

    def step(self, gradients: Sequence[Tensor]) -> None:
        flat_gradient = torch.cat([gradient.flatten() for gradient in gradients])
        if self._proximal_mu:
            flat_gradient += self._proximal_mu * (self._vector - self._initial_vector)
        self._optimizer.step([flat_gradient])
        if self._frozen_mask is not None:
            torch.where(self._frozen_mask, self._initial_vector, self._vector, out=self._vector)


def train_local(
    model: FlatModel,
    examples: Examples,
    config: TrainingConfig,
    optimizer_state: Weights | None,
    rng: np.random.Generator,
    proximal_mu: float = 0.0,
    frozen_mask: np.ndarray | None = None,
) -> LocalTrainingResult:
    """Update `model` in place on shuffled batches of `examples`.

    `proximal_mu` weighs FedProx's penalty, and `frozen_mask` marks parameters that stay constant.
    """
    objective, loss_weights = config.model.objective, get_loss_weights(config, examples.labels)
    weights = None if loss_weights is None else model.vectors["parameters"].new_tensor(loss_weights)
    optimizer = _FlatOptimizer(model, config, optimizer_state, proximal_mu, frozen_mask)
    loss_fn = partial(objective.compute_loss, weights=weights)
    trainer = Trainer(model.module, optimizer, rng, loss_fn)
    batch_indices = iter_batch_indices(len(examples), config, rng)
    loss = trainer.fit(model.module.collate(examples.take(indices)) for indices in batch_indices)
    state = {name: tensor.numpy(force=True) for name, tensor in optimizer.state.items()}
    return LocalTrainingResult(loss, state)


def get_loss_weights(config: TrainingConfig, labels: np.ndarray) -> np.ndarray | None:
    if not (config.balance_classes or config.class_shares):
        return None
    fractions = () if config.balance_classes else config.class_shares
    return config.model.objective.compute_loss_weights(labels, fractions)


def iter_batch_indices(
    example_count: int, config: TrainingConfig, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    size = config.batch_size
    # A custom model may normalize over graphs, which fails on a last batch of one.
    end = example_count - 1 if config.model.custom and size > 1 else example_count
    # With `class_shares`, batches have equal sizes: the noisy step of a small last batch would make
    # an honest client's update an outlier.
    sections = ceil(example_count / size) if config.class_shares else range(size, end, size)
    for _ in range(config.epochs):
        yield from np.array_split(rng.permutation(example_count), sections)


def warm_up_kernels(config: TrainingConfig, examples: Examples, device: str) -> None:
    """Take one small step, so that the kernels are compiled and cached before the first round."""
    sample = examples.take(np.zeros(2, int))  # one example twice, so that nodes are merged
    config = config.model_copy(update={"epochs": 1, "batch_size": 2})
    train_local(FlatModel(config.model, device), sample, config, None, np.random.default_rng(0))
