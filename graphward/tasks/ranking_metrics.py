"""Metrics of how scores rank positives, cheap enough to compute in every round."""

import numpy as np


def compute_auc(scores: np.ndarray, positive_mask: np.ndarray) -> float:
    """Return the probability that a positive outranks a negative; a tie counts half."""
    negatives, positives = np.sort(scores[~positive_mask]), scores[positive_mask]
    doubled_ranks = sum(negatives.searchsorted(positives, side) for side in ("left", "right"))
    return float(np.mean(doubled_ranks) / 2 / len(negatives))


def compute_average_precision(scores: np.ndarray, positive_mask: np.ndarray) -> float:
    """Return the mean, over the positives, of the precision with its score as the threshold."""
    positives = np.sort(scores[positive_mask])
    true_counts = len(positives) - positives.searchsorted(positives)
    return float(np.mean(true_counts / (len(scores) - np.sort(scores).searchsorted(positives))))
