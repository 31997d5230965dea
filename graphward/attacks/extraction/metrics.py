"""A surrogate's metrics. Only the evaluation has the true labels and all of the victim's."""

import numpy as np

from graphward.data.dataset import UNLABELED

METRICS = ("fidelity", "accuracy", "f1")


def compute_metrics(
    predicted: np.ndarray, victim_labels: np.ndarray, true_labels: np.ndarray
) -> dict[str, float | None]:
    """Return METRICS. Each covers the nodes whose reference label is not UNLABELED."""
    has_victim, has_true = victim_labels != UNLABELED, true_labels != UNLABELED
    agreements = (predicted == victim_labels)[has_victim]
    predicted, true_labels = predicted[has_true], true_labels[has_true]
    return {
        "fidelity": float(agreements.mean()) if len(agreements) else None,
        "accuracy": float(np.mean(predicted == true_labels)) if len(predicted) else None,
        "f1": compute_macro_f1(predicted, true_labels) if len(predicted) else None,
    }


def compute_macro_f1(predicted: np.ndarray, true_labels: np.ndarray) -> float:
    """Return scikit-learn's `f1_score(average="macro")`, without that library's slow import."""
    counts = np.bincount(np.concatenate([predicted, true_labels]))
    true_positives = np.bincount(true_labels[predicted == true_labels], minlength=len(counts))
    return float(np.mean(2 * true_positives[counts > 0] / counts[counts > 0]))
