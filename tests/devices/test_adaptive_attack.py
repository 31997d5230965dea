"""An adaptive attacker's copies of the model run on its device."""

import pytest

from graphward import simulate
from tests.support import QUICK_SETTINGS


@pytest.mark.parametrize(
    "settings",
    [QUICK_SETTINGS | {"subset": 300}, {"data": "synthetic", "task": "node"}],
    ids=["graph", "node"],
)
def test_a3fl_runs_on_device(device, settings):
    options = {"attack": "a3fl", "malicious": 1, "clients": 2, "rounds": 1, "twin": False}
    run = simulate(**settings | options, runtime="local", device=device)
    assert run.summary["dropped_updates"] == 0
