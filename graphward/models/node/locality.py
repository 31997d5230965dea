"""Evaluating many victims in few passes, each as if it were the only node with a trigger."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import numpy as np
from scipy.sparse.csgraph import dijkstra

from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.graph import NodeGraph

MAX_COPY_DEPTH = 3  # deeper models need copies of two hops, whose dense features are too large
_MAX_GROUPED_VICTIMS, _MAX_SEPARATE_VICTIMS = 250, 100
type Attach = Callable[[NodeGraph, np.ndarray], NodeGraph]
"""Returns the graph with a trigger at each of some rows. All triggers have the same features."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TriggeredNodes(Nodes):
    """Victims that each have the only trigger in the graph.

    `graph` and `rows` express that for built-in models. Any other model reads the added fields.
    """

    originals: Nodes  # The same examples in the clean graph.
    attach: Attach

    def take(self, indices: np.ndarray) -> Self:
        return replace(super().take(indices), originals=self.originals.take(indices))


@dataclass(frozen=True)
class Locality:
    """How far a change at one node affects a model's outputs."""

    radius: int | None = None
    """In hops. None if any node may affect any other, as under a normalization over all nodes."""
    accepts_copies: bool = False
    """Whether `Nodes.isolate_neighborhoods`, which changes out-degrees, is exact for the model."""

    @property
    def max_victim_count(self) -> int | None:
        """The sample size that keeps the number of passes affordable, if that number grows."""
        if self.accepts_copies:
            return None
        is_local = self.radius is not None and self.radius <= MAX_COPY_DEPTH
        return _MAX_GROUPED_VICTIMS if is_local else _MAX_SEPARATE_VICTIMS

    def isolate(self, nodes: Nodes) -> Iterator[tuple[np.ndarray, Nodes]]:
        """Partition `nodes` into groups in which new neighbors of one example affect no other.

        Yields:
            Each group's indices in `nodes`, and its examples. All groups have the same graph.
        """
        if self.accepts_copies:
            yield np.arange(len(nodes)), nodes.isolate_neighborhoods(self.radius or 0)
            return
        colors = self._color_nodes(nodes)
        for color in range(colors.max(initial=0) + 1):
            indices = np.flatnonzero(colors == color)
            yield indices, nodes.take(indices)

    def _color_nodes(self, nodes: Nodes) -> np.ndarray:
        """Color greedily, so that examples within `radius` hops have different colors."""
        colors = np.arange(len(nodes))
        if self.radius is not None:
            adjacency = nodes.graph.adjacency().astype(np.float64)
            for index, row in enumerate(nodes.rows):
                distances = dijkstra(adjacency, indices=row, limit=self.radius)[nodes.rows[:index]]
                used_colors = set(colors[:index][np.isfinite(distances)].tolist())
                colors[index] = next(color for color in count() if color not in used_colors)
        return colors
