"""Scores and thresholds."""

import numpy as np

from graphward.defenses.forensics.detection import (
    ScoringRule,
    compare_classes,
    compare_with_references,
)
from graphward.defenses.forensics.nodes.adapter import NodeAdapter


def test_scores_are_relative_to_each_class_baseline():
    rng = np.random.default_rng(0)
    baseline = np.array([[[0.9, 0], [0.2, 0]]])
    references = baseline + rng.normal(0, 0.03, (15, 1, 2, 2)) * [1, 0]
    assert not compare_with_references(baseline, references, ScoringRule()).is_backdoored
    backdoored = compare_with_references(
        np.array([[[0.9, 0], [0.7, 0]]]), references, ScoringRule()
    )
    assert backdoored.is_backdoored and backdoored.argmax == (0, 1)
    memorized = compare_with_references(
        np.array([[[0.5, 0.6], [0.25, 0.5]]]), references, ScoringRule()
    )
    assert memorized.is_backdoored and memorized.argmax == (0, 1)


def test_false_alarm_rate_on_clean_models():
    rng = np.random.default_rng(0)
    models = rng.normal(0.5, 0.2, (200, 16, 3, 10, 2)) * [1, 0]
    alarms = np.mean(
        [compare_with_references(rows[0], rows[1:], ScoringRule()).is_backdoored for rows in models]
    )
    assert 0.02 < alarms < 0.2


def test_anomaly_index_flags_class_with_small_trigger():
    evidence = np.column_stack([-np.log([40, 50, 45, 5, 55, 48]), np.zeros(6)])[None]
    assert compare_classes(evidence).is_backdoored and compare_classes(evidence).argmax == (0, 3)
    assert not compare_classes(evidence[:, [0, 1, 2, 4, 5]]).is_backdoored


def test_node_score_requires_one_outlier_class():
    rng = np.random.default_rng(0)
    controls = rng.normal([0.3, 4.5], [0.1, 0.5], (8, 1, 7, 2))

    def is_flagged(flip_score, *scores):
        evidence = np.tile([flip_score, 4.5], (1, 7, 1))
        evidence[0, : len(scores), 1] = scores
        return compare_with_references(evidence, controls, NodeAdapter.scoring_rule).is_backdoored

    assert is_flagged(0.8, 10)
    assert not is_flagged(1.0, 5)  # any trigger works on a model that had few labels
    assert not is_flagged(0.8, 10, 9, 8, 8, 7)  # it has learned from more than this graph
