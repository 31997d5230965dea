"""The `ReplicaEngine` of GPUs. It runs on a CPU too, slowly, which is how tests check it."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from graphward.core.errors import GraphwardError
from graphward.core.executor import WorkerPool
from graphward.data.graphs import Graphs
from graphward.models.spec import ModelSpec
from graphward.training.batched.base import LogitsRequest, ReplicaEngine, get_shape_key
from graphward.training.batched.padded.backends import REFERENCE_BACKEND, Backend
from graphward.training.batched.padded.model import PaddedModel
from graphward.training.batched.padded.scoring import MAX_REPLICAS, start_logits
from graphward.training.batched.padded.self_check import select_backend
from graphward.training.batched.padded.store import ENTRY_COUNT, NODE_COUNT
from graphward.training.batched.padded.trainer import PaddedTrainer
from graphward.training.batched.plan import PassPlan, plan_pass
from graphward.training.passes import PassResult, TrainingPass

_MAX_GROUP_BYTES = 16 << 30  # a larger group is no faster
_FREE_MEMORY_DIVISOR = 4  # eager steps and CUDA graphs have separate pools, and both fragment
_MIN_SPLIT_ROWS = 32768  # below this, a step takes about as long whatever its padding
_MAX_CACHED_SHAPES = 4


class PaddedEngine(ReplicaEngine):
    """Data and optimizer state stay on the device, and a call synchronizes once, at its end.

    Args:
        device: A torch device.
        workers: Unused; one thread of the engine's enqueues all work.
        backend: By default, a GPU uses Triton for each model shape that passes `select_backend`.
        dtype: The Triton kernels require float32.
        memory_bytes: Replicas are split into groups that take about this much device memory.
    """

    computes_logits = True

    def __init__(
        self,
        device: str,
        workers: WorkerPool,
        backend: Backend | None = None,
        dtype: torch.dtype = torch.float32,
        memory_bytes: int | None = None,
    ) -> None:
        super().__init__(device, workers)
        self._device, self._dtype = torch.device(device), dtype
        self._backend = backend or (None if self._device.type == "cuda" else REFERENCE_BACKEND)
        self._stream, self._memory_bytes = None, memory_bytes or _MAX_GROUP_BYTES
        if self._device.type == "cuda":
            self._stream = torch.cuda.Stream(self._device)
            free_bytes = torch.cuda.mem_get_info(self._stream.device)[0]
            self._memory_bytes = min(self._memory_bytes, free_bytes // _FREE_MEMORY_DIVISOR)
        # cuBLAS creates a handle and a workspace for each thread, and cannot within a capture.
        self._launcher = ThreadPoolExecutor(1, "gpu")
        self._shapes: dict[Hashable, tuple[PaddedModel, PaddedTrainer]] = {}

    def train(self, passes: Sequence[TrainingPass]) -> list[PassResult]:
        return self._execute(partial(self._start_passes, passes)) if passes else []

    def compute_logits(self, requests: Sequence[LogitsRequest]) -> list[list[np.ndarray]]:
        samples = ((r.spec, graphs) for r in requests for graphs in r.graph_sets if len(graphs))
        if (sample := next(samples, None)) is None:
            return [
                [np.empty((0, r.spec.objective.output_dim), np.float32) for _ in r.graph_sets]
                for r in requests
            ]
        return self._execute(
            lambda: start_logits(self._get_shape(*sample)[0], requests, self._memory_bytes)
        )

    def _execute[Result](self, start_work: Callable[[], Callable[[], Result]]) -> Result:
        """Call `start_work`, wait for the work that it enqueues, and call what it returned."""
        if (stream := self._stream) is None:
            return start_work()()

        def run_on_stream() -> Result:
            with torch.cuda.stream(stream), torch.autograd.set_multithreading_enabled(False):
                get_result = start_work()
            stream.synchronize()
            return get_result()

        try:
            return self._launcher.submit(run_on_stream).result()
        except torch.OutOfMemoryError as error:
            raise GraphwardError(
                f"{self.device} ran out of memory. Lower --batch-size or --width, or free the GPU."
            ) from error

    def _start_passes(self, passes: Sequence[TrainingPass]) -> Callable[[], list[PassResult]]:
        plans, pending = list(map(plan_pass, passes)), []
        specs = [cast(ModelSpec, entry.config.model) for entry in passes]
        model, trainer = self._get_shape(specs[0], cast(Graphs, passes[0].examples))
        tables = model.store.locate([(p.graphs, s) for p, s in zip(plans, specs, strict=True)])
        for group in self._group_passes(model, plans, tables):
            group.sort(key=lambda index: -len(plans[index].batches))
            inputs: Any = ([items[index] for index in group] for items in (passes, plans, tables))
            pending.append((group, trainer.start_passes(*inputs)))

        def get_results() -> list[PassResult]:
            results = {i: r for group, get in pending for i, r in zip(group, get(), strict=True)}
            return [results[index] for index in range(len(passes))]

        return get_results

    def _get_shape(self, spec: ModelSpec, sample: Graphs) -> tuple[PaddedModel, PaddedTrainer]:
        key = get_shape_key(spec)
        if (shape := self._shapes.pop(key, None)) is None:
            if len(self._shapes) == _MAX_CACHED_SHAPES:
                del self._shapes[next(iter(self._shapes))]  # the least recently used
            create_engine = partial(PaddedEngine, self.device, self.workers)
            backend = self._backend or select_backend(create_engine, spec, sample)
            model = PaddedModel(spec, backend, self._device, self._dtype)
            shape = model, PaddedTrainer(model)
        self._shapes[key] = shape
        return shape

    def _group_passes(
        self, model: PaddedModel, plans: Sequence[PassPlan], tables: Sequence[np.ndarray]
    ) -> list[list[int]]:
        """Group passes with similar batch sizes, within the memory budget."""
        estimates = [_estimate_batch_rows(*pair) for pair in zip(plans, tables, strict=True)]
        groups: list[list[int]] = []
        max_size = slot_count = 0
        for index in sorted(range(len(plans)), key=estimates.__getitem__, reverse=True):
            node_count, entry_count = estimates[index]
            size = len(groups[-1]) if groups else 0
            is_wasteful = 2 * node_count < slot_count and size * slot_count > _MIN_SPLIT_ROWS
            if size == max_size or is_wasteful:
                replica_bytes = model.estimate_replica_bytes(node_count, entry_count, True)
                max_size = min(max(1, self._memory_bytes // replica_bytes), MAX_REPLICAS)
                slot_count = node_count
                groups.append([])
            groups[-1].append(index)
        return groups


def _estimate_batch_rows(plan: PassPlan, table: np.ndarray) -> tuple[int, int]:
    """Return the nodes and entries of a full batch with the largest graph.

    This does not depend on the shuffle, so the groups and their shapes repeat in every round.
    """
    if not len(table):
        return 0, 0
    fraction = len(plan.batches[0]) / len(table)
    columns = table[:, NODE_COUNT], table[:, ENTRY_COUNT]
    node_count, entry_count = (int(fraction * x.sum() + (1 - fraction) * x.max()) for x in columns)
    return node_count, entry_count
