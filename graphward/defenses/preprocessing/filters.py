"""Defenses that remove edges before a model reads the graph."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph

_MAX_VALUES_PER_BATCH = 2**22


@dataclass(frozen=True, kw_only=True)
class EdgeFilter(ABC):
    """Removes the edges whose score is low. It has no input that identifies adversarial edges.

    Args:
        threshold: An edge with a lower score is removed.
    """

    threshold: float

    @abstractmethod
    def score_edges(self, graph: NodeGraph, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return a score for each edge (rows[i], columns[i])."""

    def validate_compatibility(self, graph: NodeGraph) -> None:  # noqa: B027
        """Raise GraphwardError if this filter cannot score the edges of `graph`."""

    def filter_edges(self, graph: NodeGraph) -> NodeGraph:
        self.validate_compatibility(graph)
        edges = sparse.triu(graph.adjacency())
        edges.data = self.score_edges(graph, edges.row, edges.col) >= self.threshold
        return graph.with_adjacency(edges)

    @staticmethod
    def iter_batches(edge_count: int, values_per_edge: int) -> Iterator[slice]:
        size = _MAX_VALUES_PER_BATCH // (values_per_edge + 1) + 1
        return (slice(start, start + size) for start in range(0, edge_count, size))


@dataclass(frozen=True, kw_only=True)
class Jaccard(EdgeFilter):
    """Remove edges between nodes with dissimilar features, which attacks tend to connect.

    After Wu et al. (IJCAI 2019). The similarity is Σ min / Σ max, which for binary features is
    intersection over union.
    """

    threshold: float = 0.01

    def validate_compatibility(self, graph: NodeGraph) -> None:
        if not graph.has_features or graph.features.data.min(initial=0) < 0:
            raise GraphwardError(
                f"--defense jaccard needs features that are all non-negative, and {graph.name} "
                "has none or has negative ones. Use --defense low-rank."
            )

    def score_edges(self, graph: NodeGraph, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        features = graph.features
        sums, intersection = features.sum(axis=1, dtype=np.float64), np.empty(len(rows))
        for batch in self.iter_batches(len(rows), features.nnz // len(graph)):
            intersection[batch] = features[rows[batch]].minimum(features[columns[batch]]).sum(1)
        union = sums[rows] + sums[columns] - intersection
        return intersection / np.where(union > 0, union, 1)


@dataclass(frozen=True, kw_only=True)
class LowRank(EdgeFilter):
    """Remove edges with a low entry in the best rank-k approximation of the adjacency matrix.

    After Entezari et al. (WSDM 2020): a few edges at one node barely change the top singular
    vectors. The approximation is dense, so it is evaluated only where the graph has an edge.
    """

    rank: int = 15
    threshold: float = 0.05

    def score_edges(self, graph: NodeGraph, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        scores = np.ones(len(rows))
        if self.rank >= len(graph) or not len(rows):
            return scores
        # A symmetric matrix's largest singular values are its eigenvalues of largest magnitude.
        start = make_rng(0, "low rank").standard_normal(len(graph))
        values, vectors = eigsh(graph.adjacency().astype(float), self.rank, v0=start, tol=1e-6)
        for batch in self.iter_batches(len(rows), self.rank):
            scores[batch] = (vectors[rows[batch]] * vectors[columns[batch]]) @ values
        return scores
