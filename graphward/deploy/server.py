"""The server of a deployment."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.experiment import experiment
from graphward.defenses.registry import get_defense_class
from graphward.federation.config_file import load_resumed_config
from graphward.federation.deployment_config import ServerConfig
from graphward.federation.memory import estimate_server, require_memory
from graphward.federation.result import Run
from graphward.federation.runner import Federation, QuorumPolicy, create_run_context
from graphward.federation.setup import build_server_federation
from graphward.federation.writer import find_finished_run, open_run
from graphward.models.flat import get_model_byte_count
from graphward.runtime.grid import GridRuntime
from graphward.runtime.grpc.server import FederationServer


@experiment(ServerConfig)
def serve(settings: ServerConfig, callback: Callback) -> Run:
    """Run a federation with the clients that connect, and write its run directory.

    Args:
        **overrides: The flags of `graphward server` with underscores, which override `config`.

    Raises:
        GraphwardError: A setting, the data or the credentials are invalid, or a round had no quorum
            for `wait` seconds.
    """
    if settings.credentials is None:
        raise GraphwardError(
            "--credentials is required: the server's directory from `graphward keys`."
        )
    credentials_directory = Path(settings.credentials).expanduser().resolve()
    load_resumed_config(settings)
    callback.on_stage("Reading the data")
    settings = settings.model_copy(update={"credentials": str(credentials_directory)})
    setup, log = build_server_federation(settings, 0), callback.on_message
    if run := find_finished_run(setup):
        return run

    with ExitStack() as stack:
        model_bytes = get_model_byte_count(setup.training_config.model)
        server = FederationServer(settings.listen, credentials_directory, model_bytes, log)
        stack.callback(server.close)
        client_count = len(server.client_ids)
        quorum, sample_size = (
            settings.resolve_quorum(client_count),
            settings.count_round_clients(client_count),
        )
        get_defense_class(settings.defense).validate_settings(settings, sample_size)
        setup = replace(setup, client_count=len(server.client_names))
        require_memory(estimate_server(setup), log)
        writer = stack.enter_context(open_run(setup, callback))
        context = stack.enter_context(create_run_context(setup, writer, callback))
        quorum_policy = QuorumPolicy(quorum, settings.wait, log, server.wait_for_clients)
        federation = Federation("model", context, quorum_policy)
        server.start(writer.run_id, setup.training_config.model_dump_json())
        first_round = len(federation.records) + 1
        log(f"Listening on {server.address} for {client_count} clients, from round {first_round}.")
        callback.on_stage("Waiting for clients")
        if not federation.is_finished:
            # The clients of a resumed run are already reconnecting, unless they have exited.
            timeout = min(settings.wait, settings.deadline) if federation.records else settings.wait
            server.wait_for_clients(client_count, timeout)
        federation.run(lambda: GridRuntime(server.create_grid(), settings.deadline))
        server.close(finished=True)
        return writer.finish(client_names=server.client_names)
