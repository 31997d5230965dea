"""PyG node classifiers whose layers have a substitute, or lack one."""

from torch import nn
from torch_geometric.nn import GATConv, GINConv, GraphConv, SAGEConv


class Mixed(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first, self.second = GATConv(in_channels, 8, heads=2), GINConv(nn.Linear(16, 16))
        self.third = SAGEConv(16, out_channels)

    def forward(self, x, edge_index):
        return self.third(self.second(self.first(x, edge_index).tanh(), edge_index), edge_index)


class Summing(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.layer = GraphConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


class Averaging(Summing):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.layer = GraphConv(in_channels, out_channels, aggr="mean")


class Indexing(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.linear(x.index_add(0, edge_index[1], x[edge_index[0]]))
