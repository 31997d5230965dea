"""DeepWalk's random walks and embedding."""

import numpy as np

from graphward.models.node.deepwalk import (
    compute_deepwalk_probabilities,
    compute_embeddings,
    sample_walks,
)
from tests.graph_support import make_two_communities


def test_walks_sample_edges_uniformly():
    graph = make_two_communities()
    walks = sample_walks(graph, np.zeros(4000, int), np.random.default_rng(0))
    assert graph.adjacency().toarray()[walks[:, :-1], walks[:, 1:]].all()
    assert abs(np.bincount(walks[:, 1])[1:] - 200).max() < 60


def test_deepwalk_is_seeded_and_finds_communities():
    graph = make_two_communities()
    probabilities = compute_deepwalk_probabilities(
        graph, np.array([1, 2, 21, 22]), np.arange(41), seed=0
    )
    np.testing.assert_array_equal(probabilities.argmax(1)[:40], graph.labels[:40])
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_array_equal(compute_embeddings(graph, 0), compute_embeddings(graph, 0))
    assert (compute_embeddings(graph, 0) != compute_embeddings(graph, 1)).any()
