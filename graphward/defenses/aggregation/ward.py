"""Ward: reject the clients that deviate from the others, or from their previous updates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from graphward.data.examples import Examples
from graphward.defenses.aggregation.clipping import compute_clipped_mean
from graphward.defenses.aggregation.updates import Aggregate, Updates, compute_squared_distances
from graphward.defenses.base import Defense, RootDatasetTrainer
from graphward.tasks.objectives import Objective

# Tuned on NCI1 and AIDS, and _RESIDUAL_FLOOR also on Cora-ML. The keys are checkpoint keys.
_EMA_DECAYS = {"length": 0.9, "direction": 0.8, "surprise": 0.5, "pull": 0.9}
_CONTRIBUTION_DECAY, _SCORE_DECAY = 0.95, 0.99
_REJECT_THRESHOLD, _BAN_THRESHOLD = 1.5, 2.5
_RESIDUAL_FLOOR = 0.12  # of the squared update norm; smooth training inflates small residuals
_WARMUP_ROUNDS = 10
_MAX_ABSENT_ROUNDS = 3  # after which a client's history predicts little about its next update
_ROLLBACK_RATE = 0.3  # per round, of a rejected client's accumulated contribution


@dataclass(eq=False)
class Ward(Defense):
    """Average the clients with low anomaly scores, clipped to the median norm.

    The anomaly score is a client's maximum distance score so far. It decays slowly, and not at all
    from `_BAN_THRESHOLD`: a backdoor that has converged leaves no trace in its author's updates.
    """

    display_name = "Ward"
    setting_names = ("server_graphs",)
    clips_statistics = recalibrates_statistics = True
    update_copy_count, is_pairwise = 9, True

    trainer: RootDatasetTrainer
    histories: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    @classmethod
    def configure_training(cls, root: Examples | None, objective: Objective) -> dict[str, Any]:
        assert root is not None
        return {"class_shares": tuple(objective.estimate_loss_fractions(root.labels).tolist())}

    def aggregate(self, updates: Updates) -> Aggregate:
        round_counts = self._count_participation(updates)
        current = self._score_clients(updates, round_counts)
        previous = self._load_rows("suspicion", updates, current)
        previous *= np.where(previous < _BAN_THRESHOLD, _SCORE_DECAY, 1)
        scores = self._save_rows("suspicion", updates, np.maximum(previous, current))
        long_term, short_term = scores.T
        anomaly_scores = np.maximum(long_term, short_term)

        # Honest clients can be outliers for many rounds, which must not admit a late attacker.
        is_rejected = (long_term >= _BAN_THRESHOLD) | (short_term >= _REJECT_THRESHOLD)
        core_size = np.clip((~is_rejected).sum(), 1, len(updates) // 2 + 1)
        is_new = round_counts < _WARMUP_ROUNDS
        core = np.lexsort([anomaly_scores, is_new, is_rejected])[:core_size]
        admitted = (anomaly_scores < _REJECT_THRESHOLD) & ~is_new
        admitted[core] = True
        mean = compute_clipped_mean(updates, admitted)

        # A backdoor persists after its author's rejection, so undo its offset from the core.
        norms = _compute_relative_norms(updates)
        deltas = updates.deltas / norms
        contributions = _CONTRIBUTION_DECAY * self._load_rows("added", updates, deltas)
        contributions += mean.weights[:, None] * norms * (deltas - deltas[core].mean(axis=0))
        correction = _ROLLBACK_RATE * contributions[~admitted].sum(axis=0)
        contributions[~admitted] *= 1 - _ROLLBACK_RATE
        self._save_rows("added", updates, contributions)
        return replace(mean, noise=-correction, postprocess=self.trainer.recalibrate_statistics)

    def _count_participation(self, updates: Updates) -> np.ndarray:
        """Return each client's participations since it joined or was last absent.

        A client is absent only from the rounds for which it was sampled.
        """
        for key, tenure in self.histories.items():
            kind, _, client = key.partition("/")
            if kind == "tenure" and not updates.was_sampled(int(client)):
                self.histories[key] = tenure + np.array([1, 0])  # advances its last round
        record = np.tile([updates.round, 1.0], (len(updates), 1))
        last_rounds, round_counts = self._load_rows("tenure", updates, record).T
        record[:, 1] += round_counts * (updates.round - last_rounds <= _MAX_ABSENT_ROUNDS)
        return self._save_rows("tenure", updates, record)[:, 1]

    def _score_clients(self, updates: Updates, round_counts: np.ndarray) -> np.ndarray:
        """Return two distance scores for each client: long-term and short-term."""
        is_new, max_count = round_counts == 1, float(round_counts.max())

        def update_average(key: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return the average before and after `rows`. New clients start at the median."""
            previous = self._load_rows(key, updates, rows)
            if is_new.any():
                use_median = key != "length" and not is_new.all()
                previous[is_new] = np.median(previous[~is_new], 0) if use_median else rows[is_new]
            rate = (1 - _EMA_DECAYS[key]) / (1 - _EMA_DECAYS[key] ** max_count)
            return previous, self._save_rows(key, updates, previous + rate * (rows - previous))

        norms = _compute_relative_norms(updates)
        # Normalize by each client's average norm, since a client with more data takes more steps.
        deltas = updates.deltas / update_average("length", norms)[0]
        expected, directions = update_average("direction", deltas)
        residuals = update_average("surprise", deltas - expected)[1]
        logits = self.trainer.compute_probe_logits(updates, updates.deltas / norms)
        shifts = update_average("pull", compute_logit_shifts(logits))[1]
        shifts = shifts * max_count / (max_count + 1)  # discounts an outlying first round
        shift_distances = reduce(np.maximum, (np.square(row - row[:, None]) for row in shifts.T))
        long_term = compute_distance_scores(_normalize_distances(directions) + shift_distances)

        has_history = ~is_new & (round_counts >= min(max_count, _WARMUP_ROUNDS))
        short_term = np.ones(len(updates))
        if has_history.sum() > (half := len(updates) // 2):
            floor = _RESIDUAL_FLOOR * np.median(updates.norms()) ** 2
            distances = _normalize_distances(residuals[has_history], floor)
            short_term[has_history] = compute_distance_scores(distances, half)
        return np.column_stack([long_term, short_term])

    def _load_rows(self, key: str, updates: Updates, template: np.ndarray) -> np.ndarray:
        zeros = np.zeros_like(template[0])
        return np.stack([self.histories.get(f"{key}/{i}", zeros) for i in updates.clients])

    def _save_rows(self, key: str, updates: Updates, rows: np.ndarray) -> np.ndarray:
        # Copies, since an absent client's view would keep the whole matrix in memory.
        pairs = zip(updates.clients, rows, strict=True)
        self.histories.update({f"{key}/{client}": row.copy() for client, row in pairs})
        return rows

    def state_dict(self) -> Mapping[str, np.ndarray]:
        return self.histories

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        self.histories = dict(state)


def compute_distance_scores(distances: np.ndarray, neighbor_count: int | None = None) -> np.ndarray:
    """Return the radius that holds a majority, or `neighbor_count`, relative to the median radius.

    Attackers with similar updates do not lower their scores, since they are a minority.
    """
    radii = _get_radii(distances, neighbor_count)
    return radii / max(np.median(radii), 1e-30)


def compute_logit_shifts(logits: np.ndarray) -> np.ndarray:
    """Return how much more probes raise each logit than for the median client: (clients, classes).

    The unit is the median distance of a client's logits from the median client's.
    """
    centered = logits - logits.mean(axis=3, keepdims=True)
    offsets = centered - np.median(centered, axis=1, keepdims=True)
    scale = np.median(np.sqrt(np.square(offsets).mean(axis=(0, 2))), axis=0)
    return (offsets[1] - offsets[0]).mean(axis=1) / scale.clip(1e-30)


def _get_radii(distances: np.ndarray, neighbor_count: int | None = None) -> np.ndarray:
    return np.sort(distances, axis=1)[:, neighbor_count or len(distances) // 2]


def _normalize_distances(rows: np.ndarray, floor: float = 0) -> np.ndarray:
    """Return squared distances plus `floor`, scaled so that the median radius is 1."""
    distances = compute_squared_distances(rows) + floor
    return distances / max(np.median(_get_radii(distances)), 1e-30)


def _compute_relative_norms(updates: Updates) -> np.ndarray:
    norms = updates.norms().clip(1e-12)
    return (norms / np.median(norms)).astype(updates.deltas.dtype)[:, None]
