"""The export of graph models."""

from typing import Any

import torch

from graphward.data.ogb_features import ATOM_SIZES
from graphward.experiments.export.base import (
    Exporter,
    State,
    add_prefix,
    convert_attention,
    convert_linear,
)
from graphward.models.graph.classifier import SUM_DIVISOR


def _convert_norm(prefix: str, norm: Any) -> State:
    return add_prefix(prefix, norm.state_dict() | {"num_batches_tracked": torch.tensor(0)})


def _convert_gcn(layer: Any) -> State:
    return convert_linear("lin", layer.weight)


def _convert_gat(layer: Any) -> State:
    return _convert_gcn(layer) | convert_attention(layer.attention, layer.heads)


def _convert_sage(layer: Any) -> State:
    return (
        convert_linear("lin", layer.pool_weight, layer.pool_bias)
        | convert_linear("lin_l", layer.neighbour_weight, layer.own_bias)
        | convert_linear("lin_r", layer.own_weight)
    )


def _convert_gin(layer: Any) -> State:
    return (
        {"eps": torch.zeros(1)}
        | convert_linear("nn.0", layer.inner_weight)
        | _convert_norm("nn.1", layer.inner_norm)
        | convert_linear("nn.3", layer.outer_weight)
    )


def _convert_gine(layer: Any) -> State:
    embedding = layer.edge_embedding
    return _convert_gin(layer) | convert_linear("lin", embedding.weight, embedding.bias)


_LAYER_CONVERTERS = {
    "gcn": _convert_gcn,
    "gat": _convert_gat,
    "sage": _convert_sage,
    "gin": _convert_gin,
    "gine": _convert_gine,
}


class GraphExporter(Exporter):
    template = "graph.py.jinja"

    def convert_state(self) -> State:
        model = self.model
        state = convert_linear("embedding", model.embedding.weight, model.embedding.bias)
        for index, layer in enumerate(model.layers):
            state |= add_prefix(f"convolutions.{index}", _LAYER_CONVERTERS[self.spec.layer](layer))
            state |= _convert_norm(f"norms.{index}", layer.norm)
        for index, (weight, bias) in enumerate(self._get_head()):
            state |= convert_linear(f"head.{2 * index}", weight, bias)
        return state

    def get_template_values(self) -> dict[str, Any]:
        spec, edges = self.spec, self.spec.edge_features
        values = {"is_molecular": self.is_molecular, "atom_sizes": ATOM_SIZES}
        if spec.custom:
            input_format = self.model.input_format
            return values | {
                "node_format": input_format.nodes,
                "edge_format": input_format.edges,
                "adds_self_loops": self.model.adds_self_loops,
                "activation": self.model.output_activations[False],
            }
        return values | {
            "node_format": "multi-hot" if spec.features.kind == "ogb" else "floats",
            "edge_format": edges and ("one-hot" if edges.is_categorical else "standardized"),
            "adds_self_loops": False,
            "head_shapes": [tuple(weight.shape) for weight, _ in self._get_head()],
            "sum_divisor": SUM_DIVISOR,
        }

    def _get_head(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        head = [(affine.weight, affine.bias) for affine in self.model.head]
        if self.spec.readout == "mean-sum":
            head[0] = torch.cat([head[0][0], self.model.sum_weight]), head[0][1]
        return head
