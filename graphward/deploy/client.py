"""A client of a deployment."""

from contextlib import ExitStack
from pathlib import Path

from pydantic import ValidationError

from graphward.client.app import create_fixed_client_app
from graphward.client.trigger_state import decode_triggers, read_encoded_triggers
from graphward.core.callbacks import Callback
from graphward.core.devices import require_device
from graphward.core.errors import GraphwardError
from graphward.core.executor import WorkerPool, start_worker_pool
from graphward.core.experiment import experiment
from graphward.core.results import write_json
from graphward.core.storage import lock_directory, wrap_write_errors
from graphward.federation.client_setup import build_client_spec
from graphward.federation.deployment_config import ClientConfig
from graphward.federation.input_hashes import hash_inputs, record_client_inputs
from graphward.federation.memory import estimate_client, require_memory
from graphward.federation.task_setup import resolve_config
from graphward.runtime.grpc.client import run_client_loop
from graphward.runtime.grpc.federation_pb2 import Reply, Task, Welcome
from graphward.runtime.grpc.state import STATE_FILE, PersistentNode
from graphward.training.config import TrainingConfig
from graphward.training.local_training import warm_up_kernels
from graphward.transport.credentials import Credentials
from graphward.transport.keys import CLIENT

_LOCK_TIMEOUT_SECONDS = 30  # a client of a killed run may still hold the state directory


@experiment(ClientConfig)
def join(settings: ClientConfig, callback: Callback) -> int:
    """Train for a server until its run is finished.

    Args:
        **overrides: The flags of `graphward client` with underscores, which override `config`.

    Returns:
        The number of rounds that this client answered.

    Raises:
        GraphwardError: A setting is invalid, the data is incompatible with the server's model, the
            server rejects the certificate, or it is unreachable for `wait` seconds.
    """
    require_device(settings.device)
    credentials, log = Credentials.read(Path(settings.credentials), CLIENT), callback.on_message
    with ExitStack() as stack:
        handler = _TrainingHandler(settings, stack.enter_context(start_worker_pool(1)), callback)
        if handler.state_directory:
            stack.enter_context(lock_directory(handler.state_directory, _LOCK_TIMEOUT_SECONDS))
            handler.handle_disconnect()
        run_client_loop(
            settings.server, credentials, handler, timeout_seconds=settings.wait, log=log
        )
    return handler.round_count


class _TrainingHandler:
    _node: PersistentNode
    _is_adaptive = False

    def __init__(self, settings: ClientConfig, workers: WorkerPool, callback: Callback) -> None:
        self._workers, self._log = workers, callback.on_message
        self._settings, self._dataset = resolve_config(settings)
        self._input_hashes = hash_inputs(self._settings, self._dataset)
        self._welcome: Welcome | None = None
        self.state_directory = Path(settings.state).expanduser() if settings.state else None
        self.round_count = 0

    def handle_welcome(self, welcome: Welcome) -> None:
        if welcome != self._welcome:
            self._node, self._welcome = self._create_node(welcome), welcome
        self._log(f"Joined as client {welcome.number}.")
        if self.state_directory:
            with wrap_write_errors(self.state_directory):
                (self.state_directory / "connected").touch()  # for health checks

    def handle_task(self, task: Task) -> Reply:
        reply = self._workers.submit(lambda: self._node.handle_task(task)).result()
        self.round_count += 1
        if self.state_directory and self._is_adaptive:
            self._write_triggers(self.state_directory / "triggers.json")
        suffix = f": {reply.error}" if reply.HasField("error") else ""
        self._log(f"Round {task.round} answered{suffix}.")
        return reply

    def handle_disconnect(self) -> None:
        if self.state_directory:
            (self.state_directory / "connected").unlink(missing_ok=True)

    def _write_triggers(self, path: Path) -> None:
        """Give the operator this attacker's current triggers, which the server never receives."""
        if encoded := read_encoded_triggers(self._node.dump_state()):
            write_json(path, {"local": [part.to_json() for part in decode_triggers(encoded)]})

    def _create_node(self, welcome: Welcome) -> PersistentNode:
        try:
            plan = TrainingConfig.model_validate_json(welcome.plan)
        except ValidationError as error:
            detail = error.errors()[0]
            field_path = ".".join(map(str, detail["loc"]))[:60]
            raise GraphwardError(
                f"This client does not accept the server's plan ({field_path}: {detail['msg']})."
            ) from None
        is_custom = bool(plan.model.custom)
        self._settings = self._settings.check_applicability(is_server_model_custom=is_custom)
        if self.state_directory:
            record_client_inputs(self.state_directory, welcome.run, self._input_hashes)
        client, notes = build_client_spec(self._settings, self._dataset, plan, welcome.number)
        self._is_adaptive = client.repoison is not None
        for note in notes:
            self._log(note)
        plan = plan.model_copy(update={"model": client.spec})
        require_memory(estimate_client(plan, client.examples), self._log)
        self._workers.submit(lambda: warm_up_kernels(plan, client.examples, client.device)).result()
        path = self.state_directory and self.state_directory / STATE_FILE
        return PersistentNode(welcome.run, welcome.number, create_fixed_client_app(client), path)
