"""An adjacency structure in which an edge flip costs the degrees of its two nodes."""

import numpy as np

from graphward.attacks.nettack.kernels import Adjacency
from graphward.data.nodes.graph import NodeGraph


class EditableAdjacency:
    """A copy of a graph's CSR arrays. A row that outgrows its capacity moves to the end."""

    def __init__(self, graph: NodeGraph) -> None:
        self._starts, self.degrees = graph.indptr.copy(), graph.degrees
        self._indices, self._end = graph.indices.copy(), len(graph.indices)
        self._capacities = self.degrees.copy()

    @property
    def arrays(self) -> Adjacency:
        return self._starts, self.degrees, self._indices

    def get_neighbors(self, node: int) -> np.ndarray:
        """Return a sorted view, which the next flip invalidates."""
        return self._indices[self._starts[node] : self._starts[node] + self.degrees[node]]

    def flip_edge(self, node: int, other: int) -> bool:
        """Insert or delete an edge, and return whether it was inserted."""
        return self._flip_entry(node, other) & self._flip_entry(other, node)

    def _flip_entry(self, node: int, other: int) -> bool:
        row = self.get_neighbors(node)
        index = row.searchsorted(other)
        added = bool(index == len(row) or row[index] != other)
        row = np.concat([row[:index], [other], row[index:]]) if added else np.delete(row, index)
        if len(row) > self._capacities[node]:
            self._starts[node], self._capacities[node] = self._end, 2 * len(row)
            self._end += 2 * len(row)
            if self._end > len(self._indices):
                spare = np.empty(self._end * 9 // 8 - len(self._indices), self._indices.dtype)
                self._indices = np.concat([self._indices, spare])
        self.degrees[node] = len(row)
        self.get_neighbors(node)[:] = row
        return added
