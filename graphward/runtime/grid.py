"""The adapter from a Flower Grid to `Runtime`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from graphward.runtime.base import Runtime
from graphward.transport.arrays import to_record
from graphward.transport.replies import decode_replies, index_replies
from graphward.transport.updates import Arrays, ClientUpdates, list_buffer_names


class GridRuntime(Runtime):
    """Sends one Flower message to each selected client, and waits `timeout_seconds` for replies.

    `node_ids` maps each client id to its node id. By default the two are equal.
    """

    is_remote = True

    def __init__(
        self,
        grid: Grid,
        timeout_seconds: float | None = None,
        node_ids: Mapping[int, int] | None = None,
    ) -> None:
        self.grid, self._timeout_seconds = grid, timeout_seconds
        self._node_ids = node_ids or {node_id: node_id for node_id in grid.get_node_ids()}
        self.client_ids = sorted(self._node_ids)

    def train_round(
        self, weights: Arrays, config: Mapping[str, Any], client_ids: Sequence[int]
    ) -> ClientUpdates:
        content = RecordDict({"arrays": to_record(weights), "config": ConfigRecord(dict(config))})
        node_ids = {client_id: self._node_ids[client_id] for client_id in client_ids}
        # An offline node gets no message, and is reported as dropped.
        messages = [
            Message(content, node_id, MessageType.TRAIN, group_id=str(config["server-round"]))
            for node_id in set(self.grid.get_node_ids()).intersection(node_ids.values())
        ]
        replies = index_replies(self._exchange_messages(messages))
        client_replies = {client_id: replies.get(node) for client_id, node in node_ids.items()}
        return decode_replies(client_replies, weights, list_buffer_names(weights))

    def _exchange_messages(self, messages: list[Message]) -> Iterable[Message]:
        return self.grid.send_and_receive(messages, timeout=self._timeout_seconds)
