"""The `numba_numpy` ops, recorded so that autograd sees a whole forward pass as one op.

A batch takes about thirty ops, and autograd's overhead for each holds the GIL. The results equal
those of `numba_autograd`, except for the summation order of gradients of an attribute embedding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphward.models.ops import numba_numpy
from graphward.models.ops.numba_autograd import NumpyOp
from graphward.models.ops.numba_numpy import Gradients, OpResult, to_numpy


@dataclass(slots=True, eq=False)
class Variable:
    values: np.ndarray
    slot: int  # The index of its gradient in the tape; 0 if it requires none.
    segments: Any = None  # In a `SegmentedTape`, the offset of each replica's rows.


def _make_tape_op(op: Callable[..., OpResult]) -> Callable[..., Variable]:
    def record_op(tape: Tape, *arguments: Any) -> Variable:
        inputs = tape._wrap_tensors(arguments)
        return tape._record(inputs, *op(*[x.values if type(x) is Variable else x for x in inputs]))

    return record_op


class Tape:
    def __init__(self) -> None:
        self._is_recording = torch.is_grad_enabled()
        self._leaves: dict[Tensor, Variable] = {}
        self._grads: list[Any] = [None]
        self._steps: list[tuple[list[int], int, Callable[[np.ndarray], Gradients]]] = []

    relu = _make_tape_op(numba_numpy.relu)
    divide = _make_tape_op(numba_numpy.divide)
    gather_sum = _make_tape_op(numba_numpy.gather_sum)
    gather_max = _make_tape_op(numba_numpy.gather_max)
    sum_messages = _make_tape_op(numba_numpy.sum_messages)
    attend = _make_tape_op(numba_numpy.attend)
    normalize = _make_tape_op(numba_numpy.normalize)

    def linear(self, x: Any, weight: Any, addend: Any = None) -> Variable:
        inputs = self._wrap_tensors((x, weight, addend))
        x, weight, addend = (variable and variable.values for variable in inputs)
        slots = [variable.slot if variable else 0 for variable in inputs]
        shape, grads = getattr(addend, "shape", ()), self._grads

        def backward(grad: np.ndarray) -> Gradients:
            x_grad, grads[slots[0]] = grads[slots[0]], None  # the product accumulates it at no cost
            return numba_numpy.compute_linear_gradients(x, weight, shape, grad, x_grad, slots)

        return self._record(inputs, numba_numpy.multiply(x, weight, addend), backward)

    def linear_with_input(self, x: Any, weight: Any, addend: Any) -> tuple[Variable, Any]:
        return self.linear(x, weight, addend), x

    def to_tensor(self, result: Variable) -> Tensor:
        """Return `result` as a differentiable function of every tensor passed to the ops."""
        if not (result_slot := result.slot):
            return torch.from_numpy(result.values)
        steps, grads = self._steps, self._grads
        leaf_slots = [leaf.slot for leaf in self._leaves.values()]

        def backward(grad: np.ndarray) -> Gradients:
            if not steps:
                raise RuntimeError("For a second backward pass, pass ops=numba_autograd.")
            grads[result_slot] = grad
            while steps:  # each step's arrays are freed as it ends, while they are in the cache
                slots, out_slot, compute_gradients = steps.pop()
                for slot, term in zip(slots, compute_gradients(grads[out_slot]), strict=False):
                    if slot:
                        grads[slot] = term if grads[slot] is None else grads[slot] + term
                grads[out_slot] = None
            return [grads[slot] for slot in leaf_slots]

        return NumpyOp.apply(lambda *_: (result.values, backward), *self._leaves)

    def _wrap_tensors(self, arguments: tuple[Any, ...]) -> list[Any]:
        return [self._get_leaf(x) if isinstance(x, Tensor) else x for x in arguments]

    def _get_leaf(self, tensor: Tensor) -> Variable:
        if not (self._is_recording and tensor.requires_grad):
            return Variable(to_numpy(tensor), 0)
        if tensor not in self._leaves:
            self._leaves[tensor] = Variable(to_numpy(tensor), self._add_slot())
        return self._leaves[tensor]

    def _record(self, inputs: list[Any], values: np.ndarray, backward: Any) -> Variable:
        slots = [x.slot if type(x) is Variable else 0 for x in inputs]
        if not any(slots):
            return Variable(values, 0)
        self._steps.append((slots, out_slot := self._add_slot(), backward))
        return Variable(values, out_slot)

    def _add_slot(self) -> int:
        self._grads.append(None)
        return len(self._grads) - 1
