"""A learned trigger: its nodes and edges are optimized for each graph (after Yang et al., 2024).

The attacker trains two small surrogate models on its data, one of them poisoned. It alternates
between searching each graph for the trigger that activates only the poisoned model, and training
that model on the results. It never queries the global model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from graphward.attacks.backdoor.placement import select_nodes
from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.backdoor.triggers import Trigger, apply_triggers
from graphward.attacks.base import Attack
from graphward.core.devices import limit_threads
from graphward.core.rng import make_rng
from graphward.data.graphs import Graphs
from graphward.models.base import Model
from graphward.models.flat import FlatModel
from graphward.models.spec import ModelSpec
from graphward.tasks.targets import Target, to_target
from graphward.training.config import TrainingConfig
from graphward.training.local_training import train_local

_SURROGATE_SPEC = {"layer": "gcn", "width": 32, "depth": 3}
_SURROGATE_TRAINING: dict[str, Any] = {"epochs": 1, "batch_size": 128, "learning_rate": 3e-3}
_SHARED_SPEC_FIELDS = {
    "features",
    "classes",
    "readout",
    "objective_name",
    "target_mean",
    "target_scale",
}
_SURROGATE_EXAMPLE_COUNT = 10_000  # fixed, so that a large data set takes no longer
_PROPOSAL_COUNT = 18


@dataclass(frozen=True)
class SurrogatePair:
    clean: Model
    poisoned: Model

    def compute_scores(self, graphs: Graphs, target: int | Target) -> np.ndarray:
        """Return the margin toward `target`, such as its log-odds, that the backdoor adds."""
        compute_margins = to_target(target).compute_margins
        poisoned = compute_margins(self.poisoned.logits(graphs))
        return poisoned - compute_margins(self.clean.logits(graphs))


@dataclass(frozen=True, kw_only=True)
class LearnedBackdoor(Backdoor):
    """Each part keeps its numbers of nodes and edges, and has a separate pair of surrogates."""

    surrogates: Sequence[SurrogatePair]

    def local(self) -> list[Self]:
        pairs = zip(self.parts, self.surrogates, strict=True)
        return [replace(self, parts=[part], surrogates=[pair]) for part, pair in pairs]

    @limit_threads()
    def stamp(self, graphs: Graphs, indices: np.ndarray, rng: np.random.Generator) -> Graphs:
        if not len(indices):
            return graphs
        inputs, parts = graphs.take(indices), self.parts
        end_offsets = np.cumsum([part.size for part in parts])
        node_count = int(end_offsets[-1])
        nodes = select_nodes(inputs, np.arange(len(inputs)), node_count, self.placement, rng)
        edges = [np.tile(part.edges, (len(inputs), 1, 1)) for part in parts]
        for index, (part, pair) in enumerate(zip(parts, self.surrogates, strict=True)):
            best = pair.compute_scores(apply_triggers(inputs, nodes, parts, edges), self.target)
            for step in range(_PROPOSAL_COUNT):
                new_nodes, new_edges = nodes, list(edges)
                if step % 3 == 2:
                    new_edges[index] = _propose_edges(edges[index], part, rng)
                else:
                    columns = end_offsets[index] - 1 - rng.integers(part.size, size=len(inputs))
                    new_nodes = _propose_nodes(inputs, nodes, columns, rng)
                proposal = apply_triggers(inputs, new_nodes, parts, new_edges)
                scores = pair.compute_scores(proposal, self.target)
                mask, best = scores > best, np.maximum(scores, best)
                nodes[mask], edges[index][mask] = new_nodes[mask], new_edges[index][mask]
        nodes += (graphs.offsets[indices] - inputs.offsets[:-1])[:, None]
        return apply_triggers(graphs, nodes, parts, edges)


@dataclass(frozen=True, kw_only=True)
class LearnedTriggerAttack(Attack):
    argument_names = ("seed", "poison_rate")
    trains_surrogate = True
    supports_fragments = False
    unsupported_levels: ClassVar = {
        "node": "it chooses among a graph's nodes, and here a trigger is new nodes"
    }

    seed: int
    poison_rate: float

    @limit_threads()
    def optimize_backdoor(
        self, backdoor: Backdoor, datasets: Mapping[int, Any], config: TrainingConfig
    ) -> Backdoor:
        fields = config.model.model_dump(include=_SHARED_SPEC_FIELDS)
        spec = ModelSpec.model_validate(fields | _SURROGATE_SPEC)
        config = TrainingConfig(model=spec, seed=self.seed, **_SURROGATE_TRAINING)
        surrogates = [
            self._train_pair(local, graphs, config, make_rng(self.seed, "tailor", client_id))
            for local, (client_id, graphs) in zip(backdoor.local(), datasets.items(), strict=False)
        ]
        return LearnedBackdoor(**vars(backdoor), surrogates=surrogates)

    def _train_pair(
        self, backdoor: Backdoor, graphs: Graphs, config: TrainingConfig, rng: np.random.Generator
    ) -> SurrogatePair:
        def fit_surrogate(examples: Graphs, initial: Model | None = None) -> Model:
            model = FlatModel(config.model, seed=self.seed)
            if initial:
                model.module.load_state_dict(initial.state_dict())
            indices = np.resize(rng.permutation(len(examples)), _SURROGATE_EXAMPLE_COUNT)
            train_local(model, examples.take(indices), config, None, rng)
            return model.module

        clean = fit_surrogate(graphs)
        poisoned = fit_surrogate(backdoor.poison(graphs, self.poison_rate, rng)[0], clean)
        learned = LearnedBackdoor(**vars(backdoor), surrogates=[SurrogatePair(clean, poisoned)])
        poisoned = fit_surrogate(learned.poison(graphs, self.poison_rate, rng)[0], poisoned)
        return SurrogatePair(clean, poisoned)


def _propose_nodes(
    graphs: Graphs, nodes: np.ndarray, columns: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Replace one trigger node in each graph by a random node, unless that is already in use."""
    samples, proposal = rng.integers(graphs.offsets[:-1], graphs.offsets[1:]), nodes.copy()
    rows = np.flatnonzero((nodes != samples[:, None]).all(axis=1))
    proposal[rows, columns[rows]] = samples[rows]
    return proposal


def _propose_edges(edges: np.ndarray, part: Trigger, rng: np.random.Generator) -> np.ndarray:
    """Replace one trigger edge in each graph by a random pair, unless that is already an edge."""
    if not len(part.edges):
        return edges
    pairs, proposal = np.column_stack(np.triu_indices(part.size, k=1)), edges.copy()
    samples = pairs[rng.integers(len(pairs), size=len(edges))]
    rows = np.flatnonzero((np.sort(edges) != samples[:, None]).any(axis=2).all(axis=1))
    proposal[rows, rng.integers(len(part.edges), size=len(rows))] = samples[rows]
    return proposal
