"""The built-in models in dgl.nn, with the interface of `pyg_models`."""

import torch
from torch import Tensor, nn

from graphward.data.graphs import Graphs
from graphward.io.dgl import import_dgl
from graphward.models.spec import ModelSpec
from tests.models.references.base import (
    ReferenceClassifier,
    build_custom_module,
    build_gin_mlp,
    iter_graph_tensors,
)

dgl = import_dgl("The DGL reference")
batch_graphs = dgl.batch


def convert_graphs(graphs: Graphs, spec: ModelSpec) -> list[tuple[dgl.DGLGraph, int]]:
    samples = []
    for x, edge_index, label in iter_graph_tensors(graphs, spec):
        graph = dgl.graph(tuple(edge_index), num_nodes=len(x))
        graph.ndata["x"] = x
        samples.append((graph, label))
    return samples


def _build_convolution(layer: str, width: int, heads: int) -> nn.Module:
    if layer == "gcn":
        return dgl.nn.GraphConv(width, width, norm="none", bias=False, allow_zero_in_degree=True)
    if layer == "gat":
        return dgl.nn.GATConv(width, width // heads, heads, bias=False, allow_zero_in_degree=True)
    if layer == "sage":
        return dgl.nn.SAGEConv(width, width, "pool", activation=torch.relu)
    return dgl.nn.GINConv(build_gin_mlp(width), "sum")


class Classifier(ReferenceClassifier):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, _build_convolution)

    def forward(self, graph: dgl.DGLGraph) -> Tensor:
        h = self.embed_nodes(graph.ndata["x"], lambda conv, h: conv(graph, h).flatten(1))
        return self.head(dgl.ops.segment_reduce(graph.batch_num_nodes(), h, self.readout))


class CustomClassifier(nn.Module):
    """A module like examples/dgl_model.py's, called directly."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.inner = build_custom_module(spec)

    def forward(self, graph: dgl.DGLGraph) -> Tensor:
        return self.inner(graph, graph.ndata["x"])
