"""The triggers that a custom attack actually used, which may differ from the declared ones."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.backdoor.recording import InjectionRecord, find_modified, get_contents
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.examples import Examples
from graphward.server.evaluation import EvaluationSets
from graphward.tasks.targets import Target, to_target

_MAX_VARIANT_COUNT = 8  # an attacker with more distinct injections has no fixed trigger

type PoisonFn = Callable[[Examples, np.random.Generator], Examples]


@dataclass(frozen=True)
class TriggerUse:
    injections: Sequence[InjectionRecord]
    """Empty if fixed triggers do not explain every modification."""
    poison: PoisonFn  # The attack's `poison` method, at a rate of 1.
    labels: np.ndarray

    def matches_backdoor(self, backdoor: Backdoor) -> bool:
        """Return whether every modification is an injection of all parts of `backdoor`."""
        keys = [_get_injection_key(record) for record in self.injections]
        return keys == [_get_injection_key(backdoor)]


def _get_injection_key(injection: InjectionRecord | Backdoor) -> str:
    return repr([part.to_json() for part in injection.parts]) + injection.placement


def explain_modifications(
    backdoor: Backdoor, poisoned: Examples, indices: np.ndarray, records: Sequence[InjectionRecord]
) -> list[InjectionRecord]:
    """Return the distinct `records` if they produced all examples at `indices`, or else none."""
    distinct = {_get_injection_key(record): record for record in records}
    if len(distinct) > _MAX_VARIANT_COUNT:
        return []
    unexplained = get_contents(poisoned, indices)
    for record in records:
        unexplained -= backdoor.get_injected_contents(record.output, poisoned, indices)
    return [] if unexplained else list(distinct.values())


def build_evaluation_sets(
    test: Examples, declared: Backdoor, uses: Sequence[TriggerUse], seed: int
) -> tuple[Backdoor, EvaluationSets]:
    """Return the triggers in `uses`, none if they are not fixed, and test sets that hold them."""
    if not all(use.injections for use in uses):
        return replace(declared, parts=[]), _apply_attack(test, declared.target, uses, seed)
    records = [record for use in uses for record in use.injections]
    # By identity: equal triggers of different attackers still form one global trigger.
    parts = {id(part): part.validate() for record in records for part in record.parts}
    backdoor = replace(declared, parts=list(parts.values()), placement=records[0].placement)
    if len({r.placement for r in records}) > 1 or not len(backdoor.find_candidates(test)):
        return backdoor, _apply_attack(test, declared.target, uses, seed)
    return backdoor, EvaluationSets.from_backdoor(test, backdoor, seed)


def _apply_attack(
    test: Examples, target: int | Target, uses: Sequence[TriggerUse], seed: int
) -> EvaluationSets:
    """Let the attack itself modify the test examples: each attacker alone, and all in sequence."""
    indices = np.flatnonzero(to_target(target).get_candidate_mask(test.labels))
    inputs, triggered, clean_indices = test.take(indices), {}, {}
    combined, combined_indices = inputs, indices
    for rank, use in enumerate(uses):
        name, rng = f"local_{rank}", make_rng(seed, "apply attack", rank)
        triggered[name], modified = _poison_inputs(inputs, target, use.poison, rng)
        if not len(modified):
            raise GraphwardError(
                "The attack's trigger cannot be scored: at rate 1, poison() modifies none of the "
                "test examples in place. Add the trigger with own.stamp(), or in place."
            )
        clean_indices[name] = indices[modified]
        extended, modified = _poison_inputs(combined, target, use.poison, rng)
        if len(modified):  # empty if this attacker repeats an earlier one's modification
            combined, combined_indices = extended, combined_indices[modified]
    triggered = {"attack": combined} | triggered
    return EvaluationSets(test, target, triggered, {"attack": combined_indices} | clean_indices)


def _poison_inputs(
    examples: Any, target: int | Target, poison: PoisonFn, rng: np.random.Generator
) -> tuple[Examples, np.ndarray]:
    """Return the examples that `poison` modifies, with their true labels, and their indices."""
    # A clean-label attack modifies only examples that have the target.
    target_labels = to_target(target).relabel(examples.labels, np.arange(len(examples)))
    for labels in (examples.labels, target_labels):
        inputs = replace(examples, labels=labels)
        output: Any = poison(deepcopy(inputs), rng)
        modified = find_modified(inputs, output)
        if len(modified := modified[modified < len(examples)]):
            break
    return replace(output.take(modified), labels=examples.labels[modified]), modified
