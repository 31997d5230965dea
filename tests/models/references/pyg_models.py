"""The built-in models in torch_geometric.nn: the benchmarks' peer, and the tests' reference."""

from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data

from graphward.data.graphs import Graphs
from graphward.models.spec import ModelSpec
from tests.models.references.base import (
    ReferenceClassifier,
    build_custom_module,
    build_gin_mlp,
    iter_graph_tensors,
)

_POOLS = {"mean": pyg.global_mean_pool, "sum": pyg.global_add_pool, "max": pyg.global_max_pool}
batch_graphs = Batch.from_data_list  # as torch_geometric.loader.DataLoader collates


def convert_graphs(graphs: Graphs, spec: ModelSpec) -> list[tuple[Data, int]]:
    return [(Data(x, edges), label) for x, edges, label in iter_graph_tensors(graphs, spec)]


def _build_convolution(layer: str, width: int, heads: int) -> nn.Module:
    if layer == "gcn":
        return pyg.GCNConv(width, width, normalize=False, bias=False)
    if layer == "gat":
        return pyg.GATConv(width, width // heads, heads, add_self_loops=False, bias=False)
    if layer == "sage":
        return _RectifiedSageConv(width, width, "max", project=True)
    return pyg.GINConv(build_gin_mlp(width))


class _RectifiedSageConv(pyg.SAGEConv):
    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return super().forward(x, edge_index).relu()


class Classifier(ReferenceClassifier):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, _build_convolution)

    def forward(self, batch: Batch) -> Tensor:
        h = self.embed_nodes(batch.x, lambda convolution, h: convolution(h, batch.edge_index))
        return self.head(_POOLS[self.readout](h, batch.batch, batch.num_graphs))


class CustomClassifier(nn.Module):
    """A module like examples/pyg_model.py's, called directly."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.inner = build_custom_module(spec)

    def forward(self, batch: Batch) -> Tensor:
        return self.inner(batch.x, batch.edge_index, batch.batch)
