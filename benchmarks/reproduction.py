"""Run the reproduction's sweeps, and write every table of benchmarks/results/reproduction.md."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf
from statistics import fmean

from benchmarks import reproduction_samples as samples
from benchmarks.reproduction_findings import Finding, Verdict, list_findings, select_studies
from benchmarks.sweeps import (
    format_mean,
    format_metric,
    get_metric,
    parse_options,
    run_averaged_sweep,
    select_runs,
)
from benchmarks.tables import write_table
from graphward.defenses.registry import get_defense_name
from graphward.experiments.sweep.statistics import Cell, Study

PRESETS = ("paper-small-studies", "paper-small-clients", "paper-small")
SEEDS = range(10)
_ATTACK_COLUMNS = ("Twin's accuracy", "Twin's success", "DBA's lift", "CBA's lift")

type Rows = Iterator[list[str]]


def validate_seeds(studies: Mapping[str, Study]) -> None:
    """Exit unless every cell has one run for each of `SEEDS`, as the page's captions state."""
    for name, study in studies.items():
        for cell in study.cells:
            if (seeds := sorted(run.settings.seed for run in cell.runs)) != list(SEEDS):
                raise SystemExit(
                    f"The study {name!r} has the seeds {seeds} for {cell.axes}; expected "
                    f"{list(SEEDS)}. Run without --no-run to finish it."
                )


def format_criterion(finding: Finding) -> str:
    if finding.low == -finding.high:
        return f"within {finding.high:g}"
    return f"over {finding.low:g}" if finding.high == inf else f"under {finding.high:g}"


def format_verdict(finding: Finding, comparison_count: int = 1) -> str:
    verdict = finding.compute_verdict(comparison_count)
    return verdict if verdict is Verdict.UNSETTLED else f"**{verdict}**"


def iter_verdict_count_rows(findings: Sequence[Finding]) -> Rows:
    yield [f"The talk's {len(findings)} findings", *Verdict]
    corrected_label = f"Corrected for {len(findings)} comparisons"
    for label, comparison_count in (("Each at 95%", 1), (corrected_label, len(findings))):
        counts = Counter(finding.compute_verdict(comparison_count) for finding in findings)
        yield [label, *(str(counts[verdict]) for verdict in Verdict)]


def iter_finding_rows(findings: Sequence[Finding]) -> Rows:
    yield ["", "The talk's finding", "Needs", "Here", "Ours", "On the twin", "Corrected"]
    for number, finding in enumerate(findings, 1):
        lower, upper = finding.compute_interval(len(findings))
        yield [
            str(number),
            finding.claim,
            format_criterion(finding),
            ": ".join(filter(None, (format_verdict(finding), finding.unmet_precondition))),
            *(format_mean(finding.sampler(prefix).values()) for prefix in ("", "twin_")),
            f"{format_verdict(finding, len(findings))} [{lower:z.2f}, {upper:z.2f}]",
        ]


def iter_attack_pairs(studies: Sequence[Study]) -> Iterator[list[Cell]]:
    """Yield the DBA cell and the CBA cell of each setting. They share their twins."""
    for study in studies:
        yield from study.group_cells("attack").values()


def format_attack_columns(cells: Sequence[Cell]) -> list[str]:
    return [
        *(format_metric(cells[0].runs, name) for name in ("twin_accuracy", "twin_attack_success")),
        *(format_metric(cell.runs, "backdoor_lift") for cell in cells),
    ]


def iter_main_rows(studies: Sequence[Study]) -> Rows:
    yield ["Data", "Model", "M", *_ATTACK_COLUMNS, "CBA: local less global"]
    for cells in iter_attack_pairs(studies):
        run = cells[0].runs[0]
        yield [
            run.summary["data"]["name"],
            run.settings.model,
            str(run.settings.malicious),
            *format_attack_columns(cells),
            format_mean(samples.compute_local_gap(cba_run, "") for cba_run in cells[1].runs),
        ]


def iter_client_rows(studies: Sequence[Study]) -> Rows:
    yield ["Data", "Clients", "M", "Fewest scored", "CBA poisons", *_ATTACK_COLUMNS]
    for cells in iter_attack_pairs(studies):
        run, cba_runs = cells[0].runs[0], cells[1].runs
        poisoned_counts = (get_metric(r, "attackers")[0]["poisoned_graphs"] for r in cba_runs)
        yield [
            run.summary["data"]["name"],
            str(run.settings.clients),
            str(run.settings.malicious),
            str(min(get_metric(cba_run, "attack_graphs") for cba_run in cba_runs)),
            f"{fmean(poisoned_counts):.0f}",
            *format_attack_columns(cells),
        ]


def iter_defense_rows(studies: Sequence[Study]) -> Rows:
    yield ["Data", "Defence", *_ATTACK_COLUMNS, "Accuracy under CBA"]
    for cells in iter_attack_pairs(studies):
        run = cells[0].runs[0]
        yield [
            run.summary["data"]["name"],
            get_defense_name(run.settings.defense),
            *format_attack_columns(cells),
            format_metric(cells[1].runs, "accuracy"),
        ]


def iter_weight_rows(studies: Sequence[Study]) -> Rows:
    client_ids = range(select_runs(*studies)[0].settings.clients)
    yield ["Data", "Run", *(f"Client {client_id}" for client_id in client_ids)]
    federations = (("DBA", "dba", ""), ("CBA", "cba", ""), ("Twin", "dba", "twin_"))
    for study in studies:
        for label, attack, prefix in federations:
            runs = select_runs(study, defense="foolsgold", attack=attack)
            columns = (f"{prefix}weight_{client_id}" for client_id in client_ids)
            weights = (format_mean(fmean(run.rounds[name]) for run in runs) for name in columns)
            yield [runs[0].summary["data"]["name"], label, *weights]


def iter_readout_rows(studies: Iterable[Study]) -> Rows:
    yield ["Stage", "Mean readout", "Sum readout"]
    for stage, study in enumerate(studies, start=1):
        runs = {cell.axes["readout"]: cell.runs for cell in study.cells}
        yield [str(stage), *(format_metric(runs[name], "accuracy") for name in ("mean", "sum"))]


def main() -> None:
    options, studies = parse_options(__doc__), {}
    for preset in PRESETS:
        studies |= run_averaged_sweep(preset, options, runtime="batched")
    validate_seeds(studies)
    findings, defense_studies = list_findings(studies), select_studies(studies, "Defences on")
    verdict_count_rows = list(iter_verdict_count_rows(findings))
    write_table("reproduction", verdict_count_rows)
    write_table("verdict counts", verdict_count_rows)
    write_table("findings", list(iter_finding_rows(findings)), text_columns=4)
    main_studies = select_studies(studies, "I on", "II on")
    write_table("main", list(iter_main_rows(main_studies)), text_columns=2)
    write_table("clients", list(iter_client_rows(select_studies(studies, "III", "IV"))))
    write_table("defenses", list(iter_defense_rows(defense_studies)), text_columns=2)
    write_table("weights", list(iter_weight_rows(defense_studies)), text_columns=2)
    write_table("readout", list(iter_readout_rows(select_studies(studies, "Readout"))))


if __name__ == "__main__":
    main()
