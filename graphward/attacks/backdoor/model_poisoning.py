"""Attacks that also transform the update that the poisoned data gives."""

from dataclasses import dataclass

import numpy as np

from graphward.attacks.base import Attack, DefenseCriterion, RoundContext
from graphward.core.rng import make_rng

_FROZEN_TOP_FRACTION = 0.05
_DISTANCE_MARGIN = 0.9  # a constrained update's distance, relative to an honest update's
_NOISE_NORM_RATIO = 1.5  # against similarity tests, relative to the update's norm
_WARMUP_ROUNDS, _MAX_POISON_NORM_RATIO = 30, 0.75


@dataclass(frozen=True)
class Scale(Attack):
    """Model replacement (Bagdasaryan et al., 2020): multiply the update by `boost`."""

    argument_names = ("boost",)
    requires_boost = True

    boost: float

    def forge(self, update: np.ndarray, server_round: int) -> np.ndarray:
        return self.boost * update


class Neurotoxin(Attack):
    """Train only the parameters that the federation changes least (Zhang et al., 2022)."""

    accepts_boost = False

    def compute_update(self, context: RoundContext) -> np.ndarray:
        changes = abs(context.get_global_update())
        return context.train_poisoned(changes > np.quantile(changes, 1 - _FROZEN_TOP_FRACTION))


@dataclass(frozen=True, kw_only=True)
class Constrain(Attack):
    """Constrain-and-scale (Bagdasaryan et al., 2020): boost, then satisfy the `criterion`.

    The attacker's honest update serves as its estimate of what the defense admits.
    """

    argument_names = ("criterion", "boost", "seed", "rank", "malicious")
    requires_boost = adapts_to_defense = True

    criterion: DefenseCriterion
    boost: float
    seed: int
    rank: int
    malicious: int

    def compute_update(self, context: RoundContext) -> np.ndarray:
        update = self.boost * context.train_poisoned()
        match self.criterion:
            case "none":
                return update
            case "similarity":
                noise = self._make_canceling_noise(len(update))
                return update + _NOISE_NORM_RATIO * np.linalg.norm(update) * noise
            case "direction":
                honest = context.train_clean()
                return _rescale_norm(update, np.linalg.norm(honest)) + honest / 2
            case "norm":
                return _clip_norm(update, np.linalg.norm(context.train_clean()))
        honest, global_update = context.train_clean(), context.get_global_update()
        max_distance = _DISTANCE_MARGIN * np.linalg.norm(honest - global_update)
        return global_update + _clip_norm(update - global_update, max_distance)

    def _make_canceling_noise(self, size: int) -> np.ndarray:
        """Return a unit vector that is constant over rounds. The attackers' vectors cancel."""
        rng = make_rng(self.seed, "disguise")
        samples = rng.standard_normal((self.malicious, size), np.float32)
        return _rescale_norm(samples[self.rank] - samples.mean(axis=0), 1)


class AntiWard(Attack):
    """Add a poisoned offset to an honest update, growing too slowly for Ward to detect.

    Ward examines only differences between clients, and clean data does not undo a small
    constant offset.
    """

    accepts_boost = False
    freezes_norms = True  # Ward recomputes the statistics from clean data

    def compute_update(self, context: RoundContext) -> np.ndarray:
        poisoned, honest = context.train_poisoned(), context.train_clean()
        # Ward's averages advance only in the rounds in which this client is sampled.
        strength = _MAX_POISON_NORM_RATIO * min(1, context.participation_count / _WARMUP_ROUNDS)
        return honest + _clip_norm(poisoned - honest, strength * np.linalg.norm(honest))


def _rescale_norm(vector: np.ndarray, norm: float | np.floating) -> np.ndarray:
    return vector * (norm / max(float(np.linalg.norm(vector)), 1e-30))


def _clip_norm(vector: np.ndarray, max_norm: float | np.floating) -> np.ndarray:
    return vector if np.linalg.norm(vector) <= max_norm else _rescale_norm(vector, max_norm)
