"""Many graphs packed into flat arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray

from graphward.data.examples import encode_content, hash_arrays

MAX_NODE_COUNT = 50_000_000
"""The limit for one graph, and for a count that a source only declares, as OGB and PyG do."""
_NODES_PER_BATCH = 4096  # small enough to stay in the CPU cache
SINGLE_BOND = (1, 0, 0)
"""The ogb features of a single, unconjugated bond without a stereo configuration."""


def compute_offsets(sizes: ndarray) -> ndarray:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: ndarray, sizes: ndarray) -> ndarray:
    offsets = compute_offsets(sizes)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)


def pack_edges(sources: ndarray, targets: ndarray, node_count: int) -> tuple[ndarray, ndarray]:
    """Return sorted CSR arrays with each edge once in each direction, and no self-loops."""
    keys = _encode_edges(sources, targets)
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    degrees = np.bincount(keys >> 32, minlength=node_count)
    return compute_offsets(degrees), (keys & 0xFFFFFFFF).astype(np.int32)


def get_edge_permutation(sources: ndarray, targets: ndarray) -> ndarray:
    """Return, for each CSR entry of `pack_edges`, the index of its input edge or its reverse."""
    first_indices = np.unique(_encode_edges(sources, targets), return_index=True)[1]
    return np.tile(np.flatnonzero(sources != targets), 2)[first_indices]


def describe_edge_changes(sources: ndarray, targets: ndarray, entry_count: int) -> list[str]:
    """Return notes on how `pack_edges` changed the edges into `entry_count` CSR entries."""
    loop_count = int((sources == targets).sum())
    notes = [f"{loop_count:,} self-loop(s) were left out."] if loop_count else []
    return notes + ["Edges were made undirected."] * (entry_count > len(sources) - loop_count)


def _encode_edges(sources: ndarray, targets: ndarray) -> ndarray:
    keep_mask = sources != targets
    sources, targets = sources[keep_mask].astype(np.int64), targets[keep_mask].astype(np.int64)
    return np.concatenate([sources << 32 | targets, targets << 32 | sources])


@dataclass(frozen=True, kw_only=True, eq=False)
class Graphs:
    """Undirected simple graphs, each with a class or a row of targets. Implements `Examples`.

    Args:
        offsets: Graph g has the nodes `offsets[g]:offsets[g + 1]`.
        indptr: CSR row pointers over the nodes of all graphs.
        indices: Node v has the neighbors `indices[indptr[v]:indptr[v + 1]]`.
        labels: Each graph's class index, or -1. For multi-label classification and regression, a
            float32 row for each graph, with NaN for a missing value.
        node_labels: One integer for each node.
        node_attributes: One float32 row for each node; with ogb features, nine int64 categories.
        edge_features: One row for each entry of `indices`. Integers are categories, and floats
            are continuous.
        smiles: An object array with the SMILES of the molecule that each graph was built from.
    """

    level: ClassVar[str] = "graph"

    offsets: ndarray
    indptr: ndarray
    indices: ndarray
    labels: ndarray
    node_labels: ndarray | None = None
    node_attributes: ndarray | None = None
    edge_features: ndarray | None = None
    smiles: ndarray | None = None

    @classmethod
    def from_edges(
        cls,
        sizes: ndarray,
        sources: ndarray,
        targets: ndarray,
        labels: ndarray,
        node_labels: ndarray | None = None,
        node_attributes: ndarray | None = None,
        edge_features: ndarray | None = None,
    ) -> Self:
        """Pack an edge list; an edge may be listed in either direction, any number of times.

        `edge_features` has a row for each listed edge. A direction takes its first row, or else
        the first row of its reverse.
        """
        offsets = compute_offsets(sizes)
        indptr, indices = pack_edges(sources, targets, int(offsets[-1]))
        if edge_features is not None:
            edge_features = edge_features[get_edge_permutation(sources, targets)]
        return cls(
            offsets=offsets,
            indptr=indptr,
            indices=indices,
            labels=labels.astype(np.int64 if labels.ndim == 1 else np.float32),
            node_labels=node_labels,
            node_attributes=node_attributes,
            edge_features=edge_features,
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Graphs]) -> Self:
        """Join `batches` in order. An optional array is kept if every batch has it."""

        def concatenate_field(name: str) -> Any:
            arrays = [getattr(batch, name) for batch in batches]
            return None if any(array is None for array in arrays) else np.concatenate(arrays)

        offsets = compute_offsets(np.array([batch.node_count for batch in batches])).tolist()
        names = "labels", "node_labels", "node_attributes", "edge_features", "smiles"
        return cls(
            offsets=compute_offsets(concatenate_field("sizes")),
            indptr=compute_offsets(concatenate_field("degrees")),
            indices=np.concatenate([b.indices + n for b, n in zip(batches, offsets, strict=False)]),
            **{name: concatenate_field(name) for name in names},
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def node_count(self) -> int:
        return int(self.offsets[-1])

    @property
    def edge_count(self) -> int:
        return len(self.indices) // 2

    @property
    def attribute_count(self) -> int:
        return 0 if self.node_attributes is None else self.node_attributes.shape[1]

    @property
    def has_ogb_features(self) -> bool:
        """Whether the features are those of PyG's `from_smiles`, the only integer attributes."""
        attributes = self.node_attributes
        return attributes is not None and attributes.dtype.kind == "i" and attributes.shape[1] == 9

    @property
    def row_count(self) -> int:
        return self.node_count

    @property
    def arrays(self) -> tuple[ndarray | None, ...]:
        """The arrays that every model reads, in the order on which stored hashes depend."""
        structure = self.offsets, self.indptr, self.indices
        return *structure, self.labels, self.node_labels, self.node_attributes

    @property
    def sizes(self) -> ndarray:
        return np.diff(self.offsets)

    @property
    def degrees(self) -> ndarray:
        return np.diff(self.indptr)

    def edges(self) -> tuple[ndarray, ndarray]:
        """Return each edge once, as (lower node, higher node)."""
        sources = np.repeat(np.arange(self.node_count, dtype=np.int32), self.degrees)
        is_upper = sources < self.indices
        return sources[is_upper], self.indices[is_upper]

    def with_edges(self, sources: ndarray, targets: ndarray) -> Self:
        """Replace all edges. An existing edge keeps its features.

        A new edge is a single bond if the graphs have ogb features, and otherwise has zeros.
        """
        indptr, indices = pack_edges(sources, targets, self.node_count)
        graphs = replace(self, indptr=indptr, indices=indices)
        if self.edge_features is None:
            return graphs
        old_keys, new_keys = self._compute_entry_keys(), graphs._compute_entry_keys()
        rows = old_keys.searchsorted(new_keys)
        rows[np.append(old_keys, -1)[rows] != new_keys] = -1
        default = np.zeros((1, self.edge_features.shape[1]), self.edge_features.dtype)
        default[0] = SINGLE_BOND if self.has_ogb_features else 0
        return replace(graphs, edge_features=np.concatenate([self.edge_features, default])[rows])

    def _compute_entry_keys(self) -> ndarray:
        """Return an ascending key for each CSR entry."""
        return np.repeat(np.arange(self.node_count) << 32, self.degrees) | self.indices

    def replace_group_edges(self, groups: ndarray, sources: ndarray, targets: ndarray) -> Self:
        """Replace the edges within each of the nodes' `groups`. Group -1 means no group."""
        lower, higher = self.edges()
        keep_mask = (groups[lower] != groups[higher]) | (groups[lower] < 0)
        lower, higher = lower[keep_mask], higher[keep_mask]
        # Removed first, so that an edge that is also in `sources` has a new edge's features.
        graphs = self if self.edge_features is None else self.with_edges(lower, higher)
        return graphs.with_edges(np.append(lower, sources), np.append(higher, targets))

    def get_node_indices(self, indices: ndarray) -> ndarray:
        starts = self.offsets[indices]
        return concatenate_ranges(starts, self.offsets[indices + 1] - starts)

    def take(self, indices: ndarray) -> Self:
        """Gather the graphs at `indices`, in time proportional to their size."""
        starts, stops = self.offsets[indices], self.offsets[indices + 1]
        offsets = compute_offsets(stops - starts)
        nodes = self.get_node_indices(indices)
        edge_counts = self.indptr[stops] - self.indptr[starts]
        entries = concatenate_ranges(self.indptr[starts], edge_counts)
        neighbors = self.indices[entries]
        neighbors += np.repeat((offsets[:-1] - starts).astype(np.int32), edge_counts)
        return replace(
            self,
            offsets=offsets,
            indptr=compute_offsets(self.indptr[nodes + 1] - self.indptr[nodes]),
            indices=neighbors,
            labels=self.labels[indices],
            node_labels=None if self.node_labels is None else self.node_labels[nodes],
            node_attributes=None if self.node_attributes is None else self.node_attributes[nodes],
            edge_features=None if self.edge_features is None else self.edge_features[entries],
            smiles=None if self.smiles is None else self.smiles[indices],
        )

    def iter_batches(self) -> Iterator[Self]:
        boundaries = np.flatnonzero(np.diff(self.offsets[:-1] // _NODES_PER_BATCH)) + 1
        return map(self.take, np.split(np.arange(len(self)), boundaries))

    def fingerprint(self, prefix: str = "") -> str:
        return hash_arrays(prefix, self.arrays)

    def get_content(self, index: int) -> tuple[bytes, ...]:
        start, stop = self.offsets[index : index + 2]
        neighbors = self.indices[self.indptr[start] : self.indptr[stop]] - start
        node_arrays = self.node_labels, self.node_attributes
        values = [array[start:stop] for array in node_arrays if array is not None]
        if self.edge_features is not None:
            values.append(self.edge_features[self.indptr[start] : self.indptr[stop]])
        return encode_content(neighbors, np.diff(self.indptr[start : stop + 1]), *values)
