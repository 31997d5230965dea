"""The validation set selects the round whose model is saved."""

import json

import numpy as np
import pytest

from graphward import load_dataset, simulate
from graphward.federation.result import Run
from tests.federation.support import (
    ASSAY_SETTINGS,
    assert_same_run,
    run_until_crash,
    write_assay_table,
)

SETTINGS = ASSAY_SETTINGS | {
    "data": "assays.csv",
    "label": "value",
    "rounds": 8,
    "attack": "cba",
    "malicious": 1,
}


@pytest.fixture(autouse=True)
def _prepare_run(monkeypatch):
    write_assay_table()
    monkeypatch.setattr(Run, "render_report", lambda _: "")


def test_saved_models_and_summary_are_of_best_validation_round():
    run = simulate(**SETTINGS)
    split = json.loads((run.path / "split.json").read_text())
    graphs = load_dataset(
        "assays.csv", label="value", objective="regression", features="ogb"
    ).graphs
    for prefix, model in (("", run.model()), ("twin_", run.twin())):
        index = np.argmin(run.rounds[f"{prefix}validation_rmse"])
        assert run.summary[f"{prefix}selected_round"] == index + 1 < SETTINGS["rounds"]
        for part, name in (("test", "rmse"), ("validation", "validation_rmse")):
            examples = graphs.take(np.array(split[part]))
            metrics = model.spec.objective.compute_metrics(model.logits(examples), examples.labels)
            assert run.summary[prefix + name] == run.rounds[prefix + name][index]
            assert run.summary[prefix + name] == pytest.approx(metrics["rmse"], rel=1e-4)


def test_resumed_run_has_same_selected_models_and_local_baseline():
    expected = simulate(**SETTINGS, local_baseline=True)
    assert expected.summary["selected_round"] < 7
    run_until_crash(("model", 7), **SETTINGS, local_baseline=True)
    run_until_crash(("twin", 7), resume=True)
    run_until_crash(("local", 12), resume=True, workers=1)
    actual = simulate(out="run", resume=True)
    assert_same_run("run", expected)
    for name in ("selected_round", "twin_selected_round", "rmse", "verdict", "local_baseline"):
        assert actual.summary[name] == expected.summary[name]


def test_last_round_is_kept_without_validation_rows():
    run = simulate(**SETTINGS | {"split_column": None, "rounds": 2, "twin": False})
    assert run.summary["rmse"] == run.rounds["rmse"][-1]
    assert not [name for name in (*run.summary, *run.rounds) if "validation" in name]
