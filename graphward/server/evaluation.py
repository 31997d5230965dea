"""Evaluation of a model on held-out examples, with and without triggers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.core.executor import WorkerPool
from graphward.core.rng import make_rng
from graphward.data.examples import Examples
from graphward.models.flat import FlatModel, Weights, get_thread_model
from graphward.models.registry import Spec
from graphward.tasks.objectives import Objective
from graphward.tasks.targets import Target, to_target

Scores = dict[str, float]
VALIDATION_PREFIX = "validation_"
type LogitsBackend = Callable[[Weights, Sequence[Examples]], Callable[[], list[np.ndarray]]]
"""Starts computing a model's outputs on each set, and returns a function that waits for them."""


@dataclass(frozen=True)
class EvaluationSets:
    """The held-out examples, and triggered copies named "attack", "local_0", "local_1", ..."""

    clean: Examples
    target: int | Target
    triggered: Mapping[str, Examples] = field(default_factory=dict)
    clean_indices: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each set in `triggered`, the index in `clean` of each example's original."""
    validation: Examples | None = None
    """The examples that select the round to keep. Nobody trains on them."""

    @classmethod
    def from_backdoor(cls, clean: Examples, backdoor: Backdoor, seed: int) -> EvaluationSets:
        if not backdoor.parts:
            return cls(clean, backdoor.target)
        indices = backdoor.select_test_indices(clean, seed)
        inputs = clean.take(indices)
        backdoors = {"attack": backdoor} | {f"local_{i}": b for i, b in enumerate(backdoor.local())}
        triggered, clean_indices = {}, {}
        for name, entry in backdoors.items():
            triggered[name] = entry.trigger_candidates(inputs, make_rng(seed, f"exam {name}"))
            clean_indices[name] = indices[entry.find_candidates(inputs)]
        return cls(clean, backdoor.target, triggered, clean_indices)

    @property
    def untriggered(self) -> np.ndarray:
        """The originals of the "attack" set; without a trigger, all that lack the target."""
        candidate_mask = to_target(self.target).get_candidate_mask(self.clean.labels)
        return self.clean_indices.get("attack", np.flatnonzero(candidate_mask))

    def compute_scores(
        self, objective: Objective, clean: np.ndarray, triggered: Mapping[str, np.ndarray]
    ) -> Scores:
        """Return the metrics of these outputs. A rate over an empty set is omitted."""
        labels = self.clean.labels
        scores, target = objective.compute_metrics(clean, labels), to_target(self.target)
        target = target.calibrate(clean, labels)
        is_target = target.is_reached(clean, labels)
        scores |= target.get_scores()
        if len(self.untriggered):
            scores["untriggered_target_rate"] = float(is_target[self.untriggered].mean())
        for name, outputs in triggered.items():
            if len(outputs):
                indices, prefix = self.clean_indices[name], get_column_prefix(name)
                before, after = is_target[indices], target.is_reached(outputs, labels[indices])
                scores[f"{name}_success"] = float(after.mean())
                scores[f"{prefix}trigger_effect"] = float(after.mean() - before.mean())
                scores[f"{prefix}flip_rate"] = float((after != before).mean())
                if (shift := target.compute_mean_shift(clean[indices], outputs)) is not None:
                    scores[f"{prefix}mean_shift"] = shift
        for index, metrics in enumerate(objective.compute_task_metrics(clean, labels)):
            prefix = get_task_prefix(index)
            scores |= {prefix + name: value for name, value in metrics.items() if value is not None}
        return scores


def select_round_index(scores: Sequence[Scores], objective: Objective) -> int:
    """Return the index of the best validation score; the last among equals, or if none has one."""
    name, sign = (
        VALIDATION_PREFIX + objective.primary_metric,
        1 if objective.is_higher_better else -1,
    )
    ranks = [(sign * entry[name], index) for index, entry in enumerate(scores) if name in entry]
    return max(ranks)[1] if ranks else len(scores) - 1


def get_task_prefix(column: int) -> str:
    """Return the prefix of the scores of the label column with the index `column`."""
    return f"task_{column}_"


def get_column_prefix(trigger_name: str) -> str:
    return "" if trigger_name == "attack" else f"{trigger_name}_"


class Evaluator:
    """Scores models as background tasks of the workers. The batches are collated once."""

    backend: LogitsBackend | None = None
    """Replaces the workers, while a runtime scores all models in one batch."""

    def __init__(self, sets: EvaluationSets, spec: Spec, device: str, workers: WorkerPool) -> None:
        self._sets, self._spec, self._device, self._workers = sets, spec, device, workers
        model = FlatModel(spec, device).module
        all_sets = sets.clean, *sets.triggered.values(), sets.validation
        self._inputs = [examples for examples in all_sets if examples is not None]
        self._batches = [list(map(model.collate, x.iter_batches())) for x in self._inputs]

    def start(self, weights: Weights) -> Callable[[], Scores]:
        backend = self.backend
        get_logits = backend(weights, self._inputs) if backend else self._start_logits(weights)

        def wait_for_scores() -> Scores:
            clean, *outputs = get_logits()
            objective, validation, metrics = self._spec.objective, self._sets.validation, {}
            if validation is not None:
                metrics = objective.compute_metrics(outputs.pop(), validation.labels)
            triggered = dict(zip(self._sets.triggered, outputs, strict=True))
            scores = self._sets.compute_scores(objective, clean, triggered)
            return scores | {VALIDATION_PREFIX + name: value for name, value in metrics.items()}

        return wait_for_scores

    def _start_logits(self, weights: Weights) -> Callable[[], list[np.ndarray]]:
        submit = partial(self._workers.submit, background=True)
        futures = [
            [submit(partial(self._compute_logits, weights, batch)) for batch in batches]
            for batches in self._batches
        ]
        return lambda: [np.concatenate([f.result() for f in group]) for group in futures]

    def _compute_logits(self, weights: Weights, batch: Any) -> np.ndarray:
        model = get_thread_model(self._spec, self._device, weights).module
        return model.compute_batch_logits(batch)
