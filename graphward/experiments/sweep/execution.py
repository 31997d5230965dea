"""Executing a sweep's stacks of runs: in this process, on local Ray workers, or on a cluster."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import graphward
from graphward.core.errors import GraphwardError
from graphward.core.results import REPORT_FILE
from graphward.core.storage import create_directory, write_atomically
from graphward.data.dataset import Dataset
from graphward.experiments.sweep.grid import PlannedRun, RunInputs
from graphward.experiments.sweep.stacking import RunQueue, run_stack
from graphward.federation.config import Settings

type Files = dict[str, bytes]
type Completions = Generator[tuple[PlannedRun, str]]
"""Each run as it ends, with its error message, or "" if it succeeded."""


@dataclass(frozen=True)
class RunTask:
    """One run, apart from its data set. It is pickled for a worker process."""

    settings: Settings
    inputs: RunInputs
    runtime: str
    run_directory: Path
    twin_directory: Path

    def simulate(self, dataset: Dataset, thread_count: int = 1) -> str:
        """Return the error message, or "" if the run succeeds."""
        execution = {"runtime": self.runtime, "workers": thread_count, "out": self.run_directory}
        try:
            create_directory(self.twin_directory)
            # Settings are passed as keywords, because only the operator's keywords may name code.
            overrides = self.settings.dump_applicable(exclude_unset=True) | execution
            overrides |= self.inputs.prepare_arguments()
            graphward.simulate(
                twin_folder=self.twin_directory, loaded_data=dataset, resume=True, **overrides
            )
        except Exception as error:
            return _format_error(error)
        return ""


def run_in_process(queue: RunQueue, directory: Path, thread_count: int) -> Completions:
    while stack := queue.take_stack():
        tasks = [_create_task(queue, run, directory) for run in stack]
        with closing(_execute_tasks(tasks, stack[0].dataset, thread_count)) as outcomes:
            for index, error_message in outcomes:
                queue.complete_run(stack[index], error_message)
                yield stack[index], error_message


def run_on_ray(ray: Any, queue: RunQueue, directory: Path, *, is_cluster: bool) -> Completions:
    """A cluster's workers share no file system, so their files go through Ray."""
    function: Callable[..., Any] = simulate_remotely if is_cluster else _simulate_stack
    remote = ray.remote(num_cpus=int(is_cluster), max_retries=1)(function).remote
    running, dataset_references = dict[Any, list[PlannedRun]](), {}
    while queue.pending or running:
        while (idle := queue.process_count - len(running)) and (stack := queue.take_stack(idle)):
            if (key := id(stack[0].dataset)) not in dataset_references:
                dataset_references[key] = ray.put(stack[0].dataset)
            tasks = [_create_task(queue, run, directory) for run in stack]
            twins = [[_read_files(task.twin_directory) for task in tasks]] if is_cluster else []
            running[remote(tasks, dataset_references[key], *twins)] = stack
        for reference in ray.wait(list(running), timeout=1)[0]:
            stack = running.pop(reference)
            outcomes = _collect_outcomes(ray, reference, len(stack))
            for run, (error_message, *file_sets) in zip(stack, outcomes, strict=True):
                # The twin first, because the run's report marks both as finished.
                for path, files in zip(
                    run.get_directories(directory)[::-1], file_sets, strict=False
                ):
                    write_files(path, files)
                queue.complete_run(run, error_message)
                yield run, error_message


def _create_task(queue: RunQueue, run: PlannedRun, directory: Path) -> RunTask:
    return RunTask(
        run.settings, run.inputs, queue.get_runtime(run), *run.get_directories(directory)
    )


def _execute_tasks(
    tasks: Sequence[RunTask], dataset: Dataset, thread_count: int = 1
) -> Generator[tuple[int, str]]:
    if tasks[0].runtime != "batched":
        return ((index, task.simulate(dataset)) for index, task in enumerate(tasks))
    functions = [partial(task.simulate, dataset, thread_count) for task in tasks]
    return run_stack(functions, tasks[0].settings.device, thread_count)


def _simulate_stack(tasks: Sequence[RunTask], dataset: Dataset) -> list[tuple[str]]:
    return [(error_message,) for _, error_message in sorted(_execute_tasks(tasks, dataset))]


def simulate_remotely(
    tasks: Sequence[RunTask], dataset: Dataset, twins: Sequence[Files]
) -> list[tuple[str] | tuple[str, Files, Files]]:
    """Return each run's error message, or "" followed by the files of its twin and its own."""
    with TemporaryDirectory(prefix="graphward") as root:
        tasks = [
            replace(
                task,
                inputs=replace(task.inputs, data=dataset),
                run_directory=Path(root, f"run-{index}"),
                twin_directory=Path(root, f"twin-{index}"),
            )
            for index, task in enumerate(tasks)
        ]
        for task, files in zip(tasks, twins, strict=True):
            write_files(task.twin_directory, files)
        return [
            (error_message,)
            if error_message
            else ("", _read_files(task.twin_directory), _read_files(task.run_directory))
            for task, (error_message,) in zip(tasks, _simulate_stack(tasks, dataset), strict=True)
        ]


def _collect_outcomes(ray: Any, reference: Any, run_count: int) -> list[Any]:
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        return [(_format_error(error.cause),)] * run_count
    except ray.exceptions.RayError:
        return [("Its process died twice; memory may have run out.",)] * run_count


def _format_error(error: BaseException) -> str:
    return str(error) if isinstance(error, GraphwardError) else f"{type(error).__name__}: {error}"


def _read_files(directory: Path) -> Files:
    return {file.name: file.read_bytes() for file in directory.glob("*") if file.is_file()}


def write_files(directory: Path, files: Files) -> None:
    create_directory(directory)
    # The report marks a finished run, and a twin's state is valid only with its log.
    for name in sorted(files, key=lambda n: (n == REPORT_FILE, n.endswith(".safetensors"))):
        write_atomically(directory / Path(name).name, files[name])
