"""A classifier that splits each graph into parts, classifies each part and takes a majority vote.

Node i of a graph belongs to part i mod N, and an edge to the part of its lower endpoint. A part
has every node, but only the edges and node features that belong to it, and an edge keeps its
features. No edit moves anything to another part, so an edit among k nodes changes at most k votes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from graphward.data.features import FeatureSchema
from graphward.data.graphs import Graphs
from graphward.models.base import Model
from graphward.models.graph.batch import GraphBatch
from graphward.models.ops.csr import CsrIndex
from graphward.models.spec import ModelSpec

MASKED = -1
_MIN_VOTE_FRACTION = 1e-9  # keeps the logarithm of a class without votes finite


def split_graphs(graphs: Graphs, part_ids: ndarray, part_count: int) -> tuple[Graphs, ndarray]:
    """Return the parts `part_ids[g]` of each graph g, consecutively and without node features.

    Also return, for each of their nodes, the node of `graphs` whose features it has, or `MASKED`.
    """
    graph_indices = np.repeat(np.arange(len(graphs)), part_ids.shape[1])
    copies = replace(graphs, node_labels=None, node_attributes=None, smiles=None).take(
        graph_indices
    )
    local_ids = np.arange(copies.node_count) - np.repeat(copies.offsets[:-1], copies.sizes)
    member_mask = local_ids % part_count == np.repeat(part_ids.ravel(), copies.sizes)
    lower, upper = copies.edges()
    edge_mask = member_mask[lower]
    source_nodes = np.where(member_mask, graphs.get_node_indices(graph_indices), MASKED)
    return copies.with_edges(lower[edge_mask], upper[edge_mask]), source_nodes


def copy_features(
    parts: Graphs, source_nodes: ndarray, graphs: Graphs, schema: FeatureSchema
) -> Graphs:
    """Give a masked node the value that `schema` encodes as zeros. Degrees are the part's."""
    schema.encode(graphs)  # raises if `graphs` has another kind of node features
    if schema.kind == "labels" and graphs.node_labels is not None:
        labels = np.append(graphs.node_labels, schema.values[-1] + 1)
        return replace(parts, node_labels=labels[source_nodes])
    if schema.kind == "attributes" and graphs.node_attributes is not None:
        attributes = np.vstack([graphs.node_attributes, np.array(schema.mean, np.float32)])
        return replace(parts, node_attributes=attributes[source_nodes])
    if schema.kind == "ogb" and graphs.node_attributes is not None:
        attributes = np.vstack([graphs.node_attributes, np.full(graphs.attribute_count, MASKED)])
        return replace(parts, node_attributes=attributes[source_nodes])
    return parts


def sample_parts(graphs: Graphs, spec: ModelSpec, rng: np.random.Generator) -> Graphs:
    """Return one random part of each graph, on which the voter trains."""
    part_count = spec.parts or 1
    part_ids = rng.integers(part_count, size=(len(graphs), 1))
    return copy_features(*split_graphs(graphs, part_ids, part_count), graphs, spec.features)


class VotingBatch(NamedTuple):
    parts: Any
    labels: Tensor
    is_training: bool


class VotingClassifier(Model):
    """Its logits are the logarithms of the vote counts. A tie goes to the lower class index."""

    spec: ModelSpec

    def __init__(self, spec: ModelSpec, voter: Model) -> None:
        super().__init__()
        self.spec, self.voter, self.parts = spec, voter, spec.parts or 1

    @contextmanager
    def use_rng(self, rng: np.random.Generator) -> Iterator[None]:
        """In this context, a batch is for training: one random part per graph, and no vote."""
        with super().use_rng(rng), self.voter.use_rng(rng):
            yield

    def collate(self, graphs: Graphs) -> VotingBatch:
        labels = torch.as_tensor(graphs.labels, device=self.device)
        if self._rng is not None:
            parts = sample_parts(graphs, self.spec, self._rng)
            return VotingBatch(self.voter.collate(parts), labels, is_training=True)
        part_ids = np.tile(np.arange(self.parts), (len(graphs), 1))
        parts, source_nodes = split_graphs(graphs, part_ids, self.parts)
        if self.spec.layer != "custom":
            batch: Any = self._collate_deduplicated(parts, source_nodes, graphs)
        else:
            parts = copy_features(parts, source_nodes, graphs, self.spec.features)
            batch = self.voter.collate(parts)
        return VotingBatch(batch, labels, is_training=False)

    def forward(self, batch: VotingBatch) -> Tensor:
        logits: Tensor = self.voter(batch.parts)
        if batch.is_training:
            return logits
        # A part that overflows abstains; otherwise one extreme attribute would void the whole vote.
        is_finite = logits.isfinite().all(dim=1, keepdim=True).float()
        one_hot = torch.zeros_like(logits).scatter(1, logits.argmax(1, keepdim=True), is_finite)
        votes = one_hot.view(len(batch.labels), self.parts, -1).sum(dim=1)
        return (votes + _MIN_VOTE_FRACTION * votes.sum(dim=1, keepdim=True)).log()

    def count_votes(self, graphs: Graphs) -> ndarray:
        return np.exp(self.logits(graphs)).round().astype(np.int64)

    def _collate_deduplicated(
        self, parts: Graphs, source_nodes: ndarray, graphs: Graphs
    ) -> GraphBatch:
        """Represent all masked isolated nodes, which are most nodes of a part, by one row."""
        keep_mask = (source_nodes != MASKED) | (parts.degrees > 0)
        representative = keep_mask.argmin()
        keep_mask[representative] = True
        new_ids, device = keep_mask.cumsum(dtype=np.int32) - 1, self.device
        reduced = Graphs(
            offsets=np.array([0, new_ids[-1] + 1]),
            indptr=parts.indptr[np.append(keep_mask, True)],
            indices=new_ids[parts.indices],
            labels=parts.labels[:1],
            edge_features=parts.edge_features,
        )
        reduced = copy_features(reduced, source_nodes[keep_mask], graphs, self.spec.features)
        batch = GraphBatch.from_graphs(reduced, self.spec, device)
        rows = batch.readout_index.indices[np.where(keep_mask, new_ids, new_ids[representative])]
        sizes = torch.as_tensor(parts.sizes, device=device)
        return replace(batch, readout_index=CsrIndex(parts.offsets, rows, device), sizes=sizes)
