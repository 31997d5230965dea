"""A few replicas that take each step together on a CPU, through the tuned kernels."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from graphward.data.graphs import Graphs, compute_offsets
from graphward.models.graph.batch import GraphBatch
from graphward.models.graph.replicas import ReplicaClassifier
from graphward.models.ops.kernels.adam import update_parameters
from graphward.models.ops.segmented_tape import SegmentedTape
from graphward.models.spec import ModelSpec
from graphward.training.batched.base import get_shape_key
from graphward.training.batched.plan import plan_pass
from graphward.training.optimizers import BETA1, BETA2, EPSILON
from graphward.training.passes import PassResult, TrainingPass

_thread_state = threading.local()


class ReplicaGroup:
    """The state of passes with equal specs, as matrices with one row for each.

    The passes must be in descending order of their step counts, so that the replicas that still
    train are always the first rows.
    """

    def __init__(self, passes: Sequence[TrainingPass]) -> None:
        self._passes, self._spec = passes, cast(ModelSpec, passes[0].config.model)
        plans = self._plans = list(map(plan_pass, passes))
        graphs = [replace(p.graphs, smiles=None) for p in plans]
        self._graphs = Graphs.concatenate(graphs) if len(plans) > 1 else graphs[0]
        self._graph_offsets = compute_offsets(np.array([len(plan.graphs) for plan in plans]))
        self._targets = list(map(np.concatenate, zip(*(p.targets for p in plans), strict=True)))
        self._weights = {n: np.array([p.weights[n] for p in passes]) for n in passes[0].weights}
        zeros = np.zeros_like(passes[0].weights["parameters"])
        initial = {"mean": zeros, "square": zeros, "steps": np.zeros((), np.float32)}
        states = [training_pass.optimizer_state or initial for training_pass in passes]
        self._optimizer_state = {name: np.array([s[name] for s in states]) for name in initial}
        self._learning_rates = np.array([p.config.learning_rate for p in passes], float)
        self._weight_decays = np.array([p.config.weight_decay for p in passes], float)
        self._training_mask = np.array([not p.freezes_norms for p in passes])
        self._loss_totals, self._example_counts = np.zeros((2, len(passes)))
        self._step_index = 0

    @property
    def is_finished(self) -> bool:
        return self._step_index == len(self._plans[0].batches)

    def take_step(self) -> None:
        gradients, parameters = self.compute_gradients()[1], self._weights["parameters"]
        active_passes = list(enumerate(self._passes[: len(gradients)]))
        for row, entry in active_passes:
            if entry.proximal_mu:
                gradients[row] += entry.proximal_mu * (
                    parameters[row] - entry.weights["parameters"]
                )
        state, rates = self._optimizer_state.values(), (self._learning_rates, self._weight_decays)
        update_parameters(parameters, gradients, *state, *rates, BETA1, BETA2, EPSILON)
        for row, entry in active_passes:
            if entry.frozen_mask is not None:
                np.copyto(parameters[row], entry.weights["parameters"], where=entry.frozen_mask)
        self._step_index += 1

    @torch.enable_grad()
    def compute_gradients(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the step's outputs, and a gradient for each replica that has a batch left."""
        step = self._step_index
        plans = [plan for plan in self._plans if step < len(plan.batches)]
        count, sizes = len(plans), np.array([len(plan.batches[step]) for plan in plans])
        indices = np.concatenate([plan.batches[step] for plan in plans])
        indices += np.repeat(self._graph_offsets[:count], sizes)
        segments, training_mask = compute_offsets(sizes), self._training_mask[:count]
        graphs = self._graphs.take(indices)
        batch = GraphBatch.from_graphs(graphs, self._spec, "cpu", segments, training_mask)

        model = _get_thread_model(self._spec)
        model.bind({name: torch.from_numpy(m[:count]) for name, m in self._weights.items()})
        divisors = zip(*(plan.dropout_divisors[step] for plan in plans), strict=True)
        model.dropout_divisors = [torch.from_numpy(np.concatenate(group)) for group in divisors]
        input_segments = {batch.features: batch.feature_segments}
        if edges := batch.blocks[0].edges:
            input_segments[edges.features] = edges.segments
        tape = SegmentedTape(input_segments)
        outputs = tape.to_tensor(model(batch, tape))
        losses = self._compute_losses(outputs, indices, segments)
        gradients = model.compute_gradients(losses, torch.ones_like(losses))
        return outputs.numpy(force=True), gradients.numpy()

    def _compute_losses(self, outputs: Tensor, indices: np.ndarray, segments: np.ndarray) -> Tensor:
        """Return each example's term of its replica's mean loss, and add them to the totals."""
        values, weights, counts = (array[indices] for array in self._targets)
        sizes, starts = np.diff(segments), segments[:-1]
        divisors = np.repeat(np.add.reduceat(counts, starts).clip(1), sizes)
        # In float32, torch rounds an element differently at the end of a vector.
        losses = self._spec.objective.compute_example_losses(
            outputs.double(), torch.from_numpy(values), torch.from_numpy(weights)
        ) / torch.from_numpy(divisors)
        self._loss_totals[: len(sizes)] += np.add.reduceat(losses.numpy(force=True), starts) * sizes
        self._example_counts[: len(sizes)] += sizes
        return losses

    def get_results(self) -> list[PassResult]:
        losses = (self._loss_totals / self._example_counts).tolist()
        finite_flags = np.isfinite(self._optimizer_state["square"].max(axis=1)).tolist()
        return [
            PassResult(
                {name: matrix[row] for name, matrix in self._weights.items()},
                {name: matrix[row, ...] for name, matrix in self._optimizer_state.items()},
                losses[row],
                finite_flags[row],
            )
            for row in range(len(self._passes))
        ]


def _get_thread_model(spec: ModelSpec) -> ReplicaClassifier:
    if getattr(_thread_state, "key", None) != (key := get_shape_key(spec)):
        _thread_state.key, _thread_state.model = key, ReplicaClassifier(spec)
    return _thread_state.model
