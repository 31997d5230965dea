"""Decoding untrusted Flower replies into `ClientUpdates`."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord

from graphward.transport.arrays import get_records, read_array
from graphward.transport.updates import Arrays, ClientUpdates, flatten_parameters

_MAX_REASON_LENGTH = 200


def index_replies(replies: Iterable[Message]) -> dict[int, Message]:
    """Return each node's first reply, so that a repeated reply counts once."""
    return {reply.metadata.src_node_id: reply for reply in reversed(list(replies))}


def decode_replies(
    replies: Mapping[int, Message | None], weights: Arrays, buffer_names: Collection[str]
) -> ClientUpdates:
    """Stack the replies that match the shapes and dtypes of `weights`, and drop the others.

    `replies` has an entry for each selected client id, which is None if no reply arrived.
    """
    models: dict[int, Arrays] = {}
    metrics: list[Mapping[str, object]] = []
    dropped = {}
    for client_id, reply in sorted(replies.items()):
        if reply is None:
            dropped[client_id] = "no reply by the deadline"
            continue
        try:
            models[client_id] = _read_model(reply, weights)
            metrics.append(next(iter(get_records(reply.content, MetricRecord).values()), {}))
        except ValueError as error:
            dropped[client_id] = format_reason(str(error))
    return stack_models(models, metrics, dropped, weights, buffer_names)


def format_reason(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text[:_MAX_REASON_LENGTH])


def stack_models(
    models: Mapping[int, Arrays],
    metrics: list[Mapping[str, object]],
    dropped: dict[int, str],
    weights: Arrays,
    buffer_names: Collection[str],
) -> ClientUpdates:
    """Copy `models`, whose client ids ascend and whose arrays match `weights`, into matrices."""
    global_parameters = flatten_parameters(weights, buffer_names)
    parameters = np.empty((len(models), len(global_parameters)), global_parameters.dtype)
    for row, model in zip(parameters, models.values(), strict=True):
        flatten_parameters(model, buffer_names, out=row)
    return ClientUpdates(
        global_weights=weights,
        client_ids=list(models),
        parameters=parameters,
        buffers={
            name: np.reshape(
                [model[name] for model in models.values()], (len(models), weights[name].size)
            )
            for name in buffer_names
        },
        metrics=metrics,
        dropped=dropped,
    )


def _read_model(reply: Message, weights: Arrays) -> Arrays:
    if reply.has_error():
        raise ValueError(reply.error.reason or "the client failed")
    records = list(get_records(reply.content, ArrayRecord).values())
    if len(records) != 1 or records[0].keys() != weights.keys():
        raise ValueError("the reply does not hold the model's arrays")
    model = {}
    for name, expected in weights.items():
        try:
            model[name] = actual = read_array(records[0][name])
        except ValueError as error:
            raise ValueError(f"{name} is unreadable: {error}") from None
        if actual.shape != expected.shape or actual.dtype != expected.dtype:
            raise ValueError(f"{name} has the wrong shape or type")
    return model
