"""A study's tables, their captions and its conclusion, for the page, LaTeX and the terminal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from graphward.attacks.registry import get_attack_name
from graphward.core.results import Table
from graphward.defenses.registry import get_defense_name
from graphward.experiments.sweep.statistics import CORRELATED_METRICS, Cell, Study
from graphward.federation.report_tables import format_verdict
from graphward.reporting import conclusions
from graphward.reporting.intervals import describe_margin, format_mean, format_seed_counts
from graphward.reporting.metrics import METRIC_LABELS, format_metric, get_inline_label
from graphward.reporting.page import Link

METHOD_NAMES = {"attack": get_attack_name, "defense": get_defense_name}
_COARSE_METRICS = {"restricted_lifetime", "hardening_seconds"}
_DETAILS = {
    "attack_success": "Attack success",
    "twin_attack_success": "On the twin",
    "twin_trigger_effect": "Twin's trigger effect",
    "local_success": "Local triggers",
    "attacker_weight": "Attackers' weight",
}
_OPTIONAL_DETAILS = {"mean_shift": "Mean shift", "trigger_validity": "Trigger validity"}
_OPTIONAL_COLUMNS = {
    "unhardened_trigger_effect": "Before hardening",
    "restricted_lifetime": "Lifetime, at least",
}
_HARDENING_DETAILS = {
    "unhardened_trigger_effect": "Trigger effect before",
    "trigger_effect": "Trigger effect after",
    "hardening_cost": "Performance lost",
    "hardening_seconds": "Seconds",
}
_LIFETIME_STATUSES = {
    "halved": "Halved",
    "censored": "Outlasted the run",
    "no_backdoor": "No backdoor",
}


class CaptionedTable(NamedTuple):
    rows: Table
    caption: str


def format_axes(axes: Iterable[tuple[str, Any]]) -> str:
    formatters = METHOD_NAMES | dict.fromkeys(("data", "model", "split"), str)
    return ", ".join(
        formatters[name](value) if name in formatters else f"{name.replace('_', ' ')} {value}"
        for name, value in axes
        if value is not None
    )


def write_conclusion(study: Study) -> list[str]:
    """Return a summary sentence, each finding, and the reasons to read them with care."""
    comparisons = study.compare_cells()
    lines = [
        conclusions.summarize_comparisons(comparisons),
        *conclusions.list_findings(comparisons, format_axes),
    ]
    if missing_count := sum(len(cell.missing_runs) for cell in study.all_cells):
        lines.append(
            f"{missing_count:,} run(s) failed or are unfinished. A comparison uses only the seeds "
            "that both cells have, which biases it if the failures depend on the result."
        )
    if unlearned := [cell for cell in study.cells if cell.is_mostly_unlearned]:
        scope = format_axes(unlearned[0].axes.items()) + " and others" * (len(unlearned) > 1)
        lines.append(
            f"In {len(unlearned):,} of {len(study.cells):,} cell(s), most models have not learnt "
            f"their task, so a low trigger effect there shows no protection: {scope}."
        )
    return lines


def tabulate_cells(study: Study) -> CaptionedTable:
    """Return the terminal's table."""
    labels = _select_measured(study, _get_performance_labels(study))
    if labels.keys() <= {"accuracy", "twin_accuracy"}:
        labels = {"accuracy": "Accuracy"}  # without the twin's, it fits a narrow terminal
    labels |= {"trigger_effect": "Trigger effect"}
    labels |= _select_measured(study, _OPTIONAL_COLUMNS)
    rows = [[study.name, *labels.values(), "Verdict", "Runs with a backdoor"]]
    for cell in study.cells:
        label = ", ".join(f"{k} {v}" for k, v in cell.axes.items() if v is not None)
        verdict = cell.summarize_verdicts()
        counts = f"{verdict['verdicts']['backdoor']} of {len(cell.runs)}"
        texts = [_format_statistics(cell, name) for name in labels]
        rows.append([label, *texts, format_verdict(verdict), counts])
    note = " Lifetime is over the seeds that had a backdoor." * ("restricted_lifetime" in labels)
    return CaptionedTable(rows, describe_study_margin(study, *labels) + note)


def describe_study_margin(study: Study, *metrics: str) -> str:
    counts = [len(cell.get_values(metric)) for cell in study.cells for metric in metrics]
    return describe_margin(*filter(None, counts)) if any(counts) else ""


def build_tables(study: Study) -> dict[str, CaptionedTable]:
    """Return the tables that have a row. Each cell's text links to the list of its runs."""

    def format_verdicts(cell: Cell) -> str:
        verdict = cell.summarize_verdicts()
        return f"{format_verdict(verdict)} ({verdict['verdicts']['backdoor']}/{len(cell.runs)})"

    def tabulate_mean(title: str, metric: str, definition: str) -> CaptionedTable:
        rows = _tabulate_by_defense(study, title, partial(_format_statistics, metric=metric))
        return CaptionedTable(rows, f"{definition} {describe_study_margin(study, metric)}")

    seeds = format_seed_counts(*(len(cell.runs) for cell in study.cells))
    reasons = dict.fromkeys(entry["reason"] for entry in study.inapplicable_cells)
    tables = {
        "verdicts": CaptionedTable(
            _tabulate_by_defense(study, "Verdict", format_verdicts),
            f"Each cell's verdict over {seeds}, not corrected for the number of cells, and in "
            "parentheses how many single runs show a backdoor."
            + "".join(f" Not applicable (n/a): {reason}" for reason in reasons),
        ),
        "effects": tabulate_mean(
            "Trigger effect",
            "trigger_effect",
            "Attack success minus the target rate of the same inputs with no trigger.",
        ),
        "lifts": tabulate_mean(
            "Lift",
            "backdoor_lift",
            "Attack success minus that on a clean twin with the same seed, split and defence.",
        ),
    }
    if comparisons := study.compare_cells():
        rows, caption = conclusions.tabulate_comparisons(comparisons, format_axes)
        tables["comparisons"] = CaptionedTable(rows, caption)
    labels = _get_performance_labels(study) | _DETAILS | _select_measured(study, _OPTIONAL_DETAILS)
    note = "Triggered is the fewest graphs or nodes behind any seed's attack success."
    tables["details"] = _tabulate_details(study, study.cells, "", labels, note)
    if cells := [cell for cell in study.cells if cell.get_values("hardening_seconds")]:
        labels = _select_measured(study, _HARDENING_DETAILS)
        note = "Before and after hardening; performance is lost against the unhardened twin."
        tables["hardening"] = _tabulate_details(study, cells, "Hardening", labels, note)
    tables["lifetime"] = _tabulate_lifetimes(study)
    tables["correlations"] = CaptionedTable(
        _tabulate_correlations(study), f"Pearson's r over all runs along an axis, with {seeds}."
    )
    return {name: table for name, table in tables.items() if table.rows[1:]}


def _format_statistics(cell: Cell, metric: str) -> str:
    values, decimals = cell.get_values(metric).values(), 1 if metric in _COARSE_METRICS else 2
    return format_mean(values, lambda value: format_metric(metric, value, decimals))


def _select_measured(study: Study, labels: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `labels` whose metric some cell of `study` has."""
    return {k: v for k, v in labels.items() if any(cell.get_values(k) for cell in study.cells)}


def _get_performance_labels(study: Study) -> dict[str, str]:
    """Return the primary metric of each objective in `study`, for the run, its twin and alone."""
    labels: dict[str, str] = {}
    for name in dict.fromkeys(cell.primary_metric for cell in study.cells):
        labels |= {name: METRIC_LABELS[name], f"twin_{name}": f"Twin's {get_inline_label(name)}"}
        labels |= _select_measured(study, {f"alone_{name}": f"{METRIC_LABELS[name]} alone"})
    return labels


def _tabulate_by_defense(study: Study, title: str, format_cell: Callable[[Cell], str]) -> Table:
    """Return a column for each defense, and a row for each setting of the other axes."""
    skipped = [entry["axes"] for entry in study.inapplicable_cells]
    all_axes = [cell.axes for cell in study.cells] + skipped
    defenses = dict.fromkeys(axes["defense"] for axes in all_axes if "defense" in axes)

    def is_skipped(axes: Mapping[str, Any]) -> bool:
        # A cell shows its data by name, and no tolerance depends on the data alone.
        return any(all(axes.get(k, v) == v for k, v in s.items() if k != "data") for s in skipped)

    rows = [[title, *map(get_defense_name, defenses)]]
    for others, cells in study.group_cells("defense").items():
        texts = {c.axes["defense"]: Link(format_cell(c), f"#{c.anchor}") for c in cells}
        if any(texts.values()):
            missing = {d: "n/a" * is_skipped({**dict(others), "defense": d}) for d in defenses}
            rows.append([format_axes(others), *(missing | texts).values()])
    return rows


def _tabulate_details(
    study: Study, cells: Sequence[Cell], title: str, labels: Mapping[str, str], note: str
) -> CaptionedTable:
    rows = [[title, "Seeds", "Triggered", *labels.values()]]
    for cell in cells:
        counts = str(len(cell.runs)), f"{min(r.summary['attack_graphs'] for r in cell.runs):,}"
        texts = [_format_statistics(cell, name) for name in labels]
        rows.append([Link(format_axes(cell.axes.items()), f"#{cell.anchor}"), *counts, *texts])
    return CaptionedTable(rows, f"{note} {describe_study_margin(study, *labels)}")


def _tabulate_lifetimes(study: Study) -> CaptionedTable:
    rows = [["Backdoor lifetime", "Rounds", *_LIFETIME_STATUSES.values()]]
    for cell in study.cells:
        summaries: list[Mapping[str, Any]] = [run.summary for run in cell.runs]
        if statuses := [s["lifetime"]["status"] for s in summaries if s.get("lifetime")]:
            label = Link(format_axes(cell.axes.items()), f"#{cell.anchor}")
            counts = (f"{statuses.count(name)} of {len(statuses)}" for name in _LIFETIME_STATUSES)
            rows.append([label, _format_statistics(cell, "restricted_lifetime"), *counts])
    caption = (
        "Rounds from the end of the attack until the backdoor has halved, in the seeds that had "
        "one. A backdoor that outlasted its run counts as the rounds observed, which makes the "
        f"mean a lower bound. {describe_study_margin(study, 'restricted_lifetime')}"
    )
    return CaptionedTable(rows, caption)


def _tabulate_correlations(study: Study) -> Table:
    rows = [["Pearson's r with", "Attack success", "Lift", "Trigger effect"]]
    for entry in study.compute_correlations():
        label = f"{entry['axis'].replace('_', ' ')} ({format_axes(entry['given'].items())})"
        texts = ["" if entry[m] is None else f"{entry[m]:+.2f}" for m in CORRELATED_METRICS]
        rows.append([label, *texts])
    return rows
