"""Norm clipping with noise (Sun et al., 2019), which is also FLAME's second step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphward.core.rng import make_rng
from graphward.defenses.aggregation.updates import Aggregate, Updates
from graphward.defenses.base import Defense, DefenseContext


@dataclass(frozen=True, kw_only=True)
class NormClip(Defense):
    """Scale every update down to the median norm S, average, and add N(0, (noise * S)²).

    Updates (1, 0), (2, 0) and (0, 4) have S = 2, and average to (1, 2/3).
    """

    display_name = "norm clipping"
    setting_names = ("clip_noise",)
    criterion = "norm"
    clips_statistics = True
    update_copy_count, is_pairwise = 0, False

    noise: float = 0.001
    seed: int | None = None

    @classmethod
    def get_arguments(cls, context: DefenseContext) -> dict[str, Any]:
        return {"noise": context.settings.clip_noise, "seed": context.settings.seed}

    def aggregate(self, updates: Updates) -> Aggregate:
        rng = make_rng(self.seed, "clip", updates.round)
        return compute_clipped_mean(updates, np.ones(len(updates), bool), self.noise, rng)


def compute_clipped_mean(
    updates: Updates, admitted: np.ndarray, noise: float = 0, rng: np.random.Generator | None = None
) -> Aggregate:
    norms = updates.norms()
    max_norm = np.median(norms)  # of all rows, so that the admitted ones do not set their bound
    factors = _compute_clip_factors(norms, max_norm)
    buffer_factors = np.minimum(factors, compute_buffer_clipping(updates))
    samples = rng.standard_normal(len(updates.start), np.float32) if rng else None
    return Aggregate(
        weights=admitted * factors / admitted.sum(),
        buffer_weights=admitted * buffer_factors / admitted.sum(),
        noise=None if samples is None else samples * (noise * max_norm),
    )


def compute_buffer_clipping(updates: Updates) -> np.ndarray:
    """Return the factor that limits each client's change of buffers to twice the median change.

    Without it, a client with honest parameters could do anything through its statistics. The bound
    must be tight: from n - 1 times the median, one client outweighs the others' correction.
    """
    if (norms := updates.buffer_norms) is None:
        return np.ones(len(updates))
    return _compute_clip_factors(norms, 2 * np.median(norms))


def _compute_clip_factors(norms: np.ndarray, max_norm: float) -> np.ndarray:
    return np.divide(max_norm, norms, out=np.ones(len(norms)), where=norms > max_norm)
