"""Sweeps on the batched runtime."""

from pathlib import Path

import pytest

import graphward
from graphward.core.errors import GraphwardError
from graphward.experiments.sweep.cells import resolve_cells
from graphward.experiments.sweep.grid import plan_runs
from graphward.experiments.sweep.stacking import RunQueue
from graphward.federation.result import Run
from graphward.training.batched.segmented import SegmentedEngine
from tests.support import QUICK_SETTINGS

GRID = QUICK_SETTINGS | {"subset": 160, "attack": ["dba", "cba"], "seeds": 2}


def create_queue(max_stack_bytes, **values):
    return RunQueue(resolve_cells(plan_runs(None, GRID | values))[0], max_stack_bytes)


def read_models(directory):
    paths = Path(directory).glob("runs/*/*.safetensors")
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_stacked_runs_equal_separate_runs(monkeypatch):
    sizes, train = [], SegmentedEngine.train
    monkeypatch.setattr(SegmentedEngine, "train", lambda e, p: sizes.append(len(p)) or train(e, p))
    monkeypatch.setattr(Run, "render_report", lambda _: "")
    result = graphward.sweep(out="stacked", runtime="batched", workers=1, **GRID)
    assert not result.summary["failures"]
    assert sizes == [2 * 2 * 5] * 3 + [2 * 5] * 3  # two seeds with their twins, then without
    graphward.sweep(out="separate", runtime="batched", workers=1, memory_budget=1e-6, **GRID)
    assert max(sizes[6:]) == 2 * 5
    assert len(read_models("stacked")) == 8 and read_models("stacked") == read_models("separate")


def test_stack_has_one_shape_and_trains_each_twin_once():
    queue = create_queue(1e12, width=[16, 32], attack=["dba", "cba", "scale"])
    stacks = [queue.take_stack() for _ in range(3)]
    assert list(map(len, stacks)) == [2, 2, 0]
    assert [len({run.settings.width for run in stack}) for stack in stacks[:2]] == [1, 1]
    queue.complete_run(stacks[0][0], "")
    queue.complete_run(stacks[0][1], "failed")
    seeds = sorted(run.settings.seed for run in queue.take_stack())
    assert seeds == [0, 0, 1]  # only one run may train the twin that the failed run left


def test_ready_runs_are_divided_among_idle_processes():
    queue = create_queue(1e12, seeds=6)
    queue.process_count = 2
    assert [len(queue.take_stack(idle_count)) for idle_count in (2, 1, 1)] == [3, 3, 0]


def test_memory_budget_limits_a_stack():
    sizes = [len(create_queue(limit, seeds=6).take_stack()) for limit in (0, 1, 1e9, 1e12)]
    assert sizes[0] == sizes[1] == 1 < sizes[2] < sizes[3] == 6


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"runtime": "grpc"}, "local or batched"),
        ({"memory_budget": 2}, "only with --runtime batched"),
        ({"runtime": "batched", "memory_budget": 0}, "above 0"),
    ],
)
def test_invalid_batching_options_are_refused(values, message):
    with pytest.raises(GraphwardError, match=message):
        graphward.sweep(**GRID, **values)
