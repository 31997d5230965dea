"""Compare `graphward simulate --model gine` with `chemprop train`: test score and time on one core.

Each table needs the columns `smiles` and `split` (train, val or test); the others are targets.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.tables import write_table

SEEDS = (0, 1, 2)


class Table(NamedTuple):
    title: str
    metric: str
    chemprop_options: str


TABLES = {
    "esol": Table("ESOL, RMSE", "rmse", "-t regression --metrics rmse"),
    "tox21": Table("Tox21, ROC-AUC", "roc_auc", "-t classification --metrics roc"),
}


class Measurement(NamedTuple):
    score: float
    cpu_seconds: float
    wall_seconds: float


def time_command(command: Sequence[object], directory: str) -> tuple[str, float, float]:
    """Return the output, CPU seconds and wall seconds of `command`, which is pinned to one core."""
    # An empty data cache makes every Graphward run parse its SMILES, as chemprop does.
    variables = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "GRAPHWARD_CACHE": directory}
    before, start_time = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    process = subprocess.run(
        list(map(str, command)),
        cwd=directory,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    wall_seconds = time.perf_counter() - start_time
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if process.returncode:
        sys.exit(f"{command[0]} exited with status {process.returncode}:\n{process.stdout[-2000:]}")
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return process.stdout, cpu_seconds, wall_seconds


def run_chemprop(executable: str, path: Path, seed: int) -> Measurement:
    options = (
        f"-s smiles {TABLES[path.stem].chemprop_options} --splits-column split --epochs 30 "
        f"--pytorch-seed {seed} --data-seed {seed} -n 0 --accelerator cpu -o run"
    )
    with TemporaryDirectory() as directory:
        command = [executable, "train", "-i", path, *options.split()]
        output, *seconds = time_command(command, directory)
    return Measurement(float(re.findall(r"test/\w+: ([\d.]+)", output)[-1]), *seconds)


def run_graphward(path: Path, seed: int, *flags: str) -> Measurement:
    options = "--label all --split-column split --model gine --clients 1 --attack none --workers 1"
    command = [sys.executable, "-m", "graphward", "simulate", "--data", path, *options.split()]
    with TemporaryDirectory() as directory:
        _, *seconds = time_command([*command, "--seed", seed, "--out", "run", *flags], directory)
        summary = json.loads(Path(directory, "run", "summary.json").read_text())
    return Measurement(summary[TABLES[path.stem].metric], *seconds)


def format_cells(results: Sequence[Measurement]) -> list[str]:
    scores, cpu_seconds, wall_seconds = zip(*results, strict=True)
    return [
        f"{fmean(scores):.3f}",
        ", ".join(f"{score:.3f}" for score in scores),
        f"{fmean(cpu_seconds):.1f}",
        f"{fmean(wall_seconds):.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of esol.csv and tox21.csv")
    parser.add_argument("--chemprop", default="chemprop", help="on PATH, or an absolute path")
    parser.add_argument("--out", type=Path, default=Path("runs/chemprop"), help="finished results")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if sys.platform == "linux":  # child processes inherit the affinity
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    programs = {"chemprop": partial(run_chemprop, arguments.chemprop), "Graphward": run_graphward}
    if not any(arguments.out.glob("*-graphward-*.json")):
        # numba compiles the kernels once for each installation, which is not timed.
        run_graphward(arguments.data.resolve() / "esol.csv", 0, "--rounds", "1")
    rows = [["Table", "Program", "Mean", "Each seed", "CPU s", "Wall s", "CPU time ratio"]]
    for name, table in TABLES.items():
        cpu_seconds = {}
        for program, run in programs.items():
            results = []
            for seed in SEEDS:
                result_path = arguments.out / f"{name}-{program.lower()}-{seed}.json"
                if not result_path.exists():
                    result = run(arguments.data.resolve() / f"{name}.csv", seed)
                    result_path.write_text(json.dumps(result._asdict()))
                results.append(Measurement(**json.loads(result_path.read_text())))
                print(name, program, seed, results[-1], flush=True)
            cpu_seconds[program] = fmean(result.cpu_seconds for result in results)
            ratio = cpu_seconds[program] / cpu_seconds["chemprop"]
            rows.append([table.title, program, *format_cells(results), f"{ratio:.2f}"])
    write_table("chemprop", rows, text_columns=2)


if __name__ == "__main__":
    main()
