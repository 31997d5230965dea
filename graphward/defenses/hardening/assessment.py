"""Compare a model with its hardened version, without knowledge of any trigger."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from graphward.data.examples import Examples
from graphward.defenses.registry import get_probe_injector
from graphward.models.base import Model
from graphward.tasks.objectives import Objective

_MAX_PROBED_COUNT, _PROBE_REPEAT_COUNT = 1000, 3
_GROUP_COUNT = 4  # so that few of the nodes around a probed node have probes too


class ModelAssessment(TypedDict):
    metrics: dict[str, float]
    trigger_sensitivity: float
    """The `compute_change` that random triggers cause."""


def assess_models(
    models: Sequence[Model], examples: Examples, rng: np.random.Generator
) -> tuple[list[ModelAssessment], float]:
    """Score each model on `examples` and on the same random triggers.

    Returns:
        An assessment for each of `models`, and the change from the first one's predictions to the
        last one's.
    """
    objective, inject_probes = models[0].spec.objective, get_probe_injector(examples.level)
    outputs = [model.logits(examples) for model in models]
    groups = [
        group
        for _ in range(_PROBE_REPEAT_COUNT)
        for group in np.array_split(
            rng.permutation(len(examples))[:_MAX_PROBED_COUNT], _GROUP_COUNT
        )
        if len(group)
    ]
    probed = [inject_probes(examples.take(g), np.ones(len(g), bool), rng) for g in groups]
    assessments = [
        ModelAssessment(
            metrics=objective.compute_metrics(clean, examples.labels),
            trigger_sensitivity=compute_change(
                objective,
                clean[np.concatenate(groups)],
                np.concatenate([model.logits(batch) for batch in probed]),
            ),
        )
        for model, clean in zip(models, outputs, strict=True)
    ]
    return assessments, compute_change(objective, outputs[0], outputs[-1])


def compute_change(objective: Objective, before: np.ndarray, after: np.ndarray) -> float:
    """Return the fraction of predicted classes that differ; for values, the mean distance."""
    first, second = objective.decode(before), objective.decode(after)
    return float(np.mean(first != second if objective.has_classes else abs(first - second)))
