"""Measure the time and peak memory of `graphward nettack` for one target, on synthetic graphs."""

import os
import subprocess
import sys
import time
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.command_inputs import write_npz
from graphward.core.results import load_result
from graphward.data.nodes.synthetic import make_synthetic_graph


def write_graph(path: Path, node_count: int) -> None:
    write_npz(path, make_synthetic_graph(node_count, 5 * node_count))


def measure_command(directory: str, out: str, flags: str) -> None:
    arguments = f"nettack --data graph.npz --evaluate none --baselines none --out {out} {flags}"
    command = [sys.executable, "-m", "graphward", *arguments.split()]
    start_time = time.perf_counter()
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        peak_bytes = os.wait4(process.pid, 0)[2].ru_maxrss * 1024
    seconds = time.perf_counter() - start_time
    summary = load_result(Path(directory, out)).summary
    print(
        f"  {out}: {seconds:.1f} s and {peak_bytes / 1e9:.2f} GB; "
        f"{summary['flips_per_target']:.0f} flips in {summary['seconds_per_target']:.2f} s"
    )


def main() -> None:
    for node_count in (100_000, 1_000_000):
        with TemporaryDirectory() as directory:
            # A subprocess generates it, because a child inherits its parent's ru_maxrss.
            with get_context("spawn").Pool(1) as pool:
                pool.apply(write_graph, (Path(directory, "graph.npz"), node_count))
            print(f"{node_count:,} nodes")
            target = f"--targets {node_count // 2}"
            measure_command(directory, "trained", target)
            measure_command(directory, "pretrained", f"{target} --surrogate trained/surrogate.npy")
            measure_command(
                directory,
                "influencers",
                f"{target} --surrogate trained/surrogate.npy --influencers 5",
            )


if __name__ == "__main__":
    main()
