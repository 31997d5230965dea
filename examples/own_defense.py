"""A defence: graphward simulate --data NCI1 --defense examples/own_defense.py:Clip"""

import numpy as np

from graphward.defenses import Aggregate, Updates


class Clip:
    """Scale every update down to the median norm, then average (Sun et al., 2019)."""

    def aggregate(self, updates: Updates) -> Aggregate:
        norms = updates.norms().clip(min=1e-12)
        return Aggregate(weights=np.minimum(1, np.median(norms) / norms) / len(updates))
