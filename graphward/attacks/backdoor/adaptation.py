"""An attacker's view of a round in which it adapts its triggers to the global model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphward.models.base import Model
from graphward.models.flat import FlatModel, Weights
from graphward.training.config import TrainingConfig
from graphward.training.local_training import train_local
from graphward.training.trainer import freeze_norm_statistics


@dataclass(frozen=True, kw_only=True)
class AdaptationContext:
    """The argument `context` of `Attack.adapt_backdoor`.

    Attributes:
        round: The round number, from 1.
        examples: The attacker's clean `Graphs` or `Nodes`.
        config: The federation's model spec and training settings.
        weights: The global model that this round starts from, as flat vectors.
        rng: A generator that depends only on the seed, the client id and the round.
        state: Arrays by name. Its entries persist to the attacker's next round, and in checkpoints.
        device: The device of the model copies.
    """

    round: int
    examples: Any
    config: TrainingConfig
    weights: Weights
    rng: np.random.Generator
    state: dict[str, np.ndarray] = field(default_factory=dict)
    device: str = "cpu"

    def copy_model(self) -> Model:
        """Return a private copy of the global model, in evaluation mode."""
        return self._copy_flat_model().module.eval()

    def train_copy(self, examples: Any, epochs: int = 1) -> Model:
        """Return a copy of the global model that is fine-tuned, with fixed BatchNorm statistics.

        Args:
            examples: Labeled `Graphs` or `Nodes`.
            epochs: The number of passes, with the federation's batch size and learning rate.
        """
        model, config = self._copy_flat_model(), self.config.model_copy(update={"epochs": epochs})
        with freeze_norm_statistics(model.module):
            train_local(model, examples, config, None, self.rng)
        return model.module.eval()

    def _copy_flat_model(self) -> FlatModel:
        return FlatModel(self.config.model, self.device).load(self.weights)
