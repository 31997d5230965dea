"""The base class of federated backdoor attacks."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

import numpy as np

from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.backdoor.triggers import Trigger
from graphward.data.examples import Examples
from graphward.training.config import TrainingConfig

if TYPE_CHECKING:
    from graphward.attacks.backdoor.adaptation import AdaptationContext

type DefenseCriterion = Literal["none", "norm", "direction", "similarity", "distance"]
"""What an aggregation rule examines in an update; "none" if it uses only ranks or signs."""


class RoundContext(Protocol):
    """An attacker's view of one round. An update is a delta of the trainable parameters."""

    round: int

    @property
    def parameter_count(self) -> int: ...

    @property
    def participation_count(self) -> int:
        """The number of rounds in which this client has trained, including this one."""

    def train_poisoned(self, frozen_mask: np.ndarray | None = None) -> np.ndarray:
        """Return the update from the poisoned data; coordinates in `frozen_mask` do not change."""

    def train_clean(self) -> np.ndarray:
        """Return the update of an honest client, which has a separate optimizer state."""

    def get_global_update(self) -> np.ndarray:
        """Return the global model's mean change per round since the previous call, or zeros."""


class Attack:
    """A backdoor attack, by default DBA. A subclass overrides what differs, and keeps no state.

    Attributes:
        display_name: The name in reports.
        argument_names: The attack settings that the constructor takes. It may also list `rank`,
            the attacker's index, and `criterion`, what the defense named by `--evade` examines.
        min_attacker_count: The smallest valid `--malicious`, apart from 0.
        is_centralized: Whether one attacker injects all local triggers.
        is_clean_label: Whether it poisons examples of the target class.
        requires_boost: Whether `--boost` defaults to clients over attackers.
        accepts_boost: False if `compute_update` sets the norm itself.
        adapts_to_defense: Whether it reads `--evade`.
        freezes_norms: Whether `--freeze-norms` is always on.
        trains_surrogate: Whether it trains a built-in model, and so reads `--readout`.
        supports_fragments: False if it rewires edges itself, and so cannot use `--trigger-smiles`.
        sets_trigger_content: Whether it replaces the random trigger's edges and features.
        unsupported_levels: The reason for each task level that it cannot attack.
        unsupported_objectives: The reason for each objective that it cannot attack.
    """

    display_name: ClassVar[str] = ""
    argument_names: ClassVar[tuple[str, ...]] = ()
    min_attacker_count: ClassVar[int] = 1
    is_centralized: ClassVar[bool] = False
    is_clean_label: ClassVar[bool] = False
    requires_boost: ClassVar[bool] = False
    accepts_boost: ClassVar[bool] = True
    adapts_to_defense: ClassVar[bool] = False
    freezes_norms: ClassVar[bool] = False
    trains_surrogate: ClassVar[bool] = False
    supports_fragments: ClassVar[bool] = True
    sets_trigger_content: ClassVar[bool] = False
    unsupported_levels: ClassVar[Mapping[str, str]] = {}
    unsupported_objectives: ClassVar[Mapping[str, str]] = {}

    def trigger(self, usual: Trigger, rng: np.random.Generator) -> Trigger:
        """Return one local trigger.

        Args:
            usual: The random trigger that the settings define. On molecules it may be a
                fragment: return it, or `Trigger.from_smiles(...)`. A class that returns anything
                else gets subgraph triggers.
            rng: A generator that depends only on the seed and the trigger's index.
        """
        return usual

    def optimize_backdoor(
        self, backdoor: Backdoor, datasets: Mapping[int, Examples], config: TrainingConfig
    ) -> Backdoor:
        """Return the backdoor to inject and to score, adapted to the attackers' data.

        Args:
            backdoor: One local trigger for each of the first entries of `datasets`.
            datasets: Each attacker's clean training data, by client id.
            config: The federation's model spec and training settings.
        """
        return backdoor

    def share(self, backdoor: Backdoor) -> Sequence[Backdoor]:
        """Return the triggers of each attacker; the length is the number of attackers.

        Args:
            backdoor: All local triggers as `parts`, and `target`: a class index or a `Target`.
        """
        return [backdoor] if self.is_centralized else backdoor.local()

    def poison(self, graphs: Any, own: Backdoor, rate: float, rng: np.random.Generator) -> Any:
        """Return an attacker's training data: all of `graphs` in order, some of them modified.

        Args:
            graphs: The attacker's clean `Graphs` or `Nodes`.
            own: This attacker's entry in the result of `share`. Its `find_candidates`, `stamp`
                and `relabel` work for every objective.
            rate: The value of `--poison-rate`.
            rng: A generator that depends only on the seed and the client id.
        """
        return own.poison(graphs, rate, rng)[0]

    def adapt_backdoor(self, backdoor: Backdoor, context: AdaptationContext) -> Backdoor:
        """Return an attacker's backdoor for this round, with which `poison` is then called again.

        The returned `parts` are stored in the client's state, and are the ones that are scored.
        Their edges and features may change; their number and sizes may not.

        Args:
            backdoor: The attacker's previous result; at first, its entry in the result of `share`.
            context: The round, the attacker's data and state, and copies of the global model.
        """
        return backdoor

    def forge(self, update: np.ndarray, server_round: int) -> np.ndarray:
        """Return what an attacker sends instead of its update.

        Args:
            update: The change of the trainable parameters from the poisoned data.
            server_round: The round number, from 1.
        """
        return update

    def compute_update(self, context: RoundContext) -> np.ndarray:
        """Train, and return the update to send. Override it if `forge` is insufficient.

        Args:
            context: Runs the attacker's training passes.
        """
        return self.forge(context.train_poisoned(), context.round)

    @classmethod
    def transforms_updates(cls) -> bool:
        """Return whether the class overrides `forge` or `compute_update`."""
        return cls.forge is not Attack.forge or cls.compute_update is not Attack.compute_update

    @classmethod
    def adapts_backdoor(cls) -> bool:
        """Return whether the class overrides `adapt_backdoor`."""
        return cls.adapt_backdoor is not Attack.adapt_backdoor
