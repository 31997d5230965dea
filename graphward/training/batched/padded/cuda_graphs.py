"""Replaying a step as one CUDA graph, instead of launching its few hundred kernels from Python."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

import torch
from torch import Tensor

_MAX_GRAPH_COUNT = 512


class CudaGraphCache:
    """CUDA graphs by shape. They share one memory pool, so a step must have no outputs.

    A shape runs eagerly the first time, which compiles and loads its kernels, and spares a rare
    shape the cost of a capture. Every call must come from one thread.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seen_keys: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def clear(self) -> None:
        """Call this when a tensor that the steps use, other than their inputs, is reallocated."""
        if self._graphs:
            torch.cuda.current_stream().synchronize()
        self._graphs.clear()

    def run(self, key: Hashable, step: Callable[..., None], inputs: Sequence[Tensor]) -> None:
        """Call `step` with device copies of `inputs`. With their shapes, `key` must identify it."""
        key = key, *(tensor.shape for tensor in inputs)
        if key in self._graphs:
            graph, buffers = self._graphs[key]
            for buffer, tensor in zip(buffers, inputs, strict=True):
                buffer.copy_(tensor, non_blocking=True)
            return graph.replay()
        buffers = [tensor.to(self._device, non_blocking=True) for tensor in inputs]
        if key not in self._seen_keys:
            self._seen_keys.add(key)
            return step(*buffers)
        if len(self._graphs) == _MAX_GRAPH_COUNT:
            self.clear()
        graph = self._capture_graph(step, buffers)
        self._graphs[key] = graph, buffers
        return graph.replay()

    def _capture_graph(
        self, step: Callable[..., None], buffers: Sequence[Tensor]
    ) -> torch.cuda.CUDAGraph:
        """Unlike `torch.cuda.graph`, neither synchronize nor empty the allocator's caches."""
        graph = torch.cuda.CUDAGraph()
        pool = next((other.pool() for other, _ in self._graphs.values()), None)
        # On the stream of the transfers, another thread that frees a pinned array would record its
        # event into the capture.
        with torch.cuda.stream(self._capture_stream):
            torch.cuda.current_blas_handle()  # allocates the stream's workspace outside the pool
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                step(*buffers)
            finally:
                graph.capture_end()
        return graph

    @cached_property
    def _capture_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self._device)
