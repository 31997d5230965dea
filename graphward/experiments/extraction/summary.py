"""The summary.json of an extraction run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict, cast

from graphward.attacks.extraction.metrics import METRICS
from graphward.attacks.extraction.trial import Trial
from graphward.experiments.extraction.config import ExtractConfig
from graphward.experiments.extraction.victims import VictimBackend
from graphward.reporting.intervals import SeedStatistics
from graphward.tasks.node_graphs import GraphSummary, describe_graph


class ExtractionSummary(TypedDict):
    """Metrics, `queries` and `seconds` are means over seeds, with NAME_std and NAME_margin."""

    job: str
    data: GraphSummary
    selector: str
    surrogate: str
    budget: int
    seeds: int
    pool: int
    fidelity: float | None
    accuracy: float | None
    f1: float | None
    queries: float
    test_queries: int
    bought: int | None
    victim: dict[str, Any]
    commonest: dict[str, Any]
    curves: dict[str, list[dict[str, Any]]]
    seconds: float
    notes: list[str]


def average_over_seeds(rows: Sequence[Mapping[str, Any]], names: Iterable[str]) -> dict[str, Any]:
    """Return each name's mean over `rows`, its deviation and its 95% margin, or None."""
    result: dict[str, Any] = {}
    for name in names:
        statistics = SeedStatistics.from_values(row[name] for row in rows)
        keys = name, f"{name}_std", f"{name}_margin"
        result |= zip(keys, statistics[:3] if statistics else (None,) * 3, strict=True)
    return result


def summarize_trials(
    settings: ExtractConfig, backend: VictimBackend, trials: Sequence[Trial], notes: list[str]
) -> ExtractionSummary:
    groups, curves = defaultdict(list), defaultdict[str, list](list)
    for row in (row for trial in trials for row in trial.score_rows):
        groups[row["selector"], row["queries"]].append(row)
    for (name, count), rows in groups.items():  # a trial's query counts are in descending order
        curves[name].insert(0, {"queries": count} | average_over_seeds(rows, METRICS))
    losses = [trial.utility_loss for trial in trials if trial.utility_loss]
    observed_output = "probabilities" if trials[0].has_probabilities else "labels only"
    summary = {
        "job": settings.job,
        "data": describe_graph(trials[0].graph),
        **settings.model_dump(include={"selector", "surrogate", "budget", "seeds"}),
        "pool": trials[0].pool_size,
        **average_over_seeds(groups[settings.selector, settings.budget], (*METRICS, "queries")),
        "test_queries": settings.test_queries,
        "bought": None if backend.cache is None else backend.cache.query_count,
        "victim": {
            "kind": backend.kind,
            "answers": observed_output if settings.is_live else str(settings.build_perturbation()),
            **average_over_seeds([trial.victim_metrics for trial in trials], ("accuracy", "f1")),
            **average_over_seeds(losses, ("changed_labels", "probability_error")),
        },
        "commonest": average_over_seeds([trial.majority_metrics for trial in trials], METRICS),
        "curves": dict(curves),
        **average_over_seeds(list(map(vars, trials)), ["seconds"]),
    }
    summary["notes"] = [*notes, *_iter_notes(settings, summary, trials)]
    return cast(ExtractionSummary, summary)


def _iter_notes(
    settings: ExtractConfig, summary: Mapping[str, Any], trials: Sequence[Trial]
) -> Iterator[str]:
    if summary["fidelity"] is None:
        yield (
            "Fidelity needs the victim's other answers: pass its file as --model, or query a "
            "sample with --test-queries."
        )
    if settings.test_queries:
        yield f"Fidelity is estimated from {settings.test_queries:,} further queries a seed."
    if summary["accuracy"] is None:
        yield "No scored node has a true label among the victim's classes."
    if settings.is_live and (mismatch_count := sum(trial.mismatch_count for trial in trials)):
        query_count = sum(len(trial.query_rows) for trial in trials)
        yield (
            f"{mismatch_count:,} of {query_count:,} answers differ from --model, the reference "
            "for fidelity: the victim adds noise, or has another model or graph."
        )
