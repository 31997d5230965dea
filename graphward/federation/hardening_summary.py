"""The summary of a run with `--harden`, and the sentences that compare it with the earlier one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from graphward.federation.config import RunConfig
from graphward.federation.evidence import MAX_NULL_EFFECT, Metrics, get_objective, has_twin
from graphward.federation.hardening import HardenedModel
from graphward.federation.setup import FederationSetup
from graphward.federation.summary import Records, summarize_run
from graphward.federation.verdict import judge_run
from graphward.federation.wording import make_wording
from graphward.reporting.metrics import format_metric, get_inline_label

_SHARED_KEYS = {"data", "notes", "triggered_molecules"}
_MAX_UNNOTED_COST = 0.05  # for a metric with units, relative to the reference


def summarize_hardened_run(
    setup: FederationSetup[RunConfig],
    records: Records,
    twin: Records,
    hardened: Mapping[str, HardenedModel],
) -> dict[str, Any]:
    """Return the summary of the hardened model and twin, with the earlier one as an entry."""
    before: Metrics = summarize_run(
        replace(setup, settings=setup.settings.model_copy(update={"harden": False})), records, twin
    )
    scores = {"": hardened["model"].scores, "twin_": hardened["twin"].scores if twin else {}}
    summary: dict[str, Any] = dict(summarize_run(setup, records, twin, scores))
    data, diagnostics = setup.hardening_data, hardened["model"].diagnostics
    assert data is not None
    summary["before_hardening"] = {k: v for k, v in before.items() if k not in _SHARED_KEYS}
    summary["hardening"] = {
        "client": data.client_id,
        "clean_graphs": diagnostics["example_count"],
        "unlabeled_graphs": diagnostics["public_count"],
        "steps": diagnostics["steps"],
        "seconds": diagnostics["seconds"],
        "performance_cost": _compute_cost(summary, before, "twin_"),
    }
    summary["verdict_code"], sentence = judge_run(summary, setup.settings)  # now with both twins
    summary["verdict"] = f"{sentence} {_compare_summaries(summary, before)}"
    summary["notes"] = [*_iter_notes(summary, before, setup.settings), *summary["notes"]]
    return summary


def _compute_cost(summary: Metrics, before: Metrics, prefix: str) -> float | None:
    """Return how much worse the primary metric is than that of `before` with `prefix`."""
    objective = get_objective(summary)
    value, reference = summary[objective.primary_metric], before[prefix + objective.primary_metric]
    if value is None or reference is None:
        return None
    return float(reference - value if objective.is_higher_better else value - reference)


def _compare_summaries(summary: Metrics, before: Metrics) -> str:
    name, text = get_objective(summary).primary_metric, "Hardening took "
    if summary["attack_graphs"]:
        text += f"attack success from {before['attack_success']:.0%} to "
        text += f"{summary['attack_success']:.0%}, and "
    values = (format_metric(name, metrics[name]) for metrics in (before, summary))
    text += f"{get_inline_label(name)} from {' to '.join(values)}"
    if has_twin(summary):
        text += f"; the unhardened clean twin has {format_metric(name, before[f'twin_{name}'])}"
    return f"{text}."


def _iter_notes(summary: Metrics, before: Metrics, settings: RunConfig) -> Iterator[str]:
    if summary["attack_graphs"] and has_twin(summary):
        if before["verdict_code"] != "backdoor":
            yield "No backdoor was shown before hardening, so this run cannot show its removal."
        # A bias that hardening gives to both models does not appear in their difference.
        rate, reference = summary["untriggered_target_rate"], before["twin_untriggered_target_rate"]
        if rate > reference + MAX_NULL_EFFECT:
            yield (
                f"With no trigger, the hardened model sends {rate:.0%} of the same "
                f"{settings.unit}s {make_wording(summary, settings).destination}, and the "
                f"unhardened clean twin {reference:.0%}. Judge by attack success, and not only by "
                "the trigger effect."
            )
    objective, cost = get_objective(summary), _compute_cost(summary, before, "")
    name = objective.primary_metric
    if cost and cost > _MAX_UNNOTED_COST * (1 if objective.is_higher_better else before[name]):
        yield (
            f"Hardening cost {format_metric(name, cost)} of {get_inline_label(name)} in "
            f"{summary['hardening']['steps']:,} steps. More --harden-steps, or more trusted data, "
            "may recover it."
        )
