"""Measure the time and peak memory of the node commands, on Citeseer and on 170,000 nodes."""

import argparse
import os
import subprocess
import sys
import time
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.command_inputs import write_npz
from benchmarks.hub_graph import make_hub_graph
from benchmarks.tables import print_row, write_table

JOBS = {
    "nettack": "nettack --target-count 20 --evaluate evasion",
    "prbcd": "prbcd --seeds 1",
    "extract": "extract",
    "audit": "audit MODEL --checks robustness,extraction",
    "scan": "audit MODEL --checks backdoor",
}
GRAPHS = {"small": "Citeseer", "large": "170,000 nodes"}


def write_graph(path: Path) -> None:
    write_npz(path, make_hub_graph())


def measure_command(arguments: str, directory: Path) -> tuple[float, float, float]:
    """Return the CPU seconds, wall seconds and peak resident GB of one command."""
    command, start_time = [sys.executable, "-m", "graphward", *arguments.split()], time.monotonic()
    with subprocess.Popen(command, cwd=directory) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"graphward {arguments} failed with wait status {status}.")
    wall_seconds = time.monotonic() - start_time
    return usage.ru_utime + usage.ru_stime, wall_seconds, usage.ru_maxrss * 1024 / 1e9


def measure_job(job: str, size: str, directory: Path) -> tuple[float, float, float]:
    """Create the job's graph and model in `directory` if they are missing, and measure it."""
    data, model = ("graph.npz" if size == "large" else GRAPHS[size]), f"model-{size}"
    if size == "large" and not (directory / data).exists():
        # A subprocess generates it, because a child inherits its parent's ru_maxrss.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(write_graph, (directory / data,))
    if "MODEL" in JOBS[job] and not (directory / model).exists():
        measure_command(f"train --data {data} --epochs 50 --out {model}", directory)
    return measure_command(f"{JOBS[job].replace('MODEL', model)} --data {data}", directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=["nettack", "prbcd"])
    parser.add_argument("--sizes", nargs="+", choices=GRAPHS, default=[*GRAPHS])
    parser.add_argument("--no-wall-time", action="store_true", help="for a shared machine")
    parser.add_argument("--directory", type=Path, help="keeps the graph, the models and the runs")
    options = parser.parse_args()
    rows: list[list[str | None]] = [["Command", "Graph", "CPU time", "Wall time", "Peak memory"]]
    with TemporaryDirectory() as temporary:
        (directory := options.directory or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for job, arguments in JOBS.items():
            for size, graph_name in GRAPHS.items():
                rows.append([f"`{arguments}`", graph_name, None, None, None])
                if job in options.jobs and size in options.sizes:
                    cpu, wall, peak = measure_job(job, size, directory)
                    wall_text = None if options.no_wall_time else f"{wall:.1f} s"
                    rows[-1][2:] = f"{cpu:.1f} s", wall_text, f"{peak:.2f} GB"
                    print_row(*rows[-1])
    write_table("attacks at scale", rows, text_columns=2)


if __name__ == "__main__":
    main()
