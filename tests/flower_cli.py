"""Runs a Flower app with `flwr run` on loopback, for the benchmarks and the tests."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from graphward.runtime.ray_session import offline_environment
from tests.processes import find_free_port

_BIN_DIRECTORY = Path(sys.executable).parent


def _format_config(values: Mapping[str, object]) -> str:
    return " ".join(f"{key}={json.dumps(value, default=str)}" for key, value in values.items())


def run_flower_app(
    app: Path, config: Mapping[str, object], nodes: int | Sequence[Mapping[str, object]]
) -> str:
    """Return the output. `nodes` is a count to simulate, or each SuperNode's config."""
    with offline_environment():  # which also kills every process that is started here
        home, port = Path.home(), find_free_port()
        environment = os.environ | {
            "PATH": f"{_BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
            "FLWR_HOME": str(home / "flower"),
            "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port),
            "FLWR_LOCAL_CONTROL_API_PORT": str(find_free_port()),
        }

        def start_process(*command: object) -> None:
            devnull = subprocess.DEVNULL
            subprocess.Popen(
                list(map(str, command)), env=environment, stdout=devnull, stderr=devnull
            )

        if isinstance(nodes, int):
            federation_args = [
                "--federation-config",
                f"num-supernodes={nodes} client-resources-num-cpus=1",
            ]
        else:
            federation_args = ["loopback"]
            (home / "flower").mkdir()
            (home / "flower/config.toml").write_text(
                f'[superlink.loopback]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
            )
            start_process("flower-superlink", "--insecure", "--host", "127.0.0.1", "--port", port)
            _wait_for_port(port)
            for node in nodes:
                start_process(
                    *("flower-supernode", "--insecure", "--superlink", f"127.0.0.1:{port}"),
                    *(
                        "--host",
                        "127.0.0.1",
                        "--port",
                        find_free_port(),
                        "--node-config",
                        _format_config(node),
                    ),
                )
        command = [
            "flwr",
            "run",
            app,
            *federation_args,
            "--stream",
            "--run-config",
            _format_config(config),
        ]
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=500, check=False
        )
    return result.stdout + result.stderr


def _wait_for_port(port: int) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError("The SuperLink did not start.")
