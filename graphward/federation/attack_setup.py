"""Builds a backdoor and malicious clients from settings, for simulations and deployments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from graphward.attacks.backdoor.fragments_backdoor import FragmentBackdoor
from graphward.attacks.backdoor.model_poisoning import Scale
from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.backdoor.recording import find_modified, find_relabeled, record_injections
from graphward.attacks.backdoor.triggers import Trigger
from graphward.attacks.base import Attack, RoundContext
from graphward.attacks.registry import ATTACKS, NO_ATTACK, get_attack_class, get_backdoor_class
from graphward.client.round import ClientSpec
from graphward.core.errors import GraphwardError
from graphward.core.plugins import Plugin
from graphward.core.rng import make_rng
from graphward.data.dataset import Dataset
from graphward.data.examples import Examples
from graphward.data.schema import Schema
from graphward.defenses.registry import get_defense_class
from graphward.federation.adaptive_attack import AdaptivePoisoner
from graphward.federation.attack_config import PoisonConfig, TriggerConfig
from graphward.federation.used_triggers import TriggerUse, explain_modifications
from graphward.tasks.targets import resolve_target, to_target


class AttackFactory:
    """Creates the attack that `settings` name. Picklable, so that workers can create it too."""

    def __init__(self, settings: TriggerConfig) -> None:
        values = self._values = dict(settings)
        values["criterion"] = get_defense_class(values.get("evade") or "").criterion
        self._name = values.get("attack", NO_ATTACK)  # a server knows only the default triggers
        self.seed: int = values["seed"]
        self.plugin = None if self._name in ATTACKS else Plugin.load(self._name, "attack")

    @contextmanager
    def open(self, rank: int = 0) -> Iterator[Attack]:
        """Yield a new instance. Within the context, an error in a custom class names its line."""
        plugin, values = self.plugin, self._values | {"rank": rank}
        target = plugin.target if plugin else get_attack_class(self._name)
        with plugin.wrap_errors() if plugin else nullcontext():
            arguments = {name: values[name] for name in getattr(target, "argument_names", ())}
            attack = (plugin.build if plugin else target)(**arguments)
            if not isinstance(attack, Attack):
                raise GraphwardError(f"{target.__name__} must be a subclass of graphward.Attack.")
            yield attack

    def compute_update(self, rank: int, context: RoundContext) -> np.ndarray:
        with self.open(rank) as attack:
            return np.broadcast_to(attack.compute_update(context), context.parameter_count)

    def copy_examples(self, examples: Examples) -> Examples:
        """Return data that the attack may modify in place, without changing the twin's."""
        return deepcopy(examples) if self.plugin else examples

    def poison_client(
        self, client: ClientSpec, backdoor: Backdoor, rank: int
    ) -> tuple[Examples, TriggerUse | None]:
        """Return the poisoned data; for a custom attack that modified inputs, also how it did."""
        rng, clean = make_rng(self.seed, "poison", client.client_id), client.examples
        with self.open(rank) as attack, record_injections() as records:
            rate = self._values["poison_rate"]
            poisoned = attack.poison(self.copy_examples(clean), backdoor, rate, rng)
            if not (self.plugin and len(modified := find_modified(clean, poisoned))):
                return poisoned, None
        injections = explain_modifications(backdoor, poisoned, modified, records)
        poison = partial(self.poison_all, backdoor)
        return poisoned, TriggerUse(injections, poison, poisoned.labels[modified])

    def poison_all(self, backdoor: Backdoor, examples: Any, rng: np.random.Generator) -> Any:
        with self.open() as attack:
            return attack.poison(examples, backdoor, 1.0, rng)


@dataclass(frozen=True)
class Attacker:
    client_spec: ClientSpec
    poisoned_count: int
    modified_count: int  # The number of poisoned examples that differ in more than their label.
    trigger_use: TriggerUse | None  # Set for a custom attack that modified examples.


def make_backdoor(
    settings: TriggerConfig,
    dataset: Dataset,
    schema: Schema,
    combined_count: int,
    examples: Examples,
    example_name: str,
) -> Backdoor:
    """Raise `GraphwardError` unless a non-target example can hold `combined_count` triggers."""
    target = resolve_target(settings, schema, dataset.name)
    backdoor_class, goal = get_backdoor_class(dataset.level), to_target(target)
    if not settings.local_triggers:
        return backdoor_class(parts=[], target=target)
    usable_mask = goal.get_candidate_mask(examples.labels) | goal.get_missing_mask(examples.labels)
    if not usable_mask.any():
        raise GraphwardError(f"No {example_name} {goal.explain_no_candidate(schema.classes)}")
    hook = partial(apply_trigger_hook, settings)
    if settings.trigger_kind == "fragment":
        backdoor: Backdoor = FragmentBackdoor.from_settings(settings, schema, target, hook)
        combined = replace(backdoor, parts=backdoor.parts[:combined_count])
        if not combined.get_eligible_mask(examples.take(np.flatnonzero(usable_mask))).any():
            raise GraphwardError(
                f"No {example_name} outside {goal.describe(schema.classes)} has the "
                f"{combined_count} free valence(s) that the fragments need. Use fewer triggers, "
                "or --trigger-kind subgraph."
            )
        return backdoor
    size = backdoor_class.get_trigger_size(settings, schema)
    max_size = backdoor_class.get_size_limit(examples, usable_mask)
    if size * combined_count > max_size:
        raise GraphwardError(
            f"The trigger ({combined_count} x {size:g} nodes) fits no {example_name} outside "
            f"{goal.describe(schema.classes)}: the largest has {max_size} nodes. "
            "Lower --trigger-size, or use fewer triggers."
        )
    backdoor = backdoor_class.from_settings(settings, schema, target, hook)
    if sum(part.size for part in backdoor.parts[:combined_count]) > max_size:
        raise GraphwardError(f"The attack's triggers fit no {example_name} of another class.")
    return backdoor


def apply_trigger_hook(settings: TriggerConfig, parts: Sequence[Trigger]) -> list[Trigger]:
    with AttackFactory(settings).open() as attack:
        if not attack.supports_fragments and any(part.smiles for part in parts):
            raise GraphwardError(
                f"{type(attack).__name__} does not support fragments; use --trigger-kind subgraph."
            )
        return [
            attack.trigger(part, make_rng(settings.seed, "own trigger", index)).validate()
            for index, part in enumerate(parts)
        ]


def make_attacker(
    honest: ClientSpec, backdoor: Backdoor, settings: PoisonConfig, rank: int
) -> Attacker:
    factory, clean = AttackFactory(settings), honest.examples
    poisoned, trigger_use = factory.poison_client(honest, backdoor, rank)
    with factory.open(rank) as attack:
        modified = find_modified(clean, poisoned)
    scale = Scale(settings.boost).compute_update if settings.boost else None
    transform = partial(factory.compute_update, rank) if attack.transforms_updates() else scale
    client_spec = replace(
        honest,
        poisoned=poisoned,
        update_transform=transform,
        repoison=AdaptivePoisoner(factory, backdoor, rank) if attack.adapts_backdoor() else None,
        start_round=settings.start_round,
        stop_round=settings.stop_round,
        freeze_norms=settings.freeze_norms or attack.freezes_norms,
    )
    poisoned_count = len(np.union1d(modified, find_relabeled(clean, poisoned)))
    return Attacker(client_spec, poisoned_count, len(modified), trigger_use)
