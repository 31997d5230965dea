"""The Ray runtime, with real processes."""

import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from graphward import simulate
from tests.network_trace import assert_only_loopback_was_contacted, run_traced
from tests.support import QUICK_SETTINGS, build_command

pytestmark = pytest.mark.integration


@pytest.fixture
def find_descendants(monkeypatch):
    """Return a function that finds this test's processes, including orphans."""
    marker = uuid.uuid4().hex
    monkeypatch.setenv("GRAPHWARD_TEST_MARK", marker)

    def find_processes():
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("GRAPHWARD_TEST_MARK") == marker:
                    processes.append(process)
        return processes

    return find_processes


def read_models(directory):
    return [Path(directory, f"{name}.safetensors").read_bytes() for name in ("model", "twin")]


@pytest.mark.parametrize(
    ("workers", "settings"),
    [
        (2, {"defense": "flame", "clients": 7}),
        pytest.param(
            4, {"defense": "foolsgold", "clients": 2, "model": "gat"}, marks=pytest.mark.extended
        ),
    ],
)
def test_ray_matches_local_on_loopback_and_leaves_no_process(workers, settings, find_descendants):
    simulate(**QUICK_SETTINGS, **settings, runtime="local", workers=1, out="local")
    command = build_command(
        "simulate", **QUICK_SETTINGS, **settings, runtime="ray", workers=workers, out="ray"
    )
    run_traced(command)
    assert find_descendants() == []
    assert read_models("ray") == read_models("local")
    assert_only_loopback_was_contacted()


def test_repeated_use_restores_ray_settings(find_descendants, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")  # the caller's setting, which must be restored
    program = f"""
import os, ray, graphward
home = os.environ["HOME"]
assert ray._raylet.get_authentication_mode() == ray._raylet.AuthenticationMode.DISABLED
for out in "ab":
    graphward.simulate(**{QUICK_SETTINGS}, runtime="ray", workers=1, out=out)
    assert not ray.is_initialized() and os.environ["HOME"] == home
    assert ray._raylet.get_authentication_mode() == ray._raylet.AuthenticationMode.DISABLED
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)
    assert find_descendants() == []
    assert read_models("a") == read_models("b")


@pytest.mark.parametrize(
    "signal_number",
    [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.extended), signal.SIGKILL],
)
def test_no_process_outlives_signal(signal_number, start, find_descendants):
    command = build_command(
        "simulate", **QUICK_SETTINGS | {"rounds": 400}, runtime="ray", workers=1, out="run"
    )
    (process := start(command)).expect("round 80")
    assert len(find_descendants()) > 3
    process.popen.send_signal(signal_number)
    assert process.popen.wait(60) != 0
    deadline = time.monotonic() + (10 if signal_number == signal.SIGKILL else 0)
    while find_descendants() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert find_descendants() == []
