"""Decide whether a model is backdoored, by comparing its evidence with that of controls.

Evidence is shaped (clusters, classes, 2): each inverted trigger's flip score and memorization.
"""

from dataclasses import dataclass

import numpy as np

MIN_REFERENCES, MIN_CLASSES = 5, 5
_MIN_THRESHOLD, _REFERENCE_PASS_RATE = 3.0, 0.9
_MAD_TO_STD, _ANOMALY_INDEX_THRESHOLD = 1.4826, 2.0


@dataclass(frozen=True, kw_only=True)
class ScoringRule:
    """How evidence becomes a score. Each pair is (flip score, memorization)."""

    min_stds: tuple[float, float] = (0.05, 0.01)
    max_z_scores: tuple[float, float] = (np.inf, 6.0)
    """Any trigger of the right shape looks memorized, so that alone must not select the class."""
    normalizes_memorization: bool = False
    """Whether to divide memorization by its median ratio to the references', if that exceeds 1."""

    def compute_scores(self, evidence: np.ndarray, references: np.ndarray) -> np.ndarray:
        # Each class has its own mean, because clean GNNs assign dense subgraphs to one class.
        mean = references.mean(axis=0)
        if self.normalizes_memorization:
            ratio = np.median(evidence[..., 1] / mean[..., 1].clip(min=1)).clip(min=1)
            evidence = evidence / [1, ratio]
        # A few models give a noisy deviation, so it is shrunk towards that of the other classes.
        log_std = np.log(np.hypot(references.std(axis=0, ddof=1), self.min_stds))
        std = np.exp(0.75 * log_std + 0.25 * log_std.mean(axis=1, keepdims=True))
        return np.minimum((evidence - mean) / std, self.max_z_scores).sum(axis=2)


@dataclass(frozen=True, kw_only=True)
class DetectionResult:
    scores: np.ndarray
    """For each cluster and class: the deviations by which the evidence exceeds `baseline`."""
    baseline: np.ndarray  # The controls' evidence.
    threshold: float

    @property
    def score(self) -> float:
        return float(self.scores.max())

    @property
    def is_backdoored(self) -> bool:
        return self.score > self.threshold

    @property
    def argmax(self) -> tuple[int, int]:
        """The cluster and the class of `score`."""
        return divmod(int(self.scores.argmax()), self.scores.shape[1])


def compare_with_references(
    evidence: np.ndarray, references: np.ndarray, rule: ScoringRule
) -> DetectionResult:
    """Score `evidence`; the threshold is the 0.9 quantile of the leave-one-out reference scores."""
    reference_scores = [
        rule.compute_scores(reference, np.delete(references, index, axis=0)).max()
        for index, reference in enumerate(references)
    ]
    return DetectionResult(
        scores=rule.compute_scores(evidence, references),
        baseline=references.mean(axis=0),
        threshold=max(_MIN_THRESHOLD, float(np.quantile(reference_scores, _REFERENCE_PASS_RATE))),
    )


def compare_classes(evidence: np.ndarray) -> DetectionResult:
    """Compute Neural Cleanse's anomaly index, with the model's other classes as controls."""
    median = np.median(evidence, axis=1, keepdims=True)
    std = _MAD_TO_STD * np.median(np.abs(evidence - median), axis=1, keepdims=True)
    return DetectionResult(
        scores=((evidence - median) / np.hypot(std, ScoringRule.min_stds)).sum(axis=2),
        baseline=np.broadcast_to(median, evidence.shape),
        threshold=_ANOMALY_INDEX_THRESHOLD,
    )
