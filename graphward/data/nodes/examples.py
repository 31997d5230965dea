"""Nodes of one graph as examples, and one graph as a `Dataset`."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from graphward.data.dataset import UNLABELED, Dataset, Metadata
from graphward.data.examples import encode_content, hash_arrays
from graphward.data.graphs import compute_offsets, concatenate_ranges
from graphward.data.nodes.graph import NodeGraph

_MAX_ISOLATED_NODES, _MAX_COPIED_EDGES = 2000, 5_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Nodes:
    """Some nodes of one graph, each with a class. Implements `Examples`.

    Args:
        graph: The graph that the model reads. Its labels are never read.
        rows: Node indices, in any order and with any repeats.
        labels: The class index of each of `rows`.
    """

    level: ClassVar[str] = "node"

    graph: NodeGraph
    rows: np.ndarray
    labels: np.ndarray

    @classmethod
    def from_graph(cls, graph: NodeGraph, rows: np.ndarray | None = None) -> Self:
        """Return the nodes at `rows`, or by default every labeled node."""
        rows = np.flatnonzero(graph.labels >= 0) if rows is None else np.asarray(rows, np.int64)
        return cls(graph=graph, rows=rows, labels=graph.labels[rows])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def node_count(self) -> int:
        return len(self.graph)

    @property
    def edge_count(self) -> int:
        return self.graph.edge_count

    @property
    def attribute_count(self) -> int:
        return int(self.graph.features.shape[1])

    @property
    def row_count(self) -> int:
        """Each stored feature or edge costs about as much as a node does in a graph model."""
        return int(self.graph.features.nnz) + len(self.graph.indices)

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, rows=self.rows[indices], labels=self.labels[indices])

    def iter_batches(self) -> Iterator[Self]:
        yield self  # each smaller batch would process most of the graph again

    def fingerprint(self, prefix: str = "") -> str:
        return hash_arrays(prefix, replace(self.graph, labels=self.labels).arrays)

    def get_content(self, index: int) -> tuple[bytes, ...]:
        row, features = self.rows[index], self.graph.features
        entries = slice(*features.indptr[row : row + 2])
        neighbors = self.graph.get_neighbors(row)
        return encode_content(neighbors, features.indices[entries], features.data[entries])

    def sample_within_edge_budget(self, depth: int, rng: np.random.Generator) -> np.ndarray:
        """Return the sorted indices of 1 to `_MAX_ISOLATED_NODES` random examples.

        The sample is truncated so that `isolate_neighborhoods(depth)` copies about
        `_MAX_COPIED_EDGES` edges or fewer.
        """
        adjacency, walk_counts = self.graph.adjacency(), np.ones(len(self.graph))
        for _ in range(depth // 2 + 1):
            walk_counts = np.minimum(walk_counts + adjacency @ walk_counts, adjacency.nnz + 1)
        order = rng.permutation(len(self))[:_MAX_ISOLATED_NODES]
        sample_size = walk_counts[self.rows[order]].cumsum().searchsorted(_MAX_COPIED_EDGES)
        return np.sort(order[: max(1, sample_size)])

    def isolate_neighborhoods(self, depth: int) -> Self:
        """Return the examples such that new edges at one cannot change a prediction at another.

        A change at a node takes d layers to reach a node d hops away, and d more to return.
        So each example gets a copy of the nodes within `depth // 2` hops. Copies receive
        messages from the graph's other nodes and send them none: the result is directed, and is
        valid only for models of up to `depth` layers.
        """
        graph, node_count, degrees = self.graph, len(self.graph), self.graph.degrees

        def get_neighbor_keys(keys: np.ndarray) -> np.ndarray:
            nodes = keys % node_count
            neighbors = graph.indices[concatenate_ranges(graph.indptr[nodes], degrees[nodes])]
            return np.repeat(keys - nodes, degrees[nodes]) + neighbors

        keys = center_keys = np.arange(len(self)) * node_count + self.rows  # (example, node)
        for _ in range(depth // 2):
            keys = np.union1d(keys, get_neighbor_keys(keys))
        neighbor_keys, nodes = get_neighbor_keys(keys), keys % node_count
        copy_indices = keys.searchsorted(neighbor_keys).clip(max=len(keys) - 1)
        is_copied = keys[copy_indices] == neighbor_keys
        neighbors = np.where(is_copied, node_count + copy_indices, neighbor_keys % node_count)
        extended = replace(
            graph.with_nodes(graph.features[nodes]),
            indptr=compute_offsets(np.concatenate([degrees, degrees[nodes]])),
            indices=np.concatenate([graph.indices, neighbors], dtype=np.int32),
        )
        return replace(self, graph=extended, rows=node_count + keys.searchsorted(center_keys))


@dataclass(frozen=True, kw_only=True)
class NodeDataset(Dataset):
    """One graph as a data set, with each node, labeled or not, as an example."""

    level: ClassVar[str] = "node"

    graphs: Nodes  # type: ignore[assignment]

    @classmethod
    def from_graph(cls, graph: NodeGraph) -> Self:
        metadata = {field.name: getattr(graph, field.name) for field in fields(Metadata)}
        return cls(graphs=Nodes.from_graph(graph, np.arange(len(graph))), **metadata)

    @property
    def graph(self) -> NodeGraph:
        return self.graphs.graph

    def get_client_shard(self, indices: np.ndarray, test_indices: np.ndarray) -> Self:
        """A test node is in its client's subgraph, unlabeled."""
        labels = self.graph.labels.copy()
        labels[test_indices] = UNLABELED
        return self.from_graph(replace(self.graph, labels=labels, split=None).subgraph(indices))

    def get_test_shard(self, test_indices: np.ndarray) -> Self:
        """The server evaluates on the whole graph."""
        labels = np.full(len(self.graph), UNLABELED)
        labels[test_indices] = self.graphs.labels[test_indices]
        return self.from_graph(replace(self.graph, labels=labels, split=None))

    def select_examples(self, *, test: bool) -> Nodes:
        """Return the labeled nodes: with a split, only those in, or not in, its test set."""
        mask = self.graphs.labels >= 0
        if self.graph.split and len(self.graph.split.test):
            mask &= np.isin(self.graphs.rows, self.graph.split.test) == test
        return self.graphs.take(np.flatnonzero(mask))

    def hash_content(self) -> str:
        return self.graph.hash_content()

    def collect_column_facts(self, label: str | None) -> dict[str, bool]:
        return self.graph.collect_column_facts(label)


def add_edges(graph: NodeGraph, pairs: np.ndarray) -> NodeGraph:
    """Add `pairs`, shaped (edges, 2), in both directions. Existing directed edges stay so."""
    edges = np.concatenate([pairs, pairs[:, ::-1]])
    added = sparse.csr_array((np.ones(len(edges), np.float32), edges.T), (len(graph),) * 2)
    adjacency = graph.adjacency() + added
    indptr, indices = adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int32)
    return replace(graph, indptr=indptr, indices=indices)
