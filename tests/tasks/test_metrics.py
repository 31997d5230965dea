"""Metrics against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from graphward.tasks.objectives import Multiclass, Multilabel, make_objective


@given(st.integers(2, 4), st.integers(0, 2**32))
def test_metrics_match_scikit_learn(class_count, seed):
    rng = np.random.default_rng(seed)
    labels = np.append(
        np.arange(class_count), rng.integers(class_count, size=40) * (rng.random(40) < 0.3)
    )
    logits = rng.normal(size=(5, class_count))[rng.integers(5, size=len(labels))]  # with ties
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    aucs = [
        metrics.roc_auc_score(labels == label, probabilities[:, label])
        for label in range(class_count)
    ]
    scores = Multiclass(class_count).compute_metrics(logits, labels)
    assert scores["roc_auc"] == pytest.approx(np.mean(aucs))
    balanced = metrics.balanced_accuracy_score(labels, logits.argmax(axis=1))
    assert scores["balanced_accuracy"] == pytest.approx(balanced)


def assert_column_metrics(objective, outputs, predictions, labels, functions):
    expected = [
        {name: compute(values[mask], scores[mask]) for name, compute in functions.items()}
        for scores, values, mask in zip(predictions.T, labels.T, ~np.isnan(labels.T), strict=True)
    ]
    actual = objective.compute_task_metrics(outputs, labels)
    assert actual == [pytest.approx(task, abs=1e-5) for task in expected]
    means = {name: np.mean([task[name] for task in expected]) for name in functions}
    assert objective.compute_metrics(outputs, labels) == pytest.approx(means, abs=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_assay_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, np.nan], (60, 3), p=[0.6, 0.1, 0.3]).astype(np.float32)
    labels[:2] = [[0], [1]]
    logits = rng.normal(size=labels.shape).round(seed % 3).astype(np.float32)  # with ties
    functions = {
        "roc_auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
    }
    assert_column_metrics(Multilabel(3), logits, logits, labels, functions)


def test_regression_metrics_match_scikit_learn_in_original_units():
    rng, mean, scale = np.random.default_rng(0), (100, -3), (20, 0.5)
    labels = rng.normal(mean, scale, (50, 2)).astype(np.float32)
    labels[rng.random(labels.shape) < 0.3] = np.nan
    outputs = rng.normal(size=labels.shape).astype(np.float32)
    functions = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    objective = make_objective("regression", 2, mean, scale)
    assert_column_metrics(objective, outputs, outputs * scale + mean, labels, functions)


@pytest.mark.parametrize(("name", "metric"), [("multilabel", "roc_auc"), ("regression", "r2")])
def test_constant_or_empty_column_is_left_out_of_mean(name, metric):
    objective = make_objective(name, 3)
    labels = np.array([[0, 1, np.nan], [1, 1, np.nan]])
    outputs = np.array([[0.0, 0, 0], [1, 0, 0]])
    tasks = objective.compute_task_metrics(outputs, labels)
    assert [task[metric] for task in tasks] == [1, None, None]
    assert objective.compute_metrics(outputs, labels)[metric] == 1
    outputs[0, 1] = np.inf
    assert objective.compute_metrics(outputs, labels) == {}


@pytest.mark.parametrize("name", ["multilabel", "regression"])
def test_guessing_rarely_reaches_required_skill(name):
    objective, rng = make_objective(name, 1), np.random.default_rng(0)
    labels = np.repeat([[0.0], [1.0]], [9, 3], axis=0)
    guesses = rng.normal(0.25, 0.1, (400, *labels.shape))
    skills = [objective.compute_metrics(guess, labels)[objective.skill_metric] for guess in guesses]
    assert np.mean(np.array(skills) >= objective.compute_required_skill(labels)) < 0.08
