"""Time every command and its Python call on three input sizes: `make bench`.

Each result is saved when it is measured, so a subset of the jobs can be measured again.
"""

import argparse
import compileall
import json
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from benchmarks.command_inputs import INPUTS, SIZES
from benchmarks.command_jobs import JOBS, Job
from benchmarks.command_timing import INTERFACES, JobContext
from benchmarks.tables import ROOT, write_table

_RESULTS_FILE = "results.json"
type Measurements = dict[str, dict[str, float]]
"""Seconds and bytes, by "INTERFACE SIZE"."""
type Results = dict[str, dict[str, Measurements]]
"""By job name and row label."""


def measure_job(job: Job, size: str, interface: str, directory: Path, results: Results) -> None:
    input_directory = directory / f"{job.input_kind}-{size}"
    if not (source := input_directory / "source.txt").exists():
        input_directory.mkdir(parents=True, exist_ok=True)
        source.write_text(INPUTS[job.input_kind][SIZES.index(size)](input_directory))

    def record_measurement(label: str, metrics: dict[str, float]) -> None:
        results.setdefault(job.name, {}).setdefault(label, {})[f"{interface} {size}"] = metrics
        (directory / _RESULTS_FILE).write_text(json.dumps(results, indent=1))
        usage = f"{metrics['seconds']:6.2f} s {metrics['bytes'] / 1e9:5.2f} GB"
        print(f"{usage}  {label}: {input_directory.name}, {interface}", flush=True)

    context = JobContext(
        directory=input_directory,
        input_kind=job.input_kind,
        size=size,
        data=source.read_text(),
        interface=interface,
        record=record_measurement,
    )
    job.run(context)


def list_sizes(job: Job) -> Sequence[str]:
    return SIZES[: len(INPUTS[job.input_kind])]


def iter_table_rows(results: Results) -> Iterator[list[str]]:
    yield ["Job", "Input", "Command, s", "Python, s", "Peak memory, GB"]
    for job in JOBS:
        for label, measurements in results.get(job.name, {}).items():
            format_cell = partial(_format_cell, measurements, list_sizes(job))
            times = [format_cell([interface], "seconds", 1) for interface in INTERFACES]
            input_kind = "" if job.input_kind == "none" else job.input_kind
            yield [label, input_kind, *times, format_cell(INTERFACES, "bytes", 1e9)]


def _format_cell(
    measurements: Measurements,
    sizes: Sequence[str],
    interfaces: Sequence[str],
    metric: str,
    unit: float,
) -> str:
    texts = []
    for size in sizes:
        keys = (f"{interface} {size}" for interface in interfaces)
        values = [measurements[key][metric] for key in keys if key in measurements]
        texts.append(f"{max(values) / unit:.{1 if unit == 1 else 2}f}" if values else "-")
    return " / ".join(texts) if set(texts) != {"-"} else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["*"], help="such as scan or '*:nodes'")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "bench")
    parser.add_argument(
        "--no-page", action="store_true", help="do not write benchmarks/results/speed.md"
    )
    options = parser.parse_args()
    selected_jobs = [
        job
        for job in JOBS
        if any(fnmatch(job.name, pattern) or job.command == pattern for pattern in options.jobs)
    ]
    if not selected_jobs:
        parser.error(f"no job matches {options.jobs}; use {', '.join(job.name for job in JOBS)}")
    compileall.compile_dir(ROOT / "graphward", quiet=1)  # an installed package has its bytecode
    directory = options.out.resolve()
    results_path = directory / _RESULTS_FILE
    results: Results = json.loads(results_path.read_text()) if results_path.exists() else {}
    failure_count = 0
    for job in selected_jobs:
        interfaces = [name for name in options.interfaces if job.has_call or name != "python"]
        for size in (size for size in list_sizes(job) if size in options.sizes):
            for interface in interfaces:
                try:
                    measure_job(job, size, interface, directory, results)
                except RuntimeError as error:
                    failure_count += 1
                    print(f"{job.name}, {size}: {error}", file=sys.stderr)
    if not options.no_page:
        write_table("make bench", list(iter_table_rows(results)), text_columns=2)
    sys.exit(f"{failure_count} measurement(s) failed." if failure_count else 0)


if __name__ == "__main__":
    main()
