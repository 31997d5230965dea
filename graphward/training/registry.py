"""The optimizer of a federated client, by level."""

from collections.abc import Callable

from graphward.training.optimizers import Adam, LayerwiseAdam

CLIENT_OPTIMIZERS: dict[str, Callable[..., Adam]] = {
    "graph": lambda *args, sizes: Adam(*args),
    "node": LayerwiseAdam,
}
"""Each takes `[vector], learning_rate, weight_decay` and the `sizes` of the vector's tensors."""
