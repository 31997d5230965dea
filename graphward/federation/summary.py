"""The metrics of summary.json, from the records of a run and its twin."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean, median, pstdev
from typing import Any, cast

import numpy as np

from graphward.attacks.backdoor.fragments_validity import summarize_molecules
from graphward.federation.config import RunConfig
from graphward.federation.evidence import compute_effect_interval, compute_required_accuracy
from graphward.federation.lifetime import summarize_lifetime
from graphward.federation.notes import iter_notes
from graphward.federation.setup import FederationSetup
from graphward.federation.summary_types import RunSummary
from graphward.federation.verdict import judge_run
from graphward.server.evaluation import (
    VALIDATION_PREFIX,
    Scores,
    get_column_prefix,
    get_task_prefix,
    select_round_index,
)
from graphward.server.round_record import RoundRecord
from graphward.tasks.objectives import ColumnObjective
from graphward.tasks.registry import get_task
from graphward.tasks.targets import to_target

_MAX_DEVIATION_ROUNDS = 50
type Records = Sequence[RoundRecord]
type PairedScores = Mapping[str, Scores]
"""The scores of the model under the key "", and of its twin under "twin_"."""


def summarize_run(
    setup: FederationSetup[RunConfig],
    records: Records,
    twin: Records = (),
    hardened_scores: PairedScores | None = None,
) -> RunSummary:
    """Describe the models that were kept, or their hardened versions if those have scores.

    A metric that was not measured is None, never 0.
    """
    dataset, settings, poisoned = setup.dataset, setup.settings, setup.poisoned_counts
    labels, triggered = setup.evaluation_sets.clean.labels, setup.evaluation_sets.triggered
    objective, histories = (
        setup.training_config.model.objective,
        _truncate_rounds(setup, records, twin),
    )
    scores = hardened_scores or {
        prefix: rounds[-1].scores if rounds else {} for prefix, rounds in histories.items()
    }
    if has_columns := isinstance(objective, ColumnObjective):
        objective_summary = _summarize_columns(setup, objective, scores) | {"has_twin": bool(twin)}
    else:
        objective_summary = _summarize_classes(labels, scores)
    triggers = {
        name: _summarize_trigger(name, len(triggered.get(name, ())), scores, twin)
        | _get_pairs(scores, ["mean_shift"] * has_columns, get_column_prefix(name))
        for name in dict.fromkeys(["attack", *triggered])
    }
    attackers = [{"client": c, "poisoned_graphs": n} for c, n in (poisoned or {}).items()]
    claims = [record.bounded_claims for record in records]
    drop_reasons = Counter(reason for r in (*records, *twin) for reason in r.dropped.values())
    summary: dict[str, Any] = {
        "task": settings.unit,
        **_get_pairs(scores, [*objective.metric_names, "untriggered_target_rate"]),
        **triggers.pop("attack"),
        **objective_summary,
        **{
            f"{p}attacker_weight": _compute_mean_weight(rounds, poisoned)
            for p, rounds in histories.items()
        },
        "seconds_per_round": median(record.seconds for record in records),
        "test_graphs": len(labels),
        "local_triggers": list(triggers.values()),
        "attackers": None if poisoned is None else attackers,
        "may_plant_trigger": setup.may_plant_trigger,
        "weights_are_known": _has_weights(records),
        "trained_rounds": sum(bool(record.shares) for record in records),
        "false_example_counts": _merge_clients(r.false_counts for r in records),
        "bounded_example_counts": _merge_clients(c.get("num-examples", ()) for c in claims),
        "bounded_losses": _merge_clients(c.get("loss", ()) for c in claims),
        "implausible_statistics": _merge_clients(r.implausible_statistics for r in records),
        "rolled_back_rounds": [record.round for record in records if record.rolled_back],
        "dropped_updates": sum(len(record.dropped) for record in records),
        "twin_dropped_updates": sum(len(record.dropped) for record in twin),
        "drop_reasons": dict(drop_reasons.most_common(10)),
        "data": {
            "name": dataset.name,
            "synthetic": dataset.synthetic,
            "graphs": get_task(settings.task).count_graphs(dataset),
            "nodes": dataset.graphs.node_count,
            "edges": dataset.graphs.edge_count,
            "classes": dataset.classes,
        },
    }
    if setup.validation is not None:
        summary |= _get_pairs(scores, [VALIDATION_PREFIX + name for name in objective.metric_names])
        summary |= {
            f"{p}selected_round": rounds[-1].round if rounds else None
            for p, rounds in histories.items()
        }
        last_scores = {} if hardened_scores else records[-1].scores
        summary["last_attack_success"] = last_scores.get("attack_success")
        summary["validation_graphs"] = len(setup.validation)
    sets = setup.evaluation_sets
    summary |= summarize_molecules(
        triggered.get("attack"), sets.clean, sets.clean_indices.get("attack")
    )
    summary |= _summarize_schedule(setup, records, twin, histories[""])
    summary["verdict_code"], summary["verdict"] = judge_run(summary, settings)
    summary["notes"] = [*iter_notes(summary, settings), *setup.notes]
    return cast(RunSummary, summary)


def _summarize_schedule(
    setup: FederationSetup[RunConfig], records: Records, twin: Records, kept_rounds: Records
) -> dict[str, Any]:
    """Return the entries of an attack that adapts, is sampled, or stops."""
    attackers = [client for client in setup.client_specs if client.poisoned is not None]
    entries: dict[str, Any] = {"has_adapted_triggers": True} if setup.adaptive_parts else {}
    if attackers and setup.settings.clients_per_round:
        entries["attacked_rounds"] = sum(
            any(c.is_attacking(r.round) and c.client_id in r.shares | r.dropped for c in attackers)
            for r in kept_rounds
        )
    if attackers and (stop_round := attackers[0].stop_round):
        effects, twin_effects = (
            [record.scores.get("trigger_effect") for record in rounds] for rounds in (records, twin)
        )
        entries["backdoor_lifetime"], entries["lifetime"] = summarize_lifetime(
            effects, twin_effects, attackers[0].start_round, stop_round
        )
    return entries


def _truncate_rounds(
    setup: FederationSetup[RunConfig], records: Records, twin: Records
) -> dict[str, Records]:
    """Return the rounds of the model and of the twin, each up to the one that was kept."""
    objective = setup.training_config.model.objective
    return {
        prefix: rounds[: select_round_index([record.scores for record in rounds], objective) + 1]
        for prefix, rounds in (("", records), ("twin_", twin))
    }


def _get_pairs(
    scores: PairedScores, names: Sequence[str], column_prefix: str = ""
) -> dict[str, Any]:
    """Return each of `names` for the model, and then for the twin."""
    return {
        prefix + name: entry.get(column_prefix + name)
        for prefix, entry in scores.items()
        for name in names
    }


def _summarize_classes(labels: np.ndarray, scores: PairedScores) -> dict[str, Any]:
    return {
        "accuracy_drop": _subtract_scores(scores["twin_"], scores[""], "accuracy"),
        "required_balanced_accuracy": compute_required_accuracy(labels),
        "majority_class_rate": float(np.bincount(labels).max() / len(labels)),
    }


def _summarize_columns(
    setup: FederationSetup[RunConfig], objective: ColumnObjective, scores: PairedScores
) -> dict[str, Any]:
    labels, names = setup.evaluation_sets.clean.labels, setup.training_config.model.classes
    target, required_key = (
        to_target(setup.evaluation_sets.target),
        f"required_{objective.skill_metric}",
    )
    target_settings = target.get_settings(names)
    better, worse = ("twin_", "") if objective.is_higher_better else ("", "twin_")
    return {
        "objective": objective.name,
        "performance_drop": _subtract_scores(
            scores[better], scores[worse], objective.primary_metric
        ),
        required_key: objective.compute_required_skill(labels),
        "target": {key: target_settings.get(f"target_{key}") for key in ("label", "class", "shift")}
        | {"description": target.describe(names)},
        **_get_pairs(scores, list(target.get_scores())),
        "tasks": [
            {
                "name": name,
                "test_graphs": int(np.count_nonzero(~np.isnan(labels[:, column]))),
                **_get_pairs(scores, objective.metric_names, get_task_prefix(column)),
                required_key: objective.compute_required_skill(labels[:, [column]]),
            }
            for column, name in enumerate(names)
        ],
    }


def _merge_clients(lists: Iterable[Iterable[int]]) -> list[int]:
    return sorted({client for clients in lists for client in clients})


def _subtract_scores(scores: Scores, baseline: Scores, name: str) -> float | None:
    value, baseline_value = scores.get(name), baseline.get(name)
    return None if value is None or baseline_value is None else value - baseline_value


def _has_weights(records: Records) -> bool:
    return not any(None in record.shares.values() for record in records)


def _compute_mean_weight(records: Records, clients: Collection[int] | None) -> float | None:
    if clients is None or not _has_weights(records):
        return None
    totals = [sum(r.shares.get(client) or 0 for client in clients) for r in records if r.shares]
    return fmean(totals) if totals else None


def _summarize_trigger(
    name: str, count: int, scores: PairedScores, twin: Records
) -> dict[str, Any]:
    metrics: dict[str, Any] = {"attack_graphs": count}
    success_column, column_prefix = f"{name}_success", get_column_prefix(name)
    for prefix, entry in scores.items():
        effect = entry.get(f"{column_prefix}trigger_effect")
        flip_rate = entry.get(f"{column_prefix}flip_rate")
        metrics |= {
            f"{prefix}attack_success": entry.get(success_column),
            f"{prefix}trigger_effect": effect,
            f"{prefix}trigger_effect_interval": None
            if effect is None or flip_rate is None
            else compute_effect_interval(effect, flip_rate, count),
            f"{prefix}flip_rate": flip_rate,
        }
    # The twin's later rounds are the only other clean models that one run has.
    late_rounds = twin[len(twin) // 2 :][-_MAX_DEVIATION_ROUNDS:]
    successes = [r.scores[success_column] for r in late_rounds if success_column in r.scores]
    return metrics | {
        "backdoor_lift": _subtract_scores(scores[""], scores["twin_"], success_column),
        "twin_deviation": pstdev(successes) if successes else None,
    }
