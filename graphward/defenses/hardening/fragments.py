"""Cut connected fragments out of graphs, and join them into new graphs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from graphward.attacks.backdoor.placement import sort_nodes_by_rank
from graphward.data.graphs import Graphs, compute_offsets, concatenate_ranges


class Fragments(NamedTuple):
    graphs: Graphs
    anchors: np.ndarray
    """For each graph, the node at which it is joined, counted from the graph's first node."""

    def take(self, indices: np.ndarray) -> Fragments:
        return Fragments(self.graphs.take(indices), self.anchors[indices])

    def extend(self, other: Fragments) -> Fragments:
        graphs = Graphs.concatenate([self.graphs, other.graphs])
        return Fragments(graphs, np.append(self.anchors, other.anchors))


def cut_fragments(graphs: Graphs, sizes: np.ndarray, rng: np.random.Generator) -> Fragments:
    """Keep in each graph the `sizes` nodes nearest to a random one.

    The anchor is a node that lost a neighbor, if there is one, so that a join restores its degree.
    """
    starts, sizes = graphs.offsets[:-1], sizes.clip(1, graphs.sizes)
    shape = (graphs.node_count,) * 2
    adjacency = csr_array((np.ones(len(graphs.indices)), graphs.indices, graphs.indptr), shape)
    centers = starts + rng.integers(graphs.sizes)
    distances = csgraph.dijkstra(adjacency, indices=centers, unweighted=True, min_only=True)
    keep_mask = np.zeros(graphs.node_count, bool)
    keep_mask[sort_nodes_by_rank(graphs, distances, rng)[concatenate_ranges(starts, sizes)]] = True
    entry_mask = np.repeat(keep_mask, graphs.degrees) & keep_mask[graphs.indices]
    fragments = Graphs(
        offsets=compute_offsets(sizes),
        indptr=compute_offsets(entry_mask)[graphs.indptr[np.append(keep_mask, True)]],
        indices=(keep_mask.cumsum(dtype=np.int32) - 1)[graphs.indices[entry_mask]],
        labels=graphs.labels,
        node_labels=_select_rows(graphs.node_labels, keep_mask),
        node_attributes=_select_rows(graphs.node_attributes, keep_mask),
        edge_features=_select_rows(graphs.edge_features, entry_mask),
    )
    is_intact = fragments.degrees == graphs.degrees[keep_mask]
    starts = fragments.offsets[:-1]
    return Fragments(fragments, sort_nodes_by_rank(fragments, is_intact, rng)[starts] - starts)


def join_fragments(first: Fragments, second: Fragments) -> Graphs:
    """Join each graph of `first` to the same one of `second`, by an edge between their anchors."""
    order = np.arange(2 * len(first.graphs)).reshape(2, -1).T.ravel()
    pairs = Graphs.concatenate([first.graphs, second.graphs]).take(order)
    sources, targets = pairs.edges()
    return replace(pairs, offsets=pairs.offsets[::2], labels=first.graphs.labels).with_edges(
        np.append(sources, pairs.offsets[:-1:2] + first.anchors),
        np.append(targets, pairs.offsets[1::2] + second.anchors),
    )


def _select_rows(array: np.ndarray | None, mask: np.ndarray) -> np.ndarray | None:
    return None if array is None else array[mask]
