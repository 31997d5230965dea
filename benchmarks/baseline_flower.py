"""Baseline: the PyG client of `baseline_loop` on Flower's simulation engine and FedAvg."""

from functools import cache
from itertools import pairwise
from time import perf_counter
from typing import Any

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.baseline_loop import BaselineClient, BaselineEvaluator
from graphward.core.executor import get_cpu_count
from graphward.federation.config import Settings
from graphward.federation.setup import FederationSetup, build_federation
from graphward.server.evaluation import Scores


@cache
def _build_clients(settings: Settings) -> list[BaselineClient]:
    """Build every client once per actor, because Ray may schedule any client on any actor."""
    setup = build_federation(settings)
    return [BaselineClient(setup, client_id) for client_id in range(settings.clients)]


def _train_client(settings: Settings, message: Message, context: Context) -> Message:
    client = _build_clients(settings)[int(context.node_config["partition-id"])]
    optimizer: dict[str, Any] = client.optimizer.state_dict() | {"state": {}}
    if "adam" in context.state:
        for key, tensor in context.state.array_records["adam"].to_torch_state_dict().items():
            index, name = key.split(".")
            optimizer["state"].setdefault(int(index), {})[name] = tensor
    client.optimizer.load_state_dict(optimizer)
    state = client.train(message.content.array_records["arrays"].to_torch_state_dict())
    adam_state = client.optimizer.state_dict()["state"]
    context.state["adam"] = ArrayRecord(
        {f"{index}.{name}": entry[name] for index, entry in adam_state.items() for name in entry}
    )
    content: dict[str, Any] = {
        "arrays": ArrayRecord(state),
        "metrics": MetricRecord({"num-examples": 1}),
    }
    return Message(RecordDict(content), reply_to=message)


def run_federation(setup: FederationSetup) -> tuple[list[float], Scores]:
    """Return each round's seconds, and the last round's scores."""
    settings, evaluator = setup.settings, BaselineEvaluator(setup)
    server, client = ServerApp(), ClientApp()
    client.train()(lambda message, context: _train_client(settings, message, context))
    timestamps, scores = [], {}

    def evaluate_round(_: int, arrays: ArrayRecord) -> None:
        torch.set_num_threads(get_cpu_count())
        scores.update(evaluator.compute_scores(arrays.to_torch_state_dict()))
        timestamps.append(perf_counter())

    @server.main()
    def run_server(grid: Grid, _: Context) -> None:
        client_count = settings.clients
        FedAvg(
            fraction_evaluate=0, min_train_nodes=client_count, min_available_nodes=client_count
        ).start(
            grid,
            ArrayRecord(evaluator.model.state_dict()),
            settings.rounds,
            evaluate_fn=evaluate_round,
        )

    run_simulation(
        server,
        client,
        settings.clients,
        backend_config={
            "client_resources": {"num_cpus": 1, "num_gpus": 0},
            "init_args": {"address": "local", "include_dashboard": False},
        },
    )
    return [after - before for before, after in pairwise(timestamps)], scores
