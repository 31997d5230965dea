"""Measure the time to load large datasets, and the memory of large federations."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

import graphward
from graphward.federation.setup import build_federation

COMMAND = [sys.executable, "-m", "graphward"]


def measure_median_seconds(job: Callable[[], object], repeat_count: int = 5) -> float:
    times = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        job()
        times.append(time.perf_counter() - start_time)
    return median(times)


def measure_memory(arguments: str) -> str:
    """Return the peak memory of a simulation's process tree in each fifth of its rounds."""
    with TemporaryDirectory() as directory:
        log = Path(directory, "log")
        with log.open("w") as output:
            command = [*COMMAND, "simulate", "--no-twin", "--out", "run", *arguments.split()]
            process = psutil.Popen(command, cwd=directory, stdout=output, stderr=output)
        peaks = [(0, 0)] * 6
        while process.poll() is None:
            with suppress(psutil.Error):
                usage = [p.memory_full_info() for p in [process, *process.children(recursive=True)]]
                fifth = min(5, log.read_text().count(": round "))
                totals = sum(info.pss for info in usage), sum(info.rss for info in usage)
                peaks[fifth] = max(peaks[fifth], totals)
            time.sleep(0.5)
        per_round = graphward.load_run(Path(directory, "run")).summary["seconds_per_round"]
    fifths = ", ".join(f"{pss / 1e9:.2f}" for pss, _ in peaks[:5])
    resident = max(rss for _, rss in peaks) / 1e9
    return f"{fifths} GB proportional; {resident:.2f} GB summed resident; {per_round:.2f} s a round"


def main() -> None:
    print_load_times()
    print_peak_memory()


def print_load_times() -> None:
    for data in ("NCI1", "TRIANGLES"):
        settings = graphward.Settings(data=data, malicious=2, clients=2, poison_rate=1)
        duration = measure_median_seconds(partial(build_federation, settings))
        print(f"Load, split and poison {data}: {duration:.2f} s")


def print_peak_memory() -> None:
    for arguments in (
        "--data NCI1 --defense foolsgold --rounds 150 --runtime local",
        "--data TRIANGLES --clients 100 --malicious 20 --defense flame --rounds 10 --runtime ray",
        *(
            f"--data TRIANGLES --clients {clients} --defense flame --rounds 5 --runtime ray"
            for clients in (5, 20, 100, 1000)
        ),
    ):
        print(f"{arguments}: {measure_memory(arguments)}", flush=True)


if __name__ == "__main__":
    main()
