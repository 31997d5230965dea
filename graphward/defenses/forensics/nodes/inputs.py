"""Nodes of one graph as independent inputs: a trigger on one is invisible to the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse

from graphward.attacks.backdoor.triggers import Trigger
from graphward.core.devices import CPU
from graphward.data.graphs import compute_offsets, concatenate_ranges
from graphward.data.nodes.examples import Nodes, add_edges
from graphward.data.nodes.graph import NodeGraph
from graphward.models.node.subgraph import MessagePassingBlock
from graphward.models.ops.csr import CsrIndex


class Attachment(NamedTuple):
    """New nodes to attach to a victim. The field names are keys of a trigger file."""

    adjacency: np.ndarray
    anchors: np.ndarray  # The mask of the nodes that have an edge to the victim.
    features: np.ndarray  # Unscaled, as in a data file.

    @classmethod
    def from_triggers(cls, triggers: Sequence[Trigger]) -> Self:
        """Combine an attack's local triggers, each of which is attached by its first node."""
        offsets = compute_offsets(np.array([trigger.size for trigger in triggers]))
        edges = np.vstack([t.edges + offset for t, offset in zip(triggers, offsets, strict=False)])
        adjacency = np.zeros((offsets[-1],) * 2, bool)
        adjacency[*edges.T] = True
        features = np.vstack([np.asarray(t.node_attributes, np.float32) for t in triggers])
        return cls(adjacency | adjacency.T, np.isin(range(offsets[-1]), offsets), features)

    def take(self, indices: np.ndarray) -> Attachment:
        adjacency = self.adjacency[indices][:, indices]
        return Attachment(adjacency, self.anchors[indices], self.features[indices])

    def truncate(self, strength: float) -> Attachment:
        return self.take(np.arange(int(np.ceil(strength * len(self.anchors) - 1e-6))))


@dataclass(frozen=True, kw_only=True, eq=False)
class NodeInputs(Nodes):
    """Attachments are stored beside the graph, so that injection does not copy a large graph."""

    attachments: tuple[Attachment, ...] = ()
    attachment_indices: np.ndarray  # Each input's index into `attachments`, or -1.

    @classmethod
    def from_graph(cls, graph: NodeGraph, rows: np.ndarray | None = None) -> Self:
        nodes = Nodes.from_graph(graph, rows)
        return cls(**vars(nodes), attachment_indices=np.full(len(nodes), -1))

    def take(self, indices: np.ndarray) -> Self:
        return replace(super().take(indices), attachment_indices=self.attachment_indices[indices])

    def with_attachments(self, *attachments: Attachment, indices: np.ndarray | None = None) -> Self:
        """Give input i the attachment `indices[i]`; by default, the first."""
        indices = np.zeros(len(self), int) if indices is None else indices
        return replace(self, attachments=attachments, attachment_indices=indices)

    def build_attached_graph(self) -> tuple[NodeGraph, np.ndarray]:
        """Return the graph with featureless attachments, and their rows in the stacked features."""
        offsets = compute_offsets(np.array([len(entry.anchors) for entry in self.attachments]))
        edges, feature_rows, start = [np.zeros((0, 2), np.int64)], [offsets[:0]], len(self.graph)
        for row, index in zip(self.rows, self.attachment_indices, strict=True):
            if index >= 0:
                adjacency, anchors, _ = self.attachments[index]
                edges.append(start + np.argwhere(np.triu(adjacency, 1)))
                edges += [np.array([[row, start + anchor]]) for anchor in np.flatnonzero(anchors)]
                feature_rows.append(np.arange(*offsets[index : index + 2]))
                start += len(anchors)
        shape = start - len(self.graph), self.graph.features.shape[1]
        graph = self.graph.with_nodes(sparse.csr_array(shape, dtype=np.float32))
        return add_edges(graph, np.vstack(edges)), np.concatenate(feature_rows)

    def materialize_attachments(self) -> Self:
        graph = self.graph
        for row, index in zip(self.rows, self.attachment_indices, strict=True):
            if index >= 0:
                adjacency, anchors, features = self.attachments[index]
                anchor_edges = [(row, anchor) for anchor in len(graph) + np.flatnonzero(anchors)]
                edges = np.vstack([len(graph) + np.argwhere(np.triu(adjacency)), *anchor_edges])
                graph = add_edges(graph.with_nodes(sparse.csr_array(features)), edges)
        return replace(self, graph=graph).with_attachments(indices=np.full(len(self), -1))

    def build_blocks(
        self, depth: int, device: torch.device = CPU
    ) -> tuple[list[MessagePassingBlock], np.ndarray]:
        """Return one block per layer, over a private copy of each input's neighborhood.

        Also return the node id of each input row of the first block; attached nodes are numbered
        after the graph's. A copy's key is its input's index times `stride`, plus its node id.
        """
        graph, size = self.graph, len(self.graph)
        stride = size + sum(len(attachment.anchors) for attachment in self.attachments)
        sources, targets = self._list_attached_edges(stride)

        def find_edge_ranges(keys: np.ndarray) -> tuple[np.ndarray, ...]:
            """Return the start and count of each key's edges in `graph`, then in `sources`."""
            starts, stops = (graph.indptr[(keys % stride + i).clip(max=size)] for i in (0, 1))
            first = sources.searchsorted(keys)
            return starts, stops - starts, first, sources.searchsorted(keys, "right") - first

        keys, blocks = np.arange(len(self)) * stride + self.rows, []
        starts, counts, extra_starts, extra_counts = find_edge_ranges(keys)
        for _ in range(depth):
            neighbors = graph.indices[concatenate_ranges(starts, counts)]
            neighbors = neighbors + np.repeat(keys - keys % stride, counts)
            attached = targets[concatenate_ranges(extra_starts, extra_counts)]
            input_keys, rows = np.concatenate([keys, neighbors, attached]), np.arange(len(keys))
            output_rows = np.concatenate([rows, rows.repeat(counts), rows.repeat(extra_counts)])
            _, first, inverse = np.unique(input_keys, return_index=True, return_inverse=True)
            order = first.argsort()
            indices = order.argsort()[inverse][output_rows.argsort(kind="stable")].astype(np.int32)
            adjacency = CsrIndex(compute_offsets(counts + extra_counts + 1), indices, device)
            keys = input_keys[first[order]]
            starts, counts, extra_starts, extra_counts = find_edge_ranges(keys)
            blocks.append(MessagePassingBlock(adjacency, counts + extra_counts + 1))
        return blocks[::-1], keys % stride

    def _list_attached_edges(self, stride: int) -> np.ndarray:
        """Return the keys of the attachments' edges, in both directions and sorted by source."""
        edges, offset = [np.zeros((2, 0), np.int64)], len(self.graph)
        for index, attachment in enumerate(self.attachments):
            inputs = np.flatnonzero(self.attachment_indices == index)[:, None]
            internal = np.argwhere(np.triu(attachment.adjacency, 1)).T[:, None] + offset
            anchors = np.flatnonzero(attachment.anchors) + offset
            external = np.stack(np.broadcast_arrays(self.rows[inputs], anchors))
            edges += [(pairs + inputs * stride).reshape(2, -1) for pairs in (internal, external)]
            offset += len(attachment.anchors)
        symmetric = np.hstack([*edges, *(pairs[::-1] for pairs in edges)])
        return symmetric[:, symmetric[0].argsort()]
