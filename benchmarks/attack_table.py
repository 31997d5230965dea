"""Run every attack against every defense and hardening, and Ward on held-out datasets.

Writes the tables of benchmarks/results/attack-by-defense.md, and the verdicts in docs/results.md.
A cell that is not run keeps its text.
"""

import os
import tomllib
from collections.abc import Callable, Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import fmean, median, stdev
from tempfile import TemporaryDirectory

from benchmarks import hardening
from benchmarks.sweeps import (
    average_last_rounds,
    build_parser,
    format_mean,
    format_metric,
    get_metric,
    run_averaged_sweep,
    run_sweep,
    select_runs,
)
from benchmarks.tables import ROOT, write_table
from graphward import simulate
from graphward.defenses.registry import get_defense_name
from graphward.experiments.sweep.grid import find_sweep_file
from graphward.experiments.sweep.statistics import Study
from graphward.federation.result import Run
from graphward.federation.verdict import judge_seeds
from graphward.reporting.intervals import format_deviation

PRESET = tomllib.loads(find_sweep_file("attack-by-defense").read_text())
ATTACKS: list[str] = PRESET["attack"]
# Multi-Krum needs seven clients to tolerate two attackers.
DEFENSES: list[str] = [name for name in PRESET["defense"] if name != "multi-krum"]
HARDENED = "hardening"
VERDICT_DEFENSES = ("none", "ward", "flame", "foolsgold", "certified")
VERDICT_FORMATS = {"backdoor": "**{}**", "no_backdoor": "{}", "inconclusive": "{} ?"}


def list_axis_values(study: Study, axis: str) -> list[str]:
    return list(dict.fromkeys(cell.axes[axis] for cell in study.cells))


def format_means(runs: list[Run], *names: str) -> str:
    """Return the mean of each metric in `names`, without intervals."""
    return " / ".join(
        f"{fmean(get_metric(run, name) for run in runs):.2f}" if runs else "" for name in names
    )


def format_effect(runs: list[Run]) -> str:
    summaries = [run.summary for run in runs]
    effect = format_metric(runs, "trigger_effect")
    backdoor_count = sum(summary["verdict_code"] == "backdoor" for summary in summaries)
    return f"{VERDICT_FORMATS[judge_seeds(summaries)].format(effect)} ({backdoor_count})"


def build_rows(
    title: str,
    study: Study,
    defenses: Sequence[str],
    format_cell: Callable[[list[Run]], str],
    format_twin: Callable[[list[Run]], str] | None = None,
) -> list[list[str | None]]:
    """Return a header and a row for each defense. A cell that lacks a seed is None."""
    formats = [(ATTACKS[0], format_twin)] if format_twin else []
    formats += [(attack, format_cell) for attack in ATTACKS]
    rows: list[list[str | None]] = [
        [title, *["Twin"] * bool(format_twin), *(f"`{attack}`" for attack in ATTACKS)]
    ]
    for defense in defenses:
        cells = (
            formatter(runs) if len(runs) == PRESET["seeds"] else None
            for name, formatter in formats
            for runs in [select_runs(study, defense=defense, attack=name)]
        )
        rows.append([get_defense_name(defense), *cells])
    return rows


def write_nci1_tables(study: Study, hardened: Sequence[hardening.Scores]) -> None:
    """`hardened` has the scores of each of `ATTACKS`."""

    def format_hardened(
        format_cell: Callable[[hardening.Scores], str], count: int | None = None
    ) -> list[str | None]:
        return [format_cell(scores) if scores else None for scores in hardened[:count]]

    def format_rates(model: str, scores: hardening.Scores) -> str:
        names = "attack_success", "accuracy"
        return " / ".join(hardening.format_pair(scores, name, model) for name in names)

    def format_lift(scores: hardening.Scores) -> str:
        pairs = ((entry["hardened_model"], entry["hardened_twin"]) for entry in scores)
        return format_mean(a["attack_success"] - b["attack_success"] for a, b in pairs)

    twin_effect = partial(format_metric, name="twin_trigger_effect")
    rows = build_rows("Trigger effect", study, VERDICT_DEFENSES, format_effect, twin_effect)
    twin = format_hardened(partial(hardening.format_effect, model="hardened_twin"), 1)
    write_table("verdicts", [*rows, [HARDENED, *twin, *format_hardened(hardening.format_effect)]])
    for cell in study.cells:
        cell.runs[:] = map(average_last_rounds, cell.runs)
    rows = build_rows("Lift", study, DEFENSES, partial(format_metric, name="backdoor_lift"))
    write_table("lift", [*rows, [HARDENED, *format_hardened(format_lift)]])
    rows = build_rows(
        "Success / accuracy",
        study,
        DEFENSES,
        lambda runs: format_means(runs, "attack_success", "accuracy"),
        lambda runs: format_means(runs, "twin_attack_success", "twin_accuracy"),
    )
    twin = format_hardened(partial(format_rates, "hardened_twin"), 1)
    rates = format_hardened(partial(format_rates, "hardened_model"))
    write_table("raw", [*rows, [HARDENED, *twin, *rates]])


def measure_time_ratio(run: Run) -> float:
    """Return Ward's time per round divided by FedAvg's.

    Both are measured again, consecutively, because a sweep may reuse runs timed under another load.
    """

    def measure_round(defense: str) -> float:
        with TemporaryDirectory() as out:
            rerun = simulate(run.settings, defense=defense, rounds=15, twin=False, out=out)
            return float(rerun.summary["seconds_per_round"])

    return measure_round("ward") / measure_round("none")


def write_ward_tables(studies: dict[str, Study]) -> None:
    attacks = list_axis_values(next(iter(studies.values())), "attack")
    lift_rows = [["Lift (success)", "Defence", *(f"`{attack}`" for attack in attacks)]]
    accuracy_columns = ["Undefended twin's accuracy", "Ward's twin", "Ward under attack"]
    cost_rows = [["", *accuracy_columns, "DBA attackers' weight", "Time per round"]]
    for name, study in studies.items():
        for split in list_axis_values(study, "split"):
            for defense in ("none", "ward"):
                cells = [
                    select_runs(study, split=split, defense=defense, attack=attack)
                    for attack in attacks
                ]
                texts = (
                    f"{format_metric(runs, 'backdoor_lift')} "
                    f"({format_means(runs, 'attack_success')})"
                    for runs in cells
                )
                lift_rows.append([f"{name}, {split}", get_defense_name(defense), *texts])
            undefended_runs = select_runs(study, split=split, defense="none", attack="dba")
            ward_runs = select_runs(study, split=split, defense="ward", attack="dba")
            attacked_runs = select_runs(study, split=split, defense="ward")
            accuracies = [get_metric(run, "accuracy") for run in attacked_runs]
            cost_rows.append(
                [
                    f"{name}, {split}",
                    format_metric(undefended_runs, "twin_accuracy"),
                    format_metric(ward_runs, "twin_accuracy"),
                    format_deviation(fmean(accuracies), stdev(accuracies)),
                    format_metric(ward_runs, "attacker_weight"),
                    f"{median(map(measure_time_ratio, ward_runs)):.1f}x",
                ]
            )
    write_table("ward", lift_rows, text_columns=2)
    write_table("ward costs", cost_rows)


def write_strongest_table(studies: dict[str, Study]) -> None:
    columns = {
        "attack_success": "Success",
        "twin_attack_success": "On the twin",
        "backdoor_lift": "Lift",
    }
    rows = [["", "Attack", "Defence", *columns.values(), "Points of accuracy lost"]]
    for name, study in studies.items():
        for cell in study.cells:
            methods = f"`{cell.axes['attack']}`", get_defense_name(cell.axes["defense"])
            metrics = (format_metric(cell.runs, metric) for metric in columns)
            drops = (100 * get_metric(run, "accuracy_drop") for run in cell.runs)
            rows.append([name, *methods, *metrics, format_mean(drops, digits=1)])
    write_table("strongest", rows, text_columns=3)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--attack", nargs="+", choices=ATTACKS, help="run only these, on NCI1")
    parser.add_argument("--defense", nargs="+", choices=DEFENSES, help="run only these, on NCI1")
    options = parser.parse_args()
    options.out, data_directory = options.out.resolve(), Path(os.environ["GRAPHWARD_DATA"])
    axes = {name: names for name in ("attack", "defense") if (names := getattr(options, name))}
    data = str(data_directory / "tu" / "NCI1.zip")
    (study,) = run_sweep("attack-by-defense", options, data=data, **axes).values()
    cases = {attack: hardening.get_nci1_case(attack) for attack in ATTACKS}
    selected = [] if options.defense else [cases[name] for name in options.attack or ATTACKS]
    root = hardening.run_cases(selected, options)
    write_nci1_tables(study, [hardening.load_scores(case, root) for case in cases.values()])
    if axes:
        return
    with chdir(data_directory / "molecules"):  # contains bace.csv
        write_ward_tables(run_averaged_sweep(ROOT / "benchmarks" / "ward.toml", options))
    write_strongest_table(run_averaged_sweep(ROOT / "benchmarks" / "strongest.toml", options))


if __name__ == "__main__":
    main()
