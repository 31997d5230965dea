"""Hardening of a graph model: a newly initialized student learns the teacher's predictions."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphward.data.examples import Examples
from graphward.data.graphs import Graphs
from graphward.defenses.hardening.base import StudentPlan, require_finite_outputs
from graphward.defenses.hardening.config import HardeningConfig
from graphward.defenses.hardening.graph_augmenter import GraphAugmenter
from graphward.defenses.hardening.soft_labels import compute_soft_labels
from graphward.models.base import LabeledBatch, Model
from graphward.models.registry import build_model

_BATCH_SIZE, _LEARNING_RATE = 96, 0.012
_DEFAULT_STEP_COUNT, _MIN_STEP_COUNT = 1000, 100
_COST_FRACTION = 0.5
"""The student's training samples for each of the teacher's. A student's costs more."""
_TRIGGER_WEIGHT = 0.4
"""The weight of a triggered graph in the loss, relative to a clean one."""
_MAX_NORM_SAMPLES = 4096


def plan_graph_training(
    model: Model,
    examples: Graphs,
    public: Graphs | None,
    config: HardeningConfig,
    teacher_sample_count: int | None,
    rng: np.random.Generator,
) -> StudentPlan:
    spec: Any = model.spec
    batch_size = config.batch_size or _BATCH_SIZE
    learning_rate = config.learning_rate or _LEARNING_RATE
    steps = config.steps or _get_step_count(batch_size, teacher_sample_count)
    augmenter = GraphAugmenter(spec.features, examples, public, steps * batch_size, rng)
    teacher = select_teacher(model, examples, batch_size, rng)
    outputs = require_finite_outputs(teacher.logits(augmenter.transfer_set))
    soft_labels = compute_soft_labels(spec.objective, outputs, examples.labels, config.label_weight)
    weights = np.append(soft_labels.weights, np.ones(len(outputs) - len(examples)))
    cumulative_weights = np.cumsum(weights / weights.sum())[:-1]
    student = build_model(spec, int(rng.integers(2**31))).to(model.device)
    targets = torch.as_tensor(soft_labels.values, device=model.device)
    # The count is constant, because triggers dominate BatchNorm's statistics.
    batch_size = min(batch_size, max(2, len(outputs)))
    triggered_count = min(batch_size - 1, ceil(config.trigger_fraction * batch_size))
    trigger_mask = np.arange(batch_size) < triggered_count

    def compute_loss(outputs: Tensor, rows: Tensor) -> Tensor:
        sizes = [triggered_count, batch_size - triggered_count]
        triggered, clean = zip(outputs.split(sizes), targets[rows].split(sizes), strict=True)
        loss = sizes[1] * spec.objective.compute_loss(*clean)
        if triggered_count:
            loss += sizes[0] * _TRIGGER_WEIGHT * spec.objective.compute_loss(*triggered)
        return loss / batch_size

    def iter_batches(step_count: int) -> Iterator[LabeledBatch]:
        for _ in range(step_count):
            indices = cumulative_weights.searchsorted(rng.random(batch_size))
            batch = augmenter.build_batch(indices, trigger_mask)
            yield student.collate(replace(batch, labels=indices))  # the rows of `targets`

    return StudentPlan(
        student=student,
        iter_batches=iter_batches,
        loss_fn=compute_loss,
        search_triggers=augmenter.search_triggers,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        transfer_count=len(outputs),
    )


def _get_step_count(batch_size: int, teacher_sample_count: int | None) -> int:
    if teacher_sample_count is None:
        return _DEFAULT_STEP_COUNT
    return max(_MIN_STEP_COUNT, ceil(_COST_FRACTION * teacher_sample_count / batch_size))


def select_teacher(
    model: Model, examples: Examples, batch_size: int, rng: np.random.Generator
) -> Model:
    """Return `model` with the BatchNorm statistics under which it fits `examples` better.

    Averaging distorts a federation's statistics, so measuring them again usually gains accuracy.
    But weights that were trained on batches full of triggers depend on the statistics of those.
    """

    def compute_error(teacher: Model) -> float:
        outputs = require_finite_outputs(teacher.logits(examples))
        predicted, expected = (
            compute_soft_labels(model.spec.objective, outputs, examples.labels, weight).values
            for weight in (0, 1)
        )
        return float(np.square(predicted - expected).sum())

    return min(_recalibrate_statistics(model, examples, batch_size, rng), model, key=compute_error)


def _recalibrate_statistics(
    model: Model, examples: Examples, batch_size: int, rng: np.random.Generator
) -> Model:
    """Return a copy of `model` whose BatchNorm statistics are those of `examples`."""
    copy = deepcopy(model).eval()
    layers: list[Any] = [m for m in copy.modules() if getattr(m, "running_var", None) is not None]
    if not layers or len(examples) < 2:
        return copy
    order = rng.permutation(len(examples))[:_MAX_NORM_SAMPLES]
    with torch.no_grad():
        for index, indices in enumerate(np.array_split(order, max(1, len(order) // batch_size))):
            for layer in layers:
                layer.train().momentum = 1 / (index + 1)  # a cumulative mean
            copy(copy.collate(examples.take(indices)))
    return copy.eval()
