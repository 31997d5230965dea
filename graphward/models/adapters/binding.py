"""Binding the parameters of a user's `forward` to the tensors of a batch."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from graphward.core.errors import GraphwardError
from graphward.models.adapters.construction import Library

_NODE_FEATURES = r"x|h|z|inputs?|(in_|n_?|(node|atom)_)?(feat(ure)?s?|attrs?)"
_EDGE_FEATURES = r"e|(e_?|(edge|bond)_)(feat(ure)?s?|attrs?|types?)|etypes?"
_ROLE_PATTERNS: dict[Library, dict[str, str]] = {
    "torch_geometric": {
        "x": _NODE_FEATURES,
        "edge_index": r"edge_(index|indices|idx)|edges",
        "edge_attr": _EDGE_FEATURES,
        "edge_weight": r"edge_weights?",
        "batch": r"batch(_(index|idx|vec|vector))?",
        "ptr": r"ptr",
    },
    "dgl": {
        "graph": r"b?g|(batched_|mol_)?graphs?",
        "x": _NODE_FEATURES,
        "edge_attr": _EDGE_FEATURES,
    },
}
# By the number of required parameters, the roles that those with other names take in order.
_POSITIONAL_ROLES: dict[Library, dict[int, tuple[str, ...]]] = {
    "torch_geometric": {
        2: ("x", "edge_index"),
        3: ("x", "edge_index", "batch"),
        4: ("x", "edge_index", "edge_attr", "batch"),
    },
    "dgl": {1: ("graph",), 2: ("graph", "x"), 3: ("graph", "x", "edge_attr")},
}
_SIGNATURES = {
    "torch_geometric": "(data), or x, edge_index, edge_attr and batch by name",
    "dgl": "(graph), (graph, features) or (graph, features, edge_features)",
}
_UNAVAILABLE_NAMES = ("pos", "coords", "coordinates")


@dataclass(frozen=True)
class ForwardBinding:
    roles: Mapping[str, str]
    """The key of `call`'s inputs for each parameter, or "data" for a PyG `Batch` of them all."""
    required_roles: frozenset[str]

    def call(self, module: nn.Module, inputs: Mapping[str, Any]) -> Any:
        """Call `module`. It receives new containers, since it may mutate them."""
        values = dict(inputs)
        if (graph := values.get("graph")) is not None:
            values["graph"] = graph.local_var()
        if "data" in self.roles.values():
            from torch_geometric.data import Batch

            values["data"] = Batch(**inputs)
        keywords = {
            name: values.get(role)
            for name, role in self.roles.items()
            if role in values or role in self.required_roles
        }
        return module(**keywords)


def bind_forward(module: nn.Module, library: Library, name: str) -> ForwardBinding:
    """Match parameters by name, and the remaining required ones by position.

    Raises:
        GraphwardError: A required parameter of the class `name` has no role.
    """
    parameters = [
        parameter
        for parameter in inspect.signature(module.forward).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    required = [p.name for p in parameters if p.default is p.empty]
    roles: dict[str, str] = {}
    for parameter in sorted(parameters, key=lambda p: p.name not in required):
        for role, regex in _ROLE_PATTERNS[library].items():
            if role not in roles.values() and re.fullmatch(regex, parameter.name.lower()):
                roles[parameter.name] = role
    if len(required) == 1 and "edge_index" not in roles.values():
        if library == "torch_geometric":
            roles = {required[0]: "data"}
        else:
            roles[required[0]] = "graph"
    positional = _POSITIONAL_ROLES[library].get(len(required), ())
    free_roles = [role for role in positional if role not in roles.values()]
    unmatched = [n for n in required if n not in roles and n not in _UNAVAILABLE_NAMES]
    roles |= dict(zip(unmatched, free_roles, strict=False))
    has_edges = not {"data", "edge_index", "graph"}.isdisjoint(roles.values())
    if not has_edges or not roles.keys() >= set(required):
        raise GraphwardError(
            f"{name}.forward must take {_SIGNATURES[library]}, not {tuple(required)}."
        )
    return ForwardBinding(roles, frozenset(roles[parameter] for parameter in required))
