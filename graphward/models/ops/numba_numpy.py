"""The `reference` ops on float32 arrays, computed by the compiled kernels.

Each returns its output and a function from the output's gradient to the gradients of its leading
arguments. `numba_autograd` registers each op with autograd, and `tape` a whole forward pass.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy import ndarray

from graphward.models.ops.csr import CsrIndex, MessageIndex
from graphward.models.ops.kernels import attention, gather, messages, norm, product
from graphward.models.ops.kernels.vectors import lanes
from graphward.models.ops.reference import ATTENTION_SLOPE, NORM_EPSILON, NORM_MOMENTUM, Activation

type Gradients = Sequence[ndarray | None]
type OpResult = tuple[ndarray, Callable[[ndarray], Gradients]]

_ACTIVATIONS = {"relu": norm.RELU, "elu": norm.ELU, "relu-first": norm.RELU_FIRST}
WEIGHT_DEPTH = 256
NODE_DEPTH = 96  # when summing over nodes, this many rows of each side stay in cache


def to_numpy(tensor: torch.Tensor) -> ndarray:
    return np.ascontiguousarray(tensor.numpy(force=True))


def multiply(
    left: ndarray, right: ndarray, addend: ndarray | None, depth: int = WEIGHT_DEPTH
) -> ndarray:
    """Return addend + left @ right."""
    out = np.empty((len(left), right.shape[1]), np.float32)
    addend = np.zeros(right.shape[1], np.float32) if addend is None else addend
    addend = addend[None] if addend.ndim == 1 else addend
    if left.shape[1] != len(right) or addend.shape not in (out.shape, (1, out.shape[1])):
        raise ValueError(f"Cannot compute {addend.shape} + {left.shape} @ {right.shape}.")
    product.multiply(left, right, addend, out, depth, product.TILE)
    return out


def compute_linear_gradients(
    x: ndarray,
    weight: ndarray,
    addend_shape: tuple[int, ...],
    grad: ndarray,
    x_grad: ndarray | None,
    needs_grad: Sequence[int],
) -> Gradients:
    addend_grad = grad if needs_grad[2] else None
    if needs_grad[2] and addend_shape != grad.shape:
        addend_grad = torch.from_numpy(grad).sum(0).numpy().reshape(addend_shape)
    return (
        multiply(grad, weight.T.copy(), x_grad) if needs_grad[0] else None,
        multiply(x.T, grad, None, NODE_DEPTH) if needs_grad[1] else None,
        addend_grad,
    )


def multiply_members(rows: ndarray, weight: ndarray) -> OpResult:
    def backward(grad: ndarray) -> Gradients:
        grads = product.multiply_members_backward(rows, weight.T.copy(), grad, lanes(len(weight)))
        return grads[0], grads[1].T.copy()

    return product.multiply_members(rows, weight, lanes(weight.size // rows.shape[1])), backward


def relu(x: ndarray) -> OpResult:
    return np.maximum(x, 0), lambda grad: (np.where(x <= 0, 0, grad),)


def divide(x: ndarray, counts: ndarray) -> OpResult:
    divisors = counts.astype(np.float32)
    return x / divisors, lambda grad: (grad / divisors,)


def gather_sum(rows: ndarray, index: CsrIndex, weights: ndarray | None = None) -> OpResult:
    csr, row_count, width = (index.indptr, index.indices, weights), len(rows), lanes(rows.shape[1])

    def backward(grad: ndarray) -> Gradients:
        if index.symmetric and weights is None:
            return (gather.gather_sum(*csr, grad, width),)
        return (gather.scatter_sum(*csr, grad, row_count, width),)

    return gather.gather_sum(*csr, rows, width), backward


def gather_max(rows: ndarray, index: CsrIndex, floor: float) -> OpResult:
    csr, width = (index.indptr, index.indices), lanes(rows.shape[1])
    out = gather.gather_max(*csr, rows, floor, width)
    return out, lambda grad: (gather.gather_max_backward(*csr, rows, out, grad, floor, width),)


def sum_messages(rows: ndarray, edge_rows: ndarray, index: MessageIndex) -> OpResult:
    neighbors, width = index.neighbors, lanes(rows.shape[1])
    arrays = neighbors.indptr, neighbors.indices, index.edge_ids, index.self_rows, rows, edge_rows
    out = messages.sum_messages(*arrays, width)
    return out, lambda grad: messages.sum_messages_backward(*arrays, grad, width)


def attend(rows: ndarray, index: CsrIndex, heads: int) -> OpResult:
    csr, shape = (index.indptr, index.indices), (lanes(rows.shape[1] - 2 * heads), lanes(heads))
    weights = attention.compute_weights(*csr, rows, ATTENTION_SLOPE, lanes(heads))
    out = attention.attend(*csr, rows, weights, *shape)
    return out, lambda grad: (
        attention.attend_backward(*csr, rows, weights, out, grad, ATTENTION_SLOPE, *shape),
    )


def normalize(
    x: ndarray,
    counts: ndarray,
    residual: ndarray | None,
    weight: ndarray,
    bias: ndarray,
    mean: ndarray,
    variance: ndarray,
    training: bool | ndarray,
    activation: Activation,
    momentum: float = NORM_MOMENTUM,
    segments: ndarray | None = None,
) -> OpResult:
    """With `segments`, the four vectors and `training` have a leading replica axis."""
    shape = lanes(_ACTIVATIONS[activation]), lanes(x.shape[1])
    segments = np.array([0, len(x)]) if segments is None else segments
    replicas = np.full(len(segments) - 1, training), segments
    state = [vector.reshape(-1, x.shape[1]) for vector in (weight, bias, mean, variance)]
    arrays = x, counts, x[:0] if residual is None else residual, *state
    out, tables = norm.normalize(*arrays, *replicas, momentum, NORM_EPSILON, *shape)

    def backward(grad: ndarray) -> Gradients:
        x_grad, *affine_grads = norm.normalize_backward(x, counts, tables, grad, *replicas, *shape)
        return x_grad, None, grad, *(matrix.reshape(weight.shape) for matrix in affine_grads)

    return out, backward
