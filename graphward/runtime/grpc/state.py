"""A deployed client's node, whose state survives a repeated round and a process restart."""

from pathlib import Path

import numpy as np
from flwr.app import Message
from flwr.clientapp import ClientApp

from graphward.core.errors import GraphwardError
from graphward.core.tensor_files import read_versioned, write_versioned
from graphward.runtime.grpc.federation_pb2 import Reply, Task
from graphward.transport import encoding
from graphward.transport.grid import ClientNode

FORMAT_VERSION = 1
STATE_FILE = "state.safetensors"


def read_latest_state(path: Path) -> bytes:
    """Return the state after the last round of the `PersistentNode` that writes `path`."""
    with read_versioned(path, FORMAT_VERSION, "a client's state", key=None) as file:
        return file.load_arrays()["after"].tobytes()


class PersistentNode(ClientNode):
    """Keeps its state from before and after its latest round, and saves both to `path` if set.

    A server repeats a round after a resume or a quorum failure. The node then restores its state
    from before that round, so the result equals that of an uninterrupted run.
    """

    def __init__(self, run_id: str, client_id: int, app: ClientApp, path: Path | None) -> None:
        super().__init__(client_id, app)
        self._run_id, self._client_id, self._path = run_id, client_id, path
        self._round, self._previous_state = 0, self.dump_state()
        if path and path.exists():
            self._read_file(path)

    def handle_task(self, task: Task) -> Reply:
        try:
            message = Message(
                encoding.deserialize_records(task.content), self._client_id, task.type
            )
        except ValueError, TypeError:
            return Reply(id=task.id, error="the task is malformed")
        if task.round <= self._round:
            self.load_state(self._previous_state)
        self._round, self._previous_state = task.round, self.dump_state()
        reply = self.handle_message(message)
        if self._path:
            self._write_file(self._path)
        if reply.has_error():
            return Reply(id=task.id, error=reply.error.reason or "")
        return Reply(id=task.id, content=encoding.serialize_records(reply.content))

    def _write_file(self, path: Path) -> None:
        states = {"before": self._previous_state, "after": self.dump_state()}
        arrays = {name: np.frombuffer(state, np.uint8) for name, state in states.items()}
        header = {"run": self._run_id, "round": self._round}
        write_versioned(path, arrays, header, FORMAT_VERSION, key=None, private=True)

    def _read_file(self, path: Path) -> None:
        try:
            with read_versioned(path, FORMAT_VERSION, "a client's state", key=None) as file:
                if file.header["run"] == self._run_id:
                    arrays, self._round = file.load_arrays(), int(file.header["round"])
                    self._previous_state = arrays["before"].tobytes()
                    self.load_state(arrays["after"].tobytes())
        except GraphwardError as error:
            raise GraphwardError(f"{error} Deleting it resets the optimizer state.") from None
