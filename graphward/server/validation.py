"""The checks that an update passes before any defense receives it."""

from itertools import compress
from math import isfinite
from statistics import median_low

import numpy as np

from graphward.transport.updates import ClientUpdates

# Far above any model that is still learning, and far below float32's overflow.
MAX_PARAMETER = 1e6
MAX_BUFFER = 1e12
# Replacing the model by another of equal norm moves the updates' mean by at most twice that norm.
MAX_NORM_RATIO = 4


def drop_invalid_values(updates: ClientUpdates) -> int:
    """Drop the clients with out-of-range values, and return how many of them have diverged."""
    matrices = updates.split_parameters(updates.parameters) | updates.buffers
    reasons: dict[int, str] = {}
    negative_variance_count = 0
    for name in updates.global_weights:
        limit = MAX_BUFFER if name in updates.buffers else MAX_PARAMETER
        minima = matrices[name].min(axis=1, initial=0).tolist()
        maxima = matrices[name].max(axis=1, initial=0).tolist()
        for client_id, minimum, maximum in zip(updates.client_ids, minima, maxima, strict=True):
            if client_id in reasons:
                continue
            if not (isfinite(minimum) and isfinite(maximum)):
                reasons[client_id] = f"{name} is not finite"
            elif max(-minimum, maximum) > limit:
                reasons[client_id] = f"{name} has diverged"
            elif name.endswith("running_var") and minimum < 0:
                reasons[client_id] = f"{name} holds a negative variance"
                negative_variance_count += 1
    updates.drop_clients(reasons)
    return len(reasons) - negative_variance_count


def drop_large_deltas(updates: ClientUpdates, model_norm: float, rollback_limit: float) -> float:
    """Drop the clients whose delta exceeds the norm limit, and return the largest remaining norm.

    `updates.parameters` must hold deltas. At least half of them are within the limit.
    """
    norms = np.sqrt(np.einsum("ij,ij->i", updates.parameters, updates.parameters))
    median = median_low(norms.tolist() or [0])
    limit = MAX_NORM_RATIO * len(norms) * max(model_norm, median) or np.inf
    keep_mask = norms <= min(limit, max(rollback_limit, 2 * median))
    reason = "the update is so large that training would diverge"
    updates.drop_clients(dict.fromkeys(compress(updates.client_ids, ~keep_mask), reason))
    return float(norms[keep_mask].max(initial=0))
