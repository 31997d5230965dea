"""Phase one: separate triggered inputs into their clean versions and their trigger."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.defenses.forensics.adapter import ModelAdapter
from graphward.defenses.forensics.families import (
    Decomposition,
    GradientFamily,
    RecoveredTrigger,
    SearchFamily,
    TriggerFamily,
)
from graphward.defenses.forensics.optimization import minimize_loss

_CLEAN_BATCH_SIZE = 30


@dataclass(frozen=True, kw_only=True)
class DecompositionAttempt:
    family: str
    solution: Decomposition
    flip_rate: float
    """The fraction of clean inputs of other classes that the triggers flip to the target."""
    restored_rate: float
    """The fraction of the recovered clean inputs that are not predicted as the target."""
    is_valid: bool

    @property
    def score(self) -> float:
        return self.flip_rate + self.restored_rate / 2 - self.solution.prior_penalty

    def to_json(self) -> dict[str, Any]:
        rates = {"flips": self.flip_rate, "restored": self.restored_rate}
        return {"form": self.family, **rates, "works": self.is_valid}


def find_target(adapter: ModelAdapter, triggered: Any, requested: int | None) -> int:
    """Return `requested`, or else the most frequent wrong prediction for `triggered`.

    Raises:
        GraphwardError: At most half of `triggered` are misclassified as that class.
    """
    predicted = adapter.predict(triggered)
    errors = np.bincount(predicted[predicted != triggered.labels], minlength=len(adapter.classes))
    target = int(errors.argmax()) if requested is None else requested
    if 2 * errors[target] <= len(triggered):
        raise GraphwardError(
            f"These inputs do not trigger the model: it misclassifies only {errors[target]} of "
            f"{len(triggered)} as class {adapter.classes[target]}. --triggered needs inputs that "
            "activate the backdoor, each with its true label, not the attacker's."
        )
    return target


def inject_round_robin(
    adapter: ModelAdapter,
    triggers: Sequence[RecoveredTrigger],
    inputs: Any,
    rng: np.random.Generator,
    strength: float = 1,
) -> tuple[Any, np.ndarray]:
    """Inject one of `triggers` into each eligible input; also return their indices in `inputs`."""
    indexed = replace(inputs, labels=np.arange(len(inputs)))
    triggered = adapter.concatenate(
        [
            trigger.inject(indexed.take(indexed.labels[index :: len(triggers)]), rng, strength)
            for index, trigger in enumerate(triggers[: max(1, len(inputs))])
        ]
    )
    return replace(triggered, labels=inputs.labels[triggered.labels]), triggered.labels


def compute_flip_rate(
    adapter: ModelAdapter,
    triggers: Sequence[RecoveredTrigger],
    victims: Any,
    target: int,
    rng: np.random.Generator,
    *,
    strength: float = 1,
    trial_count: int = 200,
) -> float:
    if not triggers or not len(victims):
        return 0.0
    victims = victims.take(np.resize(rng.permutation(len(victims)), trial_count))
    triggered, _ = inject_round_robin(adapter, triggers, victims, rng, strength)
    return adapter.compute_target_rate(triggered, target)


def decompose_inputs(
    families: Sequence[TriggerFamily], triggered: Any, target: int, *, steps: int, seed: int
) -> list[DecompositionAttempt]:
    """Return one attempt for each of `families`, the best first.

    Raises:
        GraphwardError: No clean input can test a trigger, or no attempt is valid.
    """
    adapter = families[0].adapter
    if not len(victims := adapter.select_victims(families[0].clean, target)):
        raise GraphwardError(
            f"Every clean input is labeled or predicted as class {adapter.classes[target]}, so no "
            "trigger can be tested. --data needs clean inputs of other classes."
        )
    attempts = [
        _solve_decomposition(family, triggered, victims, target, steps, seed) for family in families
    ]
    attempts.sort(key=lambda attempt: (attempt.is_valid, attempt.score), reverse=True)
    if not attempts[0].is_valid:
        raise GraphwardError(
            f"No trigger was found: the inputs are predicted as class {adapter.classes[target]}, "
            f"but no {' or '.join(family.name for family in families)} trigger in them both "
            "explains that and works on clean inputs. They may be ordinary misclassifications."
        )
    return attempts


def _solve_decomposition(
    family: TriggerFamily, triggered: Any, victims: Any, target: int, steps: int, seed: int
) -> DecompositionAttempt:
    rng = make_rng(seed, f"decompose {family.name}")
    if isinstance(family, SearchFamily):
        solution = family.decompose(triggered)
    else:
        assert isinstance(family, GradientFamily)
        solution = _optimize_decomposition(family, triggered, victims, target, steps, rng)
    rate = compute_flip_rate(family.adapter, solution.triggers, victims, target, rng)
    return DecompositionAttempt(
        family=family.name,
        solution=solution,
        flip_rate=rate,
        is_valid=rate >= family.min_flip_rate and family.is_plausible(solution, triggered, target),
        restored_rate=1 - family.adapter.compute_target_rate(solution.clean, target),
    )


def _optimize_decomposition(
    family: GradientFamily,
    triggered: Any,
    victims: Any,
    target: int,
    steps: int,
    rng: np.random.Generator,
) -> Decomposition:
    problem = family.make_decomposition(triggered)
    labels = torch.from_numpy(triggered.labels)
    batch_size = len(triggered) * max(1, _CLEAN_BATCH_SIZE // len(triggered))

    def compute_target_loss(logits: Tensor) -> Tensor:
        return cross_entropy(logits, torch.full((len(logits),), target))

    def compute_loss(_: float) -> Tensor:
        cycle = problem.run_cycle(victims.take(rng.integers(len(victims), size=batch_size)), rng)
        loss = cross_entropy(cycle.removed, labels) + compute_target_loss(cycle.reinjected)
        return loss + compute_target_loss(cycle.injected) + cycle.penalty

    if family.has_gradients:
        minimize_loss(problem.parameters, compute_loss, steps, problem.learning_rate)
    with torch.no_grad():
        return problem.get_solution()
