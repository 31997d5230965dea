"""`--harden` at the end of a simulation, a sweep's runs and a server."""

from pathlib import Path

import numpy as np
import pytest

from graphward import GraphwardError, load_dataset, load_model, simulate, split
from graphward.federation import hardening
from graphward.federation.config import Settings
from graphward.federation.deployment_config import ServerConfig
from graphward.federation.evidence import compute_run_evidence
from graphward.federation.hardening_data import exclude_held_out
from graphward.federation.result import Run
from graphward.federation.setup import build_federation, build_server_federation
from graphward.models.files import read_header
from tests.federation.support import (
    ASSAY_SETTINGS,
    assert_same_run,
    run_until_crash,
    write_assay_table,
)
from tests.support import QUICK_SETTINGS, make_random_graphs

UNHARDENED = QUICK_SETTINGS | {"subset": 200, "clients": 3, "rounds": 2, "runtime": "local"}
HARDENED = UNHARDENED | {"harden": True, "harden_steps": 3}
RENDER_REPORT = Run.render_report


@pytest.fixture(autouse=True)
def _disable_reports(monkeypatch):
    monkeypatch.setattr(Run, "render_report", lambda _: "")


@pytest.fixture
def calls(monkeypatch):
    """The positional and keyword arguments of each call of `harden_model`."""
    arguments, harden_model = [], hardening.harden_model

    def record_call(*args, **kwargs):
        arguments.append((args, kwargs))
        return harden_model(*args, **kwargs)

    monkeypatch.setattr(hardening, "harden_model", record_call)
    return arguments


def test_summary_is_of_hardened_models_and_keeps_unhardened_run():
    options = {"validation_fraction": 0.1, "local_baseline": True}
    unhardened_run, run = (simulate(**settings, **options) for settings in (UNHARDENED, HARDENED))
    summary, before = run.summary, run.summary["before_hardening"]
    for key in before.keys() - {"seconds_per_round"}:
        assert before[key] == unhardened_run.summary[key], key
    assert summary["local_baseline"] == unhardened_run.summary["local_baseline"]
    setup = build_federation(Settings(**UNHARDENED, **options))
    for name, prefix in ("model", ""), ("twin", "twin_"):
        path, expected = (
            run.path / f"{name}.safetensors",
            unhardened_run.path / f"{name}.safetensors",
        )
        assert path.with_stem(f"{name}-unhardened").read_bytes() == expected.read_bytes()
        assert read_header(path)[1].hardened and not read_header(expected)[1].hardened
        model = load_model(path)
        for key, examples in ("", setup.evaluation_sets.clean), ("validation_", setup.validation):
            metrics = model.spec.objective.compute_metrics(model.logits(examples), examples.labels)
            assert summary[f"{prefix}{key}roc_auc"] == metrics["roc_auc"]
        assert summary[f"{prefix}roc_auc"] != before[f"{prefix}roc_auc"]
    assert summary["hardening"]["performance_cost"] == before["twin_accuracy"] - summary["accuracy"]
    assert f"attack success from {before['attack_success']:.0%} to" in summary["verdict"]
    report = RENDER_REPORT(run)
    assert "client 2, who must be trusted" in report and "Federation, hardened" in report


@pytest.mark.parametrize("data", [UNHARDENED, {"data": "synthetic", "task": "node", "clients": 4}])
def test_only_trusted_client_data_is_used(calls, data):
    settings = data | {"rounds": 2, "malicious": 1, "attack": "cba", "twin": False}
    run = simulate(**settings, harden=True, harden_client=1, harden_steps=1)
    (((_, examples, public, _), options),) = calls
    clients = build_federation(Settings(**settings)).client_specs
    assert examples.fingerprint() == clients[1].examples.fingerprint() and public is None
    assert options["teacher_sample_count"] == 2 * sum(len(client.examples) for client in clients)
    assert run.summary["hardening"]["performance_cost"] is None


def test_resume_during_hardening_repeats_only_unfinished_model(calls):
    expected = simulate(**HARDENED)
    run_until_crash(("hardening model", 1), **HARDENED, workers=1)
    assert not Path("run/model.safetensors").exists()
    run_until_crash(("hardening twin", 1), **HARDENED, workers=1, resume=True)
    calls.clear()
    simulate(out="run", resume=True)
    assert len(calls) == 1
    assert_same_run("run", expected)


def test_runs_with_one_twin_share_its_hardening_unless_settings_differ(calls):
    runs = [
        simulate(**HARDENED | options, twin_folder=Path("twins"))
        for options in ({}, {"poison_rate": 0.5}, {"harden_steps": 2})
    ]
    assert len(calls) == 2 + 1 + 2
    first, second, third = ((run.path / "twin.safetensors").read_bytes() for run in runs)
    assert first == second != third


def test_unlabeled_molecules_are_used_and_may_not_change():
    Path("public.smi").write_text("CCO\nCCCN\nc1ccccc1O\n")
    settings = ASSAY_SETTINGS | {"data": write_assay_table(), "label": "value", "attack": "none"}
    run = simulate(**settings, harden=True, harden_steps=2, harden_unlabeled="public.smi")
    assert run.summary["hardening"]["unlabeled_graphs"] == 3
    assert "public.smi" not in RENDER_REPORT(run)
    Path("public.smi").write_text("CCO\n")
    with pytest.raises(GraphwardError, match="The data has changed"):
        simulate(out=run.path, resume=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"harden": False}, "--harden-steps needs --harden"),
        ({"defense": "certified"}, "--harden does not apply"),
        ({"harden_client": 0}, "0 is an attacker"),
        ({"harden_client": 3}, "the clients are 0 to 2"),
        ({"malicious": 3}, "all 3 are attackers"),
        ({"task": "node", "subset": None, "harden_unlabeled": "x"}, "needs a set of graphs"),
    ],
)
def test_invalid_setting_is_refused_before_training(options, message):
    with pytest.raises(GraphwardError, match=message):
        simulate(**HARDENED | options, out="run")
    assert not Path("run").exists()


def test_server_needs_data_other_than_its_test_set():
    split(data="synthetic", subset=200, clients=2, out="shares")

    def build_setup(source):
        settings = ServerConfig(data="shares/server", harden=True, harden_data=source)
        return build_server_federation(settings, 2)

    with pytest.raises(GraphwardError, match="--harden needs --harden-data"):
        build_setup(None)
    with pytest.raises(GraphwardError, match="are test or validation graphs"):
        build_setup("shares/server")
    data = build_setup("shares/client-1").hardening_data
    assert len(data.clean) == len(load_dataset("shares/client-1").graphs)


def test_duplicates_of_held_out_examples_are_dropped():
    graphs = make_random_graphs(0, smallest=6)
    examples, notes = exclude_held_out(graphs, [graphs.take(np.array([0, 1]))], "--flag")
    assert examples.fingerprint() == graphs.take(np.arange(2, 12)).fingerprint()
    assert notes[0].startswith("2 graph(s) of --flag")


@pytest.mark.parametrize(("success", "expected"), [(0.3, "no_backdoor"), (0.1, "inconclusive")])
def test_twin_that_hardening_weakened_grants_no_pass(success, expected):
    summary = {"task": "node", "attack_graphs": 800, "local_triggers": [], "twin_deviation": 0.01}
    summary |= dict.fromkeys(["attack_success", "twin_attack_success"], 0.3)
    summary |= dict.fromkeys(["trigger_effect", "twin_trigger_effect", "flip_rate"], 0.2)
    before = summary | {"twin_attack_success": success}
    (trigger,) = compute_run_evidence(summary | {"before_hardening": before})
    assert trigger.code == expected
