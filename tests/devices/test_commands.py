"""Every command that takes --device runs its models there."""

import tomllib
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import graphward
from graphward import GraphwardError, forensics
from graphward.core.results import SUMMARY_FILE, read_json, write_json
from graphward.defenses.forensics import calibration, defaults, inversion, positive_control
from graphward.defenses.forensics.graphs import adapter as graph_adapter
from graphward.defenses.forensics.graphs import denoiser
from graphward.training.node_training import NodeTrainingConfig
from tests.devices.emulation import count_layer_calls
from tests.plugin_support import EXAMPLES, PYG_MODEL
from tests.support import QUICK_SETTINGS

GRAPH_SETTINGS = QUICK_SETTINGS | {"clients": 1, "attack": "cba", "malicious": 1, "twin": False}
NODE_SETTINGS = {"data": "synthetic", "task": "node", "attack": "cba", "clients": 2, "twin": False}
SYNTHETIC_GRAPHS = graphward.load_dataset("synthetic").graphs.take(np.arange(20))
NODE_MODEL = f"{EXAMPLES}/node_model.py:Gcn"


def save_summary(result):
    write_json(result.path / SUMMARY_FILE, result.summary)
    result.report.touch()
    return replace(result, summary=read_json(result.path / SUMMARY_FILE))


@pytest.fixture(scope="module", autouse=True)
def _shorten_jobs():
    """Reduce the number of steps and control models, and skip the reports."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("graphward.core.results.Result.save", save_summary)
        for level in ("graph", "node", "image"):
            name = f"graphward.experiments.forensics.levels.{level}.{level.title()}Forensics"
            patch.setattr(f"{name}.plot_triggers", lambda *_: None)
        patch.setattr(calibration, "_REFERENCE_COUNT", 3)
        patch.setattr(calibration, "INVERSION_STEPS", 1)
        patch.setattr(inversion, "_TRIAL_COUNT", 4)
        patch.setattr(positive_control, "_MIN_TRIALS", 1)
        patch.setattr(positive_control, "_MAX_TRAINING_ATTEMPTS", 1)
        patch.setattr(graph_adapter, "_TRAINING_GRAPH_COUNT", 64)
        patch.setattr(defaults, "MAX_TRAINING_IMAGES", 64)
        patch.setattr(denoiser, "_TRIGGER_COUNT", 40)
        patch.setattr(denoiser, "_STEPS", 40)
        patch.setattr("graphward.attacks.extraction.graph_level._SCHEDULE", [(1, 0.01)])
        patch.setattr("graphward.experiments.audit.graph.SEED_COUNT", 1)
        patch.setattr("graphward.experiments.audit.node.SEED_COUNT", 1)
        patch.setattr("graphward.experiments.audit.node._MAX_TEST_NODES", 5)
        patch.setitem(NodeTrainingConfig.__init__.__kwdefaults__, "epochs", 5)
        yield


@contextmanager
def expect_device_calls(*, allows_cpu=False):
    """A user's class is probed on the CPU, and an attacker's own models may run there."""
    with count_layer_calls() as counts:
        yield
    assert counts["cuda"] and (allows_cpu or not counts["cpu"]), counts


def assert_all_checks_ran(result):
    for check in result.summary["checks"].values():
        assert check["status"] != "not run", check["verdict"]


def run_forensics(model, device, *, allows_cpu=False, **options):
    with expect_device_calls(allows_cpu=allows_cpu):
        trigger = forensics.decompose(model, steps=2, device=device, out="trigger", **options)
        repair = forensics.repair(
            model, trigger=trigger, steps=2, device=device, out="repair", **options
        )
    assert repair.summary["attack_success_before"] > 0.5
    return trigger


@pytest.fixture(scope="module")
def graph_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("devices") / "graph"
    return graphward.simulate(**GRAPH_SETTINGS | {"rounds": 12}, batch_size=32, out=out)


@pytest.fixture(scope="module")
def node_run(tmp_path_factory):
    return graphward.simulate(**NODE_SETTINGS, out=tmp_path_factory.mktemp("devices") / "node")


@pytest.mark.parametrize(
    "options",
    [
        {"model": "gcn", "attack": "neurotoxin", "defense": "fltrust"},
        {"model": "gin", "attack": "constrain", "defense": "ward", "clients": 3},
        {"model": "sage", "defense": "certified", "parts": 3},
    ],
    ids=lambda options: options["defense"],
)
def test_simulate_matches_cpu(device, options):
    settings = GRAPH_SETTINGS | {"rounds": 2, "subset": 300, "runtime": "local"} | options
    with expect_device_calls():
        result = graphward.simulate(**settings, device=device, out="device")
    expected = graphward.simulate(**settings, out="cpu")
    actual, expected = (run.model().logits(SYNTHETIC_GRAPHS) for run in (result, expected))
    np.testing.assert_allclose(actual, expected, atol=0.05)


def test_sweep_uses_device(device):
    settings = GRAPH_SETTINGS | {"rounds": 1, "subset": 100, "defense": ["none", "clip"]}
    with expect_device_calls():
        graphward.sweep(**settings, seeds=1, device=device, out="sweep")


@pytest.mark.parametrize("model", ["gcn", "gat", "sage", "gin", "cln"])
def test_train_matches_cpu(device, model):
    with expect_device_calls():
        result = graphward.train(model=model, epochs=5, seeds=2, device=device, out="device")
    expected = graphward.train(model=model, epochs=5, seeds=2, out="cpu").summary
    assert result.summary["seed_accuracies"] == pytest.approx(expected["seed_accuracies"], abs=0.02)


def test_forensics_and_audit_of_graph_model(graph_run, device):
    run_forensics(graph_run, device)
    with expect_device_calls():
        assert_all_checks_ran(graphward.audit(graph_run, queries=8, device=device, out="audit"))


def test_forensics_and_audit_of_node_model(node_run, device):
    run_forensics(node_run, device)
    with expect_device_calls(allows_cpu=True):
        assert_all_checks_ran(graphward.audit(node_run, device=device, out="audit"))


def test_forensics_of_image_model(device):
    options = {
        "data": "shapes",
        "attacks": "patch",
        "images": 1500,
        "epochs": 3,
        "models": 1,
        "out": "zoo",
    }
    with expect_device_calls():
        forensics.zoo(**options, device=device)
    forensics.zoo(**options)  # the device may change on resuming
    run_forensics("zoo/000", device)
    with expect_device_calls():
        forensics.scan("zoo/000", steps=1, samples=20, device=device, out="scan")


def test_commands_on_custom_graph_model(device):
    settings = {k: v for k, v in GRAPH_SETTINGS.items() if k not in ("width", "depth")}
    with expect_device_calls(allows_cpu=True):
        run = graphward.simulate(**settings, subset=200, model=PYG_MODEL, device=device, out="run")
    with expect_device_calls(allows_cpu=True):
        result = graphward.audit(run, code=PYG_MODEL, queries=8, device=device, out="audit")
    assert_all_checks_ran(result)


def test_commands_on_custom_node_model(device):
    with expect_device_calls(allows_cpu=True):
        run = graphward.train(model=NODE_MODEL, epochs=20, device=device, out="run")
    with expect_device_calls(allows_cpu=True):
        assert_all_checks_ran(graphward.audit(run, code=NODE_MODEL, device=device, out="audit"))


@pytest.mark.parametrize(
    "command, options",
    [
        (forensics.scan, {"model": "run"}),
        (forensics.zoo, {"data": "shapes"}),
        (forensics.demo, {}),
        (graphward.audit, {"model": "run"}),
        (graphward.nettack, {}),
        (graphward.extract, {}),
    ],
)
def test_missing_device_is_refused_before_any_output(command, options, tmp_path):
    with pytest.raises(GraphwardError, match="no device cuda:99"):
        command(**options, device="cuda:99", out="out")
    assert not (tmp_path / "out").exists()


def test_default_device_is_not_stored(graph_run):
    result = graphward.audit(graph_run, checks="robustness", out="audit")
    assert "device" not in tomllib.loads((result.path / "settings.toml").read_text())
