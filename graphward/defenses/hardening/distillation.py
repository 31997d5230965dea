"""Distill a possibly backdoored teacher into a student that is trained to ignore triggers."""

import time
from dataclasses import dataclass
from math import cos, pi
from typing import TypedDict

import numpy as np

from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.examples import Examples
from graphward.defenses.hardening.base import StudentPlan
from graphward.defenses.hardening.config import HardeningConfig
from graphward.defenses.hardening.registry import get_planner
from graphward.models.base import Model
from graphward.training.optimizers import Adam
from graphward.training.trainer import Trainer

PROGRESS_NAME = "hardening"
_STAGE_COUNT = 10
_WARMUP_FRACTION = 0.05
_MAX_ATTEMPT_COUNT, _MAX_EQUAL_FRACTION = 4, 0.9


class HardeningDiagnostics(TypedDict):
    """JSON values that describe one hardening. None depends on a trigger or a test set."""

    example_count: int
    public_count: int
    transfer_count: int
    steps: int
    batch_size: int
    learning_rate: float
    losses: list[float]  # The mean training loss of each stage.
    seconds: float


@dataclass(frozen=True)
class HardeningResult:
    """The result of `harden_model`.

    Args:
        model: The student, in evaluation mode, with the teacher's spec and device.
        diagnostics: The resolved settings, and the course of training.
    """

    model: Model
    diagnostics: HardeningDiagnostics


def harden_model(
    model: Model,
    examples: Examples,
    public: Examples | None = None,
    config: HardeningConfig | None = None,
    *,
    seed: int = 0,
    teacher_sample_count: int | None = None,
    callback: Callback | None = None,
) -> HardeningResult:
    """Train a student on the predictions of `model` for trusted inputs, and to ignore triggers.

    Args:
        model: The teacher. Its weights do not change.
        examples: One trusted party's labeled examples, aligned to the model's schema.
        public: Trusted unlabeled examples with the same features. Their labels are not read.
        config: The settings; by default, the published ones.
        seed: Determines the result.
        teacher_sample_count: The examples that the teacher trained on, times its epochs. It sets
            the default of `config.steps`.
        callback: Receives the progress of the loop `PROGRESS_NAME`.

    Raises:
        GraphwardError: `examples` is empty, the level is unsupported, or the teacher's outputs or
            the student's loss are not finite, or every attempt gives a constant student.
    """
    start_time, config = time.perf_counter(), config or HardeningConfig()
    spec, callback = model.spec, callback or Callback()
    plan_training = get_planner(spec.task)
    if not len(examples):
        raise GraphwardError(f"Hardening needs at least 1 labeled {spec.task}; the data has 0.")
    rng = make_rng(seed, "hardening")
    for attempt in range(_MAX_ATTEMPT_COUNT):
        plan = plan_training(model, examples, public, config, teacher_sample_count, rng)
        student, steps, learning_rate = plan.student, plan.steps, plan.learning_rate / 2**attempt
        losses = _train_student(plan, learning_rate, config, rng, callback)
        # Large steps can deactivate every ReLU of a narrow layer, from which no gradient recovers.
        if not _is_constant(student, examples) or _is_constant(model, examples):
            break
    else:
        raise GraphwardError(
            f"Hardening gave a constant model {_MAX_ATTEMPT_COUNT} times, at learning rates down "
            f"to {learning_rate:g}. Use more steps or a wider model."
        )
    diagnostics = HardeningDiagnostics(
        example_count=len(examples),
        public_count=0 if public is None else len(public),
        transfer_count=plan.transfer_count,
        steps=steps,
        batch_size=plan.batch_size,
        learning_rate=learning_rate,
        losses=losses,
        seconds=time.perf_counter() - start_time,
    )
    return HardeningResult(student.eval(), diagnostics)


def _train_student(
    plan: StudentPlan,
    learning_rate: float,
    config: HardeningConfig,
    rng: np.random.Generator,
    callback: Callback,
) -> list[float]:
    """Return the mean loss of each stage."""
    student, steps = plan.student, plan.steps

    def get_rate_factor(step: int) -> float:
        return min(1, (step + 1) / (_WARMUP_FRACTION * steps)) * (1 + cos(pi * step / steps)) / 2

    parameters = [parameter for parameter in student.parameters() if parameter.requires_grad]
    optimizer = Adam(parameters, learning_rate, schedule=get_rate_factor)
    trainer = Trainer(student, optimizer, rng, plan.loss_fn)
    losses: list[float] = []
    for stage in np.array_split(np.arange(steps), min(steps, _STAGE_COUNT)):
        if losses and config.trigger_fraction:
            plan.search_triggers(student)
        losses.append(trainer.fit(plan.iter_batches(len(stage))))
        if not np.isfinite(losses[-1]):
            raise GraphwardError(f"Hardening diverged at a learning rate of {learning_rate:g}.")
        callback.on_progress(PROGRESS_NAME, int(stage[-1]) + 1, steps, {"loss": losses[-1]})
    return losses


def _is_constant(model: Model, examples: Examples) -> bool:
    """Return whether nearly all of `examples` get exactly the same outputs."""
    counts = np.unique(model.logits(examples), axis=0, return_counts=True)[1]
    return bool(counts.max() > _MAX_EQUAL_FRACTION * len(examples))
