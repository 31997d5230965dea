"""Time one job in new processes, as a command or as a Python call."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any

import psutil

INTERFACES = ("command", "python")


class Call:
    """`graphward COMMAND ARGUMENTS --flags`, and the equivalent Python code.

    `python` is the function's name if it differs from `command`, or a statement in which `{}` is
    replaced with the arguments. A service is timed until it prints `ready_text`.
    """

    def __init__(
        self, command: str, *arguments: Any, python: Any = "", ready_text: Any = "", **flags: Any
    ) -> None:
        self.ready_text = ready_text
        options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        call_args = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in flags.items())]
        code = python or command.replace(" ", ".").replace("-", "_")
        code = code if "(" in code else f"graphward.{code}({{}})"
        self.interpreter_args = {
            "command": ["-m", "graphward", *command.split(), *map(str, arguments), *options],
            "python": ["-c", f"import graphward\n{code.replace('{}', ', '.join(call_args))}"],
        }


@dataclass(frozen=True, kw_only=True)
class JobContext:
    """One input and its working directory, in which later jobs read the outputs of earlier ones."""

    directory: Path
    input_kind: str
    size: str
    data: str
    interface: str
    record: Callable[[str, dict[str, float]], None]

    def clear_output(self, name: str) -> str:
        """Delete the subdirectory `name`, and return `name`."""
        shutil.rmtree(self.directory / name, ignore_errors=True)
        return name

    def ensure_output(self, name: str, job: Callable[[JobContext], None]) -> str:
        """Run `job` without recording it unless the subdirectory `name` exists. Return `name`."""
        if not (self.directory / name).exists():
            job(replace(self, record=lambda *_: None))
        return name

    def time_calls(self, label: str, *calls: Call) -> None:
        """Start `calls` concurrently, and record the time until the last one finishes."""
        with ExitStack() as stack:
            # The cache is empty, so that molecule tables are parsed in every measurement.
            cache = stack.enter_context(TemporaryDirectory())
            environment = os.environ | {"GRAPHWARD_CACHE": cache, "PYTHONUNBUFFERED": "1"}
            start_time, processes = time.perf_counter(), []
            for call in calls:
                process = psutil.Popen(
                    [sys.executable, *call.interpreter_args[self.interface]],
                    cwd=self.directory,
                    env=environment,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
                processes.append(stack.enter_context(process))
                stack.callback(_terminate_process, process)
            peak_bytes, stop_event = [0], Event()
            Thread(target=_monitor_memory, args=(processes, peak_bytes, stop_event)).start()
            stack.callback(stop_event.set)
            for call, process in zip(calls, processes, strict=True):
                _wait_for_call(process, call)
            seconds = time.perf_counter() - start_time
            self.record(label, {"seconds": seconds, "bytes": peak_bytes[0]})


def _wait_for_call(process: psutil.Popen, call: Call) -> None:
    output = ""
    for line in process.stdout:
        output += line
        if call.ready_text and call.ready_text in line:
            return
    # `process.wait` polls with sleeps, which would add to the measured time.
    if os.waitpid(process.pid, 0)[1]:
        raise RuntimeError(f"{' '.join(process.args[1:])} failed:\n{output[-2000:]}")


def _terminate_process(process: psutil.Popen) -> None:
    with suppress(psutil.Error):
        process.terminate()


def _monitor_memory(
    processes: list[psutil.Popen], peak_bytes: list[int], stop_event: Event
) -> None:
    while not stop_event.wait(0.05):
        total_bytes = 0
        for process in processes:
            with suppress(psutil.Error):
                process_tree = [process, *process.children(recursive=True)]
                total_bytes += sum(member.memory_info().rss for member in process_tree)
        peak_bytes[0] = max(peak_bytes[0], total_bytes)
