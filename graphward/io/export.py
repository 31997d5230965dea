"""Conversion of a `Dataset` or a `NodeGraph` to DGL and PyG graphs."""

from itertools import pairwise
from typing import Any

import numpy as np

from graphward.data.dataset import Dataset
from graphward.data.nodes.graph import NodeGraph
from graphward.io import dgl, pyg
from graphward.io.arrays import encode_one_hot
from graphward.io.libraries import GraphLibrary


class GraphList(list[Any]):
    """A list of graphs with the metadata for which DGL and PyG have no field."""

    name: str
    classes: tuple[str, ...]
    ids: tuple[str, ...] | None
    objective: str


def to_dgl(data: Dataset | NodeGraph) -> Any:
    """Convert `data` to DGL.

    Args:
        data: A `Dataset`, which gives a list of (graph, label) pairs with any edge
            features in `edata["feat"]`, or one `NodeGraph`.

    Raises:
        GraphwardError: DGL cannot be imported.
    """
    return _export_dataset(data, dgl) if isinstance(data, Dataset) else _export_graph(data, dgl)


def to_pyg(data: Dataset | NodeGraph) -> Any:
    """Convert `data` to PyTorch Geometric.

    Args:
        data: A `Dataset`, which gives a list of `Data` with any edge features in `edge_attr`,
            or a `NodeGraph`, which gives one.

    Raises:
        GraphwardError: PyG is not installed.
    """
    return _export_dataset(data, pyg) if isinstance(data, Dataset) else _export_graph(data, pyg)


def _export_dataset(dataset: Dataset, library: GraphLibrary) -> GraphList:
    import torch

    graphs, items = dataset.graphs, GraphList()
    items.name, items.classes, items.ids = dataset.name, dataset.classes, dataset.ids
    items.objective, features = dataset.objective, graphs.edge_features
    arrays = {library.FEATURE_KEY: graphs.node_attributes, "node_labels": graphs.node_labels}
    if graphs.node_attributes is None and graphs.node_labels is not None:
        arrays[library.FEATURE_KEY] = encode_one_hot(graphs.node_labels)
    edges = np.array([np.repeat(np.arange(graphs.node_count), graphs.degrees), graphs.indices])
    for index, (start, stop) in enumerate(pairwise(graphs.offsets.tolist())):
        entries = slice(graphs.indptr[start], graphs.indptr[stop])
        edge_index = torch.from_numpy(edges[:, entries] - start)
        edge_features = None if features is None else torch.tensor(features[entries])
        smiles = dataset.smiles[index] if dataset.smiles else None
        node_data = {k: torch.tensor(v[start:stop]) for k, v in arrays.items() if v is not None}
        label = torch.tensor(graphs.labels[index : index + 1])
        items.append(
            library.build_graph(edge_index, stop - start, node_data, label, edge_features, smiles)
        )
    return items


def _export_graph(graph: NodeGraph, library: GraphLibrary) -> Any:
    import torch

    arrays = {library.LABEL_KEY: graph.labels}
    if graph.has_features:
        arrays[library.FEATURE_KEY] = graph.features.toarray()
    for name, nodes in zip(("train", "val", "test"), graph.split or (), strict=False):
        arrays[f"{name}_mask"] = np.isin(np.arange(len(graph)), nodes)
    edge_index = torch.tensor(np.array(graph.adjacency().nonzero(), np.int64))
    node_data = {name: torch.tensor(array) for name, array in arrays.items()}
    return library.build_graph(edge_index, len(graph), node_data)
