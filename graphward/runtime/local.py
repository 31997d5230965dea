"""The runtime that executes clients on this process's worker threads."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from flwr.app import Message
from flwr.clientapp import ClientApp

from graphward.core.executor import WorkerPool
from graphward.runtime.base import ClientStates
from graphward.runtime.grid import GridRuntime
from graphward.transport.grid import ClientNode, FutureGrid, ReplyFuture

type AppFactories = Mapping[int, Callable[[], ClientApp]]
"""For each client id, a function that builds its ClientApp in the process that executes it."""


class NodeGroup:
    def __init__(self, app_factories: AppFactories) -> None:
        self._nodes = {i: ClientNode(i, create_app()) for i, create_app in app_factories.items()}

    def handle_messages(self, messages: list[Message]) -> list[Message]:
        return [self._nodes[m.metadata.dst_node_id].handle_message(m) for m in messages]

    def state_dict(self) -> ClientStates:
        return self.read_client_states(list(self._nodes))

    def read_client_states(self, client_ids: Sequence[int]) -> ClientStates:
        return {client_id: self._nodes[client_id].dump_state() for client_id in client_ids}

    def load_state_dict(self, state: ClientStates) -> None:
        for client_id, client_state in state.items():
            self._nodes[client_id].load_state(client_state)


class ThreadRuntime(GridRuntime):
    is_remote = False

    def __init__(self, workers: WorkerPool, app_factories: AppFactories) -> None:
        nodes = self._nodes = NodeGroup(app_factories)

        def send_messages(messages: list[Message]) -> list[ReplyFuture]:
            return [workers.submit(partial(nodes.handle_messages, [m])) for m in messages]

        super().__init__(FutureGrid(list(app_factories), send_messages))

    def state_dict(self) -> ClientStates:
        return self._nodes.state_dict()

    def read_client_states(self, client_ids: Sequence[int]) -> ClientStates:
        return self._nodes.read_client_states(client_ids)

    def load_state_dict(self, state: ClientStates) -> None:
        self._nodes.load_state_dict(state)
