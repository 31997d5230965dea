"""The default selector: greedy reduction of a Gaussian process's posterior variance."""

import numpy as np
from scipy.linalg.blas import sger

from graphward.attacks.extraction.attacker_view import AttackerView
from graphward.attacks.extraction.embedding import compute_similarity, embed_nodes
from graphward.attacks.extraction.queries import QuerySession, select_random

_NOISE_VARIANCE, _MARGIN_DECAY = 0.5, 6.0
# Sampling bounds a step's cost on any graph. Past half of the candidates, selection gains little.
_MAX_CANDIDATES, _MAX_TEST_NODES = 1500, 2000


def select_by_variance(view: AttackerView, session: QuerySession, rng: np.random.Generator) -> None:
    """Model the victim's labels as a Gaussian process over the embedding.

    Querying c lowers the variance at node v by cov(c, v)² / (var c + noise). The next query has
    the largest sum of that over v, with more weight on nodes whose top two classes are close.
    """
    points = embed_nodes(view).astype(np.float32)
    candidates = rng.permutation(session.candidates)[:_MAX_CANDIDATES]
    test_nodes = rng.permutation(len(points))[:_MAX_TEST_NODES]
    nodes = np.union1d(candidates, test_nodes)
    rows, columns = np.arange(len(candidates)), np.searchsorted(nodes, candidates)
    covariance = compute_similarity(points[nodes], points[candidates]).T  # column-major, for sger
    means = np.zeros((len(nodes), view.class_count), np.float32)
    weights = test_mask = np.isin(nodes, test_nodes).astype(np.float32)
    is_available, squares = np.ones(len(candidates), bool), np.empty_like(covariance)
    for step in range(min(session.remaining, _MAX_CANDIDATES // 2)):
        if step >= 2 * view.class_count:  # before that, some classes have no label yet
            second, first = np.partition(means, -2)[:, -2:].T
            weights = test_mask * np.exp(-_MARGIN_DECAY * (first - second))
        variances = covariance[rows, columns] + _NOISE_VARIANCE
        reductions = np.square(covariance, out=squares) @ weights / variances
        row = np.where(is_available, reductions, -np.inf).argmax()
        column, is_available[row] = columns[row], False
        residual = -means[column]
        residual[session.query(candidates[[row]])] += 1
        gain = covariance[row] / variances[row]
        means += np.outer(gain, residual)
        covariance = sger(-1, covariance[:, column].copy(), gain, a=covariance, overwrite_a=True)
    if session.remaining:
        select_random(view, session, rng)
