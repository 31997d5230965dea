"""The CPU engine: groups of replicas that fit the cache, on the worker threads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from math import ceil
from queue import SimpleQueue

import numpy as np

from graphward.training.batched.base import ReplicaEngine
from graphward.training.batched.segmented_group import ReplicaGroup
from graphward.training.passes import PassResult, TrainingPass

_GROUP_FLOATS = 1_500_000
"""The size of one activation matrix of a group. Larger groups leave the cache, and smaller ones
spend more time in Python."""
_PARAMETERS_PER_FLOAT = 4  # a step retains about four times as many activations as weight copies


class SegmentedEngine(ReplicaEngine):
    """A replica's result is independent of the other replicas and of the worker count."""

    def train(self, passes: Sequence[TrainingPass]) -> list[PassResult]:
        groups = list(_divide_passes(passes, self.workers.thread_count))
        completed: SimpleQueue[tuple[list[int], Future]] = SimpleQueue()

        def submit_step(indices: list[int], group: ReplicaGroup | None) -> None:
            task = partial(_advance_group, group or [passes[index] for index in indices])
            future = self.workers.submit(task)
            future.add_done_callback(lambda _: completed.put((indices, future)))

        # The last groups alternate step by step, so that all threads finish together. Before
        # that, few are in progress, so that a group's weights stay in the cache.
        pending, running_count, results = groups[::-1], 0, dict[int, PassResult]()
        while pending or running_count:
            while pending and (
                running_count <= self.workers.thread_count
                or len(pending) <= self.workers.thread_count
            ):
                submit_step(pending.pop(), None)
                running_count += 1
            indices, future = completed.get()
            if isinstance(outcome := future.result(), ReplicaGroup):
                submit_step(indices, outcome)
            else:
                results.update(zip(indices, outcome, strict=True))
                running_count -= 1
        return [results[index] for index in range(len(passes))]


def _advance_group(source: ReplicaGroup | list[TrainingPass]) -> ReplicaGroup | list[PassResult]:
    """Take one step, and return the results if it was the last."""
    group = source if isinstance(source, ReplicaGroup) else ReplicaGroup(source)
    group.take_step()
    return group.get_results() if group.is_finished else group


def _divide_passes(passes: Sequence[TrainingPass], thread_count: int) -> Iterator[list[int]]:
    """Yield groups of indices, each with one spec and in descending order of step counts."""
    by_identity, by_spec = defaultdict(list), defaultdict(list)
    for index, training_pass in enumerate(passes):  # hashing a spec takes long
        by_identity[id(training_pass.config.model)].append(index)
    for indices in by_identity.values():
        by_spec[passes[indices[0]].config.model].extend(indices)
    for indices in by_spec.values():
        indices.sort(key=lambda index: -_count_steps(passes[index]))
        sizes = np.array([_estimate_step_floats(passes[index]) for index in indices])
        group_count = thread_count * ceil(sizes.sum() / _GROUP_FLOATS / thread_count)
        group_ids = (sizes.cumsum() - sizes / 2) * group_count // sizes.sum()
        for group in np.split(indices, np.flatnonzero(np.diff(group_ids)) + 1):
            yield group.tolist()


def _count_steps(training_pass: TrainingPass) -> int:
    config = training_pass.config
    return config.epochs * ceil(len(training_pass.examples) / config.batch_size)


def _estimate_step_floats(training_pass: TrainingPass) -> float:
    examples, config = training_pass.examples, training_pass.config
    row_count = examples.node_count * min(1, config.batch_size / len(examples))
    parameter_count = len(training_pass.weights["parameters"])
    return row_count * config.model.width + parameter_count / _PARAMETERS_PER_FLOAT
