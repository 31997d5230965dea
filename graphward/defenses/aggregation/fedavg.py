"""Federated averaging: no defense."""

import numpy as np

from graphward.defenses.aggregation.updates import Aggregate, Updates
from graphward.defenses.base import Defense


class FedAvg(Defense):
    """The unweighted mean, because the server cannot verify a client's example count."""

    display_name = "no defence"
    criterion = "none"
    update_copy_count, is_pairwise = 0, False

    def aggregate(self, updates: Updates) -> Aggregate:
        return Aggregate(weights=np.full(len(updates), 1 / len(updates)))
