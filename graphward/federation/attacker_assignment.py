"""Makes some clients of a simulation malicious, and checks what their attack really does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from graphward.attacks.backdoor.poisoning import Backdoor, compute_poison_budget
from graphward.attacks.backdoor.recording import find_relabeled
from graphward.attacks.backdoor.triggers import Trigger
from graphward.attacks.registry import ATTACKS, get_attack_class
from graphward.core.errors import GraphwardError
from graphward.data.examples import Examples
from graphward.federation.adaptive_attack import validate_adaptation
from graphward.federation.attack_setup import Attacker, AttackFactory, make_attacker
from graphward.federation.config import Settings
from graphward.federation.used_triggers import build_evaluation_sets
from graphward.server.evaluation import EvaluationSets
from graphward.tasks.registry import get_task
from graphward.tasks.targets import ColumnTarget
from graphward.training.config import TrainingConfig

if TYPE_CHECKING:
    from graphward.federation.setup import FederationSetup


def add_attackers(setup: FederationSetup[Settings]) -> FederationSetup[Settings]:
    """Make the first clients malicious, and score the triggers that they inject."""
    settings, clients = setup.settings, setup.client_specs
    evaluation_sets, test, seed = setup.evaluation_sets, setup.evaluation_sets.clean, settings.seed
    count_error = GraphwardError(f"There are more attackers than the {len(clients)} clients.")
    if settings.malicious > len(clients):
        raise count_error
    datasets = {client.client_id: client.examples for client in clients[: settings.malicious]}
    with AttackFactory(settings).open() as attack:
        backdoor = attack.optimize_backdoor(setup.backdoor, datasets, setup.training_config)
        backdoors = list(attack.share(backdoor))
    if len(backdoors) > len(clients):
        raise count_error
    if backdoor is not setup.backdoor:
        evaluation_sets = EvaluationSets.from_backdoor(test, backdoor, seed)
    attackers = [make_attacker(clients[i], local, settings, i) for i, local in enumerate(backdoors)]
    if settings.attack in ATTACKS:  # a custom attack may poison nothing on purpose, as a control
        setup.notes.extend(_check_poison_counts(attackers, setup))
    adaptive_parts = _collect_adaptive_parts(attackers, backdoor, backdoors, setup.training_config)
    if adaptive_parts:
        setup.notes.append(
            "The attackers adapted their triggers to the global model. The saved model, and the "
            "twin in every round, are scored on the triggers of the saved round. Their effect on "
            "the twin needs no poisoning."
        )
    if uses := [attacker.trigger_use for attacker in attackers if attacker.trigger_use]:
        _check_poisoned_labels(attackers, backdoor, setup)
        if not adaptive_parts:
            backdoor, evaluation_sets = build_evaluation_sets(test, backdoor, uses, seed)
        if not backdoor.parts:
            setup.notes.append(
                f"The attack has no fixed trigger, so its poison() modified the "
                f"test {settings.unit}s."
            )
    setup.notes.extend(_describe_filled_cells(attackers, backdoor))
    may_plant_trigger = any(a.modified_count or a.client_spec.update_transform for a in attackers)
    return replace(
        setup,
        backdoor=backdoor,
        evaluation_sets=evaluation_sets,
        client_specs=[attacker.client_spec for attacker in attackers] + clients[len(attackers) :],
        poisoned_counts={rank: attacker.poisoned_count for rank, attacker in enumerate(attackers)},
        may_plant_trigger=may_plant_trigger,
        adaptive_parts=adaptive_parts,
    )


def _collect_adaptive_parts(
    attackers: Sequence[Attacker],
    backdoor: Backdoor,
    backdoors: Sequence[Backdoor],
    config: TrainingConfig,
) -> dict[int, Sequence[Trigger]]:
    if not any(attacker.client_spec.repoison for attacker in attackers):
        return {}
    if [part for local in backdoors for part in local.parts] != list(backdoor.parts):
        raise GraphwardError(
            "Each attacker adapts its triggers separately, so the share() of an attack with "
            "adapt_backdoor must give each of backdoor.parts to one attacker, in order."
        )
    validate_adaptation(attackers[0].client_spec, config)
    return {client_id: local.parts for client_id, local in enumerate(backdoors)}


def _check_poisoned_labels(
    attackers: Sequence[Attacker], backdoor: Backdoor, setup: FederationSetup[Settings]
) -> None:
    """Refuse a custom attack that trains toward another target than the one that is scored."""
    settings, goal, classes = setup.settings, backdoor.goal, setup.training_config.model.classes
    if isinstance(goal, ColumnTarget):
        pairs = [_get_examples(attacker) for attacker in attackers]
        is_relabeled = any(len(find_relabeled(*pair)) for pair in pairs)
        masks = (goal.get_moved_mask(old.labels, new.labels[: len(old)]) for old, new in pairs)
        if is_relabeled and not any(mask.any() for mask in masks):
            raise GraphwardError(
                f"The attack changes labels, but none toward {goal.describe(classes)}. Set "
                "--target-label and --target-class or --target-shift, or use own.relabel()."
            )
        return
    labels = np.concatenate([a.trigger_use.labels for a in attackers if a.trigger_use])
    if not goal.get_clean_label_mask(labels).any():
        raise GraphwardError(
            f"The attack gives its triggered {settings.unit}s class "
            f"{classes[np.bincount(labels).argmax()]}, but --target-class is "
            f"{settings.target_class}. Set --target-class, or use own.target."
        )


def _get_examples(attacker: Attacker) -> tuple[Examples, Examples]:
    """Return the attacker's clean and poisoned training data."""
    assert attacker.client_spec.poisoned is not None
    return attacker.client_spec.examples, attacker.client_spec.poisoned


def _describe_filled_cells(attackers: Sequence[Attacker], backdoor: Backdoor) -> list[str]:
    get_missing_mask = backdoor.goal.get_missing_mask
    count = sum(
        np.count_nonzero(get_missing_mask(old.labels) & ~get_missing_mask(new.labels[: len(old)]))
        for old, new in map(_get_examples, attackers)
    )
    return [
        f"The attackers invented a value for {count:,} empty cell(s) of the targeted column."
    ] * bool(count)


def _check_poison_counts(
    attackers: Sequence[Attacker], setup: FederationSetup[Settings]
) -> list[str]:
    """Return a note if attackers poison less than `--poison-rate`; raise if none has an effect."""
    settings, goal = setup.settings, setup.backdoor.goal
    is_clean_label = get_attack_class(settings.attack).is_clean_label
    describe = goal.describe_clean_labels if is_clean_label else goal.describe_candidates
    classes = describe(setup.training_config.model.classes)
    if not any(a.poisoned_count or a.client_spec.update_transform for a in attackers):
        raise GraphwardError(get_task(settings.task).no_candidate_message.format(classes=classes))
    budgets = [
        compute_poison_budget(a.client_spec.examples, settings.poison_rate) for a in attackers
    ]
    deficits = [
        f"client {rank} poisons {attacker.poisoned_count} of the {budget} asked for"
        for rank, (attacker, budget) in enumerate(zip(attackers, budgets, strict=True))
        if attacker.poisoned_count < budget
    ]
    text = "; ".join(deficits[:3]) + f"; and {len(deficits) - 3} more" * (len(deficits) > 3)
    return [f"Too few {settings.unit}s of {classes} can hold the trigger: {text}."] * bool(deficits)
