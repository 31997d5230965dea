"""A graph that the tests of the edge filters and of DeepWalk share."""

import numpy as np

from graphward.data.nodes.graph import NodeGraph


def make_two_communities():
    """Return two cliques of 20 nodes, the bridge 0-20, and an isolated last node."""
    adjacency = np.pad(np.kron(np.eye(2), np.ones((20, 20))), (0, 1))
    adjacency[0, 20] = 1
    return NodeGraph.from_arrays(adjacency, None, np.minimum(np.arange(41) // 20, 1))
