"""The encoded graphs of all clients and test sets, resident on the device."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from graphward.data.graphs import Graphs
from graphward.models.shapes import EDGE_FEATURE_LAYERS
from graphward.models.spec import ModelSpec
from graphward.training.batched.padded.transfer import stage_array

type Item = tuple[Graphs, ModelSpec]
_NODE_ARRAYS = ("entry_starts", "degrees", "node_features")
FIRST_NODE, NODE_COUNT, ENTRY_COUNT = range(3)
"""The columns of the tables that `GraphStore.locate` returns."""


class GraphStore:
    """Append-only flat arrays for specs of one shape. Position 0 of each is padding.

    Features are float rows, or int32 rows of multi-hot columns in which the width stands for none.
    `Graphs` are cached by identity, and their space is reclaimed after they are garbage collected.

    Attributes:
        arrays: The arrays of `PaddedNeighbors`, "node_features", and maybe "edge_features".
        version: Changes whenever `arrays` are reallocated.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.arrays: dict[str, Tensor] = {}
        self.version, self._device, self._dtype = 0, device, dtype
        # Runs with different splits encode the same graphs with different schemas.
        self._tables: WeakKeyDictionary[Graphs, list[tuple[object, np.ndarray]]]
        self._tables = WeakKeyDictionary()
        self._used, self._capacity = np.ones(2, int), np.zeros(2, int)  # nodes and entries

    def locate(self, items: Sequence[Item]) -> list[np.ndarray]:
        """Upload the items that are not resident, and return for each a table with a row per graph.

        The tables of earlier calls become invalid.
        """
        if missing := [item for item in items if self._find_table(*item) is None]:
            if (self._used + _count_rows(_deduplicate(missing)) > self._capacity).any():
                self._evict_all(_count_rows(_deduplicate(missing)))
                missing = list(items)
            self._append(_deduplicate(missing))
        return [table for item in items if (table := self._find_table(*item)) is not None]

    def _find_table(self, graphs: Graphs, spec: ModelSpec) -> np.ndarray | None:
        schemas = spec.features, spec.edge_features
        return next((table for key, table in self._tables.get(graphs, ()) if key == schemas), None)

    def _evict_all(self, new_row_counts: np.ndarray) -> None:
        """Leave room for twice the graphs in use, which are uploaded again when they are needed."""
        required = 1 + new_row_counts
        for graphs, encodings in list(self._tables.items()):
            required += len(encodings) * np.array([graphs.node_count, len(graphs.indices)])
        self._tables.clear()
        self._used = np.ones(2, int)
        if (1.5 * required > self._capacity).any():
            self.arrays, self._capacity = {}, 2 * required
            self.version += 1

    def _append(self, items: Sequence[Item]) -> None:
        encoded = [_encode_graphs(*item) for item in items]
        first_positions = self._used + np.cumsum([(0, 0), *(_count_rows([i]) for i in items)], 0)
        for arrays, (_, first_entry) in zip(encoded, first_positions, strict=False):
            arrays["entry_starts"] = arrays["entry_starts"] + first_entry
        for name in encoded[0]:
            axis = 0 if name in _NODE_ARRAYS else 1
            array = np.concatenate([arrays[name] for arrays in encoded])
            staging = stage_array(array, self._device, self._dtype)
            if name not in self.arrays:
                shape = int(self._capacity[axis]), *array.shape[1:]
                self.arrays[name] = staging.new_zeros(shape, device=self._device)
            start, stop = first_positions[[0, -1], axis]
            self.arrays[name][start:stop].copy_(staging, non_blocking=True)
        self._used = first_positions[-1]
        for (graphs, spec), (first_node, _) in zip(items, first_positions, strict=False):
            entry_counts = np.diff(graphs.indptr[graphs.offsets])
            table = np.column_stack([graphs.offsets[:-1] + first_node, graphs.sizes, entry_counts])
            schemas = spec.features, spec.edge_features
            self._tables.setdefault(graphs, []).append((schemas, table))


def _deduplicate(items: Sequence[Item]) -> list[Item]:
    return list({(g, spec.features, spec.edge_features): (g, spec) for g, spec in items}.values())


def _count_rows(items: Sequence[Item]) -> np.ndarray:
    return np.sum([(graphs.node_count, len(graphs.indices)) for graphs, _ in items], axis=0)


def _encode_graphs(graphs: Graphs, spec: ModelSpec) -> dict[str, np.ndarray]:
    schema, degrees = spec.features, graphs.degrees
    features = schema.encode_columns(graphs) if schema.kind == "ogb" else schema.encode(graphs)
    targets = np.repeat(np.arange(graphs.node_count), degrees)
    arrays = {
        "entry_starts": graphs.indptr[:-1].astype(np.int64),
        "degrees": degrees.astype(np.int32),
        "node_features": features[:, None] if features.ndim == 1 else features,
        "deltas": (graphs.indices - targets).astype(np.int32),
    }
    if spec.layer in EDGE_FEATURE_LAYERS:
        forward = np.lexsort((graphs.indices, targets))
        arrays["reverse_deltas"] = np.empty(len(targets), np.int32)
        arrays["reverse_deltas"][forward] = np.lexsort((targets, graphs.indices)) - forward
        arrays["edge_features"] = _encode_edges(graphs, spec)
    return arrays


def _encode_edges(graphs: Graphs, spec: ModelSpec) -> np.ndarray:
    if (schema := spec.edge_features) is None:
        return np.zeros((len(graphs.indices), 1), np.float32)
    if not len(graphs.indices):  # graphs without edges need no edge features
        return np.zeros((0, schema.column_count), np.int32 if schema.is_categorical else np.float32)
    return schema.encode_columns(graphs) if schema.is_categorical else schema.encode(graphs)
