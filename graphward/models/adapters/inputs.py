"""The tensors that a user's graph model receives."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from graphward.core.errors import GraphwardError
from graphward.data.graphs import Graphs
from graphward.data.ogb_features import ATOM_SIZES
from graphward.models.spec import ModelSpec

type NodeFormat = Literal["floats", "integers", "column"]
type EdgeFormat = Literal["floats", "integers", "flat", "one-hot"]


@dataclass(frozen=True)
class InputFormat:
    nodes: NodeFormat
    """Here "floats" is the encoding of the spec, except that ogb features keep their values.
    "integers" are int64 as in the source, and "column" is the node labels shaped (nodes, 1)."""
    edges: EdgeFormat | None
    """Edge features are never rescaled. "flat" is one column of integers, shaped (edges,)."""

    def encode_nodes(self, spec: ModelSpec, graphs: Graphs) -> np.ndarray:
        schema = spec.features
        if self.nodes != "floats" and schema.integers is None:
            schema.encode(graphs)  # raises if there are no node labels
            labels = np.asarray(graphs.node_labels, np.int64)
            return labels[:, None] if self.nodes == "column" else labels
        if self.nodes != "floats":
            return schema.encode_integers(graphs)
        if schema.kind == "ogb":
            return schema.encode_integers(graphs).astype(np.float32)
        if (encoded := schema.encode(graphs)).ndim == 1:
            columns, encoded = encoded, np.zeros((len(encoded), schema.width), np.float32)
            nonzero_rows = np.flatnonzero(columns < schema.width)
            encoded[nonzero_rows, columns[nonzero_rows]] = 1
        appended = _encode_appended_labels(spec, graphs)
        return encoded if appended is None else np.hstack([encoded, appended])

    def encode_edges(self, spec: ModelSpec, graphs: Graphs) -> np.ndarray | None:
        if self.edges is None or spec.edge_features is None:
            return None
        if self.edges == "one-hot":
            return spec.edge_features.encode(graphs)
        values = spec.edge_features.get_values(graphs)
        values = values.astype(np.float32 if self.edges == "floats" else np.int64, copy=False)
        return values[:, 0] if self.edges == "flat" else values

    def convert_soft_features(
        self, spec: ModelSpec, graphs: Graphs, features: Tensor
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Return x for the continuous encoded `features`, and the blocks of `relax_embeddings`."""
        schema, to_tensor = spec.features, partial(torch.as_tensor, device=features.device)
        if self.nodes == "floats" and schema.kind != "ogb":
            if (appended := _encode_appended_labels(spec, graphs)) is not None:
                features = torch.cat([features, to_tensor(appended)], dim=1)
            return features, []
        shape = schema.integers.shape if schema.integers else (1,) * (self.nodes == "column")
        if schema.kind == "attributes" and (bounds := schema.integers):
            values = features.detach() * to_tensor(schema.scale) + to_tensor(schema.mean)
            values = values.round().clamp(*to_tensor([bounds.minimum, bounds.maximum]))
            return values.long().view(-1, *shape), []
        vocabularies = [to_tensor(schema.values)]
        if schema.kind == "ogb":
            vocabularies = [torch.arange(size, device=features.device) for size in ATOM_SIZES]
        blocks = list(
            zip(features.split(list(map(len, vocabularies)), 1), vocabularies, strict=True)
        )
        if self.nodes == "floats":
            return torch.stack([block @ values.float() for block, values in blocks], dim=1), []
        columns = [values[block.argmax(1)] for block, values in blocks]
        offsets = [
            (block - (column[:, None] == values).float(), values)
            for column, (block, values) in zip(columns, blocks, strict=True)
        ]
        return torch.stack(columns, dim=1).view(-1, *shape), offsets


def _encode_appended_labels(spec: ModelSpec, graphs: Graphs) -> np.ndarray | None:
    if not (spec.adapter and (values := spec.adapter.appended_labels)):
        return None
    if graphs.node_labels is None:
        raise GraphwardError("The model takes node attributes and labels; the data has no labels.")
    return (graphs.node_labels[:, None] == np.array(values)).astype(np.float32)


def get_sizes(spec: ModelSpec) -> dict[str, int]:
    """Return the size for each role of a constructor parameter."""
    schema, output_dim = spec.features, spec.objective.output_dim
    feature_count = len(ATOM_SIZES) if schema.kind == "ogb" else schema.width
    feature_count += len(spec.adapter.appended_labels) if spec.adapter else 0
    sizes = {"features": feature_count, "classes": output_dim}
    sizes |= {"width": spec.width, "depth": spec.depth}
    if spec.objective_name != "multiclass":
        sizes["tasks"] = output_dim
    if edges := spec.edge_features:  # one column of categories is one-hot, as in PyG's TUDataset
        sizes["edges"] = edges.width if edges.column_count == 1 else edges.column_count
    return sizes


def iter_formats(spec: ModelSpec, has_embedding: bool) -> Iterator[InputFormat]:
    """Yield the formats that the data allows. Integers come first for a module that embeds."""
    node_formats: list[NodeFormat] = ["floats"]
    if spec.features.integers:
        node_formats.insert(0 if has_embedding else 1, "integers")
    elif spec.features.kind == "labels" and has_embedding:
        node_formats += ["integers", "column"]
    edge_formats: list[EdgeFormat | None] = ["floats" if spec.edge_features else None]
    if (edges := spec.edge_features) and edges.is_categorical:
        is_single = edges.column_count == 1
        integers: list[EdgeFormat | None] = ["flat", "integers"] if is_single else ["integers"]
        floats: list[EdgeFormat | None] = ["one-hot", "floats"] if is_single else ["floats"]
        edge_formats = integers + floats if has_embedding else floats + integers
    return (InputFormat(*pair) for pair in product(node_formats, edge_formats))


def make_sample_graphs(spec: ModelSpec) -> Graphs:
    """Return three paths of four nodes, with valid features for `spec`."""
    schema, nodes = spec.features, np.arange(12).reshape(3, 4)
    attributes = edge_features = None
    if schema.kind in ("attributes", "ogb"):
        row = schema.integers.minimum if schema.integers else np.add(schema.mean, schema.scale)
        attributes = np.tile(
            np.array(row, np.int64 if schema.kind == "ogb" else np.float32), (12, 1)
        )
    if edges := spec.edge_features:
        # Not the first category, which may be a padding index.
        edge_row = [values[:2][-1] for values in edges.values] or np.add(edges.mean, edges.scale)
        edge_features = np.tile(edge_row, (9, 1))
    return Graphs.from_edges(
        sizes=np.full(3, 4),
        sources=nodes[:, :3].ravel(),
        targets=nodes[:, 1:].ravel(),
        labels=np.zeros(3),
        node_labels=np.full(12, (*schema.values, 0)[0]),
        node_attributes=attributes,
        edge_features=edge_features,
    )
