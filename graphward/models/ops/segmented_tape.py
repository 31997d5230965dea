"""A `Tape` for a batch of replicas whose rows are concatenated, with no padding."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from graphward.models.ops import numba_numpy
from graphward.models.ops.kernels import segments as kernels
from graphward.models.ops.kernels.product import TILE
from graphward.models.ops.numba_numpy import NODE_DEPTH, WEIGHT_DEPTH, Gradients
from graphward.models.ops.tape import Tape, Variable


def _set_index_segments(op: Callable[..., Variable], position: int) -> Callable[..., Variable]:
    """Give the result of `op` the segments of its argument at `position`."""

    def record_op(tape: SegmentedTape, *arguments: Any) -> Variable:
        result = op(tape, *arguments)
        result.segments = arguments[position].segments
        return result

    return record_op


def _flatten_rows(variable: Variable) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and their segments. A parameter has equally many rows for each replica."""
    values = variable.values
    if variable.segments is not None:
        return values, variable.segments
    rows = values.reshape(-1, values.shape[-1])
    return rows, np.arange(len(values) + 1) * (len(rows) // len(values))


class SegmentedTape(Tape):
    """Only products and BatchNorm read parameters; the other ops see one disjoint union.

    Args:
        input_segments: The segments of each tensor of encoded features.
    """

    def __init__(self, input_segments: Mapping[Any, np.ndarray | None]) -> None:
        super().__init__()
        self._input_segments = input_segments

    relu = _set_index_segments(Tape.relu, 0)
    divide = _set_index_segments(Tape.divide, 0)
    gather_max = _set_index_segments(Tape.gather_max, 1)
    sum_messages = _set_index_segments(Tape.sum_messages, 2)
    attend = _set_index_segments(Tape.attend, 1)
    _gather_rows = _set_index_segments(Tape.gather_sum, 1)

    def gather_sum(self, rows: Any, index: Any) -> Variable:
        return self._gather_rows(rows.flatten(0, 1) if isinstance(rows, Tensor) else rows, index)

    def normalize(self, x: Variable, *arguments: Any) -> Variable:
        inputs = self._wrap_tensors((x, *arguments, x.segments))
        values: Any = [entry.values if type(entry) is Variable else entry for entry in inputs]
        result = self._record(inputs, *numba_numpy.normalize(*values))
        for tensor, updated in zip(arguments[4:6], values[5:7], strict=True):
            tensor.numpy()[:] = updated  # the kernel updated a contiguous copy of the statistics
        result.segments = x.segments
        return result

    def linear(self, x: Any, weight: Any, addend: Any = None) -> Variable:
        x, weight, addend = inputs = self._wrap_tensors((x, weight, addend))
        (rows, segments), weights, grads = _flatten_rows(x), weight.values, self._grads
        terms = _flatten_rows(addend) if addend else _make_zero_terms(weights, axis=2)
        out = kernels.multiply(rows, weights, *terms, segments, WEIGHT_DEPTH, TILE)

        def backward(grad: np.ndarray) -> Gradients:
            grad, x_grad, addend_grad = grad.reshape(len(rows), weights.shape[2]), None, None
            if x.slot:  # the product accumulates the gradient so far at no cost
                accumulated, grads[x.slot] = grads[x.slot], None
                x_terms = (
                    _make_zero_terms(weights, axis=1)
                    if accumulated is None
                    else (accumulated.reshape(rows.shape), segments)
                )
                transposed = weights.transpose(0, 2, 1).copy()
                x_grad = kernels.multiply(grad, transposed, *x_terms, segments, WEIGHT_DEPTH, TILE)
                x_grad = x_grad.reshape(x.values.shape)
            if addend and addend.segments is None:
                totals = kernels.sum_rows(grad, segments)
                addend_grad = totals.astype(np.float32).reshape(addend.values.shape)
            elif addend:
                addend_grad = grad
            weight_grad = kernels.multiply_transposed(rows, grad, segments, NODE_DEPTH, TILE)
            return x_grad, weight_grad, addend_grad

        result = self._record(inputs, out.reshape(*x.values.shape[:-1], out.shape[1]), backward)
        result.segments = x.segments
        return result

    def _get_leaf(self, tensor: Tensor) -> Variable:
        leaf = super()._get_leaf(tensor)
        leaf.segments = self._input_segments.get(tensor)
        return leaf


def _make_zero_terms(weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((len(weights), weights.shape[axis]), np.float32), np.arange(len(weights) + 1)
