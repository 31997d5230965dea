"""The padded engine behind `--runtime batched`, on a GPU and in place of the CPU's engine."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from graphward.core.callbacks import Callback, resolve_callback
from graphward.federation import runner
from graphward.federation.config import Settings
from graphward.federation.setup import build_federation
from graphward.federation.simulation import train_federations
from graphward.federation.writer import open_run
from graphward.training.batched.registry import ENGINES
from tests.skip_policy import NO_GPU
from tests.support import QUICK_SETTINGS

LEARNING_RATE = 1e-4
SETTINGS = QUICK_SETTINGS | {"subset": 160, "learning_rate": LEARNING_RATE, "split": "dirichlet"}
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason=NO_GPU)


def train_run(callback=None, **values):
    callback = callback or Callback()
    setup = build_federation(Settings(attack="neurotoxin", **SETTINGS | values))
    with open_run(setup, callback) as writer:
        train_federations(setup, writer, callback)
    return writer


def interrupt_run(event):
    raise KeyboardInterrupt


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])
def test_resumed_run_and_twin_match_threads(device, monkeypatch):
    monkeypatch.setitem(ENGINES, "cpu", ENGINES["cuda"])
    monkeypatch.setattr(runner, "_MIN_CHECKPOINT_INTERVAL_SECONDS", 0)
    expected = train_run(runtime="local", out="threads")
    values = {"runtime": "batched", "device": device, "out": "batched"}
    with pytest.raises(KeyboardInterrupt):
        train_run(resolve_callback(interrupt_run), **values)
    actual = train_run(resume=True, **values)
    for name in ("model", "twin"):
        left, right = (load_file(run.path / f"{name}.safetensors") for run in (actual, expected))
        errors = np.concatenate([np.abs(left[key] - right[key]).ravel() for key in right])
        # Adam's first step has the sign of the gradient, also where that is a rounding error.
        assert np.quantile(errors, 0.9) < 0.05 * LEARNING_RATE
        for record, expected_record in zip(
            actual.records[name], expected.records[name], strict=True
        ):
            assert record.dropped == {}
            assert record.scores == pytest.approx(expected_record.scores, abs=0.01)
