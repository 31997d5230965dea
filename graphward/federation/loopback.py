"""`simulate --runtime grpc`: a deployment with keys and client processes, on loopback."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory

from flwr.app import Message
from flwr.common.constant import ErrorCode

from graphward.client.round import ClientSpec
from graphward.core.errors import GraphwardError
from graphward.federation.attack_config import PoisonConfig
from graphward.federation.config import Settings
from graphward.federation.runner import RunContext
from graphward.io.registry import WRITERS
from graphward.models.flat import get_model_byte_count
from graphward.runtime.base import ClientStates, WorkerLostError
from graphward.runtime.grid import GridRuntime
from graphward.runtime.grpc.server import FederationServer
from graphward.runtime.grpc.state import STATE_FILE, read_latest_state
from graphward.transport.keys import SERVER, get_client_name, make_keys


@contextmanager
def start_loopback(context: RunContext[Settings]) -> Iterator[partial[LoopbackRuntime]]:
    """Write all keys and each client's data to a temporary directory, and yield a factory."""
    setup = context.setup
    assert setup.partition is not None
    with TemporaryDirectory(prefix="graphward") as path:
        client_names = list(map(get_client_name, range(setup.client_count)))
        make_keys(Path(path, "keys"), ["127.0.0.1"], client_names)
        write_dataset = WRITERS[setup.dataset.level]
        for client_id, name in enumerate(client_names):
            write_dataset(Path(path, "data", name), setup.partition.get_client_dataset(client_id))
        yield partial(LoopbackRuntime, context, Path(path))


class LoopbackRuntime(GridRuntime):
    def __init__(
        self,
        context: RunContext[Settings],
        directory: Path,
        federation_name: str,
        client_specs: Sequence[ClientSpec],
    ) -> None:
        settings, plan = context.setup.settings, context.setup.training_config
        self._state_directory = context.writer.checkpoint_directory / federation_name
        with ExitStack() as stack:
            model_bytes, keys = get_model_byte_count(plan.model), directory / "keys"
            server = FederationServer("127.0.0.1:0", keys / SERVER, model_bytes, lambda _: None)
            stack.callback(server.close)
            server.start(context.writer.run_id, plan.model_dump_json())
            log_paths = {}
            for client in client_specs:
                name = get_client_name(client.client_id)
                flags = {
                    "server": server.address,
                    "credentials": keys / name,
                    "data": directory / "data" / name,
                    "state": self._state_directory / name,
                    "device": client.device,
                    "wait": 2,  # so that clients exit soon after this process is killed
                }
                if plan.model.custom:
                    flags["model"] = settings.model
                if client.poisoned is not None:
                    attack_fields = set(PoisonConfig.model_fields)
                    flags |= settings.dump_applicable(include=attack_fields, exclude_none=True)
                log_path = directory / f"{federation_name}-{name}.log"
                log_paths[_start_client(flags, log_path, stack)] = log_path
            while not server.wait_for_clients(len(client_specs), 0.2):
                if context.stop_event.is_set():
                    raise CancelledError
                for process, log_path in log_paths.items():
                    if process.poll() is not None:
                        last_line = log_path.read_text().strip().rpartition("\n")[2]
                        raise GraphwardError(f"A client process exited at start-up. {last_line}")
            super().__init__(server.create_grid())
            self._exit_stack = stack.pop_all()

    def read_client_states(self, client_ids: Sequence[int]) -> ClientStates:
        """Read the files that the clients write before they reply."""
        paths = {i: self._state_directory / get_client_name(i) / STATE_FILE for i in client_ids}
        return {client_id: read_latest_state(path) for client_id, path in paths.items()}

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def _exchange_messages(self, messages: list[Message]) -> Iterable[Message]:
        """Fail if a client is missing, since the simulation would not be reproducible."""
        replies = list(super()._exchange_messages(messages))
        if any(r.has_error() and r.error.code == ErrorCode.NODE_UNAVAILABLE for r in replies):
            raise WorkerLostError("a client process exited")
        return replies


def _start_client(flags: dict[str, object], log_path: Path, stack: ExitStack) -> Popen[bytes]:
    command = [sys.executable, "-m", "graphward", "client"]
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            command += [flag] * value
        else:
            command += [
                f"{flag}={item}" for item in (value if isinstance(value, tuple) else [value])
            ]
    log = stack.enter_context(log_path.open("wb"))
    # In a new session, so that after Ctrl-C it still finishes the round that is being saved.
    process = stack.enter_context(Popen(command, stdout=log, stderr=log, start_new_session=True))
    stack.callback(process.kill)
    return process
