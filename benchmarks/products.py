"""Measure GFLOP/s on one core for a layer's three matrix products at varying node counts."""

import random
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

import torch
from threadpoolctl import threadpool_info, threadpool_limits
from torch import Tensor

from graphward.core.executor import prepare_thread
from graphward.models.ops import numba_numpy as array_ops


def run_kernel(x: Tensor, weight: Tensor, grad: Tensor) -> None:
    rows, matrix, output_grad = x.numpy(), weight.numpy(), grad.numpy()
    array_ops.multiply(rows, matrix, None)
    array_ops.compute_linear_gradients(rows, matrix, (), output_grad, None, (True, True, False))


def run_torch(x: Any, weight: Any, grad: Any) -> object:
    return x @ weight, grad @ weight.T, x.T @ grad


def run_numpy(x: Tensor, weight: Tensor, grad: Tensor) -> object:
    return run_torch(x.numpy(), weight.numpy(), grad.numpy())


def run_onednn(x: Tensor, weight: Tensor, grad: Tensor) -> object:
    pairs = (x, weight.T), (grad, weight), (x.T, grad.T)
    return [torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "") for a, b in pairs]


def main() -> None:
    prepare_thread()
    threadpool_limits(1)
    print("OpenBLAS kernels:", {pool.get("architecture") for pool in threadpool_info()} - {None})
    backends: list[Callable[..., object]] = [run_kernel, run_numpy, run_torch, run_onednn]
    for width in (90, 146):
        rates: dict[str, list[float]] = {backend.__name__: [] for backend in backends}
        for node_count in range(3600, 4000, 4):
            x, grad = torch.randn(2, node_count, width)
            weight = torch.randn(width, width)
            random.shuffle(backends)  # the CPU cache's state depends on the order
            for backend in backends:
                start_time = perf_counter()
                backend(x, weight, grad)
                rates[backend.__name__].append(
                    6e-9 * node_count * width**2 / (perf_counter() - start_time)
                )
        print(f"width {width}:", {name: round(median(values)) for name, values in rates.items()})


if __name__ == "__main__":
    main()
