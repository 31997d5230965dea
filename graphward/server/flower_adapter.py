"""A Flower strategy as a `Defense`.

The strategy receives only validated replies, and only their trainable parameters: a server
optimizer would make BatchNorm's variances negative. The clients' example counts and losses are
bounded around the median.
"""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedTrimmedAvg, MultiKrum, QFedAvg, Strategy

from graphward.core.errors import GraphwardError
from graphward.defenses import Aggregate, Defense, Updates
from graphward.server.client_metrics import bound_counts, bound_losses, collect_metric
from graphward.transport.arrays import from_record
from graphward.transport.grid import FutureGrid

_KEY, _INDICATOR_KEY = "parameters", "client-indicator"
_CONTAINER_TYPES: dict[str, Any] = {"record": ArrayRecord, "dict": dict, "list": list}


class _ParameterRecord(ArrayRecord):
    """Skips the full garbage collection of `keep_input=False`, which scans all of torch's objects.

    QFedAvg and Bulyan would otherwise run one for every reply.
    """

    def to_numpy_ndarrays(self, *, keep_input: bool = True) -> list[np.ndarray]:
        arrays = super().to_numpy_ndarrays()
        if not keep_input:
            self.clear()
        return arrays


def _wrap_parameters(parameters: np.ndarray) -> ArrayRecord:
    return _ParameterRecord({_KEY: Array.from_numpy_ndarray(parameters)})


class FlowerStrategyAdapter(Defense):
    def __init__(self, strategy: Strategy) -> None:
        self.strategy, self._client_count = strategy, 0

    def __repr__(self) -> str:
        return type(self.strategy).__name__

    def configure_round(
        self, server_round: int, parameters: np.ndarray, config: Any, client_ids: Sequence[int]
    ) -> None:
        """Call `configure_train` for its changes to `config`. Its client selection is ignored."""
        for layer in self._iter_layers():  # or it would wait forever for more clients
            layer.min_available_nodes = layer.min_train_nodes = 1
        self._client_count, grid = len(client_ids), FutureGrid(client_ids, lambda _: [])
        arrays, record = _wrap_parameters(parameters.astype(np.float64)), ConfigRecord({**config})
        self.strategy.configure_train(server_round, arrays, record, grid)
        config.update(record)

    def aggregate(self, updates: Updates) -> Aggregate:
        counts, losses = (
            collect_metric(updates.client_metrics, key) for key in ("num-examples", "loss")
        )
        bounded_counts = bound_counts(counts)
        exponent = max(getattr(layer, "q", 1) for layer in self._iter_layers())
        bounded_losses = bound_losses(losses, exponent)
        # In float32, Krum's distances between whole models are rounding error for small steps.
        start = updates.start.astype(np.float64)
        replies = []
        for index, client_id in enumerate(updates.clients):
            metrics = {
                "train_loss": float(bounded_losses[index]),
                "num-examples": max(1, round(bounded_counts[index])),
                # A strategy averages metrics as it does models, which reveals its exact weights.
                _INDICATOR_KEY: np.eye(1, len(updates), index)[0].tolist(),
            }
            arrays = _wrap_parameters(start + updates.deltas[index])
            content = RecordDict({"arrays": arrays, "metrics": MetricRecord(metrics)})
            replies.append(Message(content, reply_to=Message(RecordDict(), client_id, "train")))
        with ExitStack() as stack:
            for layer, name, value in self._iter_size_overrides(len(replies)):
                stack.callback(setattr, layer, name, getattr(layer, name))
                setattr(layer, name, value)
            result, mean_metrics = self.strategy.aggregate_train(updates.round, replies)
        gc.collect(1)  # Flower's record views form reference cycles that would retain every reply
        if result is None:
            raise GraphwardError(
                f"{self} returned no result for {len(replies)} clients; it needs more."
            )
        indicator = mean_metrics.get(_INDICATOR_KEY) if mean_metrics else None
        weights = None if indicator is None else np.array(indicator)
        masks = {"num-examples": counts != bounded_counts}
        if any(map(_may_read_losses, self._iter_layers())):
            masks["loss"] = losses != bounded_losses
        claims = {key: [*compress(updates.clients, masks[key])] for key in masks if any(masks[key])}
        aggregate = Aggregate.from_delta(from_record(result)[_KEY] - start, updates, weights)
        return replace(aggregate, bounded_claims=claims)

    def _iter_size_overrides(self, reply_count: int) -> Iterator[tuple[Any, str, float]]:
        """Yield the attribute values that keep a strategy robust with `reply_count` replies."""
        for layer in self._iter_layers():
            if hasattr(layer, "num_sampled_clients"):
                layer.num_sampled_clients = reply_count
            if isinstance(layer, MultiKrum) and reply_count < self._client_count:
                size = min(layer.num_nodes_to_select, reply_count - layer.num_malicious_nodes)
                yield layer, "num_nodes_to_select", max(1, size)
            if isinstance(layer, FedTrimmedAvg) and layer.beta and reply_count > 2:
                yield layer, "beta", max(layer.beta, 1.001 / reply_count)

    def state_dict(self) -> Mapping[str, np.ndarray]:
        """Return state such as momentum or an adapted clipping norm, by "depth/attribute/type".

        Flower has no state API, and a user's strategy has attributes that no fixed list could name.
        So this saves every attribute that is a float, or a container of one array.
        """
        state = {}
        for depth, layer in enumerate(self._iter_layers()):
            for name, value in vars(layer).items():
                kind = next((k for k, t in _CONTAINER_TYPES.items() if isinstance(value, t)), None)
                if isinstance(value, float):
                    state[f"{depth}/{name}/float"] = np.array([value])
                elif kind and len(value) == 1:
                    (array,) = value if kind == "list" else value.values()
                    array = array.numpy() if kind == "record" else array
                    if isinstance(array, np.ndarray):
                        state[f"{depth}/{name}/{kind}"] = array
        return state

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        layers = list(self._iter_layers())
        for key, array in state.items():
            depth, name, kind = key.split("/")
            values = {"list": [array], "dict": {_KEY: array}, "record": _wrap_parameters(array)}
            if name in vars(layers[int(depth)]):
                setattr(layers[int(depth)], name, values.get(kind) or float(array[0]))

    def _iter_layers(self) -> Iterator[Any]:
        layer: Any = self.strategy
        while layer is not None:
            yield layer
            layer = getattr(layer, "strategy", None)


def _may_read_losses(strategy: Strategy) -> bool:
    return isinstance(strategy, QFedAvg) or not type(strategy).__module__.startswith("flwr.")
