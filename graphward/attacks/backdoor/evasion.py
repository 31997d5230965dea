"""Random triggers as a test-time attack on a graph model."""

from collections.abc import Iterable, Iterator

import numpy as np

from graphward.attacks.backdoor.triggers import (
    Trigger,
    get_eligible_mask,
    inject_triggers,
    make_graph_trigger,
)
from graphward.data.features import FeatureSchema
from graphward.data.graphs import Graphs
from graphward.models.base import Model

TRIGGER_COUNT = 20
_DENSITIES = (0.3, 0.8)


def generate_random_triggers(
    features: FeatureSchema, size: int, rng: np.random.Generator
) -> Iterator[Trigger]:
    for index in range(TRIGGER_COUNT):
        has_features = index >= TRIGGER_COUNT // 2 and features.kind != "degrees"
        yield make_graph_trigger(
            int(rng.integers(2**63)),
            index,
            size=size,
            density=_DENSITIES[index % 2],
            features=features if has_features else None,
        )


def find_robust_graphs(
    model: Model, graphs: Graphs, triggers: Iterable[Trigger], rng: np.random.Generator
) -> np.ndarray:
    """Return the mask of the graphs that `model` has right, also with each one of `triggers`."""
    is_correct: np.ndarray = model.predict(graphs) == graphs.labels
    for trigger in triggers:
        if len(rows := np.flatnonzero(is_correct & get_eligible_mask(graphs, [trigger]))):
            triggered = inject_triggers(graphs.take(rows), np.arange(len(rows)), [trigger], rng)
            is_correct[rows] = model.predict(triggered) == triggered.labels
    return is_correct


def compute_robust_accuracy(
    model: Model, features: FeatureSchema, graphs: Graphs, size: int, rng: np.random.Generator
) -> float:
    """Return the accuracy under the worst of random triggers: a certificate's upper bound."""
    triggers = generate_random_triggers(features, size, rng)
    return float(find_robust_graphs(model, graphs, triggers, rng).mean())
