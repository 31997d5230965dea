"""Phase three: invert a trigger for every class at once, regularized by a cluster's ranges."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from graphward.core.rng import make_rng
from graphward.defenses.forensics.decomposition import compute_flip_rate
from graphward.defenses.forensics.families import GradientFamily, RecoveredTrigger, SearchFamily
from graphward.defenses.forensics.optimization import minimize_loss
from graphward.defenses.forensics.scanner import AttributeRange, Cluster

_CLASSES_PER_BATCH, _TRIAL_COUNT = 32, 100
_LIBRARY_TRIAL_COUNT, _ALTERNATIVE_COUNT = 40, 7
_SIZE_STEP_FACTOR, _SIZE_SUCCESS_RATE = 3, 0.9


@dataclass(frozen=True, kw_only=True)
class InversionResult:
    trigger: RecoveredTrigger
    attributes: dict[str, float]
    strengths: tuple[float, ...]
    flip_rates: list[float]
    """The fraction of clean inputs that the trigger flips to the class, at each strength."""
    flip_score: float
    """Larger if the class is easier to reach. Meaningful only relative to a control."""
    memorization: float
    effects: tuple[float, float] | None = None
    """For a library's trigger: its effect on the model, and its mean effect on the references."""
    alternatives: Sequence[tuple[RecoveredTrigger, dict[str, float]]] = ()
    """The next best triggers and their attributes. Each may hold another part of the true one."""


def compute_range_penalty(
    attributes: Mapping[str, Tensor], ranges: Mapping[str, AttributeRange]
) -> Tensor:
    """Return 0 within one deviation of the mean; the slope is 1 up to two, and 2 beyond."""
    distances = torch.stack(
        [(attributes[name] - entry.mean).abs() / entry.deviation for name, entry in ranges.items()]
    )
    return ((distances - 1).relu() + (distances - 2).relu()).sum(dim=0)


def invert_triggers(
    family: GradientFamily, cluster: Cluster, *, steps: int, seed: int
) -> list[InversionResult]:
    """Return one result for each class. For a patch with no ranges, this is Neural Cleanse."""
    rng, classes = make_rng(seed, f"invert {family.name}"), np.arange(len(family.adapter.classes))
    predicted = family.adapter.predict(family.clean)
    return [
        result
        for targets in np.split(classes, classes[_CLASSES_PER_BATCH::_CLASSES_PER_BATCH])
        for result in _invert_classes(family, cluster, targets, predicted, steps, rng)
    ]


def compute_excess_effects(effects: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return by how much each of a library's `effects` exceeds 0 and the references' mean.

    A trigger on which the references disagree, such as one with an element that the data lacks, is
    discounted by the ratio of their deviation on it to their typical one.
    """
    variance = references.var(axis=0)
    discount = np.sqrt((1 + variance / max(float(variance.mean()), 1e-6)) / 2)
    return np.asarray((effects - references.mean(axis=0).clip(min=0)) / discount)


def search_library(
    family: SearchFamily, cluster: Cluster, effects: np.ndarray, references: np.ndarray, seed: int
) -> list[InversionResult]:
    """Return, for each class, the trigger whose effect most exceeds that on the references."""
    rng, adapter, results = make_rng(seed, f"search {family.name}"), family.adapter, []
    predicted = adapter.predict(family.clean)
    for target, excess in enumerate(compute_excess_effects(effects, references)):
        trigger, attributes = family.get_library_entry(cluster, index := int(excess.argmax()))
        victims = family.clean.take(np.flatnonzero(predicted != target))
        rate = compute_flip_rate(
            adapter, [trigger], victims, target, rng, trial_count=_LIBRARY_TRIAL_COUNT
        )
        ranking = np.argsort(-excess, kind="stable")[1 : _ALTERNATIVE_COUNT + 1]
        ranking = ranking[excess[ranking] > excess[index] / 2]
        result = InversionResult(
            trigger=trigger,
            attributes=attributes,
            strengths=(1.0,),
            flip_rates=[rate],
            flip_score=float(excess[index]),
            memorization=0.0,
            alternatives=[family.get_library_entry(cluster, int(entry)) for entry in ranking],
            effects=(float(effects[target, index]), float(references[:, target, index].mean())),
        )
        results.append(result)
    return results


def _invert_classes(
    family: GradientFamily,
    cluster: Cluster,
    targets: np.ndarray,
    predicted: np.ndarray,
    steps: int,
    rng: np.random.Generator,
) -> Iterator[InversionResult]:
    size_name, means = family.size_attribute, {k: v.mean for k, v in cluster.bands.items()}
    ranges = {name: entry for name, entry in cluster.bands.items() if name != size_name}
    problem = family.make_inversion(means, targets, rng)
    pools = [np.flatnonzero(predicted != target) for target in targets]
    # A class that is predicted for every input has nothing to flip, and gets a flip score of 0.
    train_pools = [pool if len(pool) else np.arange(len(predicted)) for pool in pools]
    labels = torch.from_numpy(targets).repeat_interleave(problem.inputs_per_class)
    size_weights = torch.full((len(targets),), 0.02)

    def compute_loss(progress: float) -> Tensor:
        indices = np.hstack([rng.choice(pool, problem.inputs_per_class) for pool in train_pools])
        # A backdoor responds to a fraction of its trigger, whereas a clean model needs all of it.
        strengths = np.resize(family.strengths, len(indices))
        logits = problem.forward(family.clean.take(indices), strengths, rng)
        losses = cross_entropy(logits, labels, reduction="none").view(len(targets), -1).mean(dim=1)
        attributes = problem.compute_attributes()
        if ranges:
            losses = losses + progress * compute_range_penalty(attributes, ranges)
        if size_name:  # the weight of the size rises while the trigger works, and falls otherwise
            success = (logits.argmax(dim=1) == labels).view(len(targets), -1).float().mean(dim=1)
            size_weights.mul_((0.5 * (success - _SIZE_SUCCESS_RATE)).exp())
            losses = losses + size_weights * attributes[size_name].exp()
        return losses.sum()

    steps *= _SIZE_STEP_FACTOR if size_name else 1
    if family.has_gradients:
        minimize_loss(problem.parameters, compute_loss, steps, problem.learning_rate)
    with torch.no_grad():
        candidates, columns = problem.get_candidates(rng), problem.compute_attributes()
    measure = partial(compute_flip_rate, family.adapter, rng=rng, trial_count=_TRIAL_COUNT)
    for row, (triggers, pool, target) in enumerate(zip(candidates, pools, targets, strict=True)):
        victims = family.clean.take(pool)
        curves = [
            [measure([trigger], victims, target, strength=value) for value in family.strengths]
            for trigger in triggers
        ]
        flip_rates, trigger = max(zip(curves, triggers, strict=True), key=lambda pair: sum(pair[0]))
        attributes = {name: float(values[row]) for name, values in columns.items()}
        yield InversionResult(
            trigger=trigger,
            attributes=attributes,
            strengths=family.strengths,
            flip_rates=flip_rates,
            flip_score=-attributes[size_name] if size_name else float(np.mean(flip_rates)),
            memorization=family.compute_memorization(trigger, target, rng),
        )
