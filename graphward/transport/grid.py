"""A Flower Grid and node for any transport. All use of Flower's internals is in this module."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from itertools import count

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from graphward.transport import encoding

type ReplyFuture = Future[list[Message]]
type SendMessages = Callable[[list[Message]], list[ReplyFuture]]
"""Sends messages, and returns for each one a future whose result includes its reply."""

_RUN_ID = 0


def _initialize_task_identity() -> None:
    """Set the process-wide identity that `Message` reads, unless Flower's runtime has set it."""
    for name, value in (("run_id", _RUN_ID), ("node_id", SUPERLINK_NODE_ID), ("task_id", 0)):
        if getattr(TaskIdentity, f"_{name}") is None:
            setattr(TaskIdentity, name, value)


class ClientNode:
    """A ClientApp with the state that persists between its messages."""

    def __init__(self, node_id: int, app: ClientApp) -> None:
        _initialize_task_identity()
        self._app = app
        self._context = Context(_RUN_ID, node_id, node_config={}, state=RecordDict(), run_config={})

    def dump_state(self) -> bytes:
        return encoding.serialize_records(self._context.state)

    def load_state(self, state: bytes) -> None:
        self._context.state = encoding.deserialize_records(state)

    def handle_message(self, message: Message) -> Message:
        try:
            return self._app(message, self._context)
        except Exception as error:  # as in Flower's runtime, an exception becomes an error reply
            reason = f"{type(error).__name__}: {error}"
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)


class FutureGrid(Grid):
    def __init__(self, node_ids: Sequence[int], send_messages: SendMessages) -> None:
        _initialize_task_identity()
        self._node_ids, self._send_messages = node_ids, send_messages
        self._run = Run.create_empty(_RUN_ID)
        self._message_counter = count()
        self._pending: dict[str, ReplyFuture] = {}

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._node_ids)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        outgoing = sorted(messages, key=lambda message: message.metadata.dst_node_id)
        message_ids = [str(next(self._message_counter)) for _ in outgoing]
        for message, message_id in zip(outgoing, message_ids, strict=True):
            message.metadata.__dict__["_message_id"] = message_id  # Metadata has no setter
        self._pending.update(zip(message_ids, self._send_messages(outgoing), strict=True))
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        done_ids = {i for i in message_ids if i in self._pending and self._pending[i].done()}
        futures = {self._pending.pop(message_id) for message_id in done_ids}
        replies = [reply for future in futures for reply in future.result()]
        return [reply for reply in replies if reply.metadata.reply_to_message_id in done_ids]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        message_ids = self.push_messages(messages)
        wait([self._pending[message_id] for message_id in message_ids], timeout)
        replies = self.pull_messages(message_ids)
        for message_id in message_ids:
            self._pending.pop(message_id, None)  # a late reply never counts toward a later round
        return replies
