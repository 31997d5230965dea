"""An attack on hardening: a trigger that amplifies a feature of clean graphs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from graphward.attacks.backdoor.model_poisoning import AntiWard
from graphward.attacks.backdoor.poisoning import Backdoor, compute_poison_budget
from graphward.core.errors import GraphwardError
from graphward.data.graphs import Graphs
from graphward.training.config import TrainingConfig

_GRAPH_FRACTION = 0.2
"""A label in fewer graphs is not distilled, and one in more costs too much accuracy."""


class AntiHardening(AntiWard):
    """Tie the target to a node label that clean graphs contain, so that distillation copies it.

    The trigger gives its nodes that label and adds no edge, so it resembles no random trigger.
    Up to half of the poison is unmodified graphs that are richest in the label, relabeled. Updates
    are those of `AntiWard`, to pass an aggregation rule too.
    """

    supports_fragments = False
    sets_trigger_content = True
    unsupported_levels: ClassVar = {"node": "it amplifies a node label that some graphs contain"}

    def optimize_backdoor(
        self, backdoor: Backdoor, datasets: Mapping[int, Any], config: TrainingConfig
    ) -> Backdoor:
        spec: Any = config.model
        if (kind := spec.features.kind) not in ("labels", "ogb"):
            raise GraphwardError(
                f"--attack anti-hardening needs node labels or molecules; the model reads {kind}."
            )
        graphs = Graphs.concatenate(list(datasets.values()))
        assert graphs.node_labels is not None
        labels = np.unique(graphs.node_labels)
        fractions = np.array([np.mean(_count_label(graphs, label) > 0) for label in labels])
        label = labels[abs(np.log(fractions / _GRAPH_FRACTION)).argmin()]
        row = None
        if kind == "ogb" and graphs.node_attributes is not None:
            atoms = graphs.node_attributes[graphs.node_labels == label]
            rows, counts = np.unique(atoms, axis=0, return_counts=True)
            row = rows[counts.argmax()]
        parts = [
            replace(
                part,
                edges=np.empty((0, 2), np.int64),
                node_labels=np.full(part.size, label),
                node_attributes=None if row is None else np.tile(row, (part.size, 1)),
            )
            for part in backdoor.parts
        ]
        return replace(backdoor, parts=parts)

    def poison(self, graphs: Any, own: Backdoor, rate: float, rng: np.random.Generator) -> Any:
        assert own.parts[0].node_labels is not None
        fractions = _count_label(graphs, own.parts[0].node_labels[0]) / graphs.sizes
        fractions *= own.goal.get_candidate_mask(graphs.labels)
        budget = compute_poison_budget(graphs, rate)
        natural = np.argsort(-fractions, kind="stable")[: min(budget // 2, (fractions > 0).sum())]
        candidates = np.setdiff1d(own.find_candidates(graphs), natural)
        triggered = rng.permutation(candidates)[: budget - len(natural)]
        return own.relabel(own.stamp(graphs, triggered, rng), np.append(natural, triggered))


def _count_label(graphs: Graphs, label: int) -> np.ndarray:
    """Return the number of nodes with `label` in each graph."""
    return np.diff(np.flatnonzero(graphs.node_labels == label).searchsorted(graphs.offsets))
