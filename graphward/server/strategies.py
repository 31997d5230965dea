"""A defense as a Flower strategy, for any Flower ServerApp."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from logging import getLogger
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid, strategy

from graphward.defenses import Defense
from graphward.server.aggregation import RoundAggregator
from graphward.server.round_record import AggregationReport
from graphward.transport.arrays import from_record, get_records, to_record
from graphward.transport.replies import decode_replies, index_replies
from graphward.transport.updates import (
    Arrays,
    flatten_parameters,
    is_batch_norm_statistic,
    list_buffer_names,
)

_logger = getLogger("flwr")


class DefendedStrategy(strategy.FedAvg):
    """Flower's FedAvg, with validated replies and `defense` instead of the average.

    Args:
        defense: The aggregation rule.
        is_buffer: Whether the array with a given name is untrained. Integer arrays always are.
        quorum: A round with fewer valid replies leaves the model unchanged.
        clip_statistics: Limit each client's change of the buffers to twice the median change.
        **options: The keywords of Flower's FedAvg, such as `fraction_train`.

    Attributes:
        outcome: The `AggregationReport` of the latest round, by node id.
    """

    def __init__(
        self,
        defense: Defense,
        *,
        is_buffer: Callable[[str], bool] = is_batch_norm_statistic,
        quorum: int = 0,
        clip_statistics: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.defense, self.outcome, self._is_buffer = defense, AggregationReport(), is_buffer
        self._aggregator = RoundAggregator(defense, quorum, clip_statistics, self.weighted_by_key)
        self._weights: Arrays = {}
        self._buffer_names: list[str] = []
        self._node_ids: list[int] = []

    def summary(self) -> None:
        _logger.info("\t├──> Defence: %s", self.defense)
        super().summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_train(server_round, arrays, config, grid))
        for message in messages:
            message.metadata.group_id = str(server_round)
        self._node_ids = sorted(message.metadata.dst_node_id for message in messages)
        self._weights = from_record(arrays)
        self._buffer_names = list_buffer_names(self._weights, self._is_buffer)
        parameters = flatten_parameters(self._weights, self._buffer_names)
        # The messages refer to `config`, so they include the entries that the defense adds.
        self.defense.configure_round(server_round, parameters, config, self._node_ids)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        by_node = index_replies(replies)
        selected = {node_id: by_node.get(node_id) for node_id in self._node_ids}
        updates = decode_replies(selected, self._weights, self._buffer_names)
        model, self.outcome = self._aggregator.aggregate(server_round, updates)
        if self.outcome.rolled_back:
            _logger.warning("Most clients diverged; restoring the previous model.")
        else:
            for node_id, reason in self.outcome.dropped.items():
                _logger.warning("Dropped the reply of node %d: %s", node_id, reason)
        arrays = to_record(model) if model else None
        # Without the arrays, which Flower's accessors would retain.
        contents = (by_node[node_id].content for node_id in self.outcome.shares)
        if metrics := [RecordDict({**get_records(content, MetricRecord)}) for content in contents]:
            # Malformed self-reported metrics must not fail the round.
            with suppress(KeyError, StopIteration, TypeError, ValueError, ArithmeticError):
                return arrays, self.train_metrics_aggr_fn(metrics, self.weighted_by_key)
        return arrays, None
