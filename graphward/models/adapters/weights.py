"""Reading a plain `state_dict`, and fitting a user's class to it."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from graphward.core.errors import GraphwardError
from graphward.core.plugins import Plugin
from graphward.core.rng import make_rng
from graphward.models.adapters.construction import bind_sizes, build_module, match_role, seed_torch
from graphward.models.adapters.options import MAX_ARGUMENT

type State = Mapping[str, Tensor]
type Shapes = dict[str, tuple[int, ...] | None]
"""None is the shape of a lazy parameter, which fits any tensor."""

_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model_state", "model")
_WRAPPER_PREFIXES = ("module.", "model.", "_orig_mod.")  # DataParallel, Lightning, torch.compile
_INITIAL_SIZE = 4
_MAX_KEY_GROWTH = 1024  # bounds an inferred layer count


def read_state_dict(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Return the tensors in a safetensors or `torch.save` file, without running any code in it."""
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
    except OSError as error:
        raise GraphwardError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        content = safetensors.torch.load_file(path) if is_safetensors else _load_pickle(path)
    except Exception as error:  # a damaged pickle can raise nearly any type
        if match := re.search(r"GLOBAL ([\w.]{1,100})", str(error)):
            detail = f"holds a pickled object ({match[1]}), and loading one can run code"
        else:
            detail = "is neither a state_dict nor a safetensors file, or is damaged"
        raise GraphwardError(
            f"{path} {detail}. Save the weights with torch.save(model.state_dict(), FILE)."
        ) from None
    if isinstance(content, Mapping):
        nested = (content.get(key) for key in _WRAPPER_KEYS)
        content = next((value for value in nested if isinstance(value, Mapping)), content)
    if not isinstance(content, Mapping) or not content:
        raise GraphwardError(f"{path} holds no state_dict, but a {type(content).__name__}.")
    for key, value in content.items():
        is_dense = isinstance(value, Tensor) and value.layout == torch.strided and value.is_cpu
        if not (isinstance(key, str) and is_dense):
            raise GraphwardError(
                f"{path} is not a state_dict: its entry {key!r:.80} is not a dense tensor. A "
                f"checkpoint must have its weights under {' or '.join(_WRAPPER_KEYS[:2])}."
            )
    return dict(content)


def _load_pickle(path: Path) -> Any:
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=True)


def load_state(module: nn.Module, state: State, source: object) -> None:
    """Load `state`, read from `source`, or raise `GraphwardError` naming a tensor that differs."""
    tensors = module.state_dict()
    state = _strip_prefix(state, tensors)
    # safetensors stores tied weights once.
    addresses = {tensors[key].data_ptr(): key for key in state.keys() & tensors.keys()}
    for key, tensor in tensors.items():
        if key not in state and tensor.numel() and tensor.data_ptr() in addresses:
            state[key] = state[addresses[tensor.data_ptr()]]
    require_shapes(get_shapes(module), state, source, type(module).__name__)
    for key, tensor in state.items():
        if not tensor.float().isfinite().all():
            raise GraphwardError(f"The tensor {key!r} in {source} has values that are not finite.")
    module.load_state_dict(state)


def get_shapes(module: nn.Module) -> Shapes:
    tensors = module.state_dict(keep_vars=True).items()
    return {key: None if nn.parameter.is_lazy(t) else tuple(t.shape) for key, t in tensors}


def require_shapes(shapes: Shapes, state: State, source: object, name: str) -> None:
    """Raise `GraphwardError` unless `state` has exactly the `shapes` of the class `name`."""
    state, mismatches = _strip_prefix(state, shapes), []
    for key, shape in shapes.items():
        if key not in state:
            mismatches.append(f"the tensor {key!r} of the class is not in the file")
        elif shape not in (None, actual := tuple(state[key].shape)):
            mismatches.append(
                f"the tensor {key!r} has shape {actual} in the file and {shape} in the class"
            )
    for key in state:
        if key not in shapes:
            actual = tuple(state[key].shape)
            mismatches.append(
                f"the tensor {key!r:.80} has shape {actual} in the file and is not in the class"
            )
    if mismatches:
        others = f" ({len(mismatches) - 1:,} more differ)" if len(mismatches) > 1 else ""
        raise GraphwardError(f"{source} does not fit {name}: {mismatches[0]}{others}.")


def _strip_prefix(state: State, keys: Mapping[str, Any]) -> dict[str, Tensor]:
    """Remove as many wrappers' prefixes as makes the most names match `keys`."""
    variants = [dict(state)]
    while prefix := next(
        (p for p in _WRAPPER_PREFIXES if all(key.startswith(p) for key in variants[-1])), None
    ):
        variants.append({key.removeprefix(prefix): value for key, value in variants[-1].items()})
    return max(reversed(variants), key=lambda variant: len(variant.keys() & keys.keys()))


def infer_arguments(
    code: Plugin, sizes: Mapping[str, int], state: State, source: object
) -> dict[str, int]:
    """Return the integer constructor keywords under which the class best fits `state`.

    Tensor dimensions and the tensor count are nearly always linear in each parameter. Doubling a
    parameter thus gives a slope, from which each mismatch proposes a value. The search starts at
    the defaults and `sizes`, and keeps a proposal if it lowers the number of mismatches.

    Raises:
        GraphwardError: The tensors do not determine a parameter that needs a value.
    """
    parameters = [p for p in code.list_unset_parameters() if _is_size_parameter(p)]
    required = [p.name for p in parameters if p.default is p.empty]
    defaults = {p.name: p.default for p in parameters if p.name not in required}
    bound = bind_sizes(code, sizes)
    initial = dict.fromkeys(required, _INITIAL_SIZE) | bound | defaults

    @cache
    def build_shapes(**arguments: int) -> Shapes:
        with seed_torch(make_rng(0, "weights")):
            return get_shapes(build_module(code, sizes, arguments))

    def try_shapes(arguments: dict[str, int]) -> Shapes | None:
        try:
            return build_shapes(**arguments)
        except GraphwardError:  # for example, heads that do not divide the width
            return None

    def double_argument(name: str) -> Shapes | None:
        return try_shapes(values | {name: 2 * values[name] or 1})

    values = bound if try_shapes(initial) is None else initial
    shapes = build_shapes(**values)  # an error names the parameter or the line
    expected: Shapes = {key: tuple(t.shape) for key, t in _strip_prefix(state, shapes).items()}
    previous_values = None
    while values != previous_values:
        previous_values = values
        for name in previous_values:
            if not _count_mismatches(shapes, expected):
                break
            resized = double_argument(name) or shapes
            proposals = _propose_values(values[name], shapes, resized, expected)
            for value in sorted(set(proposals)):
                proposed = try_shapes(values | {name: value}) or shapes
                if _count_mismatches(proposed, expected) < _count_mismatches(shapes, expected):
                    values, shapes = values | {name: value}, proposed
    inferred = {name: value for name, value in values.items() if value != defaults.get(name)}
    if _count_mismatches(shapes, expected):
        return inferred  # `load_state` names the tensor
    for name in inferred:
        if match_role(name) in ("features", "classes", "edges", "tasks"):
            continue  # the forward pass checks these against the data
        # With heads * width as the only dimension, for example, several settings fit.
        doubled = double_argument(name)
        twins = [other for other in values if other != name and double_argument(other) == doubled]
        if doubled and (doubled == shapes or twins):
            keywords = ", ".join(f"{key}=..." for key in [name, *twins * (doubled != shapes)])
            raise GraphwardError(
                f"The tensors in {source} do not determine {name}; write '{code.name}({keywords})'."
            )
    return inferred


def _is_size_parameter(parameter: Any) -> bool:
    if parameter.default is parameter.empty:
        is_integer = parameter.annotation in (parameter.empty, int, "int")
        return is_integer and not re.search("drop|rate|ratio", parameter.name)
    return type(parameter.default) is int and 0 <= parameter.default <= MAX_ARGUMENT


def _count_mismatches(shapes: Shapes, expected: Shapes) -> int:
    """Count the dimensions that differ. An absent tensor counts more than any wrong shape."""
    count = 8 * len(shapes.keys() ^ expected.keys())
    for key in shapes.keys() & expected.keys():
        if (shape := shapes[key]) is not None:
            pairs = zip(shape, expected[key] or (), strict=False)
            count += sum(a != b for a, b in pairs) + (len(shape) != len(expected[key] or ()))
    return count


def _propose_values(value: int, shapes: Shapes, doubled: Shapes, expected: Shapes) -> Iterator[int]:
    """Yield the values of one parameter that would correct the tensor count or a dimension."""
    samples = [(len(shapes), len(doubled), len(expected))]
    for key in shapes.keys() & doubled.keys() & expected.keys():
        samples += zip(shapes[key] or (), doubled[key] or (), expected[key] or (), strict=False)
    limit = _MAX_KEY_GROWTH if len(doubled) != len(shapes) else MAX_ARGUMENT
    for current, changed, target in samples:
        if changed != current != target:
            step, remainder = divmod((target - current) * (value or 1), changed - current)
            if not remainder and 0 < value + step <= limit:
                yield value + step
