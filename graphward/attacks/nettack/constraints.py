"""Nettack's two unnoticeability constraints. Both compare with the clean graph."""

from functools import cached_property
from math import log

import numpy as np
from scipy import sparse

from graphward.attacks.nettack.kernels import accumulate_cooccurrence
from graphward.data.nodes.graph import NodeGraph

MAX_LIKELIHOOD_RATIO = 0.004
_MIN_DEGREE = 2
type DegreeTail = tuple[int, float]
"""The number of degrees that are at least 2, and the sum of their logarithms."""


def update_tail(tail: DegreeTail, degrees: tuple[int, int], change: int) -> DegreeTail:
    """Return `tail` after adding (+1) or removing (-1) an edge between nodes of `degrees`."""
    count, log_sum = tail
    for degree in degrees:
        for value, sign in ((degree, -1), (degree + change, 1)):
            if value >= _MIN_DEGREE:
                count, log_sum = count + sign, log_sum + sign * log(value)
    return count, log_sum


def _compute_log_likelihood(count: int, log_sum: float) -> float:
    if not count:
        return 0.0
    exponent = 1 + count / (log_sum - count * log(_MIN_DEGREE - 0.5))
    return count * (log(exponent) + exponent * log(_MIN_DEGREE)) - (exponent + 1) * log_sum


class Constraints:
    def __init__(self, graph: NodeGraph) -> None:
        degrees = graph.degrees[graph.degrees >= _MIN_DEGREE]
        self._features, self.tail = graph.features, (len(degrees), float(np.log(degrees).sum()))

    def allows_degrees(self, tail: DegreeTail) -> bool:
        """Test the likelihood ratio Λ of two power laws, clean and perturbed, against one."""
        separate = _compute_log_likelihood(*self.tail) + _compute_log_likelihood(*tail)
        pooled = _compute_log_likelihood(self.tail[0] + tail[0], self.tail[1] + tail[1])
        return 2 * (separate - pooled) < MAX_LIKELIHOOD_RATIO

    def get_addable_mask(self, node: int) -> np.ndarray:
        """Return a mask of the features whose co-occurrence score exceeds half the maximum."""
        rows, columns = self._features, self._feature_columns
        scores = np.zeros(rows.shape[1])
        matrices = rows.indptr, rows.indices, columns.indptr, columns.indices
        max_score = accumulate_cooccurrence(*matrices, node, scores)
        return scores > max_score / 2

    @cached_property
    def _feature_columns(self) -> sparse.csc_array:
        return self._features.tocsc()
