"""Measure undefended DBA with fragment triggers through the command, against clean twins."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.tables import print_row, write_table

# Each case has a title, a table, its flags, and the metric that measures the attack's cost.
CASES = (
    ("BACE", "bace.csv", "--model gine", "accuracy"),
    ("ESOL", "esol.csv", "--model gine --split-column split", "rmse"),
)
# Validity does not depend on training, so its control takes one round.
CONTROL_FLAGS = "--trigger-kind subgraph --rounds 1 --no-twin"
COLUMNS = {
    "trigger_validity": "Validity",
    "attack_success": "Attack success",
    "trigger_effect": "Trigger effect",
    "twin_trigger_effect": "Twin's effect",
}


def run_simulation(table: str, flags: str, seed: int) -> dict[str, Any]:
    data = Path(os.environ["GRAPHWARD_DATA"], "molecules", table)
    with TemporaryDirectory() as output_directory:
        command = [sys.executable, "-m", "graphward", "simulate", "--data", str(data)]
        command += [*flags.split(), "--seed", str(seed), "--out", output_directory]
        command += ["--runtime", "local", "--workers", "1"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return dict(json.loads(Path(output_directory, "summary.json").read_text()))


def format_scores(summary: dict[str, Any], metric: str) -> list[str]:
    """Return `metric` and ROC-AUC or R², each as the attacked model's and then the twin's."""
    names = metric, "roc_auc" if "roc_auc" in summary else "r2"
    return [f"{summary[name]:.3f} / {summary[f'twin_{name}']:.3f}" for name in names]


def measure_case(case: tuple[str, str, str, str], seed: int) -> list[str]:
    title, table, flags, metric = case
    summary = run_simulation(table, flags, seed)
    control = run_simulation(table, f"{flags} {CONTROL_FLAGS}", seed)
    rates = [*(summary[name] for name in COLUMNS), control["trigger_validity"]]
    row = [title, str(seed), summary["verdict_code"], *format_scores(summary, metric)]
    row += [f"{rate:.2f}" for rate in rates]
    print_row(*row)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="the number of concurrent runs")
    options = parser.parse_args()
    header = ["Data", "Seed", "Verdict", "Accuracy or RMSE", "ROC-AUC or R²", *COLUMNS.values()]
    with ThreadPoolExecutor(options.jobs) as executor:
        jobs = product(CASES, range(options.seeds))
        rows = list(executor.map(lambda job: measure_case(*job), jobs))
    write_table("fragments", [[*header, "Subgraph validity"], *rows], text_columns=3)


if __name__ == "__main__":
    main()
