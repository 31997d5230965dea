"""A sweep: find the runs that its directory lacks, execute them, and write the report."""

import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from graphward.core.callbacks import Callback, CallbackSource, handles_rounds, resolve_callback
from graphward.core.executor import get_cpu_count
from graphward.core.plugins import get_short_name, shorten_references
from graphward.core.results import REPORT_FILE, read_json, write_json
from graphward.core.storage import lock_directory, require_empty_directory
from graphward.experiments.sweep import stored_runs
from graphward.experiments.sweep.cells import resolve_cells
from graphward.experiments.sweep.execution import Completions, run_in_process, run_on_ray
from graphward.experiments.sweep.grid import (
    RUNS,
    TWINS,
    PlannedRun,
    find_sweep_file,
    name_default_directory,
    plan_runs,
)
from graphward.experiments.sweep.results import MANIFEST_FILE, SweepResult, sweep_report
from graphward.experiments.sweep.round_events import RoundReceiver, RoundSender
from graphward.experiments.sweep.stacking import RunQueue, describe_batching, validate_batching
from graphward.federation.input_hashes import list_changed_inputs, read_hashes
from graphward.federation.memory import get_stack_budget, limit_concurrent_runs
from graphward.federation.runtime_selection import estimate_core_seconds
from graphward.reporting.tensorboard import DIRECTORY_NAME, TensorBoardCallback
from graphward.runtime.ray_session import connect_cluster, connect_private_ray

_MIN_RAY_SECONDS = 15  # of estimated work; Ray and its workers take half as long to start


def sweep(
    source: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    runtime: Literal["local", "batched"] = "local",
    memory_budget: float | None = None,
    ray_address: str | None = None,
    dry_run: bool = False,
    code: str | type | Sequence[str | type] = (),
    tensorboard: bool = False,
    callback: CallbackSource = None,
    **overrides: Any,
) -> SweepResult | None:
    """Run the simulations of a grid that `out` does not hold yet, then write its report.

    Args:
        source: A sweep file, or the name of a preset. Without one, `overrides` are the grid.
        out: The sweep's directory. By default it is under runs/, named after the file or else
            the settings, so that repeating the call continues the sweep.
        workers: The number of concurrent runs or stacks. By default, one for each core.
        runtime: "batched" stacks the runs that share a model shape, and trains each stack as one
            batch. Its results differ from those of "local" in rounding.
        memory_budget: The gigabytes that all stacks may take. By default, half of those free.
        ray_address: HOST:PORT of a Ray cluster to run on.
        dry_run: Only report the number of runs and their estimated time.
        code: The custom classes that the file may name, as classes or "file.py:Name".
        tensorboard: Write every round to tensorboard/ in `out`.
        callback: Receives a message for each finished run, and each round of every run. It is
            called in this process, one event at a time.
        **overrides: `seeds` and the settings of `simulate`, which override the file's. A list,
            tuple, range or array makes a setting an axis. A list of graphs is one data set; a
            dict names the data sets of an axis.

    Returns:
        The result, or None if `dry_run`. Failed runs are in `summary["failures"]`.

    Raises:
        GraphwardError: The grid is invalid, or the data has changed since `out` was created.
    """
    validate_batching(runtime, memory_budget)
    file, callback = None if source is None else find_sweep_file(source), resolve_callback(callback)
    grid = plan_runs(file, overrides, [code] if isinstance(code, str | type) else code)
    out = out or Path("runs", file.stem if file else name_default_directory(grid))
    directory = Path(out).expanduser().resolve()
    if tensorboard:
        callback = resolve_callback([callback, TensorBoardCallback(directory / DIRECTORY_NAME)])
    if not (is_continued := (directory / MANIFEST_FILE).exists()):
        require_empty_directory(directory)
    stored = read_json(directory / MANIFEST_FILE) if is_continued else {}
    # A sweep that began before fragment triggers existed keeps its subgraph triggers.
    facts = {"prefers_subgraph": stored.get("prefers_subgraph", is_continued)}
    planned, not_applicable = resolve_cells(
        replace(run, settings=run.settings.with_facts(**facts)) for run in grid
    )
    planned = stored_runs.match_stored_runs(directory / RUNS, planned)
    runs = list({run.name: run for run in planned}.values())
    hashes = {getattr(r.settings, k): digest for r in runs for k, digest in r.code_hashes.items()}
    manifest = {
        "title": file.stem if file else grid[0].study,
        "runs": [{"study": run.study, "axes": run.axes, "name": run.name} for run in planned],
        "not_applicable": not_applicable,
        "data": stored_runs.compute_fingerprints(runs) | stored.get("data", {}),
        "code": hashes | stored.get("code", {}),
        **facts,
    }
    stale_names = stored_runs.find_stale_runs(directory, runs, manifest, callback)
    finished_names = {path.parent.name for path in directory.glob(f"{RUNS}/*/{REPORT_FILE}")}
    pending = [run for run in runs if run.name in stale_names or run.name not in finished_names]
    for cell in not_applicable:
        label = _format_cell(cell["study"], cell["axes"])
        callback.on_message(f"Not applicable: {label}. {cell['reason']}")
    core_seconds = _estimate_total_seconds(pending)
    for message in describe_batching(pending, runtime):
        callback.on_message(message)
    # Processes would take turns on a GPU, whereas one stack fills it.
    shares_gpu = runtime == "batched" and any(run.settings.device != "cpu" for run in pending)
    process_count = workers or (1 if shares_gpu else get_cpu_count())
    core_count = min(process_count, max(1, len({run.twin_name for run in pending})))
    if not ray_address:
        jobs = [(run.settings, run.dataset) for run in pending]
        core_count = limit_concurrent_runs(jobs, core_count, callback.on_message)
    callback.on_message(
        f"{len(runs):,} runs, of which {len(pending):,} are left: roughly "
        f"{_format_duration(core_seconds / core_count)} on {core_count} core(s)."
    )
    if dry_run:
        return None
    with lock_directory(directory), ExitStack() as stack:
        for name in stale_names:
            stored_runs.supersede_run(directory / RUNS / name)
        write_json(directory / MANIFEST_FILE, manifest | {"failures": {}})
        ray, receiver = None, RoundReceiver(callback)
        if pending and ray_address:
            ray = stack.enter_context(connect_cluster(ray_address))
            core_count = workers or int(ray.cluster_resources().get("CPU", 1))
        elif core_count > 1 and (workers or core_seconds >= _MIN_RAY_SECONDS):
            ray = stack.enter_context(connect_private_ray())
        if handles_rounds(callback):
            if ray:
                stack.enter_context(receiver.listen_on_ray())
            pending = [_attach_sender(run, receiver, directory) for run in pending]
        queue = RunQueue(list(pending), process_count=core_count if ray else 1)
        if runtime == "batched":
            total_bytes = 1e9 * memory_budget if memory_budget else get_stack_budget()
            queue.max_stack_bytes = total_bytes / queue.process_count
        if ray:
            completions = run_on_ray(ray, queue, directory, is_cluster=bool(ray_address))
        else:
            completions = run_in_process(queue, directory, workers or get_cpu_count())
        stack.enter_context(closing(completions))  # an interrupt stops the stack in progress
        failures = _collect_failures(completions, len(pending), directory, callback, receiver)
        write_json(directory / MANIFEST_FILE, manifest | {"failures": failures})
        if not failures:
            shutil.rmtree(directory / TWINS, ignore_errors=True)
    return sweep_report(directory)


def _attach_sender(run: PlannedRun, receiver: RoundReceiver, directory: Path) -> PlannedRun:
    axes = shorten_references(run.axes) | ({"data": run.dataset.name} if "data" in run.axes else {})
    return replace(run, callback=RoundSender(receiver.send, directory / RUNS / run.name, axes))


def _collect_failures(
    completions: Completions,
    total: int,
    directory: Path,
    callback: Callback,
    receiver: RoundReceiver,
) -> dict[str, str]:
    failures, start_time = {}, time.monotonic()
    for completed, (run, error_message) in enumerate(completions, 1):
        receiver.flush()
        # Each run imports its classes when it starts, so an edit may occur during a sweep.
        run_directory, twin_directory = run.get_directories(directory)
        if kinds := list_changed_inputs(read_hashes(run_directory), run.code_hashes):
            stored_runs.supersede_run(run_directory)
            shutil.rmtree(twin_directory, ignore_errors=True)
            error_message = f"The code of --{kinds[0]} was edited while the sweep was running."
        if error_message:
            failures[run.name] = error_message
        callback.on_message(
            f"{completed} of {total} after {_format_duration(time.monotonic() - start_time)}: "
            f"{_format_cell(run.study, run.axes)}, seed {run.settings.seed}"
            + (error_message and f" failed: {error_message}")
        )
    return failures


def _estimate_total_seconds(runs: Sequence[PlannedRun]) -> float:
    twins = {r.twin_name: r for r in runs if r.settings.twin and r.settings.local_triggers}
    baselines = {run.twin_name: run for run in runs if run.settings.local_baseline}
    federations = [*runs, *twins.values(), *baselines.values()]
    return sum(estimate_core_seconds(run.settings, run.dataset.graphs) for run in federations)


def _format_duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"


def _format_cell(study: str, axes: Mapping[str, Any]) -> str:
    values = (f"{name} {get_short_name(str(v))}" for name, v in axes.items() if v is not None)
    return ", ".join([study, *values])
