"""The rendezvous of concurrent federations."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from graphward.training.batched.base import LogitsRequest, ReplicaEngine
from graphward.training.batched.scheduler import BatchScheduler
from tests.training.batched.segmented_support import make_passes


class RecordingEngine(ReplicaEngine):
    def __init__(self):
        self.batches = []

    def train(self, passes):
        self.batches.append(len(passes))
        if passes[0].config.model.layer == "gat":
            raise RuntimeError("out of memory")
        return list(passes)

    def compute_logits(self, requests):
        self.batches.append("logits")
        return [request.graph_sets for request in requests]


def run_participants(scheduler, schedules):
    def run_schedule(schedule, remove_participant):
        try:
            return [scheduler.train(passes) for passes in schedule]
        finally:
            remove_participant()

    removers = [scheduler.add_participant() for _ in schedules]
    with ThreadPoolExecutor(len(schedules)) as executor:
        return [executor.submit(run_schedule, *x) for x in zip(schedules, removers, strict=True)]


def test_batch_waits_for_all_participants_until_they_leave():
    scheduler, passes = BatchScheduler(RecordingEngine()), make_passes()
    schedules = [[passes[:1]] * 3, [passes[1:3]] * 2, [passes[3:]]]
    assert [future.result() for future in run_participants(scheduler, schedules)] == schedules
    assert scheduler.engine.batches == [4, 3, 1]


def test_error_reaches_only_the_runs_of_its_shape():
    scheduler, passes = BatchScheduler(RecordingEngine()), make_passes()
    failed, succeeded = run_participants(scheduler, [[make_passes("gat")], [passes] * 2])
    with pytest.raises(RuntimeError, match="out of memory"):
        failed.result()
    assert succeeded.result() == [passes] * 2


def test_scoring_joins_the_next_batch():
    scheduler, passes = BatchScheduler(RecordingEngine()), make_passes()
    get_logits = scheduler.start_logits(LogitsRequest(passes[0].config.model, {}, ["set"]))
    assert not scheduler.engine.batches
    scheduler.train(passes)
    assert scheduler.engine.batches == ["logits", 4] and get_logits() == ["set"]
