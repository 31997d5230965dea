"""Subprocesses for the integration tests, on loopback or in network namespaces."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests import fork_server

needs_namespaces = pytest.mark.skipif(
    not (sys.platform == "linux" and os.geteuid() == 0 and shutil.which("ip")),
    reason="needs root and iproute2, to make network namespaces",
)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@dataclass(frozen=True)
class NamespacedCommand:
    """A command that runs in a network namespace and its own mounts, after `setup_commands`."""

    namespace: str
    setup_commands: list
    command: list

    def to_arguments(self):
        steps = [*self.setup_commands, ["exec", *self.command]]
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        return ["ip", "netns", "exec", self.namespace, "sh", "-ec", script]

    def enter_namespaces(self):
        """Do what `to_arguments` does before the command, in the calling process."""
        with Path("/var/run/netns", self.namespace).open() as file:
            os.setns(file, os.CLONE_NEWNET)
        os.unshare(os.CLONE_NEWNS)
        for step in [["mount", "--make-rslave", "/"], *self.setup_commands]:
            subprocess.run(step, check=True)


def _start_process(command, environment):
    is_namespaced = isinstance(command, NamespacedCommand)
    arguments = fork_server.parse_arguments(command.command if is_namespaced else command)
    if arguments is not None:
        prepare = command.enter_namespaces if is_namespaced else None
        return fork_server.ForkedProcess(arguments, environment, prepare=prepare)
    return subprocess.Popen(
        list(map(str, command.to_arguments() if is_namespaced else command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
    )


class Process:
    """A running command whose output can be waited for."""

    def __init__(self, command, **environment):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.popen = _start_process(command, os.environ | {"PATH": path} | environment)
        self.output, self._offset = "", 0
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def _read_output(self):
        with self.popen.stdout:
            for line in self.popen.stdout:
                self.output += line

    def expect(self, pattern, timeout=120):
        """Wait for and return the first match after the previous one."""
        deadline = time.monotonic() + timeout
        while True:
            is_running = self._reader.is_alive() and time.monotonic() < deadline
            if match := re.compile(pattern).search(self.output, self._offset):
                self._offset = match.end()
                return match
            assert is_running, f"No {pattern!r} in:\n{self.output[-3000:]}"
            time.sleep(0.005)

    def assert_exit_status(self, status, text="", timeout=200):
        assert self.popen.wait(timeout) == status, self.output[-3000:]
        self._reader.join(10)
        assert text in self.output
        assert "Traceback" not in self.output, self.output[-3000:]

    def kill(self):
        self.popen.kill()
        self.popen.wait()


@contextmanager
def create_launcher():
    """Yield a function that starts a process. Remaining processes are killed on exit."""
    fork_server.start_server()  # before a test changes the environment that the server inherits
    with ExitStack() as stack:

        def start(command, **environment):
            process = Process(command, **environment)
            stack.callback(process.kill)
            return process

        yield start


def list_ray_actors(process):
    """Return the actors among a process's descendants, which may exit during the scan.

    They are matched by name, since Ray briefly clears an actor's command line around every call.
    """
    pids = {child.pid for child in psutil.Process(process.popen.pid).children(recursive=True)}
    descendants = (child for child in psutil.process_iter(["name"]) if child.pid in pids)
    return [child for child in descendants if "_Worker" in (child.info["name"] or "")]


def read_dropped_replies(directory):
    return [json.loads(line) for line in Path(directory, "dropped.jsonl").read_text().splitlines()]


class NetworkNamespaces:
    """Network namespaces on a private bridge, with no route to any other network."""

    def __init__(self, names, directory):
        self._prefix, self._hosts_file = (
            f"gw{uuid.uuid4().hex[:6]}-",
            Path(directory, "hosts").resolve(),
        )
        self.addresses = {name: f"10.77.0.{index + 1}" for index, name in enumerate(names)}
        lines = [f"{address} {name}\n" for name, address in self.addresses.items()]
        self._hosts_file.write_text("127.0.0.1 localhost\n" + "".join(lines))

    def __enter__(self):
        switch = self._prefix + "switch"
        script = [f"ip netns add {switch}", f"ip -n {switch} link add bridge up type bridge"]
        for index, (name, address) in enumerate(self.addresses.items()):
            host = self._prefix + name
            script += [
                f"ip netns add {host}",
                f"ip -n {switch} link add port{index} type veth peer name eth0 netns {host}",
                f"ip -n {switch} link set port{index} master bridge up",
                f"ip -n {host} address add {address}/24 dev eth0",
                f"ip -n {host} link set eth0 up",
                f"ip -n {host} link set lo up",
            ]
        subprocess.run(["sh", "-ec", "\n".join(script)], check=True)
        return self

    def __exit__(self, *_):
        for name in ("switch", *self.addresses):
            subprocess.run(["ip", "netns", "delete", self._prefix + name], check=False)

    def wrap_command(self, name, command, setup_commands=()):
        """Return a command that runs `setup_commands` and `command` in namespace `name`."""
        mount_hosts = ["mount", "--bind", self._hosts_file, "/etc/hosts"]
        return NamespacedCommand(self._prefix + name, [mount_hosts, *setup_commands], command)

    def set_link_state(self, name, state):
        port = f"port{list(self.addresses).index(name)}"
        subprocess.run(
            ["ip", "-n", self._prefix + "switch", "link", "set", port, state], check=True
        )
