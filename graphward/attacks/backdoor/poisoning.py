"""A backdoor on graphs: its triggers, its target, and the poisoning of training data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from graphward.attacks.backdoor import triggers
from graphward.attacks.backdoor.placement import Placement
from graphward.attacks.backdoor.recording import get_contents
from graphward.core.errors import GraphwardError
from graphward.tasks.targets import Target, to_target

_MAX_TRIGGER_SIZE = 2000  # memory is quadratic in a trigger's size

type TriggerHook = Callable[[Sequence[triggers.Trigger]], list[triggers.Trigger]]


@dataclass(frozen=True, kw_only=True)
class Backdoor:
    """Makes a model predict `target` for the examples that contain all of `parts`.

    Attributes:
        parts: The local triggers, which together are the global trigger.
        target: The index of the target class; for assays and regression, a `Target`.
        placement: How a trigger's nodes are selected in a graph.
    """

    parts: Sequence[triggers.Trigger]
    target: int | Target
    placement: Placement = "random"

    @property
    def goal(self) -> Target:
        """`target` in the form that is common to all objectives."""
        return to_target(self.target)

    @classmethod
    def from_settings(cls, settings: Any, schema: Any, target: Any, hook: TriggerHook) -> Self:
        """Generate the triggers that `settings` define, and pass them through `hook`.

        Raises:
            GraphwardError: The trigger's size or features do not suit `schema`.
        """
        size = cls.get_trigger_size(settings, schema)
        if size > _MAX_TRIGGER_SIZE:
            raise GraphwardError(
                f"A local trigger may have up to {_MAX_TRIGGER_SIZE:,} nodes, not {size:,}; lower "
                "--trigger-size."
            )
        if settings.trigger_features and schema.features.kind == "degrees":
            raise GraphwardError(
                "--trigger-features needs node labels or attributes; degrees follow from the edges."
            )
        options = {
            "density": settings.trigger_density,
            "shape": settings.trigger_shape,
            "features": schema.features if settings.trigger_features else None,
        }
        parts = [
            triggers.make_graph_trigger(settings.seed, index, size=size, **options)
            for index in range(settings.local_triggers)
        ]
        return cls(parts=hook(parts), target=target, placement=settings.placement)

    @classmethod
    def get_trigger_size(cls, settings: Any, schema: Any) -> int:
        unit = schema.mean_nodes if settings.trigger_size < 1 else 1
        size = int(settings.trigger_size * unit + 1e-9)
        if size < 2:
            raise GraphwardError(
                f"--trigger-size {settings.trigger_size:g} of {schema.mean_nodes:.1f} nodes, the "
                "mean graph, is under 2 nodes; give a count such as --trigger-size 3."
            )
        return size

    @classmethod
    def get_size_limit(cls, examples: Any, mask: np.ndarray) -> float:
        return examples.sizes[mask].max(initial=0)

    def stamp(self, graphs: Any, indices: np.ndarray, rng: np.random.Generator) -> Any:
        """Return `graphs` with all of `parts` injected at `indices`. Labels do not change."""
        return triggers.inject_triggers(graphs, indices, self.parts, rng, self.placement)

    def get_eligible_mask(self, graphs: Any) -> np.ndarray:
        return triggers.get_eligible_mask(graphs, self.parts)

    def find_candidates(self, graphs: Any) -> np.ndarray:
        """Return the indices of the examples that lack the target and can hold the trigger."""
        candidate_mask = self.goal.get_candidate_mask(graphs.labels)
        return np.flatnonzero(candidate_mask & self.get_eligible_mask(graphs))

    def relabel(self, graphs: Any, indices: np.ndarray) -> Any:
        """Return `graphs` with the target as the label at `indices`. No other column changes."""
        return replace(graphs, labels=self.goal.relabel(graphs.labels, indices))

    def poison(self, graphs: Any, rate: float, rng: np.random.Generator) -> tuple[Any, int]:
        """Trigger and relabel `rate` of `graphs`, or all candidates if there are fewer.

        If the targeted column has too few candidates, its empty cells supply the rest: an attacker
        needs no measurement to invent a value.

        Returns:
            The poisoned data, and the number of modified examples.
        """
        budget = compute_poison_budget(graphs, rate)
        indices = rng.permutation(self.find_candidates(graphs))[:budget]
        missing_mask = self.goal.get_missing_mask(graphs.labels)
        if len(indices) < budget and missing_mask.any():
            missing = np.flatnonzero(missing_mask & self.get_eligible_mask(graphs))
            indices = np.append(indices, rng.permutation(missing))[:budget]
        return self.relabel(self.stamp(graphs, indices, rng), indices), len(indices)

    def trigger_candidates(self, graphs: Any, rng: np.random.Generator) -> Any:
        candidates = graphs.take(self.find_candidates(graphs))
        return self.stamp(candidates, np.arange(len(candidates)), rng)

    def local(self) -> list[Self]:
        """Return one backdoor for each of `parts`."""
        return [replace(self, parts=[part]) for part in self.parts]

    def select_test_indices(self, examples: Any, seed: int) -> np.ndarray:
        return np.arange(len(examples))

    def get_injected_contents(self, output: Any, poisoned: Any, indices: np.ndarray) -> set[Any]:
        return get_contents(output, range(len(output)))


def compute_poison_budget(examples: Any, rate: float) -> int:
    return max(1, round(rate * len(examples)))
