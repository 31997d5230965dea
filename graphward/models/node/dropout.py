"""Dropout that draws one byte per value from a NumPy generator, on any device."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor

from graphward.models.ops.kernels.vectors import kernel
from graphward.models.ops.numba_autograd import NumpyOp

DEFAULT_DROPOUT_RATE = 0.5


@kernel
def eliminate_zeros(indptr: ndarray, indices: ndarray, values: ndarray) -> tuple[ndarray, ...]:
    """Return the arrays of a CSR matrix without its stored zeros."""
    new_indptr, count = np.zeros_like(indptr), np.uint64(0)
    new_indices, new_values = np.empty_like(indices), np.empty_like(values)
    for row in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            new_indices[count], new_values[count] = indices[entry], values[entry]
            count += np.uint64(values[entry] != 0)  # branchless, because dropout is unpredictable
        new_indptr[row + 1] = count
    return new_indptr, new_indices[:count], new_values[:count]


@kernel
def _mask_values(values: ndarray, random_bytes: ndarray, threshold: int, scale: float) -> ndarray:
    out, factor = np.empty_like(values), np.float32(scale)
    for index in range(len(values)):
        out[index] = values[index] * (factor if random_bytes[index] >= threshold else np.float32(0))
    return out


def apply_dropout(values: Tensor, random_bytes: ndarray, threshold: int, scale: float) -> Tensor:
    """Zero the float32 `values` whose byte is below `threshold`, and scale the others."""

    def mask(array: ndarray) -> ndarray:
        return _mask_values(array.ravel(), random_bytes, threshold, scale).reshape(array.shape)

    return NumpyOp.apply(lambda array: (mask(array), lambda grad: [mask(grad)]), values)


@dataclass(frozen=True)
class Dropout:
    """Drops input features and hidden states at `rate`, rounded to a multiple of 1/256."""

    rate: float = DEFAULT_DROPOUT_RATE

    def __call__(self, values: Tensor, rng: Generator | None) -> Tensor:
        threshold = min(255, round(256 * self.rate))
        if rng is None or not threshold:
            return values
        random_bytes, scale = self._draw_mask(rng, values.numel(), threshold)
        if values.is_cpu and values.dtype == torch.float32:
            return apply_dropout(values, random_bytes, threshold, scale)
        factors = (random_bytes >= threshold) * np.float32(scale)
        return values * torch.from_numpy(factors).view(values.shape).to(values.device)

    def _draw_mask(self, rng: Generator, count: int, threshold: int) -> tuple[ndarray, float]:
        """Return `count` random bytes, and the scale of the values that are kept."""
        random_bytes = rng.bit_generator.random_raw(count // 8 + 1).view(np.uint8)[:count]
        return random_bytes, 256 / (256 - threshold)


class HiddenDropout(Dropout):
    """Drops hidden states only. Seeded results depend on its different `_draw_mask`."""

    def __call__(self, values: Tensor, rng: Generator | None) -> Tensor:
        return values if values.ndim == 1 else super().__call__(values, rng)  # features are 1-D

    def _draw_mask(self, rng: Generator, count: int, threshold: int) -> tuple[ndarray, float]:
        return rng.integers(0, 256, count, np.uint8), 1 / (1 - self.rate)
