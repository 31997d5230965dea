"""Collated graphs, in which nodes with equal states share a row.

Two nodes with equal k-hop computation trees have equal states after k layers. In a batch of
molecules this holds for most nodes in the first layers, so each layer computes one row per
distinct tree. BatchNorm weights each row by its node count, so the results do not change.
For a layer that reads edge features, the trees include those features.

A batch may hold the graphs of several replicas, consecutively. Their rows never merge, and every
set of rows has `segments`: the offset of each replica's rows, followed by the row count.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from graphward.data.features import FeatureSchema, encode_multi_hot
from graphward.data.graphs import Graphs, compute_offsets
from graphward.models.ops.csr import CsrIndex, MessageIndex
from graphward.models.ops.edge_weighted import WeightedIndex
from graphward.models.ops.kernels.refine import refine
from graphward.models.ops.kernels.segments import merge_segment_nodes
from graphward.models.shapes import EDGE_FEATURE_LAYERS
from graphward.models.spec import ModelSpec

_MAX_MERGED_FRACTION = 0.75  # with more rows per node than this, merging costs more than it saves
_SELF_LOOP_SUM_LAYERS = {"gin"}
"""The symmetric backward pass of their sum adds in another order than a merged block's. A replica's
result would then depend on whether another replica's nodes merge."""


class EdgeRows(NamedTuple):
    features: Tensor
    """Encoded edge features. Categorical ones have one row for each distinct combination."""
    ids: np.ndarray
    """The row of `features` for each entry of a neighbor index."""
    segments: np.ndarray | None = None  # Of `features`.


@dataclass(frozen=True, eq=False)
class GraphBlock:
    """The bipartite graph from the input rows of one layer to its output rows."""

    neighbors: CsrIndex
    self_index: CsrIndex | None
    """The input row of each output's node; None if inputs and outputs have one row per node."""
    counts: Tensor  # The number of nodes that each output row represents.
    uses_batch_statistics: Any
    """False for one node, which has no variance. A batch of replicas has a flag for each."""
    edges: EdgeRows | None = None

    @cached_property
    def message_index(self) -> MessageIndex:
        assert self.edges is not None
        if self.self_index is None:
            self_rows = np.arange(len(self.neighbors), dtype=np.int32)
        else:
            self_rows = self.self_index.indices
        return MessageIndex(self.neighbors, self.edges.ids, self_rows)

    @cached_property
    def with_self_loops(self) -> CsrIndex:
        """For each output, the input row of the same node, followed by those of its neighbors."""
        index, positions = self.neighbors, np.arange(len(self.neighbors) + 1)
        self_rows = positions[:-1] if self.self_index is None else self.self_index.indices
        indices = np.insert(index.indices, index.indptr[:-1], self_rows)
        indptr = index.indptr + positions
        return CsrIndex(indptr, indices, index.device, index.symmetric, index.segments)


@dataclass(frozen=True, eq=False)
class WeightedBlock(GraphBlock):
    neighbors: WeightedIndex

    @cached_property
    def with_self_loops(self) -> CsrIndex:
        index, weights = super().with_self_loops, self.neighbors.weights
        order = np.insert(np.arange(len(weights)), self.neighbors.indptr[:-1], len(weights))
        weights = torch.cat([weights, weights.new_ones(1)])[order]
        return WeightedIndex(index.indptr, index.indices, index.device, weights=weights)


@dataclass(frozen=True, eq=False)
class GraphBatch:
    features: Tensor | CsrIndex  # Attribute or multi-hot rows, or each row's one-hot column.
    blocks: list[GraphBlock]
    readout_index: CsrIndex  # For each graph, the last layer's row of each of its nodes.
    sizes: Tensor
    labels: Tensor
    feature_segments: np.ndarray | None = None

    @classmethod
    def from_graphs(
        cls,
        graphs: Graphs,
        spec: ModelSpec,
        device: torch.device | str = "cpu",
        graph_segments: np.ndarray | None = None,
        training_mask: np.ndarray | bool = True,
    ) -> Self:
        """`training_mask` is False for each replica whose BatchNorm statistics are frozen."""
        device, node_count = torch.device(device), graphs.node_count
        segments = np.array([0, len(graphs)]) if graph_segments is None else graph_segments
        node_segments = graphs.offsets[segments]
        uses_statistics = training_mask & (np.diff(node_segments) > 1)
        if graph_segments is None:
            uses_statistics = bool(uses_statistics[0])
        features, node_rows, feature_segments = _encode_nodes(
            graphs, spec.features, node_segments, device
        )
        edges = _encode_edges(graphs, spec, node_segments, device)
        blocks: list[GraphBlock] = []
        segments = feature_segments
        while node_rows is not None and len(blocks) < spec.depth:
            block, node_rows, segments = _build_merged_block(
                graphs, node_rows, segments, node_segments, edges, uses_statistics, device
            )
            blocks.append(block)
        if node_rows is None:
            is_symmetric = graph_segments is None or spec.layer not in _SELF_LOOP_SUM_LAYERS
            neighbors = CsrIndex(graphs.indptr, graphs.indices, device, is_symmetric, node_segments)
            counts = torch.ones(node_count, device=device)
            block = GraphBlock(neighbors, None, counts, uses_statistics, edges)
            blocks += [block] * (spec.depth - len(blocks))
            node_rows = np.arange(node_count, dtype=np.int32)
        readout_index = CsrIndex(graphs.offsets, node_rows, device, segments=graph_segments)
        sizes, labels = (torch.as_tensor(x, device=device) for x in (graphs.sizes, graphs.labels))
        return cls(features, blocks, readout_index, sizes, labels, feature_segments)


def _encode_nodes(
    graphs: Graphs, schema: FeatureSchema, node_segments: np.ndarray, device: torch.device
) -> tuple[Tensor | CsrIndex, np.ndarray | None, np.ndarray]:
    """Return the first layer's input rows, each node's row if rows merge, and the segments."""
    if schema.kind == "ogb":
        columns = schema.encode_columns(graphs)
        return _deduplicate_multi_hot(columns, schema.width, node_segments, device)
    if (encoded := schema.encode(graphs)).ndim > 1:
        return torch.as_tensor(encoded, device=device), None, node_segments
    # The replicas' embedding tables are concatenated, each with a row for unknown labels.
    table_offsets = np.arange(len(node_segments)) * (schema.width + 1)
    encoded = encoded + np.repeat(table_offsets[:-1], np.diff(node_segments))
    used_mask = np.bincount(encoded) > 0
    table_rows = np.flatnonzero(used_mask).astype(np.int32)
    segments = table_rows.searchsorted(table_offsets)
    features = CsrIndex.from_indices(table_rows, device, segments)
    return features, (used_mask.cumsum(dtype=np.int32) - 1)[encoded], segments


def _encode_edges(
    graphs: Graphs, spec: ModelSpec, node_segments: np.ndarray, device: torch.device
) -> EdgeRows | None:
    """Return None if the layers of `spec` read no edge features."""
    if spec.layer not in EDGE_FEATURE_LAYERS:
        return None
    schema, entry_segments = spec.edge_features, graphs.indptr[node_segments]
    if schema is None or not len(graphs.indices):
        segments = np.arange(len(node_segments))
        features = torch.zeros(len(segments) - 1, spec.edge_input_dim, device=device)
        ids = np.repeat(segments[:-1].astype(np.int32), np.diff(entry_segments))
        return EdgeRows(features, ids, segments)
    if schema.is_categorical:
        columns = schema.encode_columns(graphs)
        return EdgeRows(*_deduplicate_multi_hot(columns, schema.width, entry_segments, device))
    features = torch.as_tensor(schema.encode(graphs), device=device)
    return EdgeRows(features, np.arange(len(graphs.indices), dtype=np.int32), entry_segments)


def _deduplicate_multi_hot(
    columns: np.ndarray, width: int, segments: np.ndarray, device: torch.device
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """Return each segment's distinct multi-hot rows, the one of each input row, and the segments.

    A row of `columns` lists the columns that are 1; the value `width` stands for none.
    """
    (row_count, step), entries = columns.shape, columns.astype(np.int32, copy=False).ravel()
    colors = np.repeat(np.arange(len(segments) - 1, dtype=np.int32) + width, np.diff(segments))
    ids, first_rows = refine(np.arange(row_count + 1) * step, entries, colors, row_count)
    rows = torch.as_tensor(encode_multi_hot(columns[first_rows], width), device=device)
    return rows, ids, first_rows.searchsorted(segments)


def _build_merged_block(
    graphs: Graphs,
    input_rows: np.ndarray,
    input_segments: np.ndarray,
    node_segments: np.ndarray,
    edges: EdgeRows | None,
    uses_batch_statistics: Any,
    device: torch.device,
) -> tuple[GraphBlock, np.ndarray | None, np.ndarray]:
    """Return a block, each node's output row if rows merge, and the output rows' segments."""
    edge_arrays = (edges.ids, edges.segments) if edges else (None, node_segments)
    indptr, indices, edge_ids, self_rows, counts, output_rows, segments = merge_segment_nodes(
        *(graphs.indptr, graphs.indices, *edge_arrays),
        *(input_rows, input_segments, node_segments, _MAX_MERGED_FRACTION),
    )
    block = GraphBlock(
        CsrIndex(indptr, indices, device, segments=segments),
        CsrIndex.from_indices(self_rows, device, segments),
        torch.as_tensor(counts, device=device),
        uses_batch_statistics,
        edges and edges._replace(ids=edge_ids),
    )
    return block, output_rows if len(counts) < len(output_rows) else None, segments


def _look_up_edges(
    graphs: Graphs, spec: ModelSpec, sources: np.ndarray, targets: np.ndarray, device: torch.device
) -> EdgeRows | None:
    """Return the features of each edge in `graphs`, or the default for one that it lacks."""
    if spec.layer not in EDGE_FEATURE_LAYERS:
        return None
    rewired = graphs.with_edges(sources, targets)
    edges = _encode_edges(rewired, spec, np.array([0, graphs.node_count]), device)
    assert edges is not None
    keys = np.repeat(np.arange(graphs.node_count), rewired.degrees) << 32 | rewired.indices
    # A self-loop has no entry, and takes the features of an adjacent one.
    entries = np.searchsorted(keys, targets.astype(np.int64) << 32 | sources)
    return EdgeRows(edges.features, np.append(edges.ids, np.int32(0))[entries])


def build_weighted_batch(
    graphs: Graphs, spec: ModelSpec, edge_index: np.ndarray, edge_weights: Tensor, features: Tensor
) -> GraphBatch:
    node_count, weights, device = graphs.node_count, edge_weights.repeat(2), edge_weights.device
    to_tensor = partial(torch.as_tensor, device=device)
    sources, targets = edge_index.ravel(), edge_index[::-1].ravel()
    order = np.argsort(targets, kind="stable")
    indptr = compute_offsets(np.bincount(targets, minlength=node_count))
    neighbors = WeightedIndex(
        indptr, sources[order].astype(np.int32), device, weights=weights[order]
    )
    if spec.features.kind == "degrees":  # interpolate between the one-hot rows of two degrees
        degrees = weights.new_zeros(node_count).index_add(0, to_tensor(targets), weights)
        degrees = degrees.clamp(max=spec.features.width - 1)[:, None]
        columns, floor = torch.arange(spec.features.width, device=device), degrees.detach().floor()
        features = (columns == floor).float().lerp((columns == floor + 1).float(), degrees - floor)
    edges = _look_up_edges(graphs, spec, sources[order], targets[order], device)
    blocks: list[GraphBlock] = [
        WeightedBlock(neighbors, None, weights.new_ones(node_count), node_count > 1, edges)
    ]
    readout_index = CsrIndex(graphs.offsets, np.arange(node_count, dtype=np.int32), device)
    sizes, labels = to_tensor(graphs.sizes), to_tensor(graphs.labels)
    return GraphBatch(features, blocks * spec.depth, readout_index, sizes, labels)
