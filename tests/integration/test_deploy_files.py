"""The files in deploy/, run as far as possible without Docker, Kubernetes or Slurm."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import tomli_w
import typer
import yaml

import graphward
from graphward import load_run, simulate, sweep
from graphward.cli.main import app
from graphward.runtime.ray_session import offline_environment
from tests.compose import DEPLOY, ComposeStack, read_compose_services
from tests.flower_cli import run_flower_app
from tests.processes import (
    NetworkNamespaces,
    list_ray_actors,
    needs_namespaces,
    read_dropped_replies,
)
from tests.support import (
    QUICK_SETTINGS,
    build_command,
    format_tu_files,
    make_random_graphs,
    write_tu,
)

pytestmark = pytest.mark.integration

CLIENT_NAMES = [f"client-{index}" for index in range(5)]


@pytest.mark.parametrize("file", ["compose.yaml", "oblivious.yaml"])
def test_compose_file_is_valid(file):
    for compose in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(compose[0]):
            version = subprocess.run([*compose, "version", "--short"], capture_output=True)
            if version.returncode == 0 and not version.stdout.startswith(b"1."):
                break
    else:
        pytest.skip("needs Docker Compose 2.26 or later")
    command = [*compose, "-f", DEPLOY / file, "config", "--services"]
    services = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert sorted(services) == sorted(read_compose_services(file))


def test_containers_mount_only_their_key_and_data():
    services = read_compose_services()
    for name in ("server", *CLIENT_NAMES):
        mounts = [mount for mount in services[name]["volumes"] if mount["source"] != "runs"]
        assert [mount["volume"]["subpath"] for mount in mounts] == [name, name]
        assert all(mount["read_only"] for mount in mounts)
    assert ["--attack" in services[name]["command"] for name in CLIENT_NAMES] == [True] * 2 + [
        False
    ] * 3


@needs_namespaces
def test_compose_stack_survives_link_failure_and_kills(start, real_data):
    services = read_compose_services(DATA=real_data / "NCI1.zip", ROUNDS=60)
    with NetworkNamespaces(services, ".") as namespaces:
        stack = ComposeStack(services, namespaces, start)
        stack.start_service("setup").assert_exit_status(0)
        stack.start_service("setup").assert_exit_status(0)  # as on a second `docker compose up`
        processes = {"server": stack.start_service("server", "--deadline", "3", "--width", "64")}
        server = processes["server"]
        server.expect("Listening")
        processes |= {name: stack.start_service(name) for name in CLIENT_NAMES}
        server.expect("round 2 of")
        assert all(stack.is_healthy(name, process) for name, process in processes.items())

        namespaces.set_link_state("client-3", "down")
        server.expect("1 dropped")
        namespaces.set_link_state("client-3", "up")
        processes["client-4"].kill()
        server.expect("client-4 left")
        server.expect("This run: round")
        server.kill()
        processes["client-4"], server = (
            stack.start_service("client-4"),
            stack.start_service("server"),
        )
        server.assert_exit_status(0, "Report: /srv/runs/federation/report.html")
        for name in CLIENT_NAMES:
            processes[name].assert_exit_status(0)
        misconfigured = stack.start_service("client-2", "--server", "nowhere.invalid:9455")
        misconfigured.assert_exit_status(
            2, "Error: The host name 'nowhere.invalid' cannot be resolved."
        )

    run = load_run("runs/federation")
    assert {drop["client"] for drop in read_dropped_replies(run.path)} == {3, 4}
    assert run.rounds["dropped"][-1] == 0
    assert run.summary["accuracy"] > 0.68


@needs_namespaces
def test_two_node_ray_cluster_without_shared_files(start):
    data = write_tu("toy", format_tu_files(make_random_graphs(0, count=200, smallest=10))).resolve()
    settings = QUICK_SETTINGS | {"data": data, "clients": 7, "rounds": 40}
    grid = QUICK_SETTINGS | {"data": str(data), "seeds": 2, "attack": ["dba", "cba"]}
    with NetworkNamespaces(["head", "worker"], ".") as namespaces, offline_environment():
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
        ray = ["ray", "start", "--block", "--num-cpus=1", "--object-store-memory=200000000"]
        address = f"{namespaces.addresses['head']}:6379"
        nodes = []
        for name, role, mounts in (
            ("head", ["--head", "--include-dashboard=false"], []),
            ("worker", [f"--address={address}"], [["mount", "-t", "tmpfs", "none", data]]),
        ):
            command = [*ray, *role, f"--node-ip-address={namespaces.addresses[name]}"]
            nodes.append(
                start(namespaces.wrap_command(name, command, mounts), PYTHONUNBUFFERED="1")
            )
            nodes[-1].expect("Ray runtime started")
        driver = start(
            namespaces.wrap_command(
                "head", build_command("simulate", **settings, ray_address=address, out="run")
            )
        )
        driver.expect("round 8 of")
        assert [len(list_ray_actors(node)) for node in nodes] == [1, 1]
        driver.assert_exit_status(0)
        assert all(node.popen.poll() is None for node in nodes)
        Path("grid.toml").write_text(tomli_w.dumps(grid))
        sweep_command = build_command("sweep", "grid.toml", ray_address=address, out="swept")
        start(namespaces.wrap_command("head", sweep_command)).assert_exit_status(
            0, "4 of 4 runs are finished"
        )
        unreachable_command = build_command("simulate", **settings, ray_address="head:1")
        start(namespaces.wrap_command("head", unreachable_command)).assert_exit_status(
            2, "Cannot join the Ray cluster at head:1"
        )
    local_sweep = sweep("grid.toml", out="local").path
    models = list(local_sweep.glob("runs/*/*.safetensors"))
    assert len(models) == 8
    for model in models:
        assert Path("swept", model.relative_to(local_sweep)).read_bytes() == model.read_bytes()
    local = simulate(**settings, twin=False)
    assert (
        Path("run/model.safetensors").read_bytes()
        == (local.path / "model.safetensors").read_bytes()
    )


@pytest.mark.parametrize(
    "engine", [pytest.param("simulation", marks=pytest.mark.extended), "supernodes"]
)
def test_flwr_run_matches_local(engine):
    graphward.split(data="synthetic", clients=2, out="split")
    shared = {"width": 32, "depth": 2, "rounds": 2, "clients": 2, "defense": "flame"}
    config = shared | {"split-folder": Path("split").resolve(), "out": Path("run").resolve()}
    config |= {"triggers": 2, "attack": "cba"}
    nodes = [{"partition-id": n, "data": Path(f"split/client-{n}").resolve()} for n in range(2)]
    nodes[0] |= {"attack": "cba"}
    output = run_flower_app(DEPLOY / "flower", config, 2 if engine == "simulation" else nodes)
    assert "Report:" in output, output
    local = simulate(data="synthetic", **shared, attack="cba", twin=False)
    assert (
        Path("run/model.safetensors").read_bytes()
        == (local.path / "model.safetensors").read_bytes()
    )


def test_cluster_files_are_valid():
    subprocess.run(["bash", "-n", DEPLOY / "ray/slurm.sh"], check=True)
    assert yaml.safe_load((DEPLOY / "ray/cluster.yaml").read_text())["provider"]["type"] == "local"
    _, job = yaml.safe_load_all((DEPLOY / "ray/kuberay-job.yaml").read_text())
    flags = shlex.split(job["spec"]["entrypoint"])[2:]
    parsed = typer.main.get_command(app).commands["simulate"].make_context("simulate", flags).params
    overrides = {name: value for name, value in parsed.items() if value is not None}
    assert graphward.Settings(**overrides).clients == 100
