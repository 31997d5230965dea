"""The commands that an audit of a node model recommends, which include a server."""

import shutil
from pathlib import Path

import pytest

from graphward import audit, train
from tests.experiments.forensics.support import run_cli

pytestmark = pytest.mark.integration


FAST_CHECKS = "robustness,extraction"


def test_remediation_commands_quote_paths(monkeypatch, capsys):
    monkeypatch.setattr("graphward.experiments.audit.node._MAX_TEST_NODES", 50)
    monkeypatch.setattr("graphward.serving.server.PredictionServer.wait", lambda _: None)
    name = "-it's <b>$(false)"
    shutil.copytree(train(epochs=60, out="run").path, name)
    result = audit(name, checks=FAST_CHECKS, edits=4, max_fidelity=0.1, out="a b")
    _, robustness, extraction = result.summary["checks"].values()
    assert robustness["value"] < robustness["control"] <= robustness["evidence"]["clean_accuracy"]
    assert extraction["value"] > extraction["control"]
    assert result.summary["unmet"] == ["extraction"]
    assert "<b>$(" not in result.report.read_text()
    assert Path("a b", robustness["folder"], "report.html").exists()

    keys, serve = extraction["mend"]
    assert run_cli(robustness["mend"][0] + " --target-count 4") == run_cli(keys) == 0
    budget = extraction["evidence"]["by_budget"][0]["queries"]
    assert run_cli(f"{serve} --listen 127.0.0.1:0") == 0
    assert f"Budget: {budget} nodes" in capsys.readouterr().out
