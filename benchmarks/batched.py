"""Measure `--runtime batched` against its baselines, and write benchmarks/results/batched.md.

Every measurement runs in a new process. The table of a device that is absent is left as it is.
"""

import argparse
import json
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.batched_timing import Timing
from benchmarks.tables import ROOT, print_row, write_table

HEADER = (
    *("Job", "Baseline", "Baseline, ms", "Batched, ms", "Speed-up", "Target"),
    *("Baseline start-up, s", "Batched start-up, s"),
)


@dataclass(frozen=True)
class Comparison:
    """`baseline` and `batched` are the arguments of `batched_timing.measure_job`."""

    name: str
    baseline_name: str
    target: str
    baseline: dict[str, Any]
    batched: dict[str, Any]
    repeat_count: int = 1


def list_cpu_comparisons() -> list[Comparison]:
    base_job = {"data": "NCI1", "rounds": 7}
    many_clients = base_job | {"clients": 200, "width": 32}
    triangles = {"data": "TRIANGLES", "rounds": 4, "runtime": "batched"}
    return [
        Comparison(
            *("NCI1, 5 clients, width 146", "PyG loop", "7x"),
            base_job | {"runtime": "pyg", "rounds": 5},
            base_job | {"runtime": "batched"},
            repeat_count=3,
        ),
        Comparison(
            *("NCI1, 200 clients, width 32", "Thread runtime", "3x"),
            many_clients | {"runtime": "local"},
            many_clients | {"runtime": "batched"},
        ),
        Comparison(
            *("TRIANGLES, 1,000 clients", "Batched, 5 clients", "0.5x"),
            triangles,
            triangles | {"clients": 1000},
        ),
    ]


def list_gpu_comparisons() -> list[Comparison]:
    comparisons = []
    for precision in ("float32", "TF32"):
        job = {"data": "NCI1", "device": "cuda", "allows_tf32": precision == "TF32"}
        baseline, batched = job | {"runtime": "pyg", "rounds": 20}, job | {"runtime": "batched"}
        single, sweep = batched | {"rounds": 400}, batched | {"rounds": 100, "seeds": 20}
        comparisons += [
            Comparison(f"One run, {precision}", "PyG loop", "10x", baseline, single),
            Comparison(f"A sweep of 20 runs, {precision}", "PyG loop", "50x", baseline, sweep),
        ]
    return comparisons


def _run_python(*arguments: str) -> str:
    command = [sys.executable, *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    sys.stderr.write(result.stderr)  # such as a warning that the Triton kernels are not used
    return result.stdout.strip().rpartition("\n")[2]


@cache
def _measure_in_subprocess(job_json: str, _repeat: int) -> Timing:
    return Timing(*json.loads(_run_python("-m", "benchmarks.batched_timing", job_json)))


def iter_table_rows(comparisons: list[Comparison], repeat_count: int | None) -> Iterator[list[str]]:
    for comparison in comparisons:
        jobs = json.dumps(comparison.baseline), json.dumps(comparison.batched)
        repeats = [
            [_measure_in_subprocess(job, repeat) for job in jobs]
            for repeat in range(repeat_count or comparison.repeat_count)
        ]
        baseline, batched = (
            Timing(*map(median, zip(*timings, strict=True)))
            for timings in zip(*repeats, strict=True)
        )
        yield [
            comparison.name,
            comparison.baseline_name,
            *(f"{1000 * timing.round_seconds:,.1f}" for timing in (baseline, batched)),
            f"{baseline.round_seconds / batched.round_seconds:.2f}x",
            comparison.target,
            *(f"{timing.startup_seconds:.1f}" for timing in (baseline, batched)),
        ]


def measure_table(comparisons: list[Comparison], repeat_count: int | None) -> list[list[str]]:
    rows = [list(HEADER)]
    print_row(*HEADER)
    for row in iter_table_rows(comparisons, repeat_count):
        print_row(*row)
        rows.append(row)
    return rows


def describe_machine(gpu_name: str) -> list[list[str]]:
    from importlib.metadata import version

    from graphward.core.executor import get_cpu_count

    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpu_info.read_text() if cpu_info.exists() else "")
    processor = f"{match[1] if match else platform.processor()}, {get_cpu_count()} cores"
    libraries = "torch", "torch_geometric", *["triton"] * bool(gpu_name)
    software = [f"Python {platform.python_version()}", *(f"{n} {version(n)}" for n in libraries)]
    hardware = f"{gpu_name}; {processor}" if gpu_name else processor
    return [["Hardware", "Software"], [hardware, ", ".join(software)]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("cpu", "gpu"), help="measure one table")
    parser.add_argument("--repeats", type=int, help="report the median of this many processes")
    options = parser.parse_args()
    if options.only != "gpu":
        write_table("batched cpu", measure_table(list_cpu_comparisons(), options.repeats), 2)
        write_table("batched cpu machine", describe_machine(""), 2)
    if options.only == "cpu":
        return
    query = "from torch import cuda; cuda.is_available() and print(cuda.get_device_name())"
    if gpu_name := _run_python("-c", query):
        write_table("batched gpu", measure_table(list_gpu_comparisons(), options.repeats), 2)
        write_table("batched gpu machine", describe_machine(gpu_name), 2)
    else:
        print("torch finds no GPU, so the GPU table is not measured.", file=sys.stderr)


if __name__ == "__main__":
    main()
