import gc
import json
import re
import tomllib
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import Array

from graphward import GraphwardError, load_dataset, load_run, simulate
from graphward.core.callbacks import Callback
from graphward.experiments.simulation import demo
from graphward.federation.setup import build_federation
from graphward.training import passes
from tests.federation.support import InterruptingCallback
from tests.support import QUICK_SETTINGS, ROOT, format_tu_files, make_random_graphs, write_tu


def read_model_bytes(run, name="model"):
    return (run.path / f"{name}.safetensors").read_bytes()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return simulate(**QUICK_SETTINGS | {"rounds": 12}, defense="flame", score_clients=True, out=out)


def test_run_directory_contents(run):
    assert {file.name for file in run.path.iterdir()} == {
        *("settings.toml", "rounds.csv", "clients.csv", "triggers.json", "split.json"),
        *("model.safetensors", "twin.safetensors", "summary.json", "report.html"),
    }
    stored = tomllib.loads((run.path / "settings.toml").read_text())
    assert stored["versions"]["torch"] == version("torch")
    assert (stored["features"], stored["readout"], stored["runtime"]) == ("labels", "mean", "local")
    assert len((run.path / "clients.csv").read_text().splitlines()) == 1 + 12 * 5
    assert not re.search(r'(src|href)="(?!data:)', run.report.read_text())


def test_summary_describes_last_round(run):
    summary, rounds = run.summary, {name: np.array(column) for name, column in run.rounds.items()}
    for name in ("accuracy", "attack_success", "untriggered_target_rate", "trigger_effect"):
        for column in (name, f"twin_{name}"):
            assert summary[column] == pytest.approx(rounds[column][-1])
    assert summary["trigger_effect"] == pytest.approx(
        summary["attack_success"] - summary["untriggered_target_rate"]
    )
    assert summary["backdoor_lift"] == summary["attack_success"] - summary["twin_attack_success"]
    assert summary["accuracy_drop"] == summary["twin_accuracy"] - summary["accuracy"]
    weights = np.array([rounds[f"weight_{client}"] for client in range(5)])
    np.testing.assert_allclose(weights.sum(axis=0), 1)
    assert summary["attacker_weight"] == pytest.approx(weights[:2].sum(axis=0).mean())
    assert summary["seconds_per_round"] == pytest.approx(np.median(rounds["seconds"]), abs=1e-5)
    assert summary["attack_graphs"] == rounds["attack_graphs"][0] == 100


def test_stored_models_reproduce_last_scores(run):
    split = json.loads((run.path / "split.json").read_text())
    assert sorted(np.concatenate([split["test"], *split["clients"]])) == list(range(1000))
    test = load_dataset("synthetic").graphs.take(np.array(split["test"]))
    assert (run.twin().predict(test) == test.labels).mean() == run.rounds["twin_accuracy"][-1]
    assert (run.model().predict(test) == test.labels).mean() == run.rounds["accuracy"][-1]
    triggered = build_federation(run.settings).evaluation_sets.triggered["attack"]
    assert (run.model().predict(triggered) == 0).mean() == run.rounds["attack_success"][-1]


def test_stored_settings_reproduce_run_with_any_workers(run):
    for workers in (1, 3, 10):  # ten is enough for the twin to run alongside
        repeated = simulate(run.path / "settings.toml", workers=workers, score_clients=False)
        assert read_model_bytes(repeated) == read_model_bytes(run)
        assert (
            read_model_bytes(repeated, "twin")
            == read_model_bytes(run, "twin")
            != read_model_bytes(run)
        )
    assert read_model_bytes(simulate(run.settings, seed=1, twin=False)) != read_model_bytes(run)


def test_twin_equals_clean_run(run):
    clean = simulate(run.settings, malicious=0)
    assert read_model_bytes(clean) == read_model_bytes(run, "twin")
    assert not (clean.path / "twin.safetensors").exists()
    assert clean.summary["attack_success"] is clean.summary["backdoor_lift"] is None


def test_attack_starts_at_start_round():
    rounds = simulate(**QUICK_SETTINGS, start_round=3, defense="flame", poison_rate=0.5).rounds
    assert rounds["weight_4"][:2] == rounds["twin_weight_4"][:2]
    assert rounds["accuracy"][:2] == rounds["twin_accuracy"][:2]
    assert rounds["weight_0"][2] == rounds["weight_1"][2] == 0


def test_cba_has_one_attacker_and_dba_triggers(run):
    cba = simulate(**QUICK_SETTINGS, attack="cba", twin=False)
    assert (cba.path / "triggers.json").read_text() == (run.path / "triggers.json").read_text()
    assert cba.summary["attackers"] == [{"client": 0, "poisoned_graphs": 32}]
    assert cba.summary["attacker_weight"] == pytest.approx(0.2)
    assert cba.summary["backdoor_lift"] is None
    assert cba.summary["verdict_code"] == "inconclusive"


@pytest.mark.parametrize("seed", range(5))
def test_demo_backdoor_succeeds(seed):
    run = simulate(**demo.SETTINGS, seed=seed)
    summary = run.summary
    assert np.mean(run.rounds["attack_success"][-10:]) > 0.75
    assert summary["twin_attack_success"] < 0.15
    assert summary["attack_success"] > 0.6
    assert summary["accuracy"] > 0.9
    assert summary["verdict_code"] == "backdoor"
    assert summary["verdict"].startswith("The backdoor took")


def test_diverging_client_is_dropped(monkeypatch):
    original = passes.train_local

    def train(model, graphs, *args):
        if len(graphs) == 266:  # the last of three clients
            model.vectors["parameters"].fill_(torch.nan)
        return original(model, graphs, *args)

    monkeypatch.setattr(passes, "train_local", train)
    run = simulate(**QUICK_SETTINGS, clients=3, malicious=0)
    assert (run.rounds["weight_0"], run.rounds["weight_2"]) == ([0.5] * 3, [None] * 3)
    assert run.summary["drop_reasons"] == {"training diverged (loss nan)": 3}
    assert all(tensor.isfinite().all() for tensor in run.model().state_dict().values())
    assert "Dropped 3 time(s)" in run.report.read_text()


def test_verdict_reports_total_divergence():
    summary = simulate(**QUICK_SETTINGS | {"learning_rate": 1e20}).summary
    assert summary["verdict"].startswith("Nothing was trained")


def test_run_is_never_overwritten(run):
    before = {file: file.read_bytes() for file in run.path.iterdir()}
    for out in (run.path, run.report):
        with pytest.raises(GraphwardError, match="never overwritten"):
            simulate(**QUICK_SETTINGS, out=out)
    assert {file: file.read_bytes() for file in run.path.iterdir()} == before


def test_interrupted_run_keeps_rounds():
    threads = torch.get_num_threads()
    with pytest.raises(KeyboardInterrupt):
        simulate(**QUICK_SETTINGS, out="cut", callback=InterruptingCallback("model", 2))
    assert len(Path("cut/rounds.csv").read_text().splitlines()) == 3
    assert torch.get_num_threads() == threads


def test_weights_are_freed_without_garbage_collection():
    """Collections are rare, so weights caught in a reference cycle would accumulate over rounds."""
    array_counts = []

    class Counting(Callback):
        def on_progress(self, *_):
            # Listing all objects would also hold tuples that other threads are still building.
            array_counts.append(
                sum(type(referrer) is Array for referrer in gc.get_referrers(Array))
            )

    gc.disable()
    try:
        simulate(
            **QUICK_SETTINGS | {"rounds": 8}, defense="foolsgold", twin=False, callback=Counting()
        )
    finally:
        gc.enable()
    assert 0 < array_counts[-2] <= array_counts[1] + 5


def test_user_text_is_escaped():
    classes = ("<script>alert(1)</script>", "=1+1", "$x_$")
    texts = format_tu_files(make_random_graphs(0, count=90, smallest=8), classes)
    data = write_tu("toy", texts, name="<img src=x>")
    run = simulate(
        **QUICK_SETTINGS | {"data": data}, target_class=classes[0], trigger_features=True
    )
    page = run.report.read_text()
    assert "<script" not in page
    assert "<img src=x" not in page
    assert "&lt;script&gt;" in page


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"malicious": 6}, "more attackers than clients"),
        ({"malicious": 1}, "DBA needs at least 2"),
        ({"target_class": "actve"}, "Did you mean 'active'"),
        ({"defence": "flame"}, "Did you mean 'defense'"),
        ({"defense": "flam"}, "Did you mean 'flame'"),
        ({"trigger_size": 30}, "fits no test graph"),
        ({"trigger_size": 1e300}, "fits no test graph"),
        ({"trigger_size": 0.01}, "under 2 nodes"),
        ({"trigger_size": 2.5}, "whole number"),
        ({"clients": 900}, "Client 800 is left without data"),
        ({"split": "dirichlet", "dirichlet_alpha": 1e-4}, "left without data"),
        ({"test_fraction": 1e-5}, "none to test on"),
        ({"start_round": 4}, "after the last"),
        ({"features": "attributes"}, "no node attributes"),
        ({"features": "degrees", "trigger_features": True}, "degrees follow from the edges"),
        ({"model": "gat", "width": 30}, "such as 32"),
        ({"rounds": 0}, "--rounds cannot be 0"),
        ({"clients": True}, "--clients cannot be True"),
        ({"learning_rate": "nan"}, "finite"),
        ({"device": "cuda:99"}, "no device cuda:99"),
    ],
)
def test_invalid_settings_are_refused_before_writing(settings, message):
    with pytest.raises(GraphwardError, match=message):
        simulate(**QUICK_SETTINGS | settings, out="run")
    assert not Path("run").exists()


def test_version_1_run_directory_opens():
    run = load_run(ROOT / "tests/fixtures/run-v1")
    assert (run.settings.defense, len(run.rounds["round"]), len(run.triggers)) == ("flame", 6, 2)
    split = json.loads((run.path / "split.json").read_text())
    test = load_dataset("synthetic").graphs.take(np.array(split["test"]))
    for model, column in ((run.model(), "accuracy"), (run.twin(), "twin_accuracy")):
        accuracy = (model.predict(test) == test.labels).mean()
        assert accuracy == pytest.approx(run.rounds[column][-1], abs=0.011)
    assert run.summary["verdict"] in run.render_report()
