"""Graphs with continuous edge weights and features, which gradient descent can optimize."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from graphward.data.features import FeatureSchema
from graphward.data.graphs import Graphs, concatenate_ranges
from graphward.models.base import SupportsEdgeWeights


def encode_dense_features(graphs: Graphs, schema: FeatureSchema) -> Tensor:
    """Return the model's input row for each node, with categorical features one-hot encoded."""
    encoded = torch.from_numpy(schema.encode(graphs))
    if encoded.dim() == 2:
        return encoded
    return (encoded[:, None] == torch.arange(schema.width)).float()


def select_lowest_nodes(graphs: Graphs, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    order = np.lexsort((keys, np.repeat(np.arange(len(graphs)), graphs.sizes)))
    return order[concatenate_ranges(graphs.offsets[:-1], counts)]


@dataclass(frozen=True, kw_only=True, eq=False)
class SoftGraphs:
    base: Graphs  # Provides the nodes and labels; its edges are not used.
    edges: np.ndarray  # Shaped (2, edges), with each edge in one direction.
    edge_weights: Tensor
    features: Tensor

    @classmethod
    def from_graphs(cls, graphs: Graphs, schema: FeatureSchema) -> Self:
        edges, features = np.array(graphs.edges(), np.int64), encode_dense_features(graphs, schema)
        weights = torch.ones(edges.shape[1])
        return cls(base=graphs, edges=edges, edge_weights=weights, features=features)

    def remove_trigger(self, mask: Tensor, fill: Tensor | None) -> Self:
        """Remove the edges among masked nodes, and move their features to `fill` if it is set."""
        weights = self.edge_weights * (1 - mask[self.edges[0]] * mask[self.edges[1]])
        features = self.features if fill is None else self.features.lerp(fill, mask[:, None])
        return replace(self, edge_weights=weights, features=features)

    def inject_trigger(
        self,
        nodes: np.ndarray,
        node_weights: Tensor,
        features: Tensor | None,
        edges: np.ndarray,
        edge_weights: Tensor,
    ) -> Self:
        """Replace the subgraph on `nodes` by `edges` and `features`, weighted by `node_weights`."""
        index = torch.from_numpy(nodes)
        mask = torch.zeros(len(self.features)).index_copy(0, index, node_weights)
        fill = None if features is None else self.features.index_copy(0, index, features)
        cleared = self.remove_trigger(mask, fill)
        weights = torch.cat([cleared.edge_weights, edge_weights])
        return replace(cleared, edges=np.hstack([self.edges, edges]), edge_weights=weights)

    def compute_logits(self, model: SupportsEdgeWeights) -> Tensor:
        weights, features = self.edge_weights.to(model.device), self.features.to(model.device)
        return model.forward_weighted(self.base, self.edges, weights, features).cpu()
