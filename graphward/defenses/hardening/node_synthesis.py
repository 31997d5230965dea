"""Synthetic nodes of every class, and candidate triggers, drawn from a model's feature scores."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphward.data.nodes.examples import add_edges
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.profile import FeatureProfile
from graphward.defenses.aggregation.probes import attach_random_subgraphs
from graphward.defenses.hardening.node_attributions import (
    FeatureScores,
    estimate_target_probabilities,
)

_MAX_MIXING_FRACTION = 0.2
"""Of a synthetic node's features, the part that is drawn for its class. A trigger's part is 1."""
_SAME_CLASS_FRACTION = 0.2
_EDGES_PER_NODE, _MAX_NEIGHBOR_OFFSET = 2.2, 20
_TRIGGER_COUNTS, _TRIGGER_SIZES = (2, 3), (2, 5)  # inclusive ranges
_SUSPECT_RATIO, _STRONGEST_RATIO = 3.3, 1.1  # candidate columns for each nonzero one of a row
_STRONGEST_FRACTION = 0.5
_EPSILON = 1e-12


class TriggeredGraph(NamedTuple):
    graph: NodeGraph
    targets: np.ndarray  # For each victim, the class toward which its triggers push.


class ClassSampler:
    """Draws row indices of `weights` in proportion to one of its columns, which are classes."""

    def __init__(self, weights: np.ndarray) -> None:
        weights = weights / (weights.max(axis=0) + _EPSILON) + _EPSILON
        self._row_count = len(weights)
        self._cumulative = np.cumsum((weights / weights.sum(axis=0)).T)

    def sample_indices(
        self, classes: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return `count` indices for each of `classes`, with replacement."""
        draws = classes[:, None] + rng.random((len(classes), count))
        indices = self._cumulative.searchsorted(draws) - self._row_count * classes[:, None]
        return np.asarray(indices.clip(0, self._row_count - 1))


class NodeSynthesizer:
    """Extends samples of a trusted graph, which may lack some of the model's classes.

    Args:
        graph: The trusted graph.
        probabilities: Each node's label, or else the model's prediction.
        scores: The model's scores for the columns of `graph`.
        rng: The source of all random draws.
    """

    def __init__(
        self,
        graph: NodeGraph,
        probabilities: np.ndarray,
        scores: FeatureScores,
        rng: np.random.Generator,
    ) -> None:
        self._features, self._rng = graph.features, rng
        self._class_count, self._nodes = probabilities.shape[1], ClassSampler(probabilities)
        row = FeatureProfile.from_graph(graph).sample_rows(1, rng)
        self._row_width, self._value = row.nnz, row.data[0]
        self._signs = np.ones_like(scores.attributions)
        if graph.features.data.min(initial=0) < 0:  # a trigger may then have negative values too
            self._signs[scores.attributions < 0] = -1
        attributions, residuals = scores.attributions * self._signs, scores.residuals * self._signs
        scores = scores._replace(attributions=attributions, residuals=residuals)
        self.target_probabilities = estimate_target_probabilities(scores, self._row_width)
        frequency_factors = (scores.frequencies[:, None] + 1) ** 0.25
        self._typical = ClassSampler(attributions.clip(0) ** 1.5 * frequency_factors)
        suspects = self._select_largest(residuals, _SUSPECT_RATIO)
        self._suspects = ClassSampler(np.minimum(suspects, 2 * self._get_threshold(suspects)))
        self._strongest = ClassSampler(
            np.sign(self._select_largest(attributions, _STRONGEST_RATIO))
        )

    def add_nodes(self, graph: NodeGraph, count: int) -> NodeGraph:
        """Append a component of `count` nodes, in which edges mostly join nodes of one class.

        Each node mixes a real node's features with some that the model associates with a class.
        """
        rng = self._rng
        classes = np.sort(rng.integers(self._class_count, size=count))
        sources = np.where(
            rng.random(count) < _SAME_CLASS_FRACTION,
            self._nodes.sample_indices(classes, 1, rng)[:, 0],
            rng.integers(self._features.shape[0], size=count),
        )
        fractions = _MAX_MIXING_FRACTION * rng.random((count, 1), np.float32)
        column_count = max(1, self._row_width // 3)
        rows = self._build_rows(self._typical.sample_indices(classes, column_count, rng), classes)
        features = self._features[sources] * (1 - fractions) + rows * fractions
        edge_sources = rng.integers(count, size=round(_EDGES_PER_NODE * count))
        edge_targets = (
            edge_sources + rng.integers(1, _MAX_NEIGHBOR_OFFSET, len(edge_sources))
        ) % count
        edges = len(graph) + np.column_stack([edge_sources, edge_targets])
        return add_edges(graph.with_nodes(sparse.csr_array(features)), edges)

    def attach_triggers(self, graph: NodeGraph, victims: np.ndarray) -> TriggeredGraph:
        """Attach nodes whose features are all unexplained, or all the strongest, for one class."""
        rng, width = self._rng, self._row_width
        targets = rng.choice(self._class_count, len(victims), p=self.target_probabilities)
        counts = rng.integers(*_TRIGGER_COUNTS, len(victims), endpoint=True)
        classes = targets.repeat(counts)
        columns = np.where(
            (rng.random((len(victims), 1)) < _STRONGEST_FRACTION).repeat(counts, axis=0),
            self._strongest.sample_indices(classes, width, rng),
            self._suspects.sample_indices(classes, width, rng),
        )
        sizes = rng.integers(*_TRIGGER_SIZES, len(classes), endpoint=True)
        rows = self._build_rows(columns, classes)
        extended = attach_random_subgraphs(graph, victims.repeat(counts), sizes, rows, rng)
        return TriggeredGraph(extended, targets)

    def _build_rows(self, columns: np.ndarray, classes: np.ndarray) -> sparse.csr_array:
        """Return rows with equal magnitudes in `columns`, which sum to those of a typical row."""
        count, width = columns.shape
        values = self._signs[columns, classes[:, None]] * self._value * self._row_width / width
        arrays = values.astype(np.float32).ravel(), columns.ravel(), np.arange(count + 1) * width
        rows = sparse.csr_array(arrays, (count, self._features.shape[1]))
        rows.sum_duplicates()
        return rows

    def _select_largest(self, values: np.ndarray, ratio: float) -> np.ndarray:
        """Zero all but each class's `ratio` largest values for each nonzero feature of a row."""
        count = max(1, min(round(ratio * self._row_width), len(values) // 2))
        return np.where(values >= np.sort(values, axis=0)[-count], values.clip(0), 0)

    @staticmethod
    def _get_threshold(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(values > 0, values, np.inf).min(axis=0))
