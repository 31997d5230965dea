"""`adam.update_rows` as one Triton kernel."""

import triton
import triton.language as tl
from torch import Tensor

from graphward.models.ops.padded.kernels.tiles import kernel
from graphward.training.batched.padded.adam import AdamRows
from graphward.training.optimizers import BETA1, BETA2, EPSILON

_BLOCK = 1024


@kernel
def _update_block(
    parameters, means, squares, initial_parameters, frozen_mask, weight_decays, proximal_mus,
    gradients, active_mask, step_sizes, scales, parameter_count: int,
    BLOCK: tl.constexpr, BETA1: tl.constexpr, BETA2: tl.constexpr, EPSILON: tl.constexpr,
):  # fmt: skip
    replica, columns = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cells = replica.to(tl.int64) * parameter_count + columns
    mask = columns < tl.where(tl.load(active_mask + replica) != 0, parameter_count, 0)
    parameter = tl.load(parameters + cells, mask, other=0.0)
    proximal_mu = tl.load(proximal_mus + replica)
    initial = tl.load(initial_parameters + cells, mask, other=0.0)
    gradient = tl.load(gradients + cells, mask, other=0.0) + proximal_mu * (parameter - initial)
    gradient += tl.load(weight_decays + replica) * parameter
    mean = tl.load(means + cells, mask, other=0.0)
    mean += (1 - BETA1) * (gradient - mean)
    square = BETA2 * tl.load(squares + cells, mask, other=0.0) + (1 - BETA2) * gradient * gradient
    divisor = tl.sqrt_rn(square) * tl.load(scales + replica) + EPSILON
    parameter -= tl.load(step_sizes + replica) * mean / divisor
    tl.store(means + cells, mean, mask)
    tl.store(squares + cells, square, mask)
    tl.store(parameters + cells, parameter, mask & (tl.load(frozen_mask + cells, mask) == 0))


def update_rows(
    rows: AdamRows, gradients: Tensor, active_mask: Tensor, step_sizes: Tensor, scales: Tensor
) -> None:
    replica_count, parameter_count = gradients.shape
    state = *rows[:5], rows.weight_decay, rows.proximal_mu
    step = gradients, active_mask, step_sizes, scales
    _update_block[triton.cdiv(parameter_count, _BLOCK), replica_count](
        *state, *step, parameter_count, _BLOCK, BETA1, BETA2, EPSILON
    )
