"""AlignIns (Xu, Zhang and Hu, CVPR 2025)."""

from dataclasses import dataclass

import numpy as np

from graphward.defenses.aggregation.clipping import compute_clipped_mean
from graphward.defenses.aggregation.updates import Aggregate, Updates
from graphward.defenses.base import Defense


@dataclass(frozen=True, kw_only=True)
class AlignIns(Defense):
    """Reject updates with outlying alignment, and average the rest clipped to the median norm.

    An update has two scores: its cosine with the global model, and its agreement with the
    majority's signs on its largest `top_fraction` of coordinates. It is rejected if either is more
    than `max_deviations` standard deviations from the median.
    """

    display_name = "AlignIns"
    clips_statistics = True
    update_copy_count, is_pairwise = 3, False

    top_fraction: float = 0.3
    max_deviations: float = 1.0

    def aggregate(self, updates: Updates) -> Aggregate:
        deltas = updates.deltas
        # The model's norm is a common factor of the cosines, which the deviations cancel.
        cosines = deltas @ updates.start / updates.norms().clip(1e-30)
        majority_signs = np.sign(np.sign(deltas).sum(axis=0))
        top_count = max(1, int(self.top_fraction * deltas.shape[1]))
        top_indices = np.argpartition(-abs(deltas), top_count - 1)[:, :top_count]
        agreements = np.take_along_axis(np.sign(deltas) == majority_signs, top_indices, 1).mean(1)
        scores = np.array([cosines, agreements])
        # The tolerance admits both of two clients, which are exactly one deviation away.
        limits = self.max_deviations * scores.std(axis=1, keepdims=True) * (1 + 1e-9)
        admitted = (abs(scores - np.median(scores, axis=1, keepdims=True)) <= limits).all(axis=0)
        if not admitted.any():
            return Aggregate(weights=np.zeros(len(updates)))
        return compute_clipped_mean(updates, admitted)
