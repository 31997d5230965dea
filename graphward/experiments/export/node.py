"""The export of node models."""

from typing import Any

import torch

from graphward.experiments.export.base import (
    Exporter,
    State,
    add_prefix,
    convert_attention,
    convert_linear,
)


def _convert_gcn(layer: Any) -> State:
    return convert_linear("lin", layer.weight) | (
        {} if layer.bias is None else {"bias": layer.bias}
    )


def _convert_gat(layer: Any) -> State:
    return _convert_gcn(layer) | convert_attention(layer.attention, layer.heads)


def _convert_mean(self_weight: Any, neighbor_weight: Any, bias: Any) -> State:
    return convert_linear("lin_l", neighbor_weight, bias) | convert_linear("lin_r", self_weight)


def _convert_sage(layer: Any) -> State:
    return _convert_mean(layer.weight, layer.neighbour_weight, layer.bias)


def _convert_gin(layer: Any) -> State:
    return (
        {"eps": torch.zeros(1)}
        | convert_linear("nn.0", layer.weight, layer.inner_bias)
        | convert_linear("nn.2", layer.outer_weight, layer.bias)
    )


def _convert_column_layer(layer: Any) -> State:
    update = _convert_mean(layer.weight, layer.neighbour_weight, layer.inner_bias)
    gate = _convert_mean(layer.gate_weight, layer.neighbour_gate_weight, layer.gate_bias)
    state = add_prefix("update", update) | add_prefix("gate", gate)
    if layer.is_first:
        state |= convert_linear("entry", layer.entry_weight)
    if layer.is_last:
        state |= convert_linear("exit", layer.exit_weight, layer.bias)
    return state


_LAYER_CONVERTERS = {
    "gcn": _convert_gcn,
    "linear": _convert_gcn,
    "gat": _convert_gat,
    "sage": _convert_sage,
    "gin": _convert_gin,
    "cln": _convert_column_layer,
}


class NodeExporter(Exporter):
    template = "node.py.jinja"

    def convert_state(self) -> State:
        state: State = {}
        for index, layer in enumerate(self.model.layers):
            state |= add_prefix(f"convolutions.{index}", _LAYER_CONVERTERS[self.spec.layer](layer))
        return state

    def get_template_values(self) -> dict[str, Any]:
        return {"adds_self_loops": getattr(self.model, "adds_self_loops", False)}
