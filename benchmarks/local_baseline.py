"""Compare five clients, divided by scaffold, with the mean client that trains alone.

Each table has a column "split" of train, validation and test rows. Finished runs are reused.
"""

import argparse
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.tables import print_row, write_table
from graphward import load_run
from graphward.federation.evidence import get_objective
from graphward.reporting.metrics import METRIC_LABELS

FLAGS = "--label all --split-column split --split scaffold --model gine --attack none".split()  # noqa: SIM905
HEADER = (
    "Data",
    "Metric",
    "Seed",
    "Federation",
    "Mean alone",
    "Best alone",
    "Gain",
    "Clients beaten",
)


def run_simulation(table: Path, seed: int, output_directory: Path) -> Mapping[str, Any]:
    directory = output_directory / f"{table.stem}-seed{seed}"
    if not (directory / "report.html").exists():
        command = [sys.executable, "-m", "graphward", "simulate", *FLAGS, "--local-baseline"]
        command += [f"--data={table}", f"--seed={seed}", f"--out={directory}"]
        subprocess.run(command + ["--resume"] * directory.exists(), check=True, stdout=sys.stderr)
    return load_run(directory).summary


def format_runs(seed_label: object, summaries: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return one row with the means over `summaries`."""
    objective = get_objective(summaries[0])
    name, select_best = objective.primary_metric, max if objective.is_higher_better else min
    baselines = [summary["local_baseline"] for summary in summaries]
    means = [
        fmean(summary[name] for summary in summaries),
        fmean(baseline["mean"][name] for baseline in baselines),
        fmean(select_best(client[name] for client in b["clients"]) for b in baselines),
    ]
    gains = [client["gain"] for baseline in baselines for client in baseline["clients"]]
    return [
        summaries[0]["data"]["name"],
        METRIC_LABELS[name],
        str(seed_label),
        *(f"{mean:.3f}" for mean in means),
        f"{fmean(gains):+.3f}",
        f"{sum(gain > 0 for gain in gains)} of {len(gains)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+", help="such as esol.csv and tox21.csv")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/local-baseline"))
    options = parser.parse_args()
    rows: list[Sequence[str]] = [HEADER]
    for table in options.tables:
        summaries = [run_simulation(table, seed, options.out) for seed in range(options.seeds)]
        rows += [format_runs(seed, [summary]) for seed, summary in enumerate(summaries)]
        rows.append(format_runs("**mean**", summaries))
    for row in rows:
        print_row(*row)
    write_table("local baseline", rows, text_columns=3)


if __name__ == "__main__":
    main()
