"""FLTrust (Cao, Fang, Liu and Gong, 2021)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphward.defenses.aggregation.clipping import compute_buffer_clipping
from graphward.defenses.aggregation.updates import Aggregate, Updates
from graphward.defenses.base import Defense, RootDatasetTrainer


@dataclass(frozen=True)
class FlTrust(Defense):
    """Rescale each update to the norm of the server's, and weight it by their cosine if positive.

    With the server at (1, 0), the updates (5, 0), (3, 4) and (-1, 0) have trust 1, 0.6 and 0, and
    give (0.85, 0.3).
    """

    display_name = "FLTrust"
    setting_names = ("server_graphs",)
    criterion = "direction"
    clips_statistics = True
    update_copy_count, is_pairwise = 0, False

    trainer: RootDatasetTrainer

    def aggregate(self, updates: Updates) -> Aggregate:
        server_update = self.trainer.compute_update(updates).astype(np.float64)
        server_norm = max(float(np.linalg.norm(server_update)), 1e-30)
        norms = updates.norms().clip(1e-30)
        trust = (updates.deltas @ server_update / (norms * server_norm)).clip(0)
        trust /= trust.sum() or 1
        coefficients = trust * server_norm / norms
        # Short updates are scaled up, which weights that sum to at most 1 cannot express.
        weights = coefficients / max(1, coefficients.sum())
        return Aggregate(
            weights=weights,
            buffer_weights=trust * compute_buffer_clipping(updates),
            noise=(coefficients - weights) @ updates.deltas,
        )

    def state_dict(self) -> Mapping[str, np.ndarray]:
        return self.trainer.state_dict()

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        self.trainer.load_state_dict(state)
