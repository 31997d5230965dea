"""Custom models, attacks and defenses in other processes."""

from pathlib import Path

import pytest

from graphward import simulate
from tests.plugin_support import (
    CUSTOM_ATTACK,
    CUSTOM_DEFENSE,
    PYG_MODEL,
    UNSIZED_SETTINGS,
    read_model_bytes,
)
from tests.support import run_command_without_fork

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("runtime", ["ray", "grpc"])
def test_runtimes_agree_under_dropout(runtime):
    pytest.importorskip("torch_geometric")
    overrides = {
        "model": PYG_MODEL,
        "attack": f"{CUSTOM_ATTACK}(boost=3)",
        "defense": CUSTOM_DEFENSE,
        "clients": 2,
    }
    run = simulate(**UNSIZED_SETTINGS | overrides | {"runtime": runtime, "workers": 1})
    assert run.summary["dropped_updates"] == 0
    assert read_model_bytes(run) == read_model_bytes(
        simulate(**UNSIZED_SETTINGS | overrides | {"workers": 2})
    )


def test_pyg_import_prints_no_warning():
    pytest.importorskip("torch_geometric")
    Path("model.py").write_text("import torch_geometric")
    result = run_command_without_fork("simulate", data="synthetic", model="model.py:Absent")
    (line,) = result.stderr.splitlines()
    assert "has no class 'Absent'" in line
