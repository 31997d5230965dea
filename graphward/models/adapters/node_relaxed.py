"""Gradients with respect to edge flips for a user's node classifier.

PyG's GCNConv, SAGEConv, GINConv and GATConv are computed over a `RelaxedGraph`, if that reproduces
the module's own outputs. Any other module receives the candidate pairs as weighted edges.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.pairs import encode_pairs, flip_edges
from graphward.models.adapters.edge_weights import find_weighted_layers
from graphward.models.adapters.node import CustomNodeBatch, CustomNodeClassifier
from graphward.models.node.base import NodeModel
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.relaxed_graph import RelaxedGraph
from graphward.models.node.relaxed_model import RelaxedClassifier, RelaxedModel

_PROBE_COUNT, _RELATIVE_TOLERANCE = 64, 1e-4
type Project = Callable[[nn.Module], Tensor]
"""Applies one of a layer's linear modules to the layer's input."""


def relax_model(model: NodeModel, graph: NodeGraph) -> RelaxedModel:
    """Return `model` on `graph` as a function of edge flips.

    Raises:
        GraphwardError: `model` is a user's class whose layers accept no edge weights.
    """
    if not model.spec.custom:
        return RelaxedClassifier(cast(NodeClassifier, model.eval()), graph)
    model = cast(CustomNodeClassifier, model.eval())
    keys = _sample_probe_keys(graph)
    substituted = _SubstitutedModule(model, graph)
    if substituted.layers:
        with suppress(GraphwardError), torch.no_grad():  # an option that a substitute lacks
            if _is_close(substituted.compute_logits(keys), model.logits(flip_edges(graph, keys))):
                return substituted
    weighted = _WeightedModule(model, graph)
    with torch.no_grad():
        logits = weighted.compute_logits(keys, torch.zeros(len(keys), requires_grad=True))
    weighted.is_exact = _is_close(logits, model.logits(graph))
    return weighted


def _sample_probe_keys(graph: NodeGraph) -> np.ndarray:
    first, second = make_rng(0, "probe flips").integers(len(graph), size=(2, _PROBE_COUNT))
    return np.unique(encode_pairs(first, second)[first != second])


def _is_close(actual: Tensor, expected: np.ndarray) -> bool:
    return bool(abs(actual.numpy() - expected).max() <= _RELATIVE_TOLERANCE * abs(expected).max())


def _add_bias(rows: Tensor, bias: Tensor | None) -> Tensor:
    return rows if bias is None else rows + bias


def _apply_gcn(layer: Any, relaxed: RelaxedGraph, x: Tensor, project: Project) -> Tensor:
    return _add_bias(relaxed.convolve(project(layer.lin)), layer.bias)


def _apply_sage(layer: Any, relaxed: RelaxedGraph, x: Tensor, project: Project) -> Tensor:
    # Projecting first makes the rows narrow. The bias must stay outside the mean.
    bias = 0 if layer.lin_l.bias is None else layer.lin_l.bias
    out = relaxed.average_neighbors(project(layer.lin_l) - bias) + bias
    out = out + project(layer.lin_r) if layer.root_weight else out
    return nn.functional.normalize(out) if layer.normalize else out


def _apply_gin(layer: Any, relaxed: RelaxedGraph, x: Tensor, project: Project) -> Tensor:
    return layer.nn(relaxed.sum_neighbors(x) + (1 + layer.eps) * x)


def _apply_gat(layer: Any, relaxed: RelaxedGraph, x: Tensor, project: Project) -> Tensor:
    messages = project(layer.lin).unflatten(1, (layer.heads, -1))
    scores = [(messages * vector).sum(-1) for vector in (layer.att_src, layer.att_dst)]
    rows = torch.cat([messages.flatten(1), *scores], dim=1)
    out = relaxed.attend(rows, layer.heads, layer.negative_slope)
    return _add_bias(out if layer.concat else out.view_as(messages).mean(1), layer.bias)


_SUBSTITUTES = {
    "GCNConv": _apply_gcn,
    "SAGEConv": _apply_sage,
    "GINConv": _apply_gin,
    "GATConv": _apply_gat,
}


def _collate_graph(model: CustomNodeClassifier, graph: NodeGraph) -> CustomNodeBatch:
    return model.collate(Nodes.from_graph(graph, np.arange(len(graph))))


class _SubstitutedModule(RelaxedModel):
    """Calls the module with the clean edges, which the substituted layers ignore."""

    def __init__(self, model: CustomNodeClassifier, graph: NodeGraph) -> None:
        super().__init__(graph)
        self._model, self._batch = model, _collate_graph(model, graph)
        self._features = self._batch.passes[0][0]()["x"]
        self._projections: dict[nn.Module, Tensor] = {}
        self.layers = {
            layer: _SUBSTITUTES[name]
            for layer in model.inner.modules()
            if (name := type(layer).__name__) in _SUBSTITUTES
        }
        self.has_edge_tensors = bool({_apply_gat, _apply_gin} & set(self.layers.values()))

    def _forward(self, relaxed: RelaxedGraph) -> Tensor:
        def forward(layer: nn.Module, x: Tensor, *_: Any, **__: Any) -> Tensor:
            return self.layers[layer](layer, relaxed, x, partial(self._project, x))

        with ExitStack() as stack:
            for layer in self.layers:
                vars(layer)["forward"] = partial(forward, layer)
                stack.callback(vars(layer).pop, "forward")
            return self._model(self._batch)

    def _project(self, x: Tensor, linear: nn.Module) -> Tensor:
        if x is not self._features:
            return linear(x)
        if linear not in self._projections:  # it does not depend on the edges
            self._projections[linear] = linear(x).detach()
        return self._projections[linear]


class _WeightedModule(RelaxedModel):
    has_edge_tensors = True

    def __init__(self, model: CustomNodeClassifier, graph: NodeGraph) -> None:
        super().__init__(graph)
        batch = _collate_graph(model, graph)
        edge_index = batch.passes[0][0]()["edge_index"]
        layers = find_weighted_layers(model.inner, model.library, edge_index, lambda: model(batch))
        if layers is None:
            raise GraphwardError(
                f"{model.spec.name} has no gradient with respect to its edges: its layers take no "
                "edge_weight and are not PyG MessagePassing layers over edge_index. Use "
                "`graphward nettack`, which needs none."
            )
        self._model, self._layers = model, layers

    def _forward(self, relaxed: RelaxedGraph) -> Tensor:
        if not relaxed.amounts.requires_grad:
            return self._model.forward_graph(flip_edges(self.graph, relaxed.keys))
        (sources, targets), weights = relaxed.weighted_edges
        union = flip_edges(self.graph, np.setdiff1d(relaxed.keys, self.edge_keys))
        batch = _collate_graph(self._model, union)
        edge_index = batch.passes[0][0]()["edge_index"]
        # The module receives the edges sorted by target, followed by any self-loops.
        weights = weights[(targets << 32 | sources).argsort()]
        weights = torch.cat([weights, torch.ones(edge_index.shape[1] - len(weights))])
        with self._layers.apply(self._model.inner, edge_index, weights):
            return self._model(batch)
