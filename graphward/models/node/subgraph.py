"""The k-hop subgraph on which the predictions for a set of nodes depend.

The output rows of each layer are a prefix of its input rows. Training on 60 nodes of Pubmed thus
reads a seventh of the graph.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from graphward.data.graphs import compute_offsets, concatenate_ranges
from graphward.data.nodes.graph import NodeGraph, Scaling, scale_features
from graphward.models.node.spec import NodeSpec
from graphward.models.ops.csr import CsrIndex


@dataclass(frozen=True, eq=False)
class MessagePassingBlock:
    """The bipartite graph from the input rows of one layer to its output rows."""

    adjacency: CsrIndex
    """For each output, the input row of the same node, followed by those of its neighbors."""
    degrees: np.ndarray  # The degree of each input row in the whole graph, including the self-loop.

    def __len__(self) -> int:
        return len(self.adjacency)

    @cached_property
    def symmetric_weights(self) -> Tensor:
        scales = self.degrees**-0.5
        return self._to_tensor(self._repeat_per_edge(scales) * scales[self.adjacency.indices])

    @cached_property
    def mean_weights(self) -> Tensor:
        """The edge weights of the mean over neighbors, which excludes the self-loop."""
        weights = self._repeat_per_edge(1 / np.maximum(self.degrees - 1, 1))
        weights[self.adjacency.indptr[:-1]] = 0
        return self._to_tensor(weights)

    def _repeat_per_edge(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values[: len(self)], self.degrees[: len(self)])

    def _to_tensor(self, weights: np.ndarray) -> Tensor:
        return torch.as_tensor(weights.astype(np.float32), device=self.adjacency.device)


@dataclass(frozen=True, eq=False)
class Subgraph:
    features: CsrIndex  # The columns of each input row's non-zero features.
    values: Tensor  # The values of those features.
    blocks: list[MessagePassingBlock]

    @classmethod
    def from_graph(
        cls, graph: NodeGraph, spec: NodeSpec, nodes: np.ndarray, device: torch.device | str = "cpu"
    ) -> Self:
        graph = spec.align_features(graph)
        device, blocks = torch.device(device), []
        degrees, node_rows = graph.degrees, np.full(len(graph), -1, np.int32)
        node_rows[nodes] = np.arange(len(nodes))
        for _ in range(spec.depth):
            output_count, counts = len(nodes), degrees[nodes]
            neighbors = graph.indices[concatenate_ranges(graph.indptr[nodes], counts)]
            new_nodes = np.flatnonzero(np.bincount(neighbors[node_rows[neighbors] < 0]))
            node_rows[new_nodes] = np.arange(output_count, output_count + len(new_nodes))
            nodes, starts = np.concatenate([nodes, new_nodes]), compute_offsets(counts)[:-1]
            indices = np.insert(node_rows[neighbors], starts, np.arange(output_count))
            adjacency = CsrIndex(compute_offsets(counts + 1), indices, device)
            blocks.append(MessagePassingBlock(adjacency, degrees[nodes] + 1))
        features = scale_features(graph.features[nodes], spec.scaling)
        values = torch.as_tensor(features.data, device=device)
        return cls(CsrIndex.from_scipy(features, device), values, blocks[::-1])


def scale_dense_features(rows: Tensor, scaling: Scaling) -> Tensor:
    """The differentiable form of `scale_features`."""
    return rows if scaling == "none" else rows / rows.abs().sum(1, keepdim=True).clamp(min=1e-12)
