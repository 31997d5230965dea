"""The HTML report of one federation."""

import json
from typing import Any

import numpy as np

from graphward.attacks.backdoor.triggers import Trigger
from graphward.attacks.registry import get_attack_name
from graphward.core.plugins import shorten_references
from graphward.federation import report_tables
from graphward.federation.certification import plot_certificate_curves
from graphward.federation.config import Settings
from graphward.federation.evidence import Metrics, get_objective, has_twin
from graphward.federation.lifetime import describe_lifetime
from graphward.federation.result import DROPPED_FILE, Run
from graphward.reporting import plots
from graphward.reporting.metrics import METRIC_LABELS, get_inline_label
from graphward.reporting.molecules import draw_fragment, draw_triggered_molecules
from graphward.reporting.page import encode_figure, render_page
from graphward.tasks.registry import get_task

_MAX_PLOTTED_TRIGGERS = 24
# Paths and addresses stay out of a page that gets shared.
_PRIVATE_SETTINGS = {"data", "out", "resume", "schema_file", "credentials", "listen", "ray_address"}
_PRIVATE_SETTINGS |= {"harden_data", "harden_unlabeled"}


def render_run_report(run: Run) -> str:
    settings, summary = run.settings, run.summary
    attackers = {attacker["client"] for attacker in summary["attackers"] or ()}
    client_count = sum(column.startswith("weight_") for column in run.rounds)
    attack = "A deployment"
    if isinstance(settings, Settings):
        attack = get_attack_name(settings.attack) if settings.local_triggers else "No attack"
    hidden_names = _PRIVATE_SETTINGS | get_task(settings.task).unreported_settings
    return render_page(
        __name__,
        "simulation.html",
        title=f"{attack} on {summary['data']['name']}, {settings.defense_name}"
        + ", hardened" * settings.harden,
        summary=summary,
        settings=shorten_references(settings.dump_applicable(exclude=hidden_names)),
        unit=settings.unit,
        certificate="certificate" in summary and plot_certificate_curves(summary["certificate"]),
        clients=client_count,
        names=summary.get("client_names", []),
        objective=report_tables.describe_objective(summary),
        metric=get_inline_label(get_objective(summary).primary_metric),
        has_twin=has_twin(summary),
        rows=report_tables.tabulate_summary(summary),
        hardening_rows=report_tables.tabulate_hardening(summary),
        tasks=report_tables.tabulate_tasks(summary),
        baseline=report_tables.tabulate_local_baseline(summary),
        baseline_finding=report_tables.describe_local_baseline(summary),
        curves=plot_run_curves(run.rounds, summary),
        lifetime=describe_lifetime(summary),
        decay="lifetime" in summary and _plot_decay(run),
        molecules=draw_triggered_molecules(summary.get("triggered_molecules", ())),
        weights=client_count > 1
        and summary.get("weights_are_known", True)
        and encode_figure(
            plots.plot_client_weights(run.rounds, client_count, attackers, _read_dropped(run))
        ),
        triggers=[_lay_out_trigger(trigger) for trigger in run.triggers[:_MAX_PLOTTED_TRIGGERS]],
    )


def _read_dropped(run: Run) -> list[tuple[int, int]] | None:
    """Return each dropped update's client and round; None if every client was always sampled."""
    if not run.settings.clients_per_round:
        return None
    path = run.path / DROPPED_FILE
    drops = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return [(drop["client"], drop["round"]) for drop in drops if drop["federation"] == "model"]


def _plot_decay(run: Run) -> str:
    details = run.summary["lifetime"]
    half = None if details["status"] == "no_backdoor" else details["stop_effect"] / 2
    lifetime = run.summary["backdoor_lifetime"]
    return encode_figure(plots.plot_effect_decay(run.rounds, details["stop_round"], half, lifetime))


def plot_run_curves(rounds: plots.Columns, summary: Metrics) -> str:
    name = get_objective(summary).primary_metric
    panels = {METRIC_LABELS[name]: [name]}
    if "selected_round" in summary:
        panels[f"Validation {get_inline_label(name)}"] = [f"validation_{name}"]
    if trigger_count := len(summary["local_triggers"]):
        local_names = [f"local_{index}_success" for index in range(trigger_count)]
        outcome = "reached" if "target" in summary else "class"
        panels["Attack success, global trigger"] = ["attack_success"]
        panels[f"Target {outcome} with no trigger"] = ["untriggered_target_rate"]
        panels["Attack success, each local trigger"] = local_names
        if "mean_shift" in rounds:
            panels["Mean shift, global trigger"] = ["mean_shift"]
    selected_rounds = {p: summary.get(f"{p}selected_round", 0) for p in ("", "twin_")}
    baseline = summary.get("local_baseline", {})
    # A mean over fewer tasks than the curve's is not comparable with it.
    is_comparable = not any(None in c.get("tasks", ()) for c in baseline.get("clients", ()))
    level = baseline["mean"][name] if baseline and is_comparable else None
    return encode_figure(plots.plot_round_curves(rounds, panels, selected_rounds, level))


def _lay_out_trigger(trigger: Trigger) -> dict[str, Any]:
    """Draw a fragment, or else position the trigger's nodes on a circle of radius 50."""
    if trigger.smiles:
        return {"smiles": trigger.smiles, "image": draw_fragment(trigger.smiles)}
    angles = 2 * np.pi * np.arange(trigger.size) / trigger.size
    points = (50 * np.column_stack([np.sin(angles), -np.cos(angles)])).round(1)
    labels = trigger.node_labels
    return {
        "points": points.tolist(),
        "lines": points[trigger.edges].reshape(-1, 4).tolist(),
        "labels": None if labels is None else labels.tolist(),
        "radius": min(9, round(100 / trigger.size, 1)),
    }
