"""After a signal or the loss of a worker, a simulation ends with an uninterrupted run's model."""

import signal
from pathlib import Path

import psutil
import pytest

from graphward import load_run, simulate
from tests.federation.support import assert_same_run
from tests.processes import list_ray_actors
from tests.support import QUICK_SETTINGS, build_command

pytestmark = pytest.mark.integration

SETTINGS = QUICK_SETTINGS | {"rounds": 150, "defense": "foolsgold", "clients": 3}


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    return simulate(**SETTINGS, out=tmp_path_factory.mktemp("reference_run"))


def test_resume_after_sigint_and_sigkill(reference_run, start):
    process = start(build_command("simulate", **SETTINGS, out="run"))
    process.expect("This run: round 30 of")
    process.popen.send_signal(signal.SIGINT)
    process.assert_exit_status(130, "--resume")
    assert len(Path("run/checkpoint/model.jsonl").read_text().splitlines()) >= 30

    process = start(build_command("simulate", "--resume", out="run"))
    process.expect("Clean twin: round 120 of")
    process.kill()
    assert "This run: round 30 of" not in process.output
    start(
        build_command("simulate", "--resume", **SETTINGS, out="run", workers=3)
    ).assert_exit_status(0)
    assert_same_run("run", reference_run)
    assert simulate(out="run", resume=True).summary == load_run("run").summary


def test_grpc_recovers_from_killed_client_and_server(start):
    settings = SETTINGS | {"clients": 2, "rounds": 100, "twin": False}
    expected = simulate(**settings)
    flags = {name: value for name, value in settings.items() if name != "twin"}
    process = start(build_command("simulate", "--no-twin", **flags, runtime="grpc", out="run"))
    process.expect("round 20 of")
    psutil.Process(process.popen.pid).children()[0].kill()
    process.expect("A worker was lost")
    process.expect("round 60 of")
    clients = psutil.Process(process.popen.pid).children()
    process.kill()
    simulate(out="run", resume=True)
    model = "model.safetensors"
    assert Path("run", model).read_bytes() == (expected.path / model).read_bytes()
    assert all(not c.is_running() or c.status() == psutil.STATUS_ZOMBIE for c in clients)


def test_ray_recovers_from_killed_actor(reference_run, start):
    process = start(build_command("simulate", **SETTINGS, runtime="ray", workers=2, out="run"))
    process.expect("This run: round 120 of")
    list_ray_actors(process)[0].kill()
    process.assert_exit_status(0, "A worker was lost")
    assert_same_run("run", reference_run)
