"""A generated, citation-like graph that needs no file."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph
from graphward.data.synthetic import NAME

_HOMOPHILY, _CLASS_WORD_FRACTION = 0.8, 0.25


def make_synthetic_graph(
    nodes: int = 1500,
    edges: int = 3200,
    *,
    features: int = 300,
    classes: int = 5,
    words: int = 12,
    seed: int = 0,
) -> NodeGraph:
    """Generate about `edges` edges, mostly within a class and with hubs, and binary features.

    Neither edges nor words alone determine a node's class, so a GCN scores about as on Cora.
    """
    rng = make_rng(seed, "synthetic graph")
    labels = np.arange(nodes) % classes
    sources = np.resize(rng.permutation(nodes), edges)
    # Squaring a uniform draw makes a few nodes of each class hubs.
    ranks = (rng.random(edges) ** 2 * (nodes // classes)).astype(np.int64)
    is_same_class = rng.random(edges) < _HOMOPHILY
    target_labels = np.where(is_same_class, labels[sources], rng.integers(0, classes, edges))
    targets = ranks * classes + target_labels
    adjacency = sparse.coo_array((np.ones(edges, bool), (sources, targets)), (nodes, nodes))

    rows = np.repeat(np.arange(nodes), words)
    class_words = rng.integers(0, max(1, features // classes), len(rows)) * classes + labels[rows]
    random_words = rng.integers(0, features, len(rows))
    is_class_word = rng.random(len(rows)) < _CLASS_WORD_FRACTION
    columns = np.where(is_class_word, class_words % features, random_words)
    bag_of_words = sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), (nodes, features))
    graph = NodeGraph.from_arrays(adjacency.tocsr(), bag_of_words.tocsr(), labels, name=NAME)
    return replace(graph, synthetic=True, notes=())
