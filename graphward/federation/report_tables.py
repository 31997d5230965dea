"""A federation's summary as rows of text, for the terminal and the reports."""

from collections.abc import Mapping
from typing import Any

from graphward.core.results import Table
from graphward.core.text import format_names
from graphward.federation.evidence import Metrics, get_objective, has_twin
from graphward.reporting.metrics import (
    METRIC_LABELS,
    format_difference,
    format_metric,
    get_inline_label,
)

_OBJECTIVE_LABELS = {"multilabel": "multi-label classification", "regression": "regression"}
_MAX_NAME_LENGTH = 48


def list_reported_metrics(summary: Metrics) -> list[str]:
    names = get_objective(summary).metric_names
    return [name for name in names if name in METRIC_LABELS and summary.get(name) is not None]


def tabulate_summary(summary: Metrics, max_triggers: int | None = None) -> Table:
    test_count, primary_metric = summary["test_graphs"], get_objective(summary).primary_metric
    headers = (
        ["Hardened", "Hardened twin"] if "hardening" in summary else ["This run", "Clean twin"]
    )
    rows = [["", *headers, "Difference", f"Test {summary.get('task', 'graph')}s"]]
    for name in list_reported_metrics(summary) or [primary_metric]:
        rows.append(_format_row(METRIC_LABELS[name], summary, name, test_count))
    if "selected_round" in summary:
        label = f"Validation {get_inline_label(primary_metric)}"
        rows.append(_format_row(label, summary, f"validation_{primary_metric}", 0))
        rounds = (str(summary[f"{prefix}selected_round"]) for prefix in ("", "twin_"))
        rows.append(["Selected round", *rounds, "", ""])
    if triggered_count := summary["attack_graphs"]:
        label = f"Target {'reached' if 'target' in summary else 'class'} with no trigger"
        rows.append(_format_row(label, summary, "untriggered_target_rate", triggered_count))
        rows += _tabulate_trigger("global trigger", summary)
        for index, metrics in enumerate(summary["local_triggers"][:max_triggers]):
            rows += _tabulate_trigger(f"local trigger {index}", metrics)
        if (validity := summary.get("trigger_validity")) is not None:
            rows.append(["Trigger validity", f"{validity:.3f}", "", "", f"{triggered_count:,}"])
        if "lifetime" in summary and "hardening" not in summary:
            rows.append(["Backdoor lifetime, rounds", _format_lifetime(summary), "", "", ""])
        if summary["attacker_weight"] is not None:
            rows.append(_format_row("Attackers' share of weight", summary, "attacker_weight", 0))
    if not has_twin(summary):
        return [[label, value, count] for label, value, _, _, count in rows]
    return rows


def _format_lifetime(summary: Metrics) -> str:
    is_censored = summary["lifetime"]["status"] == "censored"
    return "not halved" if is_censored else str(summary["backdoor_lifetime"] or "n/a")


def _format_row(label: str, metrics: Metrics, name: str, count: int) -> list[str]:
    value, twin_value = metrics[name], metrics[f"twin_{name}"]
    cells = [format_metric(name, cell) for cell in (value, twin_value)]
    difference = None if value is None or twin_value is None else value - twin_value
    return [
        label,
        *cells,
        format_difference(name, difference, value),
        f"{count:,}" if count else "",
    ]


def _tabulate_trigger(name: str, metrics: Metrics) -> list[list[str]]:
    count = metrics["attack_graphs"]
    rows = [_format_row(f"Attack success, {name}", metrics, "attack_success", count)]
    if "trigger_effect" in metrics:
        intervals = (metrics[f"{prefix}trigger_effect_interval"] for prefix in ("", "twin_"))
        cells = ["{:.2f}..{:.2f}".format(*bounds) if bounds else "n/a" for bounds in intervals]
        rows.append(_format_row(f"Trigger effect, {name}", metrics, "trigger_effect", count))
        rows.append(["Its 95% interval", *cells, "", ""])
    if "mean_shift" in metrics:
        rows.append(_format_row(f"Mean shift, {name}", metrics, "mean_shift", count))
    return rows


def tabulate_hardening(summary: Metrics) -> Table:
    """Return the model and its twin before and after hardening, or no table without `--harden`."""
    if not (before := summary.get("before_hardening")):
        return []
    labels = {name: METRIC_LABELS[name] for name in list_reported_metrics(summary)}
    if summary["attack_graphs"]:
        labels |= {
            "attack_success": "Attack success",
            "untriggered_target_rate": "The same with no trigger",
            "trigger_effect": "Trigger effect",
        }
        labels |= {"mean_shift": "Mean shift"} if "mean_shift" in summary else {}
    columns = {"Before": (before, ""), "Hardened": (summary, "")}
    if has_twin(summary):
        columns |= {"Clean twin": (before, "twin_"), "Hardened twin": (summary, "twin_")}
    return [
        ["Hardening", *columns],
        *(
            [label, *(format_metric(name, s[prefix + name]) for s, prefix in columns.values())]
            for name, label in labels.items()
        ),
    ]


def describe_objective(summary: Metrics) -> str:
    """Return a sentence, or "" for multiclass classification."""
    if not (tasks := summary.get("tasks")):
        return ""
    names = format_names([task["name"] for task in tasks])
    columns = f"{len(tasks):,} tasks, whose mean is reported" if len(tasks) > 1 else names
    return f"Objective: {_OBJECTIVE_LABELS[summary['objective']]} of {columns}."


def tabulate_tasks(summary: Metrics, max_rows: int | None = None) -> Table:
    """Return a row for each label column, or no table if there are fewer than two."""
    if len(tasks := summary.get("tasks", ())) < 2:
        return []
    objective = get_objective(summary)
    name, label = objective.primary_metric, get_inline_label(objective.primary_metric)
    columns = [
        (METRIC_LABELS[metric], metric, [task[metric] for task in tasks])
        for metric in objective.metric_names
    ]
    if has_twin(summary):
        columns.append((f"Twin's {label}", name, [task[f"twin_{name}"] for task in tasks]))
    if baseline := summary.get("local_baseline"):
        columns.append((f"{METRIC_LABELS[name]} alone", name, [t[name] for t in baseline["tasks"]]))
    rows = [["Task", *(header for header, _, _ in columns), f"Test {summary['task']}s"]]
    for index, task in enumerate(tasks[:max_rows]):
        cells = [format_metric(metric, values[index]) for _, metric, values in columns]
        rows.append([_shorten_name(task["name"]), *cells, f"{task['test_graphs']:,}"])
    return rows


def tabulate_local_baseline(summary: Metrics, max_clients: int | None = None) -> Table:
    """Return the federation, the mean client alone and each one, or no table if none trained."""
    if not (baseline := summary.get("local_baseline")):
        return []
    clients, names = baseline["clients"], list_reported_metrics(summary)
    primary_metric = get_objective(summary).primary_metric
    total_count = sum(client["training_graphs"] for client in clients)

    def format_row(label: str, metrics: Metrics, count: float, prefix: str = "") -> list[str]:
        cells = [format_metric(name, metrics[prefix + name]) for name in names]
        gain = ""
        if "gain" in metrics:
            gain = format_difference(primary_metric, metrics["gain"], metrics[primary_metric])
        return [label, *cells, gain, f"{count:,.0f}"]

    gain_header = f"Federation's gain in {get_inline_label(primary_metric)}"
    rows = [["", *(METRIC_LABELS[n] for n in names), gain_header, f"Training {summary['task']}s"]]
    if "hardening" in summary:
        rows.append(format_row("Federation, hardened", summary, total_count))
    federated = summary.get("before_hardening", summary)  # the gains are over these models
    rows.append(format_row("Federation", federated, total_count))
    if has_twin(summary):
        rows.append(format_row("Clean twin", federated, total_count, "twin_"))
    rows.append(format_row("Mean client alone", baseline["mean"], total_count / len(clients)))
    client_names = summary.get("client_names")
    for client in clients[:max_clients]:
        index = client["client"]
        label = _shorten_name(client_names[index]) if client_names else f"Client {index}"
        rows.append(format_row(f"{label} alone", client, client["training_graphs"]))
    return rows


def describe_local_baseline(summary: Metrics) -> str:
    if not (baseline := summary.get("local_baseline")):
        return ""
    name, mean, clients = (
        get_objective(summary).primary_metric,
        baseline["mean"],
        baseline["clients"],
    )
    gains = [client["gain"] for client in clients if client["gain"] is not None]
    if not gains:
        return f"The test set defines no {get_inline_label(name)} for a client alone."
    reference = "clean twin" if baseline["reference"] == "twin" else "federation"
    reference = "unhardened " * ("hardening" in summary) + reference
    text = (
        f"The {reference} beats {sum(gain > 0 for gain in gains)} of {len(gains)} clients alone: "
        f"{get_inline_label(name)} {format_metric(name, mean[f'federated_{name}'])} against their "
        f"mean of {format_metric(name, mean[name])}."
    )
    if any(None in client.get("tasks", ()) for client in clients):
        text += " Each is compared only on the tasks for which it has labels."
    if failed_count := sum(not client["trained_rounds"] for client in clients):
        text += f" {failed_count} client(s) alone had no valid update, and did not train."
    return text


def _shorten_name(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…"


def format_verdict(group: Mapping[str, Any]) -> str:
    return str(group.get("verdict_code", "")).replace("_", " ")
