"""Starts `graphward` commands by forking a process that has imported the large libraries.

Those imports take three of the four seconds of a short command. Graphward, Flower, gRPC and Ray are
still imported by each command, since their import order and environment matter.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
from multiprocessing import forkserver

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.fork_preload"])
start_server = forkserver.ensure_running


def parse_arguments(command):
    """Return the arguments of a `graphward` command, or None for any other program."""
    command = list(map(str, command))
    for prefix in (["graphward"], [sys.executable, "-m", "graphward"]):
        if command[: len(prefix)] == prefix:
            return command[len(prefix) :]
    return None


class ForkedProcess:
    """A `graphward` command, with the part of the interface of `Popen` that tests use.

    `stdout` also receives stderr, unless `stderr_path` is set. `prepare` runs first, in the child.
    """

    def __init__(self, arguments, environment, stderr_path=None, prepare=None):
        reader, writer = _CONTEXT.Pipe(duplex=False)
        with reader, writer:
            options = arguments, dict(environment), writer, stderr_path, prepare
            self._process = _CONTEXT.Process(target=_run_command, args=options)
            self._process.start()
            self.stdout = os.fdopen(os.dup(reader.fileno()))
        self.args, self.pid = arguments, self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, signal_number):
        if self.poll() is None:
            os.kill(self.pid, signal_number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run_command(arguments, environment, writer, stderr_path, prepare):
    with writer:
        os.dup2(writer.fileno(), 1)
    os.dup2(os.open(stderr_path, os.O_WRONLY) if stderr_path else 1, 2)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout = os.fdopen(1, "w", 1 if environment.get("PYTHONUNBUFFERED") else -1, closefd=False)
    sys.stderr = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    if prepare:
        prepare()
    sys.argv = ["graphward", *arguments]
    runpy.run_module("graphward", run_name="__main__")
