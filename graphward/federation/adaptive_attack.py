"""The client side of an attack that overrides `adapt_backdoor`: poisoning again in each round."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from graphward.attacks.backdoor.adaptation import AdaptationContext
from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.backdoor.triggers import Trigger
from graphward.client import trigger_state
from graphward.client.round import ClientRound, ClientSpec
from graphward.core.devices import limit_threads
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.examples import Examples
from graphward.models.flat import FlatModel
from graphward.training.config import TrainingConfig

if TYPE_CHECKING:
    from graphward.federation.attack_setup import AttackFactory

_STATE_KEY = "attack"


@dataclass(frozen=True)
class AdaptivePoisoner:
    """Implements `ClientSpec.repoison`. `backdoor` holds the attacker's initial triggers."""

    factory: AttackFactory
    backdoor: Backdoor
    rank: int

    def __call__(self, client_round: ClientRound) -> Examples:
        client, backdoor = client_round.client_spec, self.backdoor
        if stored := client_round.load_state(trigger_state.STATE_KEY):
            parts = trigger_state.decode_triggers(trigger_state.get_encoded_triggers(stored))
            backdoor = replace(backdoor, parts=parts)
        state = client_round.load_state(_STATE_KEY) or {}
        context = AdaptationContext(
            round=client_round.round,
            examples=self.factory.copy_examples(client.examples),
            config=client_round.config,
            weights=client_round.weights,
            rng=make_rng(self.factory.seed, "adapt", client.client_id, client_round.round),
            state={name: array.copy() for name, array in state.items()},
            device=client.device,
        )
        with self.factory.open(self.rank) as attack:
            parts = [part.validate() for part in attack.adapt_backdoor(backdoor, context).parts]
            if _get_shapes(parts) != _get_shapes(self.backdoor.parts):
                raise ValueError(
                    "adapt_backdoor must keep the number and the sizes of the triggers, and the "
                    "shapes of their features"
                )
            new_state = {str(name): array.copy() for name, array in context.state.items()}
        backdoor = replace(backdoor, parts=parts)
        poisoned, use = self.factory.poison_client(client, backdoor, self.rank)
        if use and not use.matches_backdoor(backdoor):
            raise GraphwardError(
                "An attack with adapt_backdoor is scored on the triggers that it returns, so its "
                "poison() must inject exactly those, with own.stamp() or own.poison()."
            )
        client_round.updated_state[trigger_state.STATE_KEY] = trigger_state.to_state(parts)
        client_round.updated_state[_STATE_KEY] = new_state
        return poisoned


@limit_threads()
def validate_adaptation(client: ClientSpec, config: TrainingConfig) -> None:
    """Adapt once to the initial model, so that an error is raised before any training."""
    if client.repoison:
        config = config.model_copy(update={"model": client.spec or config.model})
        weights = FlatModel(config.model, seed=config.seed).get_weights()
        client.repoison(
            ClientRound(
                client_spec=client,
                config=config,
                round=client.start_round,
                weights=weights,
                load_state=lambda _: None,
            )
        )


def _get_shapes(parts: Sequence[Trigger]) -> list[object]:
    """Return what decides which examples can hold `parts`. Any fragment needs one free valence."""
    return [
        part.smiles is not None
        or (
            part.size,
            *(getattr(a, "shape", None) for a in (part.node_labels, part.node_attributes)),
        )
        for part in parts
    ]
