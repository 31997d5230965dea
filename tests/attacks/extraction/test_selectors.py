"""The attacker's view, the query session and the selectors."""

import numpy as np
import pytest
from hypothesis import given
from scipy import sparse

from graphward.attacks.extraction import active
from graphward.attacks.extraction import variance as variance_module
from graphward.attacks.extraction.attacker_view import (
    AttackerView,
    build_synthesis_matrix,
)
from graphward.attacks.extraction.embedding import compute_similarity, embed_nodes
from graphward.attacks.extraction.queries import QuerySession
from graphward.attacks.extraction.registry import (
    BUDGETED_SELECTORS,
)
from graphward.attacks.extraction.surrogates import fit_self_trained
from graphward.data.nodes.graph import NodeGraph
from graphward.models.predictions import Predictions
from tests.attacks.extraction.support import (
    GRAPH,
    POOL,
    SEEDS,
    TEST_NODES,
    make_random_adjacency,
    run_selector,
)


@given(SEEDS)
def test_synthesis_matrix_matches_formula(seed):
    rng = np.random.default_rng(seed)
    adjacency, pool = make_random_adjacency(rng, 12), np.sort(rng.choice(12, 6, replace=False))
    neighbors = [set(np.flatnonzero(row)) for row in adjacency]
    expected = np.eye(12)
    for node in set(range(12)) - set(pool):
        first = neighbors[node] & set(pool)
        second = set().union(*(neighbors[p] for p in first)) & set(pool) - first
        for p in first:
            expected[node, p] = 0.8 / np.sqrt(len(first) * len(neighbors[p]))
        for q in second:
            two_steps = set().union(*(neighbors[n] for n in neighbors[q])) - neighbors[q]
            expected[node, q] = 0.2 / np.sqrt(len(second) * len(two_steps))
    actual = build_synthesis_matrix(sparse.csr_array(adjacency, dtype=np.float32), pool).toarray()
    np.testing.assert_allclose(actual, expected[:, pool], atol=1e-6)


@pytest.mark.parametrize("name", BUDGETED_SELECTORS)
def test_hidden_data_does_not_affect_queries_or_surrogate(name):
    view, session = run_selector(name, 12)
    assert len(set(session.nodes)) == 12
    assert set(view.graph.ids[session.nodes]) <= set(POOL)

    rng, hidden = np.random.default_rng(1), np.setdiff1d(GRAPH.ids, view.graph.ids)
    features, adjacency = GRAPH.features.toarray(), GRAPH.adjacency().toarray()
    features[TEST_NODES] = rng.normal(size=(len(TEST_NODES), 60))
    adjacency[np.ix_(hidden, TEST_NODES)] = rng.random((len(hidden), len(TEST_NODES))) < 0.02
    adjacency[np.ix_(TEST_NODES, hidden)] = 0
    other = NodeGraph.from_arrays(adjacency, features, rng.permutation(GRAPH.labels))
    other_view, other_session = run_selector(name, 12, other)
    np.testing.assert_array_equal(other_session.nodes, session.nodes)
    models = [
        fit_self_trained(each_view, session.nodes, session.predictions, 0)
        for each_view in (view, other_view)
    ]
    np.testing.assert_array_equal(*(model.logits(GRAPH) for model in models))


@pytest.mark.parametrize("name", BUDGETED_SELECTORS)
@pytest.mark.parametrize("budget", [1, 9])
def test_selectors_spend_budget_on_degenerate_input(name, budget):
    empty_graph = NodeGraph.from_arrays(np.zeros((12, 12)), np.zeros((12, 2)))
    view, session = run_selector(name, budget, empty_graph, np.full(12, 2), np.arange(9))
    assert len(set(session.nodes)) == budget
    assert np.isfinite(
        fit_self_trained(view, session.nodes, session.predictions, 0).logits(empty_graph)
    ).all()


def test_session_rejects_invalid_queries_before_oracle():
    view, queried = AttackerView(GRAPH, POOL, GRAPH.classes), []

    def oracle(ids):
        queried.extend(ids)
        return Predictions(GRAPH.labels[ids], None)

    session, pool = QuerySession(view, oracle, 3), view.pool
    session.query(pool[:1])
    non_pool_node = np.setdiff1d(np.arange(len(view.graph)), pool)[:1]
    for nodes in (pool[1:4], pool[:1], pool[[1, 1]], non_pool_node):
        with pytest.raises(ValueError, match=r"budget|pool"):
            session.query(nodes)
    assert queried == [POOL[0]]


def test_variance_selector_matches_greedy_optimum():
    view, session = run_selector("variance", 4)
    points, selected = embed_nodes(view), []

    def compute_explained_variance(nodes):
        cross = compute_similarity(points[nodes], points)
        gram = cross[:, nodes] + variance_module._NOISE_VARIANCE * np.eye(len(nodes))
        return np.sum(cross * np.linalg.solve(gram, cross))

    for _ in range(4):
        selected.append(
            max(
                set(view.pool) - set(selected),
                key=lambda c: compute_explained_variance([*selected, c]),
            )
        )
    assert session.nodes.tolist() == selected


def test_variance_selector_samples_large_pool(monkeypatch):
    monkeypatch.setattr(variance_module, "_MAX_CANDIDATES", 20)
    monkeypatch.setattr(variance_module, "_MAX_TEST_NODES", 30)
    assert len(set(run_selector("variance", 50)[1].nodes)) == 50


@given(SEEDS)
def test_pagerank_matches_dense_formula(seed):
    rng = np.random.default_rng(seed)
    adjacency = make_random_adjacency(rng, 9)
    graph, degrees = NodeGraph.from_arrays(adjacency), adjacency.sum(1)
    walk = np.where(degrees[:, None] > 0, adjacency / np.maximum(degrees, 1)[:, None], 1 / 9)
    expected = np.linalg.solve(np.eye(9) - 0.85 * walk.T, np.full(9, 0.15 / 9))
    np.testing.assert_allclose(active.compute_pagerank(graph), expected, atol=1e-6)


def test_cega_matches_manual_example():
    np.testing.assert_allclose(active.compute_cega_weights(0), [0.8, 0.2, 0])
    np.testing.assert_allclose(active.compute_cega_weights(1), [0.6445, 0.3555, 0.1264], atol=1e-4)
    centroids, queried = np.array([[0.0], [10]]), np.array([[0.0], [1], [-1], [10]])
    actual = active.compute_diversity(np.array([[0.0], [10], [3]]), queried, centroids)
    np.testing.assert_allclose(actual, [0.8, 1, 0])
