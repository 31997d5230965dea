"""Resuming from interrupted, damaged and earlier-format checkpoints."""

import shutil
from pathlib import Path

import pytest

from graphward import GraphwardError, simulate
from graphward.core.storage import lock_directory
from tests.federation.support import assert_same_run, run_until_crash
from tests.support import QUICK_SETTINGS, ROOT, format_tu_files, make_random_graphs, write_tu


def test_incomplete_save_keeps_previous_checkpoint():
    settings = QUICK_SETTINGS | {
        "rounds": 6,
        "defense": "foolsgold",
        "clients": 3,
        "score_clients": True,
    }
    run_until_crash(("twin", 3), **settings)
    with Path("run/checkpoint/twin.jsonl").open("a") as log:
        log.write('{"round": 4, "sha')
    Path("run/checkpoint/.twin.safetensors.draft").write_text("half a file")
    simulate(out="run", resume=True)
    expected = simulate(**settings)
    assert_same_run("run", expected)
    assert Path("run/clients.csv").read_text() == (expected.path / "clients.csv").read_text()


def test_invalid_resume_is_rejected():
    data = write_tu("toy", format_tu_files(make_random_graphs(0, count=60, smallest=10)))
    run_until_crash(("model", 2), **QUICK_SETTINGS | {"data": data})
    with pytest.raises(GraphwardError, match="continue it with --resume"):
        simulate(**QUICK_SETTINGS, out="run")
    with pytest.raises(GraphwardError, match="started with --seed 0"):
        simulate(out="run", resume=True, seed=1)
    with pytest.raises(GraphwardError, match="holds no run"):
        simulate(out="missing", resume=True)
    with lock_directory(Path("run")), pytest.raises(GraphwardError, match="in use by another"):
        simulate(out="run", resume=True)
    write_tu("toy", format_tu_files(make_random_graphs(1, count=60, smallest=10)))
    with pytest.raises(GraphwardError, match="data has changed"):
        simulate(out="run", resume=True)
    write_tu("toy", format_tu_files(make_random_graphs(0, count=60, smallest=10)))
    Path("run/checkpoint/model.jsonl").write_text("")
    with pytest.raises(GraphwardError, match="is damaged"):
        simulate(out="run", resume=True)


@pytest.mark.parametrize(("version", "metric"), [(1, "accuracy"), (2, "roc_auc")])
def test_stored_checkpoint_resumes(version, metric):
    shutil.copytree(ROOT / f"tests/fixtures/unfinished-v{version}", "run")
    run = simulate(out="run", resume=True)
    expected = simulate(run.settings)
    assert run.rounds["round"] == list(range(1, run.settings.rounds + 1))
    for column in (metric, "weight_0"):  # the fixture's rounds may be from another processor
        assert run.rounds[column] == pytest.approx(expected.rounds[column], abs=0.02)
