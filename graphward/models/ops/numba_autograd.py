"""The `reference` ops for float32 on a CPU: the `numba_numpy` ops as autograd functions."""

import sys
from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from graphward.models.ops import numba_numpy, reference
from graphward.models.ops.csr import CsrIndex
from graphward.models.ops.numba_numpy import Gradients, OpResult, to_numpy


def select_ops(parameter: Tensor) -> ModuleType:
    is_supported = parameter.is_cpu and parameter.dtype == torch.float32
    return sys.modules[__name__] if is_supported else reference


def _to_tensors(grads: Gradients, needs_grad: tuple[bool, ...]) -> tuple[Tensor | None, ...]:
    return tuple(
        torch.from_numpy(grad) if is_needed and grad is not None else None
        for grad, is_needed in zip_longest(grads, needs_grad)
    )


class NumpyOp(Function):
    """`NumpyOp.apply(op, *arguments)` runs an `op` that has the form of those in `numba_numpy`."""

    @staticmethod
    def forward(ctx: Any, op: Callable[..., OpResult], *arguments: Any) -> Tensor:
        arrays = [to_numpy(value) if isinstance(value, Tensor) else value for value in arguments]
        out, ctx.compute_gradients = op(*arrays)
        return torch.from_numpy(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _to_tensors([None, *ctx.compute_gradients(to_numpy(grad))], ctx.needs_input_grad)


class _Linear(Function):
    """Saves its inputs as tensors, so that torch detects an in-place change by a user's module."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, addend: Tensor | None) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, weight)
        ctx.set_materialize_grads(False)
        ctx.addend_shape, array = ((), None) if addend is None else (addend.shape, to_numpy(addend))
        return torch.from_numpy(numba_numpy.multiply(to_numpy(x), to_numpy(weight), array)), x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, x_grad: Tensor | None) -> tuple[Tensor | None, ...]:
        x, weight = map(to_numpy, ctx.saved_tensors)
        accumulated = None if x_grad is None else to_numpy(x_grad)
        grads = numba_numpy.compute_linear_gradients(
            x, weight, ctx.addend_shape, to_numpy(grad), accumulated, ctx.needs_input_grad
        )
        return _to_tensors(grads, ctx.needs_input_grad)


def linear(x: Tensor, weight: Tensor, addend: Tensor | None = None) -> Tensor:
    return _Linear.apply(x, weight, addend)[0]


def gather_weighted(rows: Tensor, index: CsrIndex, weights: Tensor) -> Tensor:
    if weights.requires_grad:
        raise ValueError("weights requires a gradient; use the reference ops.")
    return gather_sum(rows, index, weights)


relu, divide = reference.relu, reference.divide
linear_with_input = _Linear.apply
multiply_members = partial(NumpyOp.apply, numba_numpy.multiply_members)
gather_sum = partial(NumpyOp.apply, numba_numpy.gather_sum)
gather_max = partial(NumpyOp.apply, numba_numpy.gather_max)
sum_messages = partial(NumpyOp.apply, numba_numpy.sum_messages)
attend = partial(NumpyOp.apply, numba_numpy.attend)
normalize = partial(NumpyOp.apply, numba_numpy.normalize)
