"""Measure backdoor lifetimes, and A3FL under FLAME."""

import argparse
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import graphward
from benchmarks.tables import print_row, write_table
from graphward.reporting.intervals import format_mean

type Rows = Iterator[list[str]]

NCI1 = {"data": "tu/NCI1.zip", "width": 32, "target_class": "1", "runtime": "batched"}
COLUMNS = {
    "accuracy": "Accuracy",
    "attack_success": "Attack success",
    "trigger_effect": "Trigger effect",
    "twin_trigger_effect": "Twin's effect",
    "attacker_weight": "Attackers' weight",
}


def run_seeds(directory: Path, seed_count: int, twins: Path, **settings: Any) -> list[Any]:
    """Return each seed's summary. A finished run in `directory` is reused, as are `twins`."""
    settings["data"] = str(Path(os.environ["GRAPHWARD_DATA"], settings["data"]))
    summaries = []
    for seed in range(seed_count):
        options = {"out": directory / f"seed-{seed}", "resume": True, "workers": 1, "seed": seed}
        (twin_directory := twins / f"seed-{seed}").mkdir(parents=True, exist_ok=True)
        run = graphward.simulate(**settings, **options, twin_folder=twin_directory)
        summaries.append(run.summary)
    return summaries


def format_columns(summaries: Sequence[Any], names: Sequence[str]) -> list[str]:
    return [format_mean([summary[name] for summary in summaries]) for name in names]


def measure_lifetimes(directory: Path, seed_count: int) -> Rows:
    yield ["Attack", "Lifetime of each seed", "Effect at the stop", "Twin's", "Effect at the end"]
    for attack in ("dba", "neurotoxin"):
        options = NCI1 | {"attack": attack, "stop_round": 50, "rounds": 75}
        runs = run_seeds(directory / attack, seed_count, directory / "twins", **options)
        details = [run["lifetime"] for run in runs]
        lifetimes = [str(r["backdoor_lifetime"] or r["lifetime"]["status"]) for r in runs]
        effects = format_columns(details, ["stop_effect", "twin_stop_effect"])
        yield [attack, ", ".join(lifetimes), *effects, *format_columns(runs, ["trigger_effect"])]


def measure_a3fl(directory: Path, seed_count: int) -> Rows:
    yield ["Data", "Defence", "Attack", *COLUMNS.values()]
    path = directory / "NCI1-flame-a3fl"
    options = NCI1 | {"rounds": 30, "trigger_features": True, "defense": "flame", "attack": "a3fl"}
    runs = run_seeds(path, seed_count, path / "twins", **options)
    yield ["NCI1", "flame", "a3fl", *format_columns(runs, list(COLUMNS))]


STUDIES = ("lifetime", "a3fl")


def collect_rows(rows: Iterable[list[str]]) -> list[list[str]]:
    collected = []
    for row in rows:
        print_row(*row)
        collected.append(row)
    return collected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=STUDIES, help="the default is all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/realistic-federations"))
    options = parser.parse_args()
    studies, out, seed_count = options.studies or STUDIES, options.out, options.seeds
    if "lifetime" in studies:
        write_table("lifetime", collect_rows(measure_lifetimes(out / "lifetime", seed_count)), 2)
    if "a3fl" in studies:
        write_table("a3fl", collect_rows(measure_a3fl(out / "a3fl", seed_count)), 3)


if __name__ == "__main__":
    main()
