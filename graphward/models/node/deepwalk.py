"""DeepWalk (Perozzi, Al-Rfou and Skiena, 2014): skip-gram on random walks, then a linear model.

It ignores features, and it is transductive: it applies only to the graph that it was fitted on.
"""

from itertools import pairwise

import numpy as np
from numpy import ndarray

from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph
from graphward.models.ops.kernels import vectors
from graphward.models.ops.kernels.vectors import Lanes, broadcast, kernel, load, store

DIMENSIONS, WALKS_PER_NODE, WALK_LENGTH, WINDOW, NEGATIVES = 32, 10, 40, 5, 5
_LEARNING_RATE = 0.025


def compute_embeddings(graph: NodeGraph, seed: int) -> ndarray:
    """Return one embedding per node. Each pass starts one walk from every non-isolated node."""
    rng, degrees = make_rng(seed, "deepwalk"), graph.degrees
    shape = len(graph), DIMENSIONS
    embeddings = (rng.random(shape, np.float32) - 0.5) / DIMENSIONS
    contexts = np.zeros(shape, np.float32)
    # Walks visit a node in proportion to its degree, and word2vec draws noise at the power 3/4.
    noise = np.repeat(np.arange(len(graph), dtype=np.int32), np.rint(4 * degrees**0.75).astype(int))
    rates = np.linspace(_LEARNING_RATE, 0, WALKS_PER_NODE + 1)
    widths = vectors.lanes(DIMENSIONS), vectors.lanes(1)
    for rate_range in pairwise(rates):
        walks = sample_walks(graph, rng.permutation(np.flatnonzero(degrees)), rng)
        state = np.uint64(rng.integers(2**63))
        _train_skip_gram(walks, noise, embeddings, contexts, *rate_range, state, *widths)
    return embeddings


def sample_walks(graph: NodeGraph, starts: ndarray, rng: np.random.Generator) -> ndarray:
    walks, degrees = np.empty((len(starts), WALK_LENGTH), np.int32), graph.degrees
    walks[:, 0] = current = starts
    for step in range(1, WALK_LENGTH):
        choices = (rng.random(len(starts)) * degrees[current]).astype(np.int64)
        walks[:, step] = current = graph.indices[graph.indptr[current] + choices]
    return walks


def compute_deepwalk_probabilities(
    graph: NodeGraph, train: ndarray, nodes: ndarray, seed: int
) -> ndarray:
    from sklearn.linear_model import LogisticRegression

    embeddings = compute_embeddings(graph, seed).astype(np.float64)
    model = LogisticRegression(max_iter=1000).fit(embeddings[train], graph.labels[train])
    probabilities = np.zeros((len(nodes), len(graph.classes)))
    probabilities[:, model.classes_] = model.predict_proba(embeddings[nodes])
    return probabilities


@kernel
def _train_skip_gram(
    walks: ndarray,
    noise: ndarray,
    embeddings: ndarray,
    contexts: ndarray,
    first_rate: float,
    last_rate: float,
    state: np.uint64,
    width: Lanes,
    one_lane: Lanes,
) -> None:
    """Train with negative sampling; all pairs of one window share their negative samples."""
    context_nodes = np.empty(2 * WINDOW + NEGATIVES, np.int64)
    gradients = np.empty((len(context_nodes), 1), np.float32)
    for walk_index, walk in enumerate(walks):
        rate = first_rate + (last_rate - first_rate) * walk_index / len(walks)
        for center, node in enumerate(walk):
            pair_count = 0
            for index in range(NEGATIVES + 1):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                context_nodes[index] = noise[np.int64(state >> np.uint64(33)) * len(noise) >> 31]
            span = 1 + int(np.int64(state >> np.uint64(33))) % WINDOW
            for position in range(max(0, center - span), min(len(walk), center + span + 1)):
                if position != center:
                    context_nodes[NEGATIVES + pair_count] = walk[position]
                    pair_count += 1
            vector, update = load(embeddings, node, 0, width), broadcast(0.0, width)
            for k in range(NEGATIVES + pair_count):
                product = vector * load(contexts, context_nodes[k], 0, width)
                store(gradients, k, 0, vectors.sum_groups(product, one_lane))
            for k in range(NEGATIVES + pair_count):
                sigmoid = 1 / (1 + np.exp(-vectors.load_scalar(gradients, k, 0)))
                gradients[k, 0] = rate * (-pair_count * sigmoid if k < NEGATIVES else 1 - sigmoid)
            for k in range(NEGATIVES + pair_count):
                context = load(contexts, context_nodes[k], 0, width)
                step = vectors.load_scalar(gradients, k, 0)
                update += context * step
                store(contexts, context_nodes[k], 0, context + vector * step)
            store(embeddings, node, 0, vector + update)
