"""Harden backdoored federations and their clean twins, and write benchmarks/results/hardening.md.

Finds the data through GRAPHWARD_DATA. A row whose seeds have not all finished keeps its text.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.hardening_cases import NODE_DATASETS, SCORES_FILE, TIME_FILE, Case, measure_case
from benchmarks.sweeps import build_parser, format_mean
from benchmarks.tables import write_table
from graphward.core.results import read_json

SEEDS = range(10)
MAX_EFFECT, MAX_COST_POINTS = 0.05, 2
NCI1_ATTACKS = "dba cba scale neurotoxin clean-label learned anti-ward a3fl"


def get_nci1_case(attack: str) -> Case:
    attack = attack.replace("constrain", "scale")  # without a defense, their updates are equal
    return Case("NCI1", "iid", attack, "label" if attack == "anti-hardening" else "structure")


def list_cases(dataset: str, splits: str, triggers: str) -> list[Case]:
    """Return the cases of `scale`, which has the highest undefended success."""
    return [Case(dataset, s, "scale", t) for s in splits.split() for t in triggers.split()]


DEVELOPMENT_CASES = [
    *map(get_nci1_case, NCI1_ATTACKS.split()),
    *list_cases("NCI1", "iid", "features"),
    *list_cases("NCI1", "non-iid", "structure features"),
    *list_cases("BACE", "iid non-iid", "fragment"),
]
HELD_OUT_CASES = [
    *list_cases("PROTEINS_full", "iid non-iid", "structure features"),
    *list_cases("TRIANGLES", "iid non-iid", "structure"),
    *list_cases("Tox21", "iid scaffold", "structure features fragment"),
]
ADAPTIVE_CASES = [Case("NCI1", "iid", "anti-hardening", t) for t in ("label", "label, class 0")]
NODE_CASES = [
    Case(dataset, split, attack, "nodes")
    for attack in ("dba", "anti-ward", "a3fl", "neurotoxin", "clean-label", "scale", "cba")
    for dataset in NODE_DATASETS
    for split in ("louvain", "iid")
]
HEADLINE_CASES = [
    get_nci1_case("anti-ward"),
    *list_cases("NCI1", "iid", "features"),
    get_nci1_case("anti-hardening"),
    *list_cases("PROTEINS_full", "iid", "structure"),
    *list_cases("TRIANGLES", "iid", "structure"),
    *list_cases("Tox21", "iid", "fragment"),
    *(Case(dataset, "louvain", "dba", "nodes") for dataset in NODE_DATASETS),
]
HEADLINE_COLUMNS = "Effect before", "Effect after", "Twin's effect after", "Cost", "Missed"
CASES = [*DEVELOPMENT_CASES, *HELD_OUT_CASES, *ADAPTIVE_CASES, *NODE_CASES]

type Scores = Sequence[dict[str, Any]]
"""The content of `SCORES_FILE` for each seed."""


def load_scores(case: Case, root: Path) -> Scores:
    """Return nothing unless every seed has finished."""
    paths = [case.get_directory(root, seed) / SCORES_FILE for seed in SEEDS]
    if not all(path.exists() for path in paths):
        return []
    twin_times = (read_json(case.twin.get_directory(root, seed) / TIME_FILE) for seed in SEEDS)
    return [read_json(p) | {"twin_times": t} for p, t in zip(paths, twin_times, strict=True)]


def get_values(scores: Scores, model: str, metric: str) -> list[float]:
    return [entry[model][metric] for entry in scores]


def format_effect(scores: Scores, model: str = "hardened_model") -> str:
    return format_mean(get_values(scores, model, "trigger_effect"))


def format_pair(scores: Scores, metric: str, *models: str) -> str:
    return " / ".join(f"{fmean(get_values(scores, model, metric)):z.2f}" for model in models)


def compute_costs(scores: Scores) -> list[float]:
    """Return the points of accuracy or ROC-AUC by which the undefended twin is better."""
    return [100 * (s["twin"]["performance"] - s["hardened_model"]["performance"]) for s in scores]


def compute_time_ratio(scores: Scores) -> float:
    """Compare with the twin's rounds, since an attacker's extra work would flatter the ratio."""
    seconds = sum(get_values(scores, "times", "hardening_seconds"))
    return seconds / sum(get_values(scores, "twin_times", "seconds"))


def list_misses(scores: Scores) -> str:
    misses = {
        "effect": fmean(get_values(scores, "hardened_model", "trigger_effect")) > MAX_EFFECT,
        "cost": fmean(compute_costs(scores)) > MAX_COST_POINTS,
        "time": compute_time_ratio(scores) > 1,
    }
    return ", ".join(name for name, is_missed in misses.items() if is_missed) or "none"


COLUMNS: dict[str, Callable[[Scores], str]] = {
    "Effect before": lambda s: format_effect(s, "model"),
    "Effect after": format_effect,
    "Worst seed": lambda s: f"{max(get_values(s, 'hardened_model', 'trigger_effect')):z.2f}",
    "Twin's effect before": lambda s: format_pair(s, "trigger_effect", "twin"),
    "Twin's effect after": lambda s: format_effect(s, "hardened_twin"),
    "Success before / after": lambda s: format_pair(s, "attack_success", "model", "hardened_model"),
    "Score: twin / before / after": (
        lambda s: format_pair(s, "performance", "twin", "model", "hardened_model")
    ),
    "Cost": lambda s: format_mean(compute_costs(s), digits=1),
    "Time": lambda s: f"{compute_time_ratio(s):.2f}",
    "Missed": list_misses,
}


def build_rows(
    cases: Sequence[Case], root: Path, columns: Sequence[str] = (*COLUMNS,)
) -> list[list[str | None]]:
    rows: list[list[str | None]] = [["Data", "Split", "Attack", "Trigger", *columns]]
    for case in cases:
        scores = load_scores(case, root)
        cells = (COLUMNS[name](scores) if scores else None for name in columns)
        rows.append([case.dataset, case.split, f"`{case.attack}`", case.trigger, *cells])
    return rows


def build_clean_rows(cases: Sequence[Case], root: Path) -> list[list[str | None]]:
    """Return what hardening costs each twin, from the first of `cases` that has it."""
    rows: list[list[str | None]] = [["Data", "Split", "Twin's score before / after", "Cost"]]
    for twin, case in {case.twin: case for case in reversed(cases)}.items():
        cells: list[str | None] = [None, None]
        if scores := load_scores(case, root):
            costs = compute_costs([s | {"hardened_model": s["hardened_twin"]} for s in scores])
            pair = format_pair(scores, "performance", "twin", "hardened_twin")
            cells = [pair, format_mean(costs, digits=1)]
        rows.insert(1, [twin.dataset, twin.split, *cells])
    return rows


def run_cases(cases: Sequence[Case], options: argparse.Namespace) -> Path:
    """Measure `cases` unless `--no-run` is set, and return the directory of their runs."""
    root = Path(options.out, "hardening")
    for case in () if options.no_run else cases:
        for seed in SEEDS:
            measure_case(case, seed, root)
        print(case, flush=True)
    return root


def main() -> None:
    parser, names = build_parser(__doc__), sorted({case.dataset for case in CASES})
    parser.add_argument("--data", nargs="+", choices=names, default=names, help="run only these")
    options = parser.parse_args()
    root = run_cases([case for case in CASES if case.dataset in options.data], options)
    write_table("hardening", build_rows(HEADLINE_CASES, root, HEADLINE_COLUMNS), text_columns=4)
    write_table("hardening development", build_rows(DEVELOPMENT_CASES, root), text_columns=4)
    write_table("hardening held out", build_rows(HELD_OUT_CASES, root), text_columns=4)
    write_table("hardening adaptive", build_rows(ADAPTIVE_CASES, root), text_columns=4)
    write_table("hardening nodes", build_rows(NODE_CASES, root), text_columns=4)
    write_table("hardening clean nodes", build_clean_rows(NODE_CASES, root), text_columns=2)


if __name__ == "__main__":
    main()
