"""The two surrogates, and their metrics."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score

from graphward.attacks.extraction.metrics import compute_macro_f1, compute_metrics
from graphward.attacks.extraction.registry import (
    SURROGATES,
    load_function,
)
from graphward.attacks.extraction.surrogates import fit_ridge, fit_self_trained
from graphward.models.predictions import Predictions
from tests.attacks.extraction.support import (
    GRAPH,
    SEEDS,
    TEST_NODES,
    run_selector,
)


@pytest.mark.parametrize(("name", "min_fidelity"), [("self-trained", 0.75), ("protocol", 0.65)])
def test_surrogates_follow_victim_labels(name, min_fidelity):
    shifted = (GRAPH.labels + 1) % 3  # a victim that is always wrong
    view, session = run_selector("variance", 40, labels=shifted)
    surrogate = load_function(SURROGATES[name])(view, session.nodes, session.predictions, 0)
    assert surrogate.spec.scaling == "rows"
    assert np.mean(surrogate.predict(GRAPH, TEST_NODES) == shifted[TEST_NODES]) > min_fidelity


def test_surrogate_handles_signed_offset_features():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3, 20))[GRAPH.labels] + rng.normal(-5, 2, (len(GRAPH), 20))
    graph = replace(GRAPH, features=sparse.csr_array(features.astype(np.float32)))
    view, session = run_selector("variance", 30, graph)
    surrogate = fit_self_trained(view, session.nodes, session.predictions, 0)
    assert np.mean(surrogate.predict(graph) == GRAPH.labels) > 0.8


def test_surrogate_preserves_class_imbalance():
    imbalanced = (np.arange(len(GRAPH)) % 15 == 0).astype(int)
    view, session = run_selector("random", 60, labels=imbalanced)
    assert (
        np.mean(fit_self_trained(view, session.nodes, session.predictions, 0).predict(GRAPH)) < 0.1
    )


def test_tied_probabilities_fall_back_to_labels():
    view, session = run_selector("random", 30)
    flat = Predictions(session.predictions.labels, np.zeros((30, 3)))
    models = [
        fit_self_trained(view, session.nodes, responses, 0)
        for responses in (flat, session.predictions)
    ]
    np.testing.assert_array_equal(*(model.logits(GRAPH) for model in models))


@given(SEEDS)
def test_ridge_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    features = rng.random((15, 20)) * (rng.random((15, 20)) < 0.3)
    targets = rng.normal(size=(15, 3))
    expected = Ridge(2 * np.sum(features**2) / 15).fit(features, targets).coef_.T
    np.testing.assert_allclose(
        fit_ridge(sparse.csr_array(features), targets, 2), expected, atol=1e-3
    )


@given(SEEDS)
def test_macro_f1_matches_scikit_learn(seed):
    predicted, true_labels = np.random.default_rng(seed).integers(0, 6, (2, 10))
    assert compute_macro_f1(predicted, true_labels) == pytest.approx(
        f1_score(true_labels, predicted, average="macro")
    )


def test_metrics_skip_unlabeled_nodes():
    actual = compute_metrics(np.array([0, 1, 1, 0]), np.array([0, 1, 0, -1]), np.full(4, -1))
    assert actual == {"fidelity": pytest.approx(2 / 3), "accuracy": None, "f1": None}
