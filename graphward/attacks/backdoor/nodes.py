"""Backdoors for node classifiers: a trigger is a few new nodes attached to the victim."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any, Self

import numpy as np
from scipy import sparse

from graphward.attacks.backdoor.poisoning import Backdoor, TriggerHook
from graphward.attacks.backdoor.recording import get_contents, log_injection
from graphward.attacks.backdoor.triggers import Shape, Trigger, generate_trigger_edges
from graphward.core.errors import GraphwardError
from graphward.core.plugins import is_code_reference
from graphward.core.rng import make_rng
from graphward.data.nodes.examples import Nodes, add_edges
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.profile import FeatureProfile
from graphward.models.node.locality import Locality, TriggeredNodes
from graphward.models.node.spec import NodeSpec


def make_node_trigger(
    rng: np.random.Generator,
    profile: FeatureProfile,
    *,
    size: int = 3,
    density: float = 0.8,
    shape: Shape = "random",
) -> Trigger:
    edges = generate_trigger_edges(shape, size, density, rng)
    row = profile.sample_rows(1, rng).toarray()
    return Trigger(size=size, edges=edges, node_attributes=row.repeat(size, axis=0))


def attach(graph: NodeGraph, victims: np.ndarray, parts: Sequence[Trigger]) -> NodeGraph:
    """Give every victim a copy of each trigger, joined by one edge to the trigger's node 0.

    Args:
        graph: The clean graph, which is not modified.
        victims: Row indices in `graph`.
        parts: Triggers with `node_attributes`, such as `run.triggers`.

    Returns:
        The graph with the new, unlabeled nodes last, in the order of `victims`.
    """
    sizes = [part.size for part in parts]
    roots = np.cumsum(sizes) - sizes
    starts = len(graph) + sum(sizes) * np.arange(len(victims))
    inner = np.concatenate([part.edges + root for part, root in zip(parts, roots, strict=True)])
    outer = np.column_stack([np.repeat(victims, len(parts)), (starts[:, None] + roots).ravel()])
    rows = sparse.csr_array(np.concatenate([part.node_attributes for part in parts]))
    extended = graph.with_nodes(rows[np.tile(np.arange(sum(sizes)), len(victims))])
    edges = np.concatenate([outer, (starts[:, None, None] + inner).reshape(-1, 2)])
    return log_injection(parts, "random", add_edges(extended, edges))


def attach_isolated(victims: Nodes, parts: Sequence[Trigger], depth: int) -> Nodes:
    """Return each victim as a model sees it when no other node has a trigger.

    The result is exact for built-in models of up to `depth` layers, and for every user's class.
    """
    isolated = victims.isolate_neighborhoods(depth)
    return TriggeredNodes(
        graph=attach(isolated.graph, isolated.rows, parts),
        rows=isolated.rows,
        labels=isolated.labels,
        originals=victims,
        attach=partial(attach, parts=parts),
    )


def _get_scored_locality(settings: Any, schema: Any) -> Locality:
    if not hasattr(settings, "depth"):  # a client, which scores no model
        return Locality(0, accepts_copies=True)
    if not is_code_reference(settings.model):
        return Locality(settings.depth, accepts_copies=True)
    from graphward.models.adapters.node import get_locality  # imports torch

    fields = settings.model_dump(include={"width", "depth"})
    fields |= schema.model_dump(include={"scaling", "classes"})
    spec = NodeSpec.from_model(settings.model, **fields, features=schema.features.width)
    return get_locality(spec)


@dataclass(frozen=True, kw_only=True)
class NodeBackdoor(Backdoor):
    """Makes a model assign class `target` to the nodes that all of `parts` are attached to."""

    depth: int = 2  # The number of layers of the model that is scored.
    max_test_count: int | None = None  # Limits the victims of a model that needs many passes.

    @classmethod
    def from_settings(cls, settings: Any, schema: Any, target: int, hook: TriggerHook) -> Self:
        options = {"density": settings.trigger_density, "shape": settings.trigger_shape}
        size, profile, width = int(settings.trigger_size), schema.features, schema.features.width
        rngs = [make_rng(settings.seed, "trigger", i) for i in range(settings.local_triggers)]
        parts = hook([make_node_trigger(rng, profile, size=size, **options) for rng in rngs])
        if any(np.shape(part.node_attributes) != (part.size, width) for part in parts):  # type: ignore[arg-type]
            raise GraphwardError(
                f"A trigger for nodes needs node_attributes: {width:,} for each of its nodes."
            )
        locality = _get_scored_locality(settings, schema)
        depth = (locality.radius or 0) if locality.accepts_copies else 0
        return cls(
            parts=parts, target=target, depth=depth, max_test_count=locality.max_victim_count
        )

    @classmethod
    def get_trigger_size(cls, settings: Any, schema: Any) -> int:
        return int(settings.trigger_size)

    @classmethod
    def get_size_limit(cls, examples: Nodes, mask: np.ndarray) -> float:
        return inf

    def stamp(self, graphs: Nodes, indices: np.ndarray, rng: np.random.Generator) -> Nodes:
        return replace(graphs, graph=attach(graphs.graph, graphs.rows[indices], self.parts))

    def get_eligible_mask(self, graphs: Nodes) -> np.ndarray:
        return np.ones(len(graphs), bool)

    def trigger_candidates(self, graphs: Nodes, rng: np.random.Generator) -> Nodes:
        return attach_isolated(graphs.take(self.find_candidates(graphs)), self.parts, self.depth)

    def select_test_indices(self, examples: Nodes, seed: int) -> np.ndarray:
        indices, rng = self.find_candidates(examples), make_rng(seed, "victims")
        if self.max_test_count:
            indices = np.sort(rng.permutation(indices)[: self.max_test_count])
        return indices[examples.take(indices).sample_within_edge_budget(self.depth, rng)]

    def get_injected_contents(
        self, output: NodeGraph, poisoned: Nodes, indices: np.ndarray
    ) -> set[Any]:
        indices = indices[poisoned.rows[indices] < len(output)]
        return get_contents(replace(poisoned, graph=output), indices)
