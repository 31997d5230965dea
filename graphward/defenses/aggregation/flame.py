"""FLAME (Nguyen et al., USENIX Security 2022)."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from graphward.core.rng import make_rng
from graphward.defenses.aggregation.clipping import compute_clipped_mean
from graphward.defenses.aggregation.updates import Aggregate, Updates, compute_cosine_similarities
from graphward.defenses.base import Defense, DefenseContext

_MIN_COSINE_DISTANCE = 1e-14  # smaller distances are rounding error


@dataclass(frozen=True, kw_only=True)
class Flame(Defense):
    """Admit the majority cluster, clip to the median norm S, average, add N(0, (noise * S)²).

    Updates (1, 0), (2, 0) and (0, 4) have S = 2. The first two are admitted and averaged to
    (1.5, 0), and the noise has a standard deviation of 0.002.
    """

    display_name = "FLAME"
    setting_names = ("flame_noise", "flame_compare")
    clips_statistics = True
    update_copy_count, is_pairwise = 0, True

    noise: float = 0.001
    compare: Literal["models", "updates"] = "models"
    """What is clustered: the paper's algorithm uses local models, and its text says updates."""
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.compare not in ("models", "updates"):
            raise ValueError(f"compare must be 'models' or 'updates', not {self.compare!r}.")

    @classmethod
    def get_arguments(cls, context: DefenseContext) -> dict[str, Any]:
        settings = context.settings
        options = {"noise": settings.flame_noise, "compare": settings.flame_compare}
        return options | {"seed": settings.seed}

    def aggregate(self, updates: Updates) -> Aggregate:
        shift = updates.start if self.compare == "models" else None
        admitted = find_majority_cluster(1 - compute_cosine_similarities(updates.deltas, shift))
        rng = make_rng(self.seed, "flame", updates.round)
        return compute_clipped_mean(updates, admitted, self.noise, rng)


def find_majority_cluster(distances: np.ndarray) -> np.ndarray:
    """Return the mask of HDBSCAN's one cluster, for min_cluster_size = n // 2 + 1, min_samples = 1.

    At those settings it is the first single-linkage cluster to hold a majority, so it is never
    empty. A test compares it with the hdbscan package, which takes over a second to import.
    """
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import

    count = len(distances)
    if count == 1:
        return np.ones(1, bool)
    pairs = distances[np.triu_indices(count, k=1)]
    merges = linkage(np.where(pairs < _MIN_COSINE_DISTANCE, 0, pairs), "single")
    heights, sizes = merges[:, 2], merges[:, 3]
    clusters = fcluster(merges, heights[sizes > count // 2].min(), "distance")
    return clusters == np.bincount(clusters).argmax()
