"""Gathers the work of concurrent federations into one batch for each model shape."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Condition
from typing import Any, cast

import numpy as np

from graphward.models.spec import ModelSpec
from graphward.training.batched.base import LogitsRequest, ReplicaEngine, get_shape_key
from graphward.training.passes import PassResult, TrainingPass


@dataclass(frozen=True, eq=False)
class _Job:
    execute: Callable[[Sequence[Any]], list[Any]]
    shape_key: Hashable
    items: Sequence[Any]
    future: Future[list[Any]] = field(default_factory=Future)


class BatchScheduler:
    """Runs the queued jobs once every participant waits for one, on the last thread to arrive."""

    def __init__(self, engine: ReplicaEngine) -> None:
        self.engine, self._condition = engine, Condition()
        self._participants: set[object] = set()
        self._queued_jobs: list[_Job] = []
        self._awaited_jobs: set[_Job] = set()
        self._is_executing = False

    @property
    def participant_count(self) -> int:
        return len(self._participants)

    def add_participant(self) -> Callable[[], None]:
        """Make batches wait for one more thread, until the returned function is called."""
        token = object()
        with self._condition:
            self._participants.add(token)

        def remove_participant() -> None:
            with self._condition:
                self._participants.discard(token)
                self._condition.notify()

        return remove_participant

    def train(self, passes: Sequence[TrainingPass]) -> list[PassResult]:
        """Execute `passes`, which have one spec, with those of the other participants."""
        spec = cast(ModelSpec, passes[0].config.model)
        return self._wait_for_job(self._queue_job(self.engine.train, spec, passes))

    def start_logits(self, request: LogitsRequest) -> Callable[[], list[np.ndarray]]:
        """Queue `request` for the next batch, and return a function that waits for its result."""
        job = self._queue_job(self.engine.compute_logits, request.spec, [request])
        return lambda: self._wait_for_job(job)[0]

    def _queue_job(self, execute: Any, spec: ModelSpec, items: Sequence[Any]) -> _Job:
        job = _Job(execute, get_shape_key(spec), items)
        with self._condition:
            self._queued_jobs.append(job)
        return job

    def _wait_for_job(self, job: _Job) -> list[Any]:
        with self._condition:
            if not job.future.done():
                self._awaited_jobs.add(job)
            while not job.future.done():
                if self._is_executing or len(self._awaited_jobs) < len(self._participants):
                    self._condition.wait()
                else:
                    self._execute_queued_jobs()
        return job.future.result()

    def _execute_queued_jobs(self) -> None:
        """Called with the lock held. It is released meanwhile, so that participants can join."""
        jobs, self._queued_jobs, self._is_executing = self._queued_jobs, [], True
        self._condition.release()
        try:
            batches = defaultdict(list)
            for job in jobs:
                batches[job.execute, job.shape_key].append(job)
            for batch in batches.values():
                _execute_batch(batch)
        finally:
            self._condition.acquire()
            self._is_executing = False
            self._awaited_jobs.difference_update(jobs)
            self._condition.notify_all()


def _execute_batch(jobs: Sequence[_Job]) -> None:
    try:
        results = iter(jobs[0].execute([item for job in jobs for item in job.items]))
    except BaseException as error:
        for job in jobs:
            job.future.set_exception(error)
    else:
        for job in jobs:
            job.future.set_result([next(results) for _ in job.items])
