"""Compare each job's estimated peak memory with its measured peak."""

import argparse
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from tempfile import TemporaryDirectory

import psutil

JOBS = (
    "simulate --data NCI1 --clients 1000",
    "simulate --data NCI1 --clients 300 --defense foolsgold",
    "simulate --data NCI1 --clients 300 --runtime ray",
    "simulate --data MUTAG --width 1024 --depth 32",
    "simulate --data MUTAG --width 512 --depth 16 --model sage --defense ward",
    "simulate --data PROTEINS_full --width 256 --depth 16 --batch-size 512 --clients 2",
    "train --data Pubmed --width 256 --depth 8 --seeds 4 --epochs 2",
)
# The worst case is a checkpoint after every round; the threshold is 0 so that every job reports.
_PROGRAM = """
from graphward.cli.main import main
from graphward.federation import memory, runner
runner._MIN_CHECKPOINT_INTERVAL_SECONDS = runner._MIN_INTERVAL_TO_SAVE_TIME_RATIO = 0
memory._MIN_LOGGED_BYTES = 0
main()
"""


def measure_job(job: str) -> tuple[float, float]:
    """Return the estimated and the measured peak in GB. Shared pages count once."""
    arguments = [*job.split(), "--out", "run"]
    if job.startswith("simulate"):
        arguments += ["--rounds", "2", "--no-twin"]
    with TemporaryDirectory() as directory:
        command = [sys.executable, "-c", _PROGRAM, *arguments]
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        process, peak_bytes = psutil.Popen(command, cwd=directory, **options), 0
        while not (result := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                children = [child.memory_full_info() for child in process.children(recursive=True)]
                total_bytes = process.memory_info().rss + sum(usage.uss for usage in children)
                peak_bytes = max(peak_bytes, total_bytes)
            time.sleep(0.2)
        output = process.stderr.read()
    if result[1] or not (match := re.search(r"needs about ([\d.]+) GB", output)):
        sys.exit(f"{job} failed or gave no estimate:\n{output}")
    return float(match[1]), max(peak_bytes, 1024 * result[2].ru_maxrss) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS)
    print("| Job | Estimate, GB | Peak, GB |\n|---|---:|---:|")
    for job in parser.parse_args().jobs:
        print("| `{}` | {:.1f} | {:.1f} |".format(job, *measure_job(job)), flush=True)


if __name__ == "__main__":
    main()
