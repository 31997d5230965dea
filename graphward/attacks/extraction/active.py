"""Query selectors: the published active learners AGE, CEGA and GPA, and k-means medoids."""

import warnings
from math import exp

import numpy as np
import torch
from numpy.random import Generator
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from graphward.attacks.extraction.attacker_view import AttackerView
from graphward.attacks.extraction.embedding import embed_nodes
from graphward.attacks.extraction.interim_model import InterimModel, compute_entropy
from graphward.attacks.extraction.policy import EpisodeBatch, Policy
from graphward.attacks.extraction.queries import QuerySession
from graphward.data.nodes.graph import NodeGraph

_DAMPING, _PAGERANK_STEPS = 0.85, 100
_AGE_DECAY = 0.995


def select_by_age(view: AttackerView, session: QuerySession, rng: Generator) -> None:
    """Maximize a weighted sum of ranks by entropy, density and PageRank (Cai et al., 2017).

    PageRank's weight is drawn from Beta(1, 1.005 - 0.995^t), so it decays as the GCN trains.
    """
    model = _query_initial_nodes(view, session, rng)
    centrality = compute_ranks(compute_pagerank(view.graph))
    for epoch in range(1, session.remaining + 1):
        model.fit(session.nodes[None], session.predictions.labels[None])
        log_probabilities = model.predict()[1][:, 0]
        ranks = compute_ranks(compute_entropy(log_probabilities).numpy())
        ranks += compute_ranks(compute_density(log_probabilities.exp().numpy(), rng))
        weight = rng.beta(1, 1.005 - _AGE_DECAY**epoch)
        scores, candidates = (1 - weight) / 2 * ranks + weight * centrality, session.candidates
        session.query(candidates[[scores[candidates].argmax()]])


def select_by_cega(view: AttackerView, session: QuerySession, rng: Generator) -> None:
    """Maximize a weighted sum of ranks by PageRank, entropy and diversity (Wang et al., 2025)."""
    model, centrality = _query_initial_nodes(view, session, rng), compute_pagerank(view.graph)
    for progress in np.linspace(0, 1, session.remaining):
        model.fit(session.nodes[None], session.predictions.labels[None])
        hidden, log_probabilities = model.predict()
        states, candidates = hidden.numpy(), session.candidates
        centroids = _find_centroids(states[session.nodes], view.class_count, rng)
        criteria = [
            centrality[candidates],
            compute_entropy(log_probabilities[candidates, 0]).numpy(),
            compute_diversity(states[candidates], states[session.nodes], centroids),
        ]
        scores = compute_cega_weights(progress) @ list(map(compute_ranks, criteria))
        session.query(candidates[[scores.argmax()]])


@torch.no_grad()
def select_by_policy(
    view: AttackerView, session: QuerySession, rng: Generator, policy: Policy
) -> None:
    """GPA: query the node that a trained policy scores highest (Hu et al., 2020)."""
    seeds = [int(rng.integers(2**31))]
    episode = EpisodeBatch(view.graph, session.candidates, session.query, seeds)
    while session.remaining:
        episode.step(episode.score_candidates(policy).argmax(1))


def compute_cega_weights(progress: float) -> np.ndarray:
    decay = exp(-0.3 * progress)
    return np.array([0.2 + 0.6 * decay, 0.2 + 0.6 * (1 - decay), 0.2 * (1 - exp(-progress))])


def compute_density(probabilities: np.ndarray, rng: Generator) -> np.ndarray:
    """Return minus the distance to the nearest k-means centroid, with one centroid a class."""
    return -cdist(probabilities, _find_centroids(probabilities, probabilities.shape[1], rng)).min(1)


def compute_diversity(points: np.ndarray, queried: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return scores that are high near a centroid, and in a cluster with few `queried` points."""
    distances = cdist(points, centroids)
    sizes = np.bincount(cdist(queried, centroids).argmin(1), minlength=len(centroids))
    proximity, rarity = 1 / (1 + distances.min(1)), 1 / (1 + sizes[distances.argmin(1)])
    return 0.8 * _scale_min_max(proximity) + 0.2 * _scale_min_max(rarity)


def compute_pagerank(graph: NodeGraph) -> np.ndarray:
    """Run the power iteration on the CSR matrix; NetworkX would need a copy in Python objects."""
    adjacency, degrees = graph.adjacency().astype(np.float64), np.maximum(graph.degrees, 1)
    scores = np.full(len(graph), 1 / len(graph))
    for _ in range(_PAGERANK_STEPS):
        scores = _DAMPING * (adjacency @ (scores / degrees))
        scores += (1 - scores.sum()) / len(graph)  # teleportation, and the mass of isolated nodes
    return scores


def compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return `scipy.stats.rankdata(values) - 0.5`, without that module's slow import."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[inverse]


def _find_centroids(points: np.ndarray, count: int, rng: Generator) -> np.ndarray:
    """Run SciPy's k-means: on so few points, scikit-learn's input validation dominates its time."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an untrained GCN gives equal points and empty clusters
        return kmeans2(points, min(count, len(points)), minit="++", seed=rng)[0]


def _scale_min_max(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)


def _query_initial_nodes(view: AttackerView, session: QuerySession, rng: Generator) -> InterimModel:
    """Query 2 * class_count random nodes (no label is known yet), and return an untrained GCN."""
    if (count := min(2 * view.class_count - len(session.nodes), session.remaining)) > 0:
        session.query(rng.choice(session.candidates, count, replace=False))
    return InterimModel(view.graph, [int(rng.integers(2**31))])


def select_medoids(view: AttackerView, session: QuerySession, rng: Generator) -> None:
    """Fit one cluster for each query, and query the pool node nearest to each centroid.

    The selection depends on no prediction, so all queries fit in one request.
    """
    points, candidates = embed_nodes(view), session.candidates
    kmeans = KMeans(session.remaining, n_init=1, random_state=int(rng.integers(2**31)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct points than queries
        kmeans.fit(points)
    candidate_points, is_available, indices = points[candidates], np.ones(len(candidates), bool), []
    for centroid in kmeans.cluster_centers_:
        indices.append(np.where(is_available, candidate_points @ centroid, -np.inf).argmax())
        is_available[indices[-1]] = False
    session.query(candidates[indices])
