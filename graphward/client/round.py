"""One client's round, independent of how its messages are transported."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy import ndarray

from graphward.attacks.base import RoundContext
from graphward.core.errors import DIVERGED_REASON, GraphwardError
from graphward.core.rng import make_rng
from graphward.data.examples import Examples
from graphward.models.flat import Weights
from graphward.models.registry import Spec
from graphward.training.config import TrainingConfig
from graphward.training.passes import PassResult, TrainingPass, run_pass

DIVERGED_LOSS = 1e6


class DivergedError(GraphwardError):
    """The loss exceeded `DIVERGED_LOSS`, or the optimizer state overflowed."""


@dataclass(frozen=True, kw_only=True)
class ClientSpec:
    """One client's data and behavior. Only the client knows whether it is malicious."""

    client_id: int
    examples: Examples
    poisoned: Examples | None = None
    start_round: int = 1
    stop_round: int | None = None
    device: str = "cpu"
    spec: Spec | None = None
    """The model that this client accepted when it joined, if it validates the server's."""
    update_transform: Callable[[RoundContext], ndarray] | None = None
    """Computes this client's updates from `start_round` on, if `poisoned` is set."""
    repoison: Callable[[ClientRound], Examples] | None = None
    """Returns the data that replaces `poisoned` in a round of an adaptive attack."""
    freeze_norms: bool = False

    def is_attacking(self, server_round: int) -> bool:
        is_stopped = self.stop_round is not None and server_round > self.stop_round
        return self.poisoned is not None and server_round >= self.start_round and not is_stopped


@dataclass(kw_only=True)
class ClientRound:
    """Implements `RoundContext`. The keys of its state are stored in checkpoints."""

    client_spec: ClientSpec
    config: TrainingConfig
    round: int
    weights: Weights
    load_state: Callable[[str], Weights | None]
    """Return the arrays saved under a key in an earlier round, or None."""
    proximal_mu: float = 0.0
    execute_pass: Callable[[TrainingPass], PassResult] = run_pass
    updated_state: dict[str, Weights] = field(default_factory=dict)
    """Arrays to save when this round ends, by key."""
    loss: float = 0.0
    _trained_weights: Weights = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.client_spec.poisoned is not None and self.client_spec.update_transform:
            self.updated_state["participation"] = {"count": np.array([self.participation_count])}

    @property
    def parameter_count(self) -> int:
        return len(self.weights["parameters"])

    @property
    def participation_count(self) -> int:
        if stored := self.load_state("participation"):
            return int(stored["count"][0]) + 1
        # A checkpoint from before client sampling has no count.
        return self.round if self.load_state("adam") else 1

    def run_round(self) -> Weights:
        """Return the model to send. Raise `DivergedError` if training diverges."""
        if training_pass := self.build_single_pass():
            return self.accept_result(self.execute_pass(training_pass))
        client, start = self.client_spec, self.weights["parameters"]
        if client.repoison:
            self.client_spec = replace(client, poisoned=client.repoison(self))
        if not client.update_transform:
            self.train_poisoned()
            return self._trained_weights
        parameters = (start + client.update_transform(self)).astype(start.dtype)
        return {**(self._trained_weights or self.weights), "parameters": parameters}

    def build_single_pass(self) -> TrainingPass | None:
        """Return the pass that makes up this round, or None if an attack's code must run."""
        client = self.client_spec
        if client.poisoned is None or not client.is_attacking(self.round):
            return self._build_pass(client.examples, self._single_pass_key)
        if client.update_transform or client.repoison:
            return None
        return self._build_pass(client.poisoned, self._single_pass_key)

    @property
    def _single_pass_key(self) -> str:
        """After an attack, the momentum under "adam" would continue it for several rounds."""
        client = self.client_spec
        has_attacked = client.poisoned is not None and self.round >= client.start_round
        return "honest-adam" if has_attacked and not client.is_attacking(self.round) else "adam"

    def accept_result(self, result: PassResult, key: str | None = None) -> Weights:
        """Keep the optimizer state under `key` or the single pass's, and return the model."""
        key = key or self._single_pass_key
        if not (result.loss < DIVERGED_LOSS and result.is_state_finite):
            raise DivergedError(f"{DIVERGED_REASON} (loss {result.loss:.3g})")
        self.updated_state[key], self.loss = result.optimizer_state, result.loss
        self._trained_weights = result.weights
        return result.weights

    def train_poisoned(self, frozen_mask: ndarray | None = None) -> ndarray:
        assert self.client_spec.poisoned is not None
        return self._train(self.client_spec.poisoned, "adam", frozen_mask)

    def train_clean(self) -> ndarray:
        weights, loss = self._trained_weights, self.loss
        update = self._train(self.client_spec.examples, "honest-adam")
        if weights:  # the reply keeps the buffers and the loss of the poisoned pass
            self._trained_weights, self.loss = weights, loss
        return update

    def get_global_update(self) -> ndarray:
        current = {"parameters": self.weights["parameters"], "round": np.array([self.round])}
        previous, self.updated_state["seen"] = self.load_state("seen") or current, current
        # Older checkpoints have no "round".
        elapsed_rounds = self.round - int(previous["round"][0]) if "round" in previous else 1
        return (current["parameters"] - previous["parameters"]) / max(1, elapsed_rounds)

    def _train(self, examples: Examples, key: str, frozen_mask: ndarray | None = None) -> ndarray:
        result = self.execute_pass(self._build_pass(examples, key, frozen_mask))
        return self.accept_result(result, key)["parameters"] - self.weights["parameters"]

    def _build_pass(
        self, examples: Examples, key: str, frozen_mask: ndarray | None = None
    ) -> TrainingPass:
        client = self.client_spec
        return TrainingPass(
            examples=examples,
            config=self.config.apply_schedule(self.round),
            weights=self.weights,
            optimizer_state=self.load_state(key),
            rng=make_rng(self.config.seed, "shuffle", client.client_id, self.round),
            device=client.device,
            proximal_mu=self.proximal_mu,
            frozen_mask=frozen_mask,
            freezes_norms=client.freeze_norms and examples is client.poisoned,
        )
