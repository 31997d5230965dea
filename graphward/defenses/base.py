"""The base class of federated defenses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from graphward.attacks.base import DefenseCriterion
from graphward.data.examples import Examples
from graphward.defenses.aggregation.updates import Aggregate, ModelArrays, Updates
from graphward.tasks.objectives import Objective


class RootDatasetTrainer(Protocol):
    """The server's computations on its root dataset, a small set of clean examples."""

    def compute_update(self, updates: Updates) -> np.ndarray:
        """Train from `updates.start` on the root dataset, and return the parameter delta."""

    def compute_probe_logits(self, updates: Updates, deltas: np.ndarray) -> np.ndarray:
        """Return logits after each of `deltas`, shaped (2, deltas, examples, classes).

        Index 0 holds clean examples, and index 1 the same examples with random triggers.
        """

    def recalibrate_statistics(self, weights: ModelArrays) -> ModelArrays:
        """Return `weights` with the BatchNorm statistics of the root dataset."""

    def state_dict(self) -> Mapping[str, np.ndarray]: ...

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None: ...


@dataclass(frozen=True, kw_only=True)
class DefenseContext:
    """The inputs from which a defense is built. None identifies a malicious client."""

    settings: Any
    """The seed, and the run settings that the class lists in `setting_names`, as attributes."""
    client_count: int
    """The clients of one round; 0 before a deployed server has read its allowlist."""
    create_trainer: Callable[[], RootDatasetTrainer]
    """Available if `setting_names` contains "server_graphs"."""


class Defense:
    """An aggregation rule. A subclass must implement `aggregate`; all else is optional.

    Attributes:
        display_name: The name in reports.
        setting_names: The run settings that the class reads. "server_graphs" requests a root
            dataset, which is taken from the test set and is not scored.
        criterion: What the rule examines, to which the `constrain` attack adapts.
        clips_statistics: Whether the rule always bounds BatchNorm's statistics itself.
        recalibrates_statistics: Whether it replaces them with those of the root dataset.
        balances_classes: Whether clients must weight their classes equally.
        update_copy_count: Copies of the update matrix that it allocates, for memory estimates.
        is_pairwise: Whether it allocates a clients x clients matrix.
        unsupported_levels: The reason for each task level that it cannot defend.
        unsupported_objectives: The reason for each objective that it cannot defend.
    """

    display_name: ClassVar[str] = ""
    setting_names: ClassVar[tuple[str, ...]] = ()
    criterion: ClassVar[DefenseCriterion] = "distance"
    clips_statistics: ClassVar[bool] = False
    recalibrates_statistics: ClassVar[bool] = False
    balances_classes: ClassVar[bool] = False
    update_copy_count: ClassVar[int] = 5  # as for a Flower strategy, which gets float64 replies
    is_pairwise: ClassVar[bool] = True
    unsupported_levels: ClassVar[Mapping[str, str]] = {}
    unsupported_objectives: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def validate_settings(cls, settings: Any, client_count: int) -> None:
        """Raise `GraphwardError` if this rule cannot run on rounds of `client_count` clients."""

    @classmethod
    def get_arguments(cls, context: DefenseContext) -> dict[str, Any]:
        """Return the constructor's keyword arguments: by default `trainer`, for a root dataset."""
        return {"trainer": context.create_trainer()} if "server_graphs" in cls.setting_names else {}

    @classmethod
    def configure_model(cls, settings: Any) -> dict[str, Any]:
        """Return the fields of the model's spec that this defense overrides."""
        return {}

    @classmethod
    def configure_training(cls, root: Examples | None, objective: Objective) -> dict[str, Any]:
        """Return the fields of the clients' `TrainingConfig` that this defense overrides."""
        return {}

    def configure_round(
        self, server_round: int, parameters: np.ndarray, config: Any, client_ids: Sequence[int]
    ) -> None:
        """Inspect the global `parameters`, and add entries to the clients' `config` mapping."""

    def aggregate(self, updates: Updates) -> Aggregate:
        """Combine one round's updates.

        Args:
            updates: One row for each client whose reply passed validation.

        Returns:
            A weight for each row. A custom class may return the parameter delta as an array.
        """
        raise NotImplementedError

    def state_dict(self) -> Mapping[str, np.ndarray]:
        """Return the arrays that a checkpoint must hold to resume this defense."""
        return {}

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        """Restore the result of `state_dict`. `state` is empty at the start of a run."""

    def reset_state(self) -> None:
        """Discard any state that would undo a rollback, such as momentum."""
