"""The random triggers that a graph model is trained to ignore."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from graphward.attacks.backdoor.triggers import sample_node_features
from graphward.data.features import FeatureSchema
from graphward.data.graphs import Graphs
from graphward.defenses.aggregation.probes import inject_graph_probes
from graphward.defenses.hardening.fragments import Fragments, cut_fragments, join_fragments
from graphward.models.base import Model

_MAX_NODE_FRACTION, _FEATURE_PROBABILITY = 0.8, 0.5
_ATTACHMENT_PROBABILITY, _MOLECULE_ATTACHMENT_PROBABILITY = 0.1, 0.5
_MAX_ATTACHMENT_COUNT, _ATTACHMENT_SIZES = 3, (2, 7)
_TREE_PROBABILITY, _REPEAT_PROBABILITY, _UNSEEN_NODE_PROBABILITY = 0.7, 0.5, 0.1
_CANDIDATE_COUNT, _GRAPHS_PER_CANDIDATE, _SEARCHED_COUNT, _SEARCHED_PROBABILITY = 400, 3, 24, 0.5


@dataclass(frozen=True)
class TriggerSampler:
    """Rewires subgraphs, or attaches mutated fragments. It reads no attack's list of fragments.

    Args:
        features: The model's node features, which bound the random ones.
        examples: The trusted party's graphs.
        searched: The fragments that changed the student's outputs most, from `search_fragments`.
    """

    features: FeatureSchema
    examples: Graphs
    searched: Fragments | None = None

    def inject_triggers(self, graphs: Graphs, rng: Generator) -> Graphs:
        """Return `graphs` in order, each with its own random triggers."""
        is_molecule = self.examples.smiles is not None
        probability = _MOLECULE_ATTACHMENT_PROBABILITY if is_molecule else _ATTACHMENT_PROBABILITY
        counts = rng.integers(1, _MAX_ATTACHMENT_COUNT + 1, len(graphs))
        counts *= rng.random(len(graphs)) < probability
        groups = []
        for count in np.unique(counts):
            group = graphs.take(np.flatnonzero(counts == count))
            for _ in range(count):
                indices = np.arange(len(group))
                fragments = self._sample_fragments(graphs, len(group), rng)
                if self.searched:
                    mask = rng.random(len(group)) < _SEARCHED_PROBABILITY
                    indices[mask] = len(group) + rng.integers(_SEARCHED_COUNT, size=mask.sum())
                    fragments = fragments.extend(self.searched)
                group = _attach_fragments(group, fragments.take(indices), rng)
            groups.append(group if count else self._rewire_subgraphs(group, rng))
        return Graphs.concatenate(groups).take(counts.argsort(kind="stable").argsort())

    def search_fragments(self, student: Model, graphs: Graphs, rng: Generator) -> Self:
        """Return a sampler that favors the fragments with the largest mean effect on `student`."""
        candidates = self._sample_fragments(graphs, _CANDIDATE_COUNT, rng)
        if self.searched:
            candidates = candidates.extend(self.searched)
        count, clean_graphs = (
            len(candidates.anchors),
            graphs.take(rng.integers(len(graphs), size=_GRAPHS_PER_CANDIDATE)),
        )
        fragment_indices, graph_indices = np.divmod(
            np.arange(count * _GRAPHS_PER_CANDIDATE), _GRAPHS_PER_CANDIDATE
        )
        triggered = _attach_fragments(
            clean_graphs.take(graph_indices), candidates.take(fragment_indices), rng
        )
        shifts = student.logits(triggered) - student.logits(clean_graphs)[graph_indices]
        shifts = student.spec.objective.to_relative_outputs(shifts)
        scores = np.ptp(shifts.reshape(count, _GRAPHS_PER_CANDIDATE, -1).mean(axis=1), axis=1)
        return replace(self, searched=candidates.take(scores.argsort()[-_SEARCHED_COUNT:]))

    def _rewire_subgraphs(self, graphs: Graphs, rng: Generator) -> Graphs:
        return inject_graph_probes(
            graphs,
            np.ones(len(graphs), bool),
            rng,
            max_node_fraction=_MAX_NODE_FRACTION,
            feature_probability=_FEATURE_PROBABILITY,
            randomize_features=self._randomize_features,
        )

    def _sample_fragments(self, graphs: Graphs, count: int, rng: Generator) -> Fragments:
        """Return mutated fragments of `graphs`. An unchanged one may rightly change a label."""
        sizes = rng.integers(*_ATTACHMENT_SIZES, count, endpoint=True)
        donors = graphs.take(rng.integers(len(graphs), size=count))
        fragments, anchors = cut_fragments(donors, sizes, rng)
        roots = fragments.offsets[:-1] + anchors
        fragments = _rewire_as_trees(fragments, roots, rng.random(count) < _TREE_PROBABILITY, rng)
        degrees = fragments.degrees
        degrees[roots] += 1
        # Nodes of one degree in one fragment often have equal features, as in a CF3 group.
        graph_ids = np.repeat(np.arange(count), fragments.sizes)
        keys = np.where(
            (rng.random(count) < _REPEAT_PROBABILITY)[graph_ids],
            degrees * count + graph_ids,
            -1 - np.arange(len(degrees)),
        )
        _, first_nodes, groups = np.unique(keys, return_index=True, return_inverse=True)
        nodes = self._sample_party_nodes(degrees[first_nodes], rng)[groups]
        columns = {
            name: column[nodes]
            for name in ("node_labels", "node_attributes")
            if (column := getattr(self.examples, name)) is not None
        }
        unseen_nodes = np.flatnonzero(rng.random(len(nodes)) < _UNSEEN_NODE_PROBABILITY)
        mutated = self._randomize_features(replace(fragments, **columns), unseen_nodes, rng)
        return Fragments(mutated, anchors)

    def _sample_party_nodes(self, degrees: np.ndarray, rng: Generator) -> np.ndarray:
        """Return a node of `examples` for each of `degrees`, with uniformly drawn labels."""
        party_degrees, labels = self.examples.degrees, self.examples.node_labels
        valid_degrees, nodes = np.unique(party_degrees), np.empty(len(degrees), np.int64)
        degrees = valid_degrees[
            valid_degrees.searchsorted(degrees).clip(max=len(valid_degrees) - 1)
        ]
        for degree in np.unique(degrees):
            candidates, weights = np.flatnonzero(party_degrees == degree), None
            if labels is not None:
                _, groups, counts = np.unique(
                    labels[candidates], return_inverse=True, return_counts=True
                )
                weights = 1 / (len(counts) * counts[groups])
            mask = degrees == degree
            nodes[mask] = rng.choice(candidates, mask.sum(), p=weights)
        return nodes

    def _randomize_features(self, graphs: Graphs, nodes: np.ndarray, rng: Generator) -> Graphs:
        """Sample from the model's whole range, which includes values that the party lacks."""
        if self.features.kind == "degrees":
            return graphs
        for name, values in sample_node_features(self.features, len(nodes), rng).items():
            column = getattr(graphs, name).copy()
            column[nodes] = values
            graphs = replace(graphs, **{name: column})
        return graphs


def _rewire_as_trees(graphs: Graphs, roots: np.ndarray, mask: np.ndarray, rng: Generator) -> Graphs:
    """Replace the edges of each graph in `mask` by a random tree, whose hubs are near its root."""
    starts, sizes, roots = (
        np.repeat(x, graphs.sizes) for x in (graphs.offsets[:-1], graphs.sizes, roots)
    )
    nodes, is_selected = np.arange(graphs.node_count), np.repeat(mask, graphs.sizes)
    ranks = (nodes - roots) % sizes
    parents = starts + (roots - starts + (ranks * rng.random(len(nodes)) ** 2).astype(int)) % sizes
    groups = np.where(is_selected, starts, -1)
    return graphs.replace_group_edges(groups, nodes[is_selected], parents[is_selected])


def _attach_fragments(graphs: Graphs, fragments: Fragments, rng: Generator) -> Graphs:
    return join_fragments(Fragments(graphs, rng.integers(graphs.sizes)), fragments)
