"""The random choices of a training pass, drawn up front in the order of `train_local`."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from graphward.data.graphs import Graphs
from graphward.models.graph.classifier import draw_dropout_divisors, get_dropout_widths
from graphward.models.spec import ModelSpec
from graphward.models.voting import sample_parts
from graphward.tasks.objectives import LossTargets
from graphward.training.local_training import get_loss_weights, iter_batch_indices
from graphward.training.passes import TrainingPass


@dataclass(frozen=True, eq=False)
class PassPlan:
    graphs: Graphs
    """The pass's examples themselves; for a voting model, the sampled part of each."""
    targets: LossTargets  # For each of `graphs`.
    batches: list[np.ndarray]  # For each step, indices into `graphs`.
    dropout_divisors: list[list[np.ndarray]]
    """For each step, a (graphs, width) matrix for each of `get_dropout_widths`."""


def plan_pass(training_pass: TrainingPass) -> PassPlan:
    graphs, config = cast(Graphs, training_pass.examples), training_pass.config
    spec, rng = cast(ModelSpec, config.model), training_pass.rng
    loss_weights, widths = get_loss_weights(config, graphs.labels), get_dropout_widths(spec)
    batches, divisors, parts = [], [], []
    for indices in iter_batch_indices(len(graphs), config, rng):
        if spec.parts:
            parts.append(sample_parts(graphs.take(indices), spec, rng))
        batches.append(indices)
        divisors.append([draw_dropout_divisors(rng, (len(indices), width)) for width in widths])
    if parts:
        graphs = Graphs.concatenate(parts)
        batches = np.split(np.arange(len(graphs)), np.cumsum([*map(len, parts)])[:-1])
    targets = spec.objective.encode_targets(graphs.labels, loss_weights)
    return PassPlan(graphs, targets, batches, divisors)
