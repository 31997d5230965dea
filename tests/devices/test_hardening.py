"""Hardening trains on the requested device."""

import pytest

from graphward import harden, simulate
from graphward.federation.result import Run
from tests.support import QUICK_SETTINGS


@pytest.mark.parametrize(
    "settings",
    [QUICK_SETTINGS | {"subset": 200}, {"data": "synthetic", "task": "node"}],
    ids=["graph", "node"],
)
def test_flag_and_command_run_on_device(device, settings, monkeypatch):
    monkeypatch.setattr(Run, "render_report", lambda _: "")
    options = {"attack": "none", "clients": 2, "rounds": 1, "harden": True, "harden_steps": 2}
    run = simulate(**settings | options, runtime="local", device=device)
    summary = harden(run, steps=2, device=device).summary
    assert summary["before"]["metrics"]["accuracy"] == pytest.approx(run.summary["accuracy"])
