"""The ServerApp and ClientApp for `flwr run`, which deploy/flower packages as a Flower app."""

import time
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid, ServerApp

from graphward.attacks.registry import NO_ATTACK, get_attack_class, is_attack
from graphward.client.app import create_client_app
from graphward.client.round import ClientSpec
from graphward.core.applicability import Condition, require_applicable
from graphward.core.callbacks import Callback
from graphward.core.config_file import load_config
from graphward.core.errors import GraphwardError
from graphward.core.executor import prepare_thread
from graphward.federation.attack_config import TriggerConfig
from graphward.federation.client_setup import build_client_spec
from graphward.federation.config_file import load_resumed_config
from graphward.federation.deployment_config import LocalTrainingConfig, ServerConfig
from graphward.federation.memory import estimate_server, require_memory
from graphward.federation.runner import Federation, QuorumPolicy, create_run_context
from graphward.federation.setup import build_server_federation
from graphward.federation.task_setup import resolve_config
from graphward.federation.writer import find_finished_run, open_run
from graphward.runtime.grid import GridRuntime
from graphward.training.config import TrainingConfig
from graphward.transport.keys import SERVER, get_client_name

server = ServerApp()
_require_for_attack = partial(Condition, ["attack"], accepted_values=[NO_ATTACK])
_SIMULATED_ATTACK_CONDITIONS = (
    _require_for_attack(
        "split-folder, since a SuperNode attacks only by its own --node-config",
        lambda split_folder: split_folder is not None,
    ),
    _require_for_attack("--triggers 1 or more", lambda triggers: triggers > 0),
)


def _parse_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Convert Flower's config to settings. It has no null, so an empty string means unset."""
    return {key.replace("-", "_"): value for key, value in config.items() if value != ""}


@server.main()
def _run_server(grid: Grid, context: Context) -> None:
    values = _parse_config(context.run_config)
    client_count, split_directory = values.pop("clients"), values.pop("split_folder", None)
    attack = values.pop("attack", None)  # for simulated clients only
    if split_directory:
        values.setdefault("data", Path(split_directory, SERVER))
    settings = load_config(ServerConfig, None, values).check_applicability(is_flower_run=True)
    inputs = {"attack": attack, "split_folder": split_directory, "triggers": settings.triggers}
    require_applicable(_SIMULATED_ATTACK_CONDITIONS, inputs)
    load_resumed_config(settings)
    setup, callback = build_server_federation(settings, client_count), Callback()
    if find_finished_run(setup):
        return
    require_memory(estimate_server(setup))
    quorum_policy = QuorumPolicy(settings.resolve_quorum(client_count), settings.wait)
    node_ids = _query_node_ids(grid, client_count, settings.wait)
    with open_run(setup, callback) as writer:
        with create_run_context(setup, writer, callback) as run_context:
            federation = Federation("model", run_context, quorum_policy)
            federation.run(lambda: GridRuntime(grid, settings.deadline, node_ids))
        run = writer.finish()
    print(run.summary["verdict"], f"Report: {run.report}", sep="\n")


def _query_node_ids(grid: Grid, client_count: int, timeout_seconds: float) -> dict[int, int]:
    """Return the node id of each partition-id, since Flower assigns node ids at random."""
    deadline = time.monotonic() + timeout_seconds
    while len(node_ids := [*grid.get_node_ids()]) < client_count and time.monotonic() < deadline:
        time.sleep(0.2)
    queries = [Message(RecordDict(), node_id, "query") for node_id in node_ids]
    client_ids = {
        reply.metadata.src_node_id: reply.content.metric_records["node"]["number"]
        for reply in grid.send_and_receive(queries, timeout=timeout_seconds)
        if reply.has_content()
    }
    reported_ids, expected_ids = list(client_ids.values()), range(client_count)
    if len(reported_ids) != client_count or any(i not in reported_ids for i in expected_ids):
        raise GraphwardError(
            f"Expected {client_count} nodes with partition-id 0 to {client_count - 1}; "
            f"{len(client_ids)} answered."
        )
    return {int(str(client_id)): node_id for node_id, client_id in client_ids.items()}


def _get_client_spec(context: Context, plan: TrainingConfig) -> ClientSpec:
    prepare_thread()
    values = _parse_config(context.node_config)
    client_id = int(values.pop("partition_id"))
    if values.pop("num_partitions", None) is not None and "data" not in values:
        # Flower's simulation engine has no per-node settings, and one user operates all its nodes.
        shared = _parse_config(context.run_config)
        values = {"data": str(Path(shared["split_folder"], get_client_name(client_id)))}
        values |= {"model": shared["model"]} if ":" in shared.get("model", "") else {}
        attack, trigger_count = shared.get("attack", NO_ATTACK), shared.get("triggers", 0)
        attacker_count = 1 if get_attack_class(attack).is_centralized else trigger_count
        if is_attack(attack) and client_id < attacker_count:
            values |= {name: shared[name] for name in TriggerConfig.model_fields if name in shared}
            values |= {"attack": attack, "malicious": trigger_count}
    return _load_client_spec(load_config(LocalTrainingConfig, None, values), plan, client_id)


@lru_cache(maxsize=1024)
def _load_client_spec(
    settings: LocalTrainingConfig, plan: TrainingConfig, client_id: int
) -> ClientSpec:
    return build_client_spec(*resolve_config(settings), plan, client_id)[0]


client = create_client_app(_get_client_spec)


@client.query()
def _report_client_id(message: Message, context: Context) -> Message:
    record = MetricRecord({"number": int(context.node_config["partition-id"])})
    return Message(RecordDict({"node": record}), reply_to=message)
