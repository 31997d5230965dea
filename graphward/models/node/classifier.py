"""The node classifier: one model, or an ensemble with one member per seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from graphward.core.rng import make_rng
from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.graph import NodeGraph
from graphward.models.node.base import NodeModel
from graphward.models.node.dropout import Dropout, eliminate_zeros
from graphward.models.node.layers import LAYERS, LayerInput, LinearFn, apply_member_weights
from graphward.models.node.spec import NodeSpec
from graphward.models.node.subgraph import MessagePassingBlock, Subgraph, scale_dense_features
from graphward.models.ops import numba_autograd
from graphward.models.ops.csr import CsrIndex

# A client that trains on all of its nodes at once needs the same subgraph in every round.
_subgraph_cache = WeakKeyDictionary[NodeGraph, tuple[object, Subgraph]]()


@dataclass(frozen=True, eq=False)
class NodeBatch:
    subgraph: Subgraph
    labels: Tensor
    indices: Tensor | None = None
    """Each example's index among the output nodes of `subgraph`; None for all of them in order."""


class NodeClassifier(NodeModel):
    """A message-passing network that classifies the nodes of a graph.

    Args:
        spec: The architecture, input features and classes.
        seeds: The weight initialization seed of each ensemble member.
        dropout: Applied within `use_rng`. The default drops half of each layer's inputs.
    """

    def __init__(
        self, spec: NodeSpec, seeds: Sequence[int] = (0,), dropout: Dropout | None = None
    ) -> None:
        super().__init__()
        self.spec, self.seeds, self.ensemble_size = spec, tuple(seeds), len(seeds)
        self.dropout = dropout or Dropout()
        layer_class, rngs = LAYERS[spec.layer], [make_rng(seed, "weights") for seed in seeds]
        self.layers: Any = nn.ModuleList(layer_class(spec, i, rngs) for i in range(spec.depth))

    def collate(self, nodes: Nodes) -> NodeBatch:
        unique_nodes, indices = np.unique(nodes.rows, return_inverse=True)
        device = self.device
        cache_key = self.spec, device, unique_nodes.tobytes()
        cached_key, subgraph = _subgraph_cache.get(nodes.graph, (None, None))
        if subgraph is None or cached_key != cache_key:
            subgraph = Subgraph.from_graph(nodes.graph, self.spec, unique_nodes, device)
            _subgraph_cache[nodes.graph] = cache_key, subgraph
        tensors = (torch.tensor(array, device=device) for array in (nodes.labels, indices))
        return NodeBatch(subgraph, *tensors)

    def forward(self, batch: NodeBatch) -> Tensor:
        logits = self.compute_states(batch.subgraph)[-1]
        return logits if batch.indices is None else logits[batch.indices]

    def compute_states(self, subgraph: Subgraph, ops: ModuleType | None = None) -> list[Tensor]:
        """Return each layer's output, with the output nodes of `subgraph` in the first rows.

        `ops` overrides the choice between `reference` and `numba_autograd`.
        """
        ops = ops or numba_autograd.select_ops(next(self.parameters()))
        gather, features, values = ops.gather_weighted, subgraph.features, subgraph.values
        values = self.dropout(values, self._rng)
        if ops is numba_autograd and values is not subgraph.values and not values.requires_grad:
            *csr, data = eliminate_zeros(features.indptr, features.indices, values.numpy())
            features, values = CsrIndex(*csr), torch.from_numpy(data)
        return self.propagate(lambda weight: gather(weight, features, values), subgraph.blocks, ops)

    def propagate(
        self, linear: LinearFn, blocks: Sequence[MessagePassingBlock], ops: Any = numba_autograd
    ) -> list[Tensor]:
        """Return each layer's output over `blocks`; `linear(weight)` is input features @ weight."""
        rows, states = None, []
        for layer, block in zip(self.layers, blocks, strict=True):
            states.append(layer(LayerInput(linear, rows, block, ops)))
            if not layer.is_last:
                states[-1] = layer.activation(states[-1])
                rows = self.dropout(states[-1], self._rng)
                linear = partial(apply_member_weights, rows, ops=ops)
        return states

    def forward_graph(self, graph: NodeGraph, appended_features: Tensor) -> Tensor:
        """Return the logits of all nodes of `graph`, with gradients.

        `appended_features` replaces the unscaled features of the last nodes, such as a trigger's.
        """
        subgraph = Subgraph.from_graph(graph, self.spec, np.arange(len(graph)), self.device)
        ops = numba_autograd.select_ops(next(self.parameters()))
        rows = scale_dense_features(appended_features, self.spec.scaling)

        def apply_linear(weight: Tensor) -> Tensor:
            products = ops.gather_weighted(weight, subgraph.features, subgraph.values)
            return torch.cat([products[: len(graph) - len(rows)], rows @ weight])

        return self.propagate(apply_linear, subgraph.blocks, ops)[-1]

    def compute_member_logits(self, graph: NodeGraph, nodes: np.ndarray) -> np.ndarray:
        unique_nodes, indices = np.unique(nodes, return_inverse=True)
        with torch.no_grad():
            subgraph = Subgraph.from_graph(graph, self.spec, unique_nodes, self.device)
            outputs = self.compute_states(subgraph)[-1].unflatten(1, (self.ensemble_size, -1))
        return outputs.numpy(force=True)[indices].swapaxes(0, 1)

    def get_member(self, index: int) -> Self:
        member, tensors = type(self)(self.spec, [self.seeds[index]]), self.state_dict().items()
        member.load_state_dict({k: v.chunk(self.ensemble_size, -1)[index] for k, v in tensors})
        return member.to(self.device)
