"""The padded ops as Triton kernels, in float32. `reference` defines what they compute."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from triton import cdiv, next_power_of_2

from graphward.models.ops.padded import reference
from graphward.models.ops.padded.index import PaddedNeighbors, PaddedReadout
from graphward.models.ops.padded.kernels import attention, neighbors, norm, readout
from graphward.models.ops.padded.kernels.tiles import launch_tiles
from graphward.models.ops.reference import NORM_MOMENTUM, Activation

_GATHER_ROWS, _NORM_ROWS, _REDUCTION_ROWS = 32, 32, 128
_REDUCTION_STEP = 32
_ATTENTION_TILE_ELEMENTS = 1024
_MIN_SPLIT_ROWS = 128
_MIN_PRODUCT_OUTPUTS = 1 << 23  # a few tiles of 64 x 64 for each of an H100's warp schedulers

relu, divide = reference.relu, reference.divide


def _get_csr(index: PaddedNeighbors) -> tuple[Tensor, Tensor, Tensor]:
    return index.entry_starts, index.degrees, index.deltas


def _compute_weight_gradient(x: Tensor, grad: Tensor) -> Tensor:
    """Return xᵀ @ grad. The sum over rows is split, or a few replicas would not fill the GPU."""
    (replica_count, row_count, input_dim), split_count = x.shape, 1
    max_split_count = _MIN_PRODUCT_OUTPUTS // (replica_count * input_dim * grad.shape[2])
    max_split_count = min(max_split_count, row_count // _MIN_SPLIT_ROWS)
    while 2 * split_count <= max_split_count and row_count % 2 == 0:
        row_count, split_count = row_count // 2, 2 * split_count
    if split_count == 1:
        return x.mT @ grad
    x, grad = (rows.reshape(-1, row_count, rows.shape[2]) for rows in (x, grad))
    return (x.mT @ grad).unflatten(0, (replica_count, split_count)).sum(1)


class _Linear(Function):
    """Also returns its input, so that the product can accumulate the input's other gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, addend: Tensor | None) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, weight)
        ctx.set_materialize_grads(False)
        ctx.is_bias = addend is not None and addend.shape[1] == 1
        return reference.linear(x, weight, addend), x

    @staticmethod
    def backward(ctx: Any, grad: Tensor, x_grad: Tensor | None) -> tuple[Tensor | None, ...]:
        (x, weight), (needs_x, _, needs_addend) = ctx.saved_tensors, ctx.needs_input_grad
        if needs_x:
            x_grad = grad @ weight.mT if x_grad is None else x_grad.baddbmm_(grad, weight.mT)
        addend_grad = grad.sum(1, keepdim=True) if ctx.is_bias else grad
        return x_grad, _compute_weight_gradient(x, grad), addend_grad if needs_addend else None


def linear_with_input(x: Tensor, weight: Tensor, addend: Tensor | None) -> tuple[Tensor, Tensor]:
    return _Linear.apply(x, weight, None if addend is None else reference.to_rows(addend))


def linear(x: Tensor, weight: Tensor, addend: Tensor | None = None) -> Tensor:
    return linear_with_input(x, weight, addend)[0]


class _NeighborSum(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: PaddedNeighbors) -> Tensor:
        ctx.index, out = index, torch.empty_like(x)
        arguments = x, out, *_get_csr(index)
        launch_tiles(
            neighbors.gather_sum, x, _GATHER_ROWS, *arguments, SELF_LOOPS=index.has_self_loops
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _NeighborSum.forward(ctx, grad.contiguous(), ctx.index), None


class _NeighborMax(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: PaddedNeighbors, floor: float) -> Tensor:
        out, argmax = torch.empty_like(x), torch.empty_like(x, dtype=torch.int32)
        launch_tiles(neighbors.gather_max, x, _GATHER_ROWS, x, out, argmax, floor, *_get_csr(index))
        ctx.index = index
        ctx.save_for_backward(argmax)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x_grad = grad.new_empty(grad.shape)
        arguments = grad.contiguous(), *ctx.saved_tensors, x_grad, *_get_csr(ctx.index)
        launch_tiles(neighbors.gather_max_backward, grad, _GATHER_ROWS, *arguments)
        return x_grad, None, None


class _Readout(Function):
    """The maximum of each graph's rows and `floor`, or their sum if `floor` is None."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: PaddedReadout, floor: float | None) -> Tensor:
        out, is_max = x.new_empty(*index.sizes.shape, x.shape[2]), floor is not None
        argmax = torch.empty_like(out, dtype=torch.int32) if is_max else None
        arguments = x, out, argmax, index.nodes.starts, index.sizes, floor, x.shape[1]
        launch_tiles(
            readout.read_out, out, 1, *arguments, STEP=_REDUCTION_STEP, IS_MAX=is_max, num_warps=1
        )
        ctx.index, ctx.shape, ctx.argmax = index, x.shape, argmax
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x_grad, is_max = grad.new_empty(ctx.shape), ctx.argmax is not None
        arguments = grad.contiguous(), ctx.argmax, x_grad, ctx.index.nodes.segments, grad.shape[1]
        launch_tiles(readout.read_out_backward, x_grad, _GATHER_ROWS, *arguments, IS_MAX=is_max)
        return x_grad, None, None


def gather_sum(rows: Tensor, index: PaddedNeighbors | PaddedReadout) -> Tensor:
    if isinstance(index, PaddedReadout):
        return _Readout.apply(rows.contiguous(), index, None)
    return _NeighborSum.apply(rows.contiguous(), index)


def gather_max(rows: Tensor, index: PaddedNeighbors | PaddedReadout, floor: float) -> Tensor:
    function = _Readout if isinstance(index, PaddedReadout) else _NeighborMax
    return function.apply(rows.contiguous(), index, floor)


class _MessageSum(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, edge_rows: Tensor, index: PaddedNeighbors) -> Tensor:
        out = torch.empty_like(x)
        ctx.structure = index.entries.starts, index.entry_slot_count, *_get_csr(index)
        launch_tiles(neighbors.sum_messages, x, _GATHER_ROWS, x, edge_rows, out, *ctx.structure)
        ctx.reverse_deltas = index.reverse_deltas
        ctx.save_for_backward(x, edge_rows)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, edge_rows = ctx.saved_tensors
        gradients = torch.empty_like(x), torch.zeros_like(edge_rows)
        arguments = x, edge_rows, grad.contiguous(), *gradients, ctx.reverse_deltas, *ctx.structure
        launch_tiles(neighbors.sum_messages_backward, x, _GATHER_ROWS, *arguments)
        return *gradients, None


def sum_messages(rows: Tensor, edge_rows: Tensor, index: PaddedNeighbors) -> Tensor:
    return _MessageSum.apply(rows.contiguous(), edge_rows.contiguous(), index)


def _launch_heads(kernel: Any, index: PaddedNeighbors, heads: int, *tensors: Tensor) -> None:
    row_count, width = index.degrees.numel(), tensors[0].shape[2] - 2 * heads
    columns = next_power_of_2(width // heads)
    rows = max(1, _ATTENTION_TILE_ELEMENTS // max(columns, 8))
    kernel[(cdiv(row_count, rows) * heads,)](
        *tensors, *_get_csr(index), row_count, HEADS=heads, WIDTH=width, ROWS=rows, COLUMNS=columns
    )


class _Attention(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: PaddedNeighbors, heads: int) -> Tensor:
        out, log_totals = (x.new_empty(*x.shape[:2], n) for n in (x.shape[2] - 2 * heads, heads))
        _launch_heads(attention.attend, index, heads, x, out, log_totals)
        ctx.index, ctx.heads = index, heads
        ctx.save_for_backward(x, out, log_totals)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        saved_tensors = ctx.saved_tensors
        x_grad = torch.empty_like(saved_tensors[0])
        tensors = *saved_tensors, grad.contiguous(), x_grad
        _launch_heads(attention.attend_backward, ctx.index, ctx.heads, *tensors)
        return x_grad, None, None


def attend(rows: Tensor, index: PaddedNeighbors, heads: int) -> Tensor:
    return _Attention.apply(rows.contiguous(), index, heads)


def _allocate_partials(x: Tensor) -> Tensor:
    return x.new_empty(len(x), cdiv(x.shape[1], _REDUCTION_ROWS), 2, x.shape[2])


class _Normalization(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor | None, *inputs: Any) -> Tensor:
        weight, bias, moments, ctx.counts, ctx.training, ctx.activation = inputs
        out = torch.empty_like(x)
        arguments = residual, out, x, moments, weight, bias, weight.stride(0), ctx.counts
        launch_tiles(norm.normalize, x, _NORM_ROWS, *arguments, ACTIVATION=ctx.activation)
        ctx.save_for_backward(x, moments, weight, bias)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, moments, weight, bias), grad = ctx.saved_tensors, grad.contiguous()
        inputs = x, moments, weight, bias, weight.stride(0), ctx.counts
        partials, x_grad = _allocate_partials(x), torch.empty_like(x)
        options = {"ACTIVATION": ctx.activation}
        launch_tiles(
            norm.compute_tile_gradients, x, _REDUCTION_ROWS, grad, partials, *inputs, **options
        )
        affine_grads = partials.sum(1)
        arguments = grad, affine_grads, x_grad, ctx.training, *inputs
        launch_tiles(norm.normalize_backward, x, _NORM_ROWS, *arguments, **options)
        residual_grad = grad if ctx.needs_input_grad[1] else None
        return x_grad, residual_grad, *affine_grads.unbind(1), None, None, None, None


def normalize(
    x: Tensor,
    counts: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    training: Tensor | bool,
    activation: Activation,
    momentum: float = NORM_MOMENTUM,
) -> Tensor:
    """`weight` and `bias` must have the same replica stride, and so must the running statistics."""
    x, moments = x.contiguous(), x.new_empty(len(x), 2, x.shape[2])
    training_mask, partials = None, _allocate_partials(x)
    if isinstance(training, Tensor):
        training_mask, inputs = training, (x, partials, counts)
        launch_tiles(norm.compute_tile_moments, x, _REDUCTION_ROWS, *inputs, ACTIVATION=activation)
    statistics = running_mean, running_var, running_mean.stride(0), float(momentum)
    arguments = partials, moments, counts, training_mask, *statistics, partials.shape[1]
    launch_tiles(
        norm.merge_moments, x[:, :1], 1, *arguments, TILE_ROWS=_REDUCTION_ROWS, STEP=_REDUCTION_STEP
    )
    residual = None if residual is None else residual.contiguous()
    options = counts, training_mask, activation
    return _Normalization.apply(x, residual, weight, bias, moments, *options)
