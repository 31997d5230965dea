"""Training a group of replicas in static device buffers, without synchronizing between steps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphward.training.batched.padded.adam import AdamRows, take_step
from graphward.training.batched.padded.batch import SlotCounts, round_up
from graphward.training.batched.padded.cuda_graphs import CudaGraphCache
from graphward.training.batched.padded.model import PaddedModel
from graphward.training.batched.padded.schedule import REPLICA_BITS, iter_step_inputs
from graphward.training.batched.padded.transfer import stage_array, start_download
from graphward.training.batched.plan import PassPlan
from graphward.training.passes import PassResult, TrainingPass

_STATE_NAMES = ("mean", "square", "steps")
_SETTING_NAMES = ("learning_rate", "weight_decay", "proximal_mu", "updates_norms")


class PaddedTrainer:
    def __init__(self, model: PaddedModel) -> None:
        self._model, self._cuda_graphs = model, CudaGraphCache(model.device)
        self._buffers: dict[str, Tensor] = {}
        self._capacity, self._store_version = 0, model.store.version

    def start_passes(
        self,
        passes: Sequence[TrainingPass],
        plans: Sequence[PassPlan],
        tables: Sequence[np.ndarray],
    ) -> Callable[[], list[PassResult]]:
        """Enqueue `passes`, which are sorted by descending step count, on the current stream.

        Returns:
            A function that gives their results, once the stream has been synchronized.
        """
        model = self._model
        self._reserve_buffers(round_up(len(passes), REPLICA_BITS))
        self._load_passes(passes)
        for arrays in iter_step_inputs(plans, tables):
            slot_counts = model.count_slots(arrays[1])
            step = partial(self._take_step, slot_counts)
            if model.backend.uses_cuda_graphs:
                inputs = [stage_array(array, model.device, model.dtype) for array in arrays]
                self._cuda_graphs.run(slot_counts, step, inputs)
            else:
                step(*map(model.upload, arrays))
        return self._start_results(len(passes))

    def _reserve_buffers(self, replica_count: int) -> None:
        model = self._model
        if replica_count > self._capacity or model.store.version != self._store_version:
            self._cuda_graphs.clear()
            self._store_version = model.store.version
        if replica_count <= self._capacity:
            return
        zeros = partial(torch.zeros, dtype=model.dtype, device=model.device)
        widths = model.sizes | dict.fromkeys(AdamRows._fields[:4], model.sizes["parameters"])
        self._buffers = {name: zeros(replica_count, width) for name, width in widths.items()}
        self._buffers["frozen_mask"] = zeros(self._buffers["mean"].shape, dtype=torch.bool)
        self._buffers |= {name: zeros(replica_count) for name in ("steps", *_SETTING_NAMES)}
        for name in ("loss_sum", "graph_count"):
            self._buffers[name] = zeros(replica_count, dtype=torch.float64)
        self._capacity = replica_count

    def _get_rows(self, replica_count: int) -> dict[str, Tensor]:
        return {name: buffer[:replica_count] for name, buffer in self._buffers.items()}

    def _load_passes(self, passes: Sequence[TrainingPass]) -> None:
        model, rows = self._model, self._get_rows(len(passes))
        values = model.upload_weights([entry.weights for entry in passes])
        values["initial_parameters"] = values["parameters"]
        settings = [
            (p.config.learning_rate, p.config.weight_decay, p.proximal_mu, not p.freezes_norms)
            for p in passes
        ]
        values |= dict(zip(_SETTING_NAMES, model.upload(np.array(settings).T), strict=True))
        for name, value in values.items():
            rows[name].copy_(value)
        for name in ("frozen_mask", "loss_sum", "graph_count"):
            rows[name].zero_()
        for index, entry in enumerate(passes):
            if entry.frozen_mask is not None:
                rows["frozen_mask"][index] = model.upload(entry.frozen_mask)
        for name in _STATE_NAMES:
            zeros = torch.zeros_like(rows[name][0])
            states = [p.optimizer_state[name] if p.optimizer_state else zeros for p in passes]
            tensors = [x if isinstance(x, Tensor) else model.upload(np.asarray(x)) for x in states]
            torch.stack(tensors, out=rows[name])

    @torch.enable_grad()
    def _take_step(
        self,
        slot_counts: SlotCounts,
        graph_counts: Tensor,
        tables: Tensor,
        values: Tensor,
        weights: Tensor,
        label_counts: Tensor,
        *dropout_divisors: Tensor,
    ) -> None:
        model, rows = self._model, self._get_rows(len(graph_counts))
        model.module.dropout_divisors = dropout_divisors
        outputs = model.compute_outputs(rows, tables, slot_counts, rows["updates_norms"] != 0)
        losses = model.spec.objective.compute_example_losses(outputs, values, weights).sum(1)
        losses = losses / label_counts.sum(1).clamp(min=1)
        gradients = model.module.compute_gradients(losses, torch.ones_like(losses))
        active_mask = graph_counts > 0
        adam_rows = AdamRows(*(rows[name] for name in AdamRows._fields))
        take_step(adam_rows, gradients, active_mask, model.backend.update_rows)
        rows["loss_sum"] += losses.detach().where(active_mask, 0) * graph_counts
        rows["graph_count"] += graph_counts

    def _start_results(self, replica_count: int) -> Callable[[], list[PassResult]]:
        sizes, rows = self._model.sizes, self._get_rows(replica_count)
        losses = rows["loss_sum"] / rows["graph_count"].clamp(min=1)
        scalars = torch.stack([losses, rows["square"].amax(1).isfinite()], 1).to(self._model.dtype)
        matrix = start_download(torch.cat([*(rows[name] for name in sizes), scalars], dim=1))
        # Separate copies, so that a client that stays idle does not keep its group's memory.
        states: Any = [torch._foreach_mul(rows[name].unbind(), 1) for name in _STATE_NAMES]

        def get_results() -> list[PassResult]:
            *vectors, scalars = np.split(matrix, np.cumsum([*sizes.values()]), axis=1)
            return [
                PassResult(
                    {name: vector[index] for name, vector in zip(sizes, vectors, strict=True)},
                    {name: state[index] for name, state in zip(_STATE_NAMES, states, strict=True)},
                    loss,
                    bool(is_state_finite),
                )
                for index, (loss, is_state_finite) in enumerate(scalars.tolist())
            ]

        return get_results
