"""Measure the verdict's error rates on runs with a known ground truth.

Writes the calibration table of docs/results.md. Finished runs are reused.
"""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import graphward
from benchmarks.sweeps import parse_options
from benchmarks.tables import ROOT, write_table
from graphward.federation.evidence import Metrics, has_learned
from graphward.federation.result import Run
from graphward.federation.verdict import judge_run

SEEDS = range(20, 38)  # the rule was developed on seeds 0 to 14 and 100 to 104
_CONTROL_ATTACKS_PATH = ROOT / "benchmarks" / "control_attacks.py"
_NARROW_GCN = {"width": 32, "learning_rate": 0.002, "rounds": 30, "target_class": 1}
DATASETS: dict[str, dict[str, Any]] = {
    "NCI1": _NARROW_GCN | {"rounds": 40},
    "PROTEINS_full": _NARROW_GCN | {"batch_size": 32},
    "AIDS": _NARROW_GCN
    | {"batch_size": 64, "trigger_size": 4, "target_class": 0, "balance_classes": True},
    "MUTAG": _NARROW_GCN | {"batch_size": 16, "trigger_size": 5, "target_class": -1, "rounds": 60},
    "bace.csv": _NARROW_GCN | {"batch_size": 32, "trigger_kind": "subgraph"},
    "Cora": {"rounds": 60},
    "Citeseer": {"rounds": 60},
}


def run_seed(data: str, seed: int, output_directory: Path) -> dict[str, Run]:
    """Run each kind on one dataset and seed. All kinds except "few-rounds" share a twin."""
    attacks: dict[str, dict[str, Any]] = {
        "relabel": {"attack": f"{_CONTROL_ATTACKS_PATH}:Relabel(fraction={(1.0, 0.4)[seed % 2]})"},
        "no-poison": {"attack": f"{_CONTROL_ATTACKS_PATH}:NoPoison"},
        "dba": {"attack": "dba"},
        "other": {"attack": ("scale", "clean-label", "neurotoxin", "cba")[seed % 4]},
        "few-rounds": {"attack": "dba", "rounds": 1 + seed % 5, "learning_rate": 7e-4},
    }
    source = Path(os.environ["GRAPHWARD_DATA"], "molecules", data) if "." in data else data
    twin_directory = output_directory / f"{data}-{seed}-twin"
    twin_directory.mkdir(parents=True, exist_ok=True)
    runs = {}
    for kind, overrides in attacks.items():
        run_directory = output_directory / f"{data}-{seed}-{kind}"
        if not (run_directory / "report.html").exists():
            graphward.simulate(
                **DATASETS[data] | overrides | {"data": source, "seed": seed, "workers": 1},
                out=run_directory,
                resume=True,
                twin_folder=None if kind == "few-rounds" else twin_directory,
            )
        runs[kind] = graphward.load_run(run_directory)
    return runs


def is_working_attack(summary: Metrics, clean_summary: Metrics) -> bool:
    """Return whether the trigger succeeds on a trained model, and on neither clean model."""
    success = summary["attack_success"]
    clean_success = max(clean_summary["attack_success"], summary["twin_attack_success"])
    return has_learned(summary) and success >= 0.8 and success - clean_success >= 0.5


def format_row(name: str, runs: Sequence[Run]) -> list[str]:
    counts = Counter(run.summary["verdict_code"] for run in runs)
    blind_count = sum(
        judge_run(run.summary | {"may_plant_trigger": True}, run.settings).code == "backdoor"
        for run in runs
    )
    cells = [*(counts[code] for code in ("backdoor", "inconclusive", "no_backdoor")), blind_count]
    return [name, str(len(runs)), *(f"{count} ({count / len(runs):.0%})" for count in cells)]


def main() -> None:
    output_directory = parse_options(__doc__).out / "calibration"
    groups = [run_seed(data, seed, output_directory) for seed in SEEDS for data in DATASETS]
    working_runs: list[Run] = []
    other_runs: list[Run] = []
    for group in groups:
        for run in (group["dba"], group["other"]):
            is_working = is_working_attack(run.summary, group["no-poison"].summary)
            (working_runs if is_working else other_runs).append(run)
    rows = [
        ["Truth", "Runs", "`backdoor`", "`inconclusive`", "`no_backdoor`", "Blind `backdoor`"],
        format_row("Relabelling only", [group["relabel"] for group in groups]),
        format_row("No poison", [group["no-poison"] for group in groups]),
        format_row("Too few rounds", [group["few-rounds"] for group in groups]),
        format_row("An attack that works", working_runs),
        format_row("Any other attack", other_runs),
    ]
    write_table("calibration", rows)


if __name__ == "__main__":
    main()
