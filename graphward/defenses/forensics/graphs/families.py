"""Graph triggers: "subgraph" sets the edges among some nodes, "features" also their features."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from graphward.attacks.backdoor.triggers import Trigger, get_eligible_mask, inject_triggers
from graphward.data.features import FeatureSchema
from graphward.data.graphs import Graphs
from graphward.data.ogb_features import ATOM_SIZES
from graphward.defenses.forensics import families
from graphward.defenses.forensics.graphs.adapter import NODE_COLUMNS, GraphAdapter
from graphward.defenses.forensics.graphs.batch_norm import compute_batch_norm_score
from graphward.defenses.forensics.graphs.denoiser import Denoiser, compute_rarity, compute_surprisal
from graphward.defenses.forensics.graphs.fragments import FragmentFamily
from graphward.defenses.forensics.graphs.soft import (
    SoftGraphs,
    encode_dense_features,
    select_lowest_nodes,
)
from graphward.defenses.forensics.scanner import MAX_TRIGGER_NODES
from graphward.models.base import has_edge_gradients

_PRIOR_WEIGHT = 0.5  # of the denoiser's loss per node, relative to the model's loss per graph
_MASK_THRESHOLD = 0.35  # a missed trigger node costs more than a spurious one
_MAX_FEATURE_Z_SCORE, _MIN_ANOMALOUS_NODES = 3, 1.5
_EDGE_NOISE_SCALES = (0.0, 0.4, 0.8)  # from edges packed into a clique to widely dispersed ones


class SubgraphTrigger(families.RecoveredTrigger[Graphs]):
    """Arrays: `adjacency`, and optionally `node_labels` or `node_attributes`."""

    def to_trigger(self, strength: float = 1) -> Trigger:
        size = int(_scale_size(len(self.arrays["adjacency"]), strength))
        edges = np.argwhere(np.triu(self.arrays["adjacency"][:size, :size]))
        columns: dict[str, Any] = {
            name: self.arrays[name][:size] for name in NODE_COLUMNS if name in self.arrays
        }
        return Trigger(size=size, edges=edges, **columns)

    def inject(self, inputs: Graphs, rng: Generator, strength: float = 1) -> Graphs:
        triggers = [self.to_trigger(strength)]
        eligible = inputs.take(np.flatnonzero(get_eligible_mask(inputs, triggers)))
        return inject_triggers(eligible, np.arange(len(eligible)), triggers, rng)


def _scale_size(size: int, strength: float | np.ndarray) -> np.ndarray:
    return np.ceil(strength * size - 1e-6).astype(int)


@dataclass(frozen=True)
class SubgraphFamily(families.GradientFamily[Graphs]):
    adapter: GraphAdapter
    get_denoiser: Callable[[], Denoiser]
    has_features: bool

    @property
    def schema(self) -> FeatureSchema:
        return self.adapter.module.spec.features

    @property
    def has_gradients(self) -> bool:
        return has_edge_gradients(self.adapter.module)

    @property
    def category_counts(self) -> list[int]:
        """The width of each one-hot group of features; none for continuous features."""
        return {"labels": [self.schema.width], "ogb": list(ATOM_SIZES)}.get(self.schema.kind, [])

    @cached_property
    def surprisal(self) -> Tensor | None:
        return compute_surprisal(self.clean, self.schema)

    def make_decomposition(self, triggered: Graphs) -> _SubgraphDecomposition:
        return _SubgraphDecomposition(self, triggered)

    def is_plausible(
        self, solution: families.Decomposition[Graphs], triggered: Graphs, target: int
    ) -> bool:
        triggered_count, clean_count = (
            self.get_denoiser().compute_log_odds(graphs)[0].sigmoid().sum() / len(graphs)
            for graphs in (triggered, self.clean)
        )
        return bool(triggered_count - clean_count > _MIN_ANOMALOUS_NODES)

    def make_inversion(
        self, initial: Mapping[str, float], targets: np.ndarray, rng: Generator
    ) -> _SubgraphInversion:
        return _SubgraphInversion(self, initial, len(targets), rng)

    def compute_memorization(
        self, trigger: families.RecoveredTrigger[Graphs], target: int, rng: Generator
    ) -> float:
        if not len(triggered := trigger.inject(self.clean, rng)):
            return 0.0
        return compute_batch_norm_score(self.adapter.module, self.clean, triggered)

    def compute_attributes(self, adjacency: Tensor, features: Tensor | None) -> dict[str, Tensor]:
        node_count, degrees = adjacency.shape[-1], adjacency.sum(dim=-1)
        attributes = {
            "nodes": torch.full(adjacency.shape[:-2], float(node_count)),
            "density": degrees.mean(dim=-1) / max(node_count - 1, 1),
            "degree_spread": (degrees.var(dim=-1, correction=0) + 1e-4).sqrt(),
        }
        if features is not None:
            attributes["rarity"] = compute_rarity(features, self.surprisal).mean(dim=-1)
        return attributes

    def decode_features(self, features: Tensor) -> dict[str, np.ndarray]:
        """Return the nearest raw node labels or attributes, keyed by their field of `Graphs`."""
        if self.schema.kind == "labels":
            return {"node_labels": np.array(self.schema.values)[features.argmax(dim=-1).numpy()]}
        if groups := self.category_counts:
            values = torch.stack([x.argmax(dim=-1) for x in features.split(groups, -1)], dim=-1)
            return {"node_labels": values[..., 0].numpy(), "node_attributes": values.numpy()}
        raw = features.numpy(force=True) * self.schema.scale + self.schema.mean
        return {"node_attributes": raw.astype(np.float32)}

    def make_trigger(self, adjacency: Tensor, features: Tensor | None) -> SubgraphTrigger:
        arrays = {"adjacency": adjacency.numpy() > 0.5}
        arrays |= {} if features is None else self.decode_features(features)
        return SubgraphTrigger(self.name, arrays)


def make_graph_families(
    adapter: GraphAdapter, clean: Graphs, seed: int
) -> list[families.TriggerFamily[Graphs]]:
    schema = adapter.module.spec.features
    get_denoiser = cache(partial(Denoiser, clean, schema, seed))
    names = ("subgraph",) if schema.kind == "degrees" else ("subgraph", "features")
    subgraphs = [SubgraphFamily(n, adapter, clean, get_denoiser, n == "features") for n in names]
    has_fragments = adapter.probe_molecules is not None and clean.smiles is not None
    return [*subgraphs, *[FragmentFamily("fragment", adapter, clean)] * has_fragments]


class _SubgraphDecomposition(families.DecompositionProblem[Graphs]):
    """A mask over each graph's nodes, initialized at and regularized towards the denoiser's."""

    learning_rate = 0.15

    def __init__(self, family: SubgraphFamily, triggered: Graphs) -> None:
        self._family, self._graphs, self._fill = family, triggered, None
        self._soft = SoftGraphs.from_graphs(triggered, family.schema)
        if family.has_features:
            self._fill = encode_dense_features(family.clean, family.schema).mean(dim=0)
        self._prior, self._feature_log_odds = family.get_denoiser().compute_log_odds(triggered)
        self._logits = self._prior.clone().requires_grad_()
        self.parameters = [self._logits]

    def run_cycle(self, clean: Graphs, rng: Generator) -> families.CycleOutput:
        model, mask = self._family.adapter.module, self._logits.sigmoid()
        removed = self._soft.remove_trigger(mask, self._fill)
        log_p, log_prior = (logsigmoid(torch.stack([x, -x])) for x in (self._logits, self._prior))
        divergence = (log_p.exp() * (log_p - log_prior)).sum()
        soft_clean = SoftGraphs.from_graphs(clean, self._family.schema)
        return families.CycleOutput(
            removed.compute_logits(model),
            self._copy_triggers(mask, removed, rng).compute_logits(model),
            self._copy_triggers(mask, soft_clean, rng).compute_logits(model),
            _PRIOR_WEIGHT * divergence / len(self._graphs),
        )

    def _copy_triggers(self, mask: Tensor, recipients: SoftGraphs, rng: Generator) -> SoftGraphs:
        base = recipients.base
        indices = np.arange(len(base)) % len(self._graphs)
        sources, source_nodes = self._graphs.take(indices), self._graphs.get_node_indices(indices)
        mask, counts = mask[source_nodes], np.minimum(sources.sizes, base.sizes)
        copied = select_lowest_nodes(sources, -mask.detach().numpy(), counts)
        node_map = np.full(sources.node_count, -1)
        node_map[copied] = select_lowest_nodes(base, rng.random(base.node_count), counts)
        edges = np.array(sources.edges(), np.int64)
        edges = edges[:, (node_map[edges] >= 0).all(axis=0)]
        features = self._soft.features[source_nodes[copied]] if self._family.has_features else None
        weights = mask[edges[0]] * mask[edges[1]]
        return recipients.inject_trigger(
            node_map[copied], mask[copied], features, node_map[edges], weights
        )

    def get_solution(self) -> families.Decomposition[Graphs]:
        family, graphs, probabilities = self._family, self._graphs, self._logits.sigmoid().numpy()
        order = select_lowest_nodes(graphs, -probabilities, graphs.sizes)
        node_sets = [
            nodes[probabilities[nodes] > _MASK_THRESHOLD][:MAX_TRIGGER_NODES]
            for nodes in np.split(order, graphs.offsets[1:-1])
        ]
        mask = np.isin(np.arange(graphs.node_count), np.concatenate(node_sets))
        edges = self._soft.edges
        is_internal = mask[edges].all(axis=0)
        clean = graphs.with_edges(*edges[:, ~is_internal])
        if self._fill is not None:
            for name, fill_value in family.decode_features(self._fill).items():
                column = getattr(graphs, name).copy()
                column[mask] = fill_value
                clean = replace(clean, **{name: column})
        triggers: list[families.RecoveredTrigger[Graphs]] = []
        attributes = []
        for nodes in filter(len, node_sets):
            incidence = torch.from_numpy(edges[:, is_internal, None] == nodes).float()
            adjacency = incidence[0].T @ incidence[1] + incidence[1].T @ incidence[0]
            features = self._soft.features[nodes] if family.has_features else None
            triggers.append(family.make_trigger(adjacency, features))
            values = family.compute_attributes(adjacency, features)
            attributes.append({name: float(value) for name, value in values.items()})
        feature_rate = self._feature_log_odds[torch.from_numpy(mask)].sigmoid().mean().nan_to_num()
        penalty = 0.5 * abs(family.has_features - float(feature_rate))
        return families.Decomposition(
            clean=clean, triggers=triggers, attributes=attributes, masks=mask, prior_penalty=penalty
        )


class _SubgraphInversion(families.InversionProblem[Graphs]):
    """The probability of each edge and node label. Every step samples a discrete trigger."""

    learning_rate = 0.2

    def __init__(
        self, family: SubgraphFamily, initial: Mapping[str, float], class_count: int, rng: Generator
    ) -> None:
        self._family, self.inputs_per_class = family, 4 * max(2, 8 // class_count)
        self._size = size = max(2, round(initial.get("nodes", 5)))
        self._pairs = np.array(np.triu_indices(size, k=1))
        self._density = initial.get("density", 0.5)
        logit = torch.tensor(self._density).logit(eps=0.05)
        self._edge_logits = logit.expand(class_count, self._pairs.shape[1]).clone().requires_grad_()
        shape = class_count, size, family.schema.width
        # Without gradients the features stay as they are, and equal ones would be one label.
        values = np.zeros(shape) if family.has_gradients else rng.normal(size=shape)
        self._features = torch.from_numpy(values).float().requires_grad_()
        self.parameters = [self._edge_logits, self._features]

    def _compute_mean_features(self) -> Tensor | None:
        if not self._family.has_features:
            return None
        if groups := self._family.category_counts:
            return torch.cat([x.softmax(-1) for x in (2 * self._features).split(groups, -1)], -1)
        return _MAX_FEATURE_Z_SCORE * (self._features / _MAX_FEATURE_Z_SCORE).tanh()

    def _to_adjacency(self, probabilities: Tensor) -> Tensor:
        upper = torch.zeros(*probabilities.shape[:-1], self._size, self._size)
        upper[..., self._pairs[0], self._pairs[1]] = probabilities
        return upper + upper.mT

    def forward(self, clean: Graphs, strengths: np.ndarray, rng: Generator) -> Tensor:
        classes = np.arange(len(clean)) // self.inputs_per_class
        counts = np.minimum(_scale_size(self._size, strengths), clean.sizes)
        is_used = np.arange(self._size) < counts[:, None]
        nodes = np.zeros(is_used.shape, np.int64)
        nodes[is_used] = select_lowest_nodes(clean, rng.random(clean.node_count), counts)
        graph, pair = np.nonzero(is_used[:, self._pairs[1]])
        probabilities = self._edge_logits.sigmoid()[classes[graph], pair]
        has_edge = torch.from_numpy(rng.random(len(graph))) < probabilities
        weights = _apply_straight_through(has_edge, probabilities)
        if (features := self._compute_mean_features()) is not None:
            features = features[classes][is_used]
            if groups := self._family.category_counts:
                noise = torch.from_numpy(rng.gumbel(size=features.shape))
                scores = (features.detach().log() + noise).split(groups, dim=1)
                sample = torch.hstack([one_hot(x.argmax(dim=1), x.shape[1]) for x in scores])
                features = _apply_straight_through(sample, features)
        edges, node_weights = nodes[graph, self._pairs[:, pair]], torch.ones(is_used.sum())
        soft = SoftGraphs.from_graphs(clean, self._family.schema)
        triggered = soft.inject_trigger(nodes[is_used], node_weights, features, edges, weights)
        return triggered.compute_logits(self._family.adapter.module)

    def compute_attributes(self) -> dict[str, Tensor]:
        adjacency = self._to_adjacency(self._edge_logits.sigmoid())
        return self._family.compute_attributes(adjacency, self._compute_mean_features())

    def get_candidates(self, rng: Generator) -> list[list[families.RecoveredTrigger[Graphs]]]:
        """Return the likeliest edges, and some layouts of the initial number of edges.

        A gradient evaluates each edge alone, so it misses a backdoor that needs several at once.
        """
        features, ranks = self._compute_mean_features(), self._pairs[1] / self._size
        edge_count = round(self._density * len(ranks))
        keys = (ranks + scale * rng.random(len(ranks)) for scale in _EDGE_NOISE_SCALES)
        layouts = [torch.from_numpy(key.argsort().argsort() < edge_count).float() for key in keys]
        make_trigger = self._family.make_trigger
        return [
            [
                make_trigger(self._to_adjacency(edges), None if features is None else features[row])
                for edges in (probabilities, *layouts)
            ]
            for row, probabilities in enumerate(self._edge_logits.sigmoid())
        ]


def _apply_straight_through(sample: Tensor, probabilities: Tensor) -> Tensor:
    """Return the value of `sample` with the gradient of `probabilities`."""
    return sample.float() + probabilities - probabilities.detach()
