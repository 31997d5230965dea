"""One client's local training as a value, which a thread or a batch of replicas can execute."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from graphward.data.examples import Examples
from graphward.models.flat import Weights, get_thread_model
from graphward.training.config import TrainingConfig
from graphward.training.local_training import train_local
from graphward.training.trainer import freeze_norm_statistics


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingPass:
    """Executing it consumes `rng`, and modifies nothing else."""

    examples: Examples
    config: TrainingConfig  # With the round's learning rate.
    weights: Weights
    optimizer_state: Weights | None
    rng: np.random.Generator
    device: str = "cpu"
    proximal_mu: float = 0.0
    frozen_mask: np.ndarray | None = None
    freezes_norms: bool = False


@dataclass(frozen=True, eq=False)
class PassResult:
    weights: Weights
    optimizer_state: Weights
    """The entries of `Adam.state`. A GPU engine returns tensors, and accepts them again."""
    loss: float
    is_state_finite: bool  # Whether the optimizer's second moments are finite.


def run_pass(training_pass: TrainingPass) -> PassResult:
    """Execute `training_pass` on the calling thread's model."""
    config = training_pass.config
    model = get_thread_model(config.model, training_pass.device, training_pass.weights)
    with freeze_norm_statistics(model.module) if training_pass.freezes_norms else nullcontext():
        result = train_local(
            model,
            training_pass.examples,
            config,
            training_pass.optimizer_state,
            training_pass.rng,
            training_pass.proximal_mu,
            training_pass.frozen_mask,
        )
    is_state_finite = bool(np.isfinite(result.optimizer_state["square"]).all())
    return PassResult(model.get_weights(), result.optimizer_state, result.loss, is_state_finite)
