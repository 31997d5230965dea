"""Instantiating a user's class, for the adapters of all levels."""

import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from hashlib import sha256
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from graphward.core.devices import CPU
from graphward.core.errors import GraphwardError
from graphward.core.plugins import Plugin
from graphward.core.rng import make_rng
from graphward.io.dgl import wrap_dgl_import_errors
from graphward.models.ops import numba_autograd

type Library = Literal["dgl", "torch_geometric"]

# The size that a constructor parameter receives, by its name. The first match applies.
_ROLE_PATTERNS = (
    ("width", r"hid|width|^h_?(feats?|dim|size)$"),
    ("classes", r"class|(^|_)(out|output)s?(_|$)|^n?out"),
    ("edges", r"(edge|bond)_?(in_|input_|attr_)?(f?dim|feat|size|channels)|in_edge"),
    ("features", r"(^|_)(in|input)s?(_|$)|feat"),
    ("depth", r"layers|depth"),
    ("tasks", r"^(n|num)_?(tasks?|targets?|assays?|labels)$"),
    ("width", r"^(emb(ed|edding)?_?(dim|size)|dim|channels)$"),
    ("depth", r"^(n|num)_?layer$"),
)
_DATA_ROLES = ("features", "classes", "edges", "tasks")
_LIBRARIES: tuple[Library, ...] = ("dgl", "torch_geometric")
_generator_lock = threading.RLock()


@contextmanager
def seed_torch(rng: np.random.Generator, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's generators for the CPU and `device` under a lock, since threads share them."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    with _generator_lock, ExitStack() as stack:
        seed = int(rng.integers(2**63))
        for generator in generators:
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield


def load_code(reference: Any) -> Plugin:
    with wrap_dgl_import_errors("This model"):
        return Plugin.load(reference, "model")


def match_role(name: str) -> str | None:
    return next((role for role, regex in _ROLE_PATTERNS if re.search(regex, name.lower())), None)


def get_parameter_roles(code: Plugin) -> dict[str, str]:
    """Return the role of each constructor parameter that receives a size."""
    roles = {}
    for parameter in code.list_unset_parameters():
        role = match_role(parameter.name)
        # A default is kept, unless it is for a size that the data determines.
        is_data_size = role in _DATA_ROLES and type(parameter.default) is int
        if role and (parameter.default is parameter.empty or is_data_size):
            roles[parameter.name] = role
    return roles


def bind_sizes(code: Plugin, sizes: Mapping[str, int]) -> dict[str, int]:
    """Return constructor keywords from `sizes`, in which "edges" and "tasks" are optional."""
    required = {p.name for p in code.list_unset_parameters() if p.default is p.empty}
    keywords = {}
    for name, role in get_parameter_roles(code).items():
        if role in sizes:
            keywords[name] = sizes[role]
        elif role == "edges" and re.search(r"feat|(^|_)in(put)?_", name.lower()):
            keywords[name] = sizes["features"]  # the shapes in stored model files depend on this
        elif name in required:
            keywords[name] = sizes["classes"] if role == "tasks" else 1
    return keywords


def build_module(
    code: Plugin, sizes: Mapping[str, int], arguments: Mapping[str, int] | None = None
) -> nn.Module:
    """Instantiate a user's class with `arguments`, or if that is None, with `sizes` by role."""
    with wrap_dgl_import_errors("This model"):
        module = code.build(**(bind_sizes(code, sizes) if arguments is None else arguments))
    if not isinstance(module, nn.Module):
        raise GraphwardError(f"{code.name} is not a torch module.")
    return module


def has_batch_norm(code: Plugin, sizes: Mapping[str, int]) -> bool:
    with seed_torch(make_rng(0, "weights")):  # restores the state of torch's generator
        layers = build_module(code, sizes).modules()
    return any(getattr(layer, "running_var", None) is not None for layer in layers)


def detect_library(module: nn.Module, name: str) -> Library:
    """Return the library of the layers of `module`, or else the one that its file imports."""
    namespace = getattr(sys.modules.get(type(module).__module__), "__dict__", {}).values()
    layers = [type(layer).__module__ for layer in module.modules()]
    names = [getattr(v, "__module__", None) or getattr(v, "__name__", "") for v in namespace]
    for module_names in (layers, names):
        for library in _LIBRARIES:
            if any(str(entry).partition(".")[0] == library for entry in module_names):
                return library
    code = getattr(module.forward, "__code__", None)
    if code and "edge_index" in code.co_varnames + code.co_names:  # PyG's convention in plain torch
        return "torch_geometric"
    raise GraphwardError(f"{name} uses neither DGL nor PyG in its layers or imports.")


def needs_self_loops(module: nn.Module) -> bool:
    """Without self-loops, DGL's layers reject the isolated nodes that triggers create."""
    flags = [vars(layer).get("_allow_zero_in_degree") for layer in module.modules()]
    return bool(getattr(module, "self_loops", False in flags))


def allow_isolated_nodes(module: nn.Module) -> None:
    """Disable that check of DGL's, for weights that were not trained with added self-loops."""
    for layer in module.modules():
        if "_allow_zero_in_degree" in vars(layer):
            vars(layer)["_allow_zero_in_degree"] = True


def use_linear_kernel(module: nn.Module) -> None:
    """Compute linear layers with the built-in models' kernel; they dominate a GNN's time."""
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_apply_linear_kernel, layer)  # type: ignore[method-assign]


def _apply_linear_kernel(layer: nn.Linear, input: Tensor) -> Tensor:
    if input.dim() == 2 and len(input) >= 256 and input.is_cpu and input.dtype == torch.float32:
        return numba_autograd.linear(input, layer.weight.T, layer.bias)
    return nn.functional.linear(input, layer.weight, layer.bias)


def compute_identity(name: str, module: nn.Module) -> str:
    """Return the class's `name`, and a digest of its weights' names and shapes."""
    shapes = [(key, *value.shape) for key, value in module.state_dict().items()]
    return f"{name}#{sha256(repr(shapes).encode()).hexdigest()[:8]}"


def require_code(spec: Any) -> Plugin:
    if spec.code is None:
        class_name = (spec.custom or "").partition("#")[0]
        raise GraphwardError(
            f"This model is the class {class_name}, whose code no file or message holds. "
            f"Name it with --model FILE.py:{class_name}."
        )
    return spec.code


def verify_code(spec: Any, identity: str) -> None:
    """Raise `GraphwardError` unless `spec.code`, which has `identity`, is the class of `spec`."""
    code = spec.code
    if spec.custom not in (None, identity):
        raise GraphwardError(
            f"{code.name} does not have the weights of this {spec.custom.partition('#')[0]} model; "
            "give the same class, with the same arguments."
        )
    if spec.code_hash and code.code_hash not in (None, spec.code_hash):
        raise GraphwardError(
            f"The code or arguments of {code.name} differ from those that this model is "
            f"trained with (hash {spec.code_hash[:8]}, now {code.code_hash:.8}); give "
            "the original class, or train again."
        )
