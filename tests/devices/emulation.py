"""An emulated CUDA device: it computes on the CPU, and raises where CUDA would.

A tensor is on the device if its storage is marked, so views, parameters and assignments to `.data`
need no special case. Autograd runs unobserved, and puts each gradient on the device of its input.
"""

import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cuda", 0)
_PROPERTIES = {"device": DEVICE, "is_cpu": False, "is_cuda": True}
_UNCHECKED_NAMES = {"_parse_to", "_has_compatible_shallow_copy_type", "__set__"}
# The result is on the device of the first operand, and the others may be on any device.
_MIXED_NAMES = {"copy_", "view_as", "expand_as", "reshape_as"}
_NO_SCALAR_NAMES = {"cat", "stack", "hstack", "vstack", "_fused_adam_", "equal"}
_PRODUCT_NAMES = {"matmul", "__matmul__", "mm", "bmm", "addmm", "einsum", "linear"}
_RANDOM_PREFIXES = ("dropout", "rand", "bernoulli", "normal", "uniform", "multinomial")


def is_on_device(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "is_emulated")


def _list_tensors(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _list_tensors(item)]
    return []


def _mark_storage(value):
    for tensor in _list_tensors(value):
        tensor.untyped_storage().is_emulated = True
    return value


def _transfer_tensor(tensor, to_device):
    if is_on_device(tensor) == to_device:
        return tensor
    return _mark_storage(tensor.clone()) if to_device else tensor.clone()


def _is_cuda(device):
    return device.type == "cuda" if isinstance(device, torch.device) else "cuda" in str(device)


def _check_operands(name, args, kwargs, tensors):
    """Raise as CUDA does for an operation on `tensors`, of which some are on the device."""
    if name in ("numpy", "__array__") and not kwargs.get("force"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    if name in _PRODUCT_NAMES and not tensors[0].is_floating_point():
        raise RuntimeError(f"{name} is not implemented for {tensors[0].dtype} on cuda")
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if name in ("__getitem__", "__setitem__"):
        indices = args[1] if isinstance(args[1], tuple) else (args[1],)
        is_advanced = any(isinstance(index, Tensor | np.ndarray | list) for index in indices)
        if not is_advanced:  # a slice is assigned with `copy_`
            return
        operands = _list_tensors(args[2:]) if is_on_device(args[0]) else tensors
        is_valid = all(is_on_device(x) == is_on_device(args[0]) or not x.dim() for x in operands)
    else:
        is_inplace = name.endswith("_") and (not name.endswith("__") or name.startswith("__iadd"))
        scalars = [x for x in tensors[is_inplace:] if not x.dim() and name not in _NO_SCALAR_NAMES]
        is_valid = all(is_on_device(x) or any(x is scalar for scalar in scalars) for x in tensors)
    if not is_valid:
        raise RuntimeError(f"Expected all tensors to be on the same device in {name}")


class _EmulationMode(TorchFunctionMode):
    def __init__(self, generator):
        super().__init__()
        self._generator = generator

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name == "__get__":
            attribute = getattr(func.__self__, "__name__", None)
            if attribute in _PROPERTIES and is_on_device(args[0]):
                return _PROPERTIES[attribute]
            result = func(*args)
            return (
                _mark_storage(result) if attribute == "grad" and is_on_device(args[0]) else result
            )
        if name in _UNCHECKED_NAMES or func is torch.device:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._convert_tensor(func, args, kwargs)
        if func is torch.autograd.grad:
            pairs = zip(func(*args, **kwargs), _list_tensors(args[1]), strict=True)
            return tuple(g if g is None else _transfer_tensor(g, is_on_device(x)) for g, x in pairs)
        tensors = _list_tensors([*args, *kwargs.values()])
        if (device := kwargs.get("device")) is not None:
            if not _is_cuda(device):
                result = func(*args, **kwargs)
                return _transfer_tensor(result, False) if isinstance(result, Tensor) else result
            return _transfer_tensor(self._call(func, args, kwargs | {"device": "cpu"}), True)
        if name in _MIXED_NAMES:
            tensors = tensors[:1]
        if not any(map(is_on_device, tensors)):
            return func(*args, **kwargs)
        _check_operands(name, args, kwargs, tensors)
        result = self._call(func, args, kwargs)
        return result.copy() if name == "numpy" else _mark_storage(result)

    def _convert_tensor(self, func, args, kwargs):
        tensor, *options = args
        if func.__name__ in ("cpu", "cuda"):
            return _transfer_tensor(tensor, func.__name__ == "cuda")
        if options and isinstance(options[0], Tensor):
            to_device, dtype = is_on_device(options[0]), options[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*options, **kwargs)
            to_device = is_on_device(tensor) if device is None else _is_cuda(device)
        return _transfer_tensor(tensor.to(dtype or tensor.dtype), to_device)

    def _call(self, func, args, kwargs):
        """Call `func` on the device, which has its own random generator."""
        if not func.__name__.startswith(_RANDOM_PREFIXES):
            return func(*args, **kwargs)
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._generator.get_state())
            result = func(*args, **kwargs)
            self._generator.set_state(torch.get_rng_state())
        return result


@contextmanager
def emulate_cuda():
    """Provide the device "cuda" to this thread, and to those that it starts."""
    generator, run_thread = torch.Generator(), threading.Thread.run

    def run_emulated(thread):
        with _EmulationMode(generator):
            run_thread(thread)

    with ExitStack() as stack:
        stack.enter_context(patch.object(torch.cuda, "device_count", lambda: 1))
        stack.enter_context(patch.object(torch.cuda, "default_generators", (generator,)))
        stack.enter_context(patch.object(torch.backends.cudnn, "is_acceptable", lambda _: False))
        stack.enter_context(patch.object(threading.Thread, "run", run_emulated))
        stack.enter_context(_EmulationMode(generator))
        yield


@contextmanager
def count_layer_calls():
    """Yield a counter of the calls of modules that own parameters, by the type of their device."""
    counts = Counter()

    def record_call(module, _):
        if (parameter := next(module.parameters(recurse=False), None)) is not None:
            counts[parameter.device.type] += 1

    with torch.nn.modules.module.register_module_forward_pre_hook(record_call):
        yield counts
