"""The local baseline: each client trains alone on its clean data, as a federation of one."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from graphward.client.round import ClientSpec
from graphward.defenses import Defense
from graphward.defenses.aggregation.fedavg import FedAvg
from graphward.federation.config import Settings
from graphward.federation.runner import Federation, RunContext
from graphward.models.flat import Weights
from graphward.server.evaluation import (
    VALIDATION_PREFIX,
    EvaluationSets,
    Evaluator,
    Scores,
    get_task_prefix,
    select_round_index,
)
from graphward.server.round_record import RoundRecord
from graphward.tasks.objectives import ColumnObjective, Objective

PROGRESS_NAME = "local"


class LocalBaseline:
    """The federation of each client, and their comparison with the federation of all clients."""

    def __init__(self, context: RunContext[Settings]) -> None:
        setup, self._context = context.setup, context

        def create_evaluator(examples: Any) -> Evaluator:
            sets = EvaluationSets(examples, setup.evaluation_sets.target)
            spec, device = setup.training_config.model, setup.settings.device
            return Evaluator(sets, spec, device, context.workers)

        self.test_evaluator = create_evaluator(setup.evaluation_sets.clean)
        self.validation_evaluator = setup.validation and create_evaluator(setup.validation)
        clients = setup.get_twin_client_specs()
        self.federations = [LocalFederation(client, context, self) for client in clients]

    def report_progress(self) -> None:
        completed = sum(len(federation.records) for federation in self.federations)
        total = len(self.federations) * self._context.setup.settings.rounds
        self._context.callback.on_progress(PROGRESS_NAME, completed, total, {})

    def summarize(self) -> dict[str, Any]:
        """Compare with the twin if there is one, since it also trained on clean data."""
        records = self._context.writer.records
        objective = self._context.setup.training_config.model.objective
        reference = "twin" if "twin" in records else "model"
        federated = _get_selected_record(records[reference], objective).scores
        clients = [
            self._summarize_client(entry, objective, federated) for entry in self.federations
        ]
        names = [*objective.metric_names, f"federated_{objective.primary_metric}", "gain"]
        summary = {
            "reference": reference,
            "mean": _average_metrics(clients, names),
            "clients": clients,
        }
        if isinstance(objective, ColumnObjective):
            summary["tasks"] = [
                _average_metrics(
                    [task for c in clients if (task := c["tasks"][i])], objective.metric_names
                )
                for i in range(objective.output_dim)
            ]
        return summary

    def _summarize_client(
        self, federation: LocalFederation, objective: Objective, federated: Scores
    ) -> dict[str, Any]:
        client, scores, name = federation.client, federation.test_scores, objective.primary_metric
        entry: dict[str, Any] = {
            "client": client.client_id,
            "training_graphs": len(client.examples),
            "selected_round": _get_selected_record(federation.records, objective).round,
            "trained_rounds": sum(bool(record.shares) for record in federation.records),
        }
        if isinstance(objective, ColumnObjective):
            # Its outputs for a column in which it has no label are untrained. Scoring them would
            # flatter the federation, so both are compared on the client's columns only.
            is_labeled = ~np.isnan(client.examples.labels).all(axis=0)
            tasks, federated_tasks = (
                [_get_task(s, objective, i) if flag else None for i, flag in enumerate(is_labeled)]
                for s in (scores, federated)
            )
            scores, federated = (
                objective.average_task_metrics([task for task in entries if task])
                for entries in (tasks, federated_tasks)
            )
            entry["tasks"] = tasks
        value, federated_value, gain = scores.get(name), federated.get(name), None
        if value is not None and federated_value is not None:
            gain = (
                federated_value - value if objective.is_higher_better else value - federated_value
            )
        metrics = {metric: scores.get(metric) for metric in objective.metric_names}
        return entry | metrics | {f"federated_{name}": federated_value, "gain": gain}


class LocalFederation(Federation):
    """One client with no defense. Only its selected round is scored on the test set."""

    def __init__(
        self, client: ClientSpec, context: RunContext[Settings], baseline: LocalBaseline
    ) -> None:
        super().__init__(f"{PROGRESS_NAME}-{client.client_id}", context)
        self.client, self._baseline, self._scores_clients = client, baseline, False
        self.test_scores: Scores = {}

    def _start_scoring(self, weights: Weights) -> Callable[[], Scores]:
        if not (evaluator := self._baseline.validation_evaluator):
            return dict
        get_scores, name = evaluator.start(weights), self._plan.model.objective.primary_metric
        return lambda: {VALIDATION_PREFIX + k: v for k, v in get_scores().items() if k == name}

    def _create_defense(self) -> Defense:
        return FedAvg()

    def _report_round(self, record: RoundRecord) -> None:
        self._baseline.report_progress()

    def _finish(self, selected_weights: Weights) -> None:
        self.test_scores = self._baseline.test_evaluator.start(selected_weights)()


def _get_selected_record(records: Sequence[RoundRecord], objective: Objective) -> RoundRecord:
    return records[select_round_index([record.scores for record in records], objective)]


def _get_task(scores: Scores, objective: Objective, column: int) -> dict[str, float | None]:
    return {name: scores.get(get_task_prefix(column) + name) for name in objective.metric_names}


def _average_metrics(
    entries: Sequence[Mapping[str, Any]], names: Sequence[str]
) -> dict[str, float | None]:
    """Return each name's mean over the entries in which it is defined."""
    columns = {name: [e[name] for e in entries if e[name] is not None] for name in names}
    return {name: fmean(values) if values else None for name, values in columns.items()}
