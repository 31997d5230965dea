"""`--local-baseline`: each client trains alone."""

from statistics import fmean

import pytest

from graphward import simulate
from graphward.federation.result import Run
from tests.federation.support import ASSAY_SETTINGS, write_assay_table
from tests.support import QUICK_SETTINGS


@pytest.fixture(autouse=True)
def _disable_reports(monkeypatch):
    monkeypatch.setattr(Run, "render_report", lambda _: "")


def test_only_client_alone_equals_clean_twin():
    settings = {
        "clients": 1,
        "attack": "cba",
        "malicious": 1,
        "validation_fraction": 0.1,
        "subset": 200,
    }
    summary = simulate(**QUICK_SETTINGS, **settings, local_baseline=True).summary
    (client,) = summary["local_baseline"]["clients"]
    for name in ("roc_auc", "accuracy", "selected_round"):
        assert client[name] == summary[f"twin_{name}"]
    assert client["gain"] == 0


def test_baseline_ignores_attack_and_defense_and_changes_no_model():
    settings = QUICK_SETTINGS | {"clients": 3, "subset": 200, "rounds": 2}
    attacked = simulate(**settings, defense="clip", twin=False, local_baseline=True)
    clean, control = (simulate(**settings, attack="none", local_baseline=b) for b in (True, False))
    actual, expected = (
        [client["roc_auc"] for client in run.summary["local_baseline"]["clients"]]
        for run in (attacked, clean)
    )
    assert actual == expected
    assert clean.summary["local_baseline"]["mean"]["roc_auc"] == fmean(expected)
    assert clean.rounds["roc_auc"] == control.rounds["roc_auc"]
    assert "local_baseline" not in control.summary


def test_node_clients_train_alone():
    run = simulate(
        data="synthetic", task="node", clients=2, rounds=2, attack="none", local_baseline=True
    )
    assert [c["selected_round"] for c in run.summary["local_baseline"]["clients"]] == [2, 2]


def test_client_is_compared_only_on_its_assays():
    settings = ASSAY_SETTINGS | {"label": "oxygen,long", "attack": "none", "local_baseline": True}
    run = simulate(data=write_assay_table(), **settings)
    baseline, tasks = run.summary["local_baseline"], run.summary["tasks"]
    complete, partial = baseline["clients"]
    assert partial["tasks"][1] is None
    assert partial["roc_auc"] == partial["tasks"][0]["roc_auc"]
    assert partial["gain"] == tasks[0]["roc_auc"] - partial["roc_auc"]
    assert complete["federated_roc_auc"] == run.summary["roc_auc"]
    assert baseline["tasks"][1] == complete["tasks"][1]
    output = run.format_output()
    assert [row[0] for row in output.tables[2][2:]] == ["Mean client alone", "X alone", "Y alone"]
    assert "only on the tasks for which it has labels" in " ".join(output.lines)
