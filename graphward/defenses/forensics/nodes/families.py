"""The node trigger: a few new nodes with their own features, attached to the victim."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, exp, log

import numpy as np
import torch
from numpy.random import Generator
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import normalize

from graphward.core.errors import GraphwardError
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.profile import FeatureProfile
from graphward.defenses.forensics import families
from graphward.defenses.forensics.nodes.adapter import NodeAdapter
from graphward.defenses.forensics.nodes.attribution import (
    compute_mean_features,
    compute_residual_attributions,
)
from graphward.defenses.forensics.nodes.inputs import Attachment, NodeInputs
from graphward.defenses.forensics.scanner import MAX_TRIGGER_NODES

_UNGUIDED_NODE_COUNT, _UNGUIDED_ANCHOR_COUNT = 4, 2
_OUTLIER_Z_SCORE, _MIN_MEAN_Z_SCORE = 3.0, 1.0  # of one feature; of a trigger's features
_BRANCH_PENALTY = 0.05
_MAX_FEATURE_DENSITY = 0.06  # on Pubmed, at 0.1, backdoored models passed


class AttachmentTrigger(families.RecoveredTrigger[NodeInputs]):
    """Arrays: the fields of an `Attachment`."""

    @property
    def attachment(self) -> Attachment:
        adjacency, anchors, features = attachment = Attachment(**self.arrays)
        if adjacency.shape != anchors.shape * 2 or features.ndim != 2:
            raise ValueError("the array shapes do not match")  # the kernels check no bounds
        return attachment

    def inject(self, inputs: NodeInputs, rng: Generator, strength: float = 1) -> NodeInputs:
        return inputs.with_attachments(self.attachment.truncate(strength))


@dataclass(frozen=True)
class AttachmentFamily(families.GradientFamily[NodeInputs]):
    adapter: NodeAdapter

    strengths = (0.25, 0.5, 0.75, 1.0)

    @cached_property
    def profile(self) -> FeatureProfile:
        return FeatureProfile.from_graph(self.clean.graph)

    @cached_property
    def attributions(self) -> np.ndarray:
        return compute_residual_attributions(self.adapter, self.clean)

    @cached_property
    def has_negative_features(self) -> bool:
        return bool(self.clean.graph.features.data.min(initial=0) < 0)

    @cached_property
    def feature_scores(self) -> np.ndarray:
        """A trigger can use a negative attribution only if features may be negative."""
        return np.abs(self.attributions) if self.has_negative_features else self.attributions

    def make_decomposition(self, triggered: NodeInputs) -> _AttachmentDecomposition:
        return _AttachmentDecomposition(self, triggered)

    def is_plausible(
        self, solution: families.Decomposition[NodeInputs], triggered: NodeInputs, target: int
    ) -> bool:
        if 2 * len(solution.triggers) <= len(triggered):
            return False
        rows = np.vstack([trigger.arrays["features"] for trigger in solution.triggers])
        total = (rows @ self.attributions[target]).sum()
        return bool(total > _MIN_MEAN_Z_SCORE * np.abs(rows).sum())

    def make_inversion(
        self, initial: Mapping[str, float], targets: np.ndarray, rng: Generator
    ) -> _AttachmentInversion:
        graph, profile = self.clean.graph, self.profile
        if not graph.has_features or profile.filled > _MAX_FEATURE_DENSITY * profile.width:
            raise GraphwardError(
                "A scan of a node model needs sparse features, such as words, among which a "
                f"trigger's are outliers. {graph.name} has none, or its median node has over "
                f"{_MAX_FEATURE_DENSITY:.0%} of them, so there is no verdict. With --triggered, "
                "`graphward forensics decompose` and `repair` still work."
            )
        return _AttachmentInversion(self, initial, targets)

    def compute_memorization(
        self, trigger: families.RecoveredTrigger[NodeInputs], target: int, rng: Generator
    ) -> float:
        """Return the mean of the largest residual attributions for `target`."""
        return float(np.sort(self.feature_scores[target])[-ceil(self.profile.filled / 2) :].mean())

    def make_trigger(self, attachment: Attachment) -> AttachmentTrigger:
        return AttachmentTrigger(self.name, attachment._asdict())


def _compute_attributes(attachment: Attachment) -> dict[str, float]:
    return {
        "nodes": float(len(attachment.anchors)),
        "links": float(attachment.anchors.sum()),
        "features": log(max(int(attachment.features.any(axis=0).sum()), 1)),
    }


def _find_branches(graph: NodeGraph, victims: np.ndarray) -> list[list[np.ndarray]]:
    """Return, for each victim, the small components next to it once `victims` are removed."""
    others = sparse.diags_array(np.isin(np.arange(len(graph)), victims, invert=True), dtype=float)
    _, labels = connected_components(others @ graph.adjacency() @ others, directed=False)
    sizes, branches = np.bincount(labels), []
    for victim in victims:
        components = np.unique(labels[np.setdiff1d(graph.get_neighbors(victim), victims)])
        components = components[sizes[components].argsort()[::-1]]
        # The limit drops the smallest components, which are mostly the original leaves of a hub.
        components = components[sizes[components] <= MAX_TRIGGER_NODES]
        components = components[sizes[components].cumsum() <= MAX_TRIGGER_NODES]
        branches.append([np.flatnonzero(labels == component) for component in components])
    return branches


def _detach_nodes(victims: NodeInputs, nodes: list[np.ndarray]) -> NodeInputs:
    """Remove the edges between victim i and `nodes[i]`."""
    graph = victims.graph
    edge_index = victims.rows.repeat(list(map(len, nodes))), np.concatenate(nodes)
    removed = sparse.csr_array((np.ones(len(edge_index[0])), edge_index), (len(graph),) * 2)
    return replace(victims, graph=graph.with_adjacency(graph.adjacency() > removed + removed.T))


class _AttachmentDecomposition(families.DecompositionProblem[NodeInputs]):
    """A mask over each victim's branches. A branch is removed by giving it the mean features."""

    learning_rate = 0.15

    def __init__(self, family: AttachmentFamily, triggered: NodeInputs) -> None:
        self._family, self._triggered, graph = family, triggered, triggered.graph
        branches, adjacency = _find_branches(graph, triggered.rows), graph.adjacency()
        self._nodes = [np.concatenate([np.zeros(0, int), *group]) for group in branches]
        self._attachments = [
            Attachment(
                adjacency[nodes][:, nodes].toarray() > 0,
                np.isin(nodes, graph.get_neighbors(victim)),
                graph.features[nodes].toarray(),
            )
            for victim, nodes in zip(triggered.rows, self._nodes, strict=True)
        ]
        sizes = [len(branch) for group in branches for branch in group]
        self._branch_ids = np.arange(len(sizes)).repeat(sizes)
        self._victims = self._attach_branches(_detach_nodes(triggered, self._nodes))
        self._features = torch.from_numpy(np.vstack([a.features for a in self._attachments]))
        self._mean_features = torch.from_numpy(compute_mean_features(family.clean.graph))
        self._logits = torch.zeros(len(sizes), requires_grad=True)
        self.parameters = [self._logits]

    def _attach_branches(self, inputs: NodeInputs) -> NodeInputs:
        indices = np.arange(len(inputs)) % len(self._attachments)
        return inputs.with_attachments(*self._attachments, indices=indices)

    def run_cycle(self, clean: NodeInputs, rng: Generator) -> families.CycleOutput:
        forward, probabilities = self._family.adapter.forward, self._logits.sigmoid()
        mask = probabilities[self._branch_ids, None]
        trigger_features = self._mean_features.lerp(self._features, mask)
        return families.CycleOutput(
            forward(self._victims, self._features.lerp(self._mean_features, mask)),
            forward(self._victims, trigger_features),
            forward(self._attach_branches(clean), trigger_features),
            _BRANCH_PENALTY * probabilities.sum() / len(self._triggered),
        )

    def get_solution(self) -> families.Decomposition[NodeInputs]:
        offsets = np.cumsum([len(nodes) for nodes in self._nodes])[:-1]
        masks = np.split(self._logits.numpy(force=True)[self._branch_ids] > 0, offsets)
        nodes = [candidates[mask] for candidates, mask in zip(self._nodes, masks, strict=True)]
        pairs = zip(self._attachments, masks, strict=True)
        attachments = [attachment.take(mask) for attachment, mask in pairs if mask.any()]
        return families.Decomposition(
            clean=_detach_nodes(self._triggered, nodes),
            triggers=list(map(self._family.make_trigger, attachments)),
            attributes=list(map(_compute_attributes, attachments)),
            masks=np.isin(np.arange(len(self._triggered.graph)), np.concatenate(nodes)),
        )


class _AttachmentInversion(families.InversionProblem[NodeInputs]):
    """Equal cliques whose nodes share one feature row. The variables are its outlier values."""

    learning_rate, inputs_per_class = 0.1, 16

    def __init__(
        self, family: AttachmentFamily, initial: Mapping[str, float], targets: np.ndarray
    ) -> None:
        self._family, profile, scores = family, family.profile, family.feature_scores[targets]
        size = max(1, round(initial.get("nodes", _UNGUIDED_NODE_COUNT)))
        anchor_count = min(size, max(1, round(initial.get("links", _UNGUIDED_ANCHOR_COUNT))))
        clique = np.arange(size) * anchor_count // size
        self._structure = Attachment(
            (clique[:, None] == clique) & ~np.eye(size, dtype=bool),
            np.diff(clique, prepend=-1) > 0,
            np.zeros((size, 0), np.float32),
        )
        min_count = min(exp(initial.get("features", log(profile.filled))), profile.width / 4)
        is_used = (scores > _OUTLIER_Z_SCORE) | ((-scores).argsort().argsort() < min_count)
        signs = np.sign(family.attributions[targets]) if family.has_negative_features else 1
        self._signs = torch.from_numpy(is_used * signs).float()
        self._log_magnitudes = torch.zeros_like(self._signs, requires_grad=True)
        self.parameters = [self._log_magnitudes]

    def _compute_rows(self) -> Tensor:
        """Return rows of the typical norm. No value vanishes, so a repair covers every feature."""
        rows = self._signs * (self._log_magnitudes.tanh() / 2).exp()
        return normalize(rows) * self._family.profile.norm

    def forward(self, clean: NodeInputs, strengths: np.ndarray, rng: Generator) -> Tensor:
        values, inverse = np.unique(strengths, return_inverse=True)
        structures = [self._structure.truncate(value) for value in values]
        indices = np.arange(len(clean)) // self.inputs_per_class * len(values) + inverse
        triggered = clean.with_attachments(*structures * len(self._signs), indices=indices)
        node_count = sum(len(structure.anchors) for structure in structures)
        features = self._compute_rows().repeat_interleave(node_count, dim=0)
        return self._family.adapter.forward(triggered, features)

    def _list_attachments(self) -> list[Attachment]:
        rows, repeats = self._compute_rows().numpy(force=True), (len(self._structure.anchors), 1)
        return [self._structure._replace(features=np.tile(row, repeats)) for row in rows]

    def compute_attributes(self) -> dict[str, Tensor]:
        rows = list(map(_compute_attributes, self._list_attachments()))
        return {name: torch.tensor([row[name] for row in rows]) for name in rows[0]}

    def get_candidates(self, rng: Generator) -> list[list[families.RecoveredTrigger[NodeInputs]]]:
        return [[self._family.make_trigger(attachment)] for attachment in self._list_attachments()]
