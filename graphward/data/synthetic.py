"""A generated, molecule-like data set that needs no file."""

import numpy as np

from graphward.core.rng import make_rng
from graphward.data.dataset import Dataset
from graphward.data.graphs import Graphs, compute_offsets

NAME = "synthetic"
_CLASSES = ("inactive", "active")
# The frequency of each node label in each class: the overlap keeps accuracy below 1.
_LABEL_RATES = np.array(
    [[0.30, 0.20, 0.22, 0.04, 0.19, 0.05], [0.30, 0.20, 0.04, 0.22, 0.05, 0.19]]
)


def make_synthetic_dataset(count: int = 1000, seed: int = 0) -> Dataset:
    """Generate trees of 18 to 32 nodes with a few rings, whose node labels predict the class.

    Structure is independent of the class, so any effect of a subgraph trigger on a model was
    trained by an attacker.
    """
    rng = make_rng(seed, "synthetic")
    labels = np.arange(count) % len(_CLASSES)
    sizes = rng.integers(18, 33, count)
    offsets = compute_offsets(sizes)
    nodes = np.arange(offsets[-1])
    root_nodes = np.repeat(offsets[:-1], sizes)
    parents = np.maximum(root_nodes, nodes - rng.integers(1, 4, len(nodes)))
    in_ring = rng.random(len(nodes)) < 0.1
    ring_targets = np.maximum(root_nodes, nodes - rng.integers(4, 8, len(nodes)))[in_ring]
    thresholds = np.repeat(_LABEL_RATES.cumsum(axis=1)[labels, :-1], sizes, axis=0)
    node_labels = (rng.random((len(nodes), 1)) > thresholds).sum(axis=1)
    sources, targets = np.append(nodes, nodes[in_ring]), np.append(parents, ring_targets)
    graphs = Graphs.from_edges(sizes, sources, targets, labels, node_labels)
    return Dataset(name=NAME, graphs=graphs, classes=_CLASSES, synthetic=True)
