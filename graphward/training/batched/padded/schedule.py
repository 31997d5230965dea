"""The inputs of each training step of a group of replicas, prepared on the host."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphward.training.batched.padded.batch import round_up
from graphward.training.batched.plan import PassPlan

REPLICA_BITS = 5
"""Replica counts are rounded to this many significant bits, which pads them by 6% at most."""


def iter_step_inputs(
    plans: Sequence[PassPlan], tables: Sequence[np.ndarray]
) -> Iterator[list[np.ndarray]]:
    """Yield the graph counts, store tables, `LossTargets` and dropout divisors of each step.

    `plans` must be sorted by descending step count. A step then covers only a prefix of the
    replicas, in which one that has finished has no graphs.
    """
    first_rows = np.cumsum([1, *map(len, tables)])  # row 0 is padding
    columns = [
        np.concatenate([np.zeros_like(arrays[0], shape=(1, *arrays[0].shape[1:])), *arrays])
        for arrays in (tables, *zip(*(plan.targets for plan in plans), strict=True))
    ]
    active_plans = list(plans)
    for step in range(len(plans[0].batches)):
        while len(active_plans[-1].batches) <= step:
            active_plans.pop()
        batches = [plan.batches[step] for plan in active_plans]
        counts = np.zeros(round_up(len(batches), REPLICA_BITS), np.int64)
        counts[: len(batches)] = sizes = [*map(len, batches)]
        graph_mask = np.arange(round_up(max(sizes), 1, 8)) < counts[:, None]
        rows = np.zeros(graph_mask.shape, np.int64)
        rows[graph_mask] = np.concatenate(batches) + np.repeat(first_rows[: len(sizes)], sizes)
        inputs = [counts, *(column.take(rows, axis=0) for column in columns)]
        for divisors in zip(*(plan.dropout_divisors[step] for plan in active_plans), strict=True):
            inputs.append(np.ones((*rows.shape, divisors[0].shape[1]), np.float32))
            inputs[-1][graph_mask] = np.concatenate(divisors)
        yield inputs
