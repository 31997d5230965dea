"""From one round's client updates to the next global model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graphward.core.errors import DIVERGED_REASON
from graphward.defenses import Aggregate, Defense, Updates
from graphward.defenses.aggregation.clipping import compute_buffer_clipping
from graphward.server.client_metrics import find_false_counts, get_valid_metrics
from graphward.server.round_record import AggregationReport
from graphward.server.validation import drop_invalid_values, drop_large_deltas
from graphward.transport.updates import Arrays, ClientUpdates, flatten_parameters

IMPLAUSIBLE_STATISTICS_RATIO = 100
"""Far above honest clients, whose statistics move up to about 5 times the median distance."""


@dataclass
class RoundAggregator:
    """Validates updates, applies `defense`, and rolls back a model that clients diverge from."""

    defense: Defense
    quorum: int = 0
    clip_statistics: bool = True
    count_key: str = "num-examples"
    _rollback_model: Arrays = field(default_factory=dict)
    """The last model that a majority trained from."""
    _largest_norm: float = 0.0
    """Of the updates that were aggregated into the successor of `_rollback_model`."""
    _norm_limit: float = np.inf
    """Halved at each rollback, so a client that repeats its update is dropped."""

    def aggregate(
        self, server_round: int, client_updates: ClientUpdates
    ) -> tuple[Arrays | None, AggregationReport]:
        """Return the next model, or None without a quorum. This overwrites `client_updates`."""
        weights = client_updates.global_weights
        diverged_count = sum(r.startswith(DIVERGED_REASON) for r in client_updates.dropped.values())
        diverged_count += drop_invalid_values(client_updates)
        if diverged_count > len(client_updates.client_ids) and self._rollback_model:
            reasons = dict.fromkeys(client_updates.client_ids, "the round was rolled back")
            client_updates.drop_clients(reasons)
            self.defense.reset_state()
            # Restored only once: if clients diverge from this model too, no update caused that.
            model, self._rollback_model = self._rollback_model, {}
            self._norm_limit = min(self._norm_limit, self._largest_norm / 2)
            return model, AggregationReport(dropped=client_updates.dropped, rolled_back=True)

        start = flatten_parameters(weights, client_updates.buffers)
        client_updates.parameters -= start
        model_norm = float(np.linalg.norm(start))
        largest_norm = drop_large_deltas(client_updates, model_norm, self._norm_limit)
        client_ids, metrics = client_updates.client_ids, client_updates.metrics
        if len(client_ids) < max(1, self.quorum):
            return None, AggregationReport(dropped=client_updates.dropped)

        updates = Updates(
            round=server_round,
            clients=client_ids,
            deltas=client_updates.parameters,
            start=start,
            buffer_norms=_compute_buffer_norms(client_updates),
            client_metrics=list(map(get_valid_metrics, metrics)),
            sampled_clients={*client_ids, *client_updates.dropped},
        )
        result = self.defense.aggregate(updates)
        shares = (result.weights / (result.weights.sum() or 1)).tolist()
        report = AggregationReport(
            shares=dict(zip(client_ids, shares, strict=True))
            if result.is_weighted
            else dict.fromkeys(client_ids),
            dropped=client_updates.dropped,
            false_counts=find_false_counts(client_ids, metrics, self.count_key),
            bounded_claims=dict(result.bounded_claims),
            implausible_statistics=_find_implausible_statistics(updates),
        )
        self._rollback_model, self._largest_norm = weights, largest_norm
        return self._apply_aggregate(result, updates, client_updates), report

    def state_dict(self) -> dict[str, Arrays]:
        """Return the checkpoint sections "defense" and "rollback"."""
        rollback = {f"model/{name}": array for name, array in self._rollback_model.items()}
        rollback["norms"] = np.array([self._largest_norm, self._norm_limit])
        return {"defense": self.defense.state_dict(), "rollback": rollback}

    def load_state_dict(self, state: Mapping[str, Arrays]) -> None:
        self.defense.load_state_dict(state.get("defense", {}))
        if arrays := dict(state.get("rollback", {})):
            self._largest_norm, self._norm_limit = arrays.pop("norms").tolist()
            self._rollback_model = {key.removeprefix("model/"): arrays[key] for key in arrays}

    def _apply_aggregate(
        self, result: Aggregate, updates: Updates, client_updates: ClientUpdates
    ) -> Arrays:
        weights = result.weights.astype(updates.start.dtype)
        parameters = updates.start + np.einsum("i,ij->j", weights, updates.deltas)
        if result.noise is not None:
            parameters += result.noise
        if (buffer_weights := result.buffer_weights) is None:
            clipping = compute_buffer_clipping(updates) if self.clip_statistics else 1
            buffer_weights = result.weights * clipping
        # A convex combination of old and new values, unlike a sum of deltas, keeps variances
        # positive.
        coefficients = np.append(buffer_weights, max(0.0, 1 - buffer_weights.sum()))
        buffers = {}
        for name, matrix in client_updates.buffers.items():
            previous = client_updates.global_weights[name]
            rows = np.vstack([matrix, previous.ravel()], dtype=float)
            is_counter = previous.dtype.kind != "f"  # the clipping does not measure these
            if result.is_weighted and not is_counter:
                buffers[name] = np.einsum("i,ij->j", coefficients, rows)
            else:
                median = np.median(rows[:-1], axis=0)
                buffers[name] = np.rint(median) if is_counter else median
        model = client_updates.build_model(parameters, buffers)
        return result.postprocess(model) if result.postprocess else model


def _compute_buffer_norms(updates: ClientUpdates) -> np.ndarray | None:
    deltas = [
        updates.buffers[name].astype(float) - array.ravel()
        for name, array in updates.global_weights.items()
        if name in updates.buffers and array.dtype.kind == "f"
    ]
    return np.linalg.norm(np.hstack(deltas), axis=1) if deltas else None


def _find_implausible_statistics(updates: Updates) -> list[int]:
    norms = updates.buffer_norms
    if norms is None or not (median := np.median(norms)):
        return []
    is_implausible = norms > IMPLAUSIBLE_STATISTICS_RATIO * median
    return [updates.clients[index] for index in np.flatnonzero(is_implausible).tolist()]
