"""PyG node classifiers as users write them."""

import torch
from torch import nn
from torch.nn import functional
from torch_geometric.nn import APPNP, GCNConv, LayerNorm, SAGEConv


class Gcn(nn.Module):
    def __init__(self, in_channels, hidden_channels, out_channels):
        super().__init__()
        self.first = GCNConv(in_channels, hidden_channels, cached=True)
        self.second = GCNConv(hidden_channels, out_channels, cached=True)

    def forward(self, x, edge_index):
        x = functional.dropout(self.first(x, edge_index).relu(), 0.5, self.training)
        return self.second(x, edge_index)


class Probabilities(Gcn):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).softmax(dim=1)


class Mutating(Gcn):
    def forward(self, x, edge_index):
        return super().forward(x.mul_(2), edge_index), x


class AlwaysDropping(Gcn):
    def forward(self, x, edge_index):
        return super().forward(functional.dropout(x), edge_index)


class Pooling(Gcn):
    def forward(self, x, edge_index, batch):
        return super().forward(x, edge_index).mean(dim=0, keepdim=True)


class StoredEdges(Gcn):
    def forward(self, x, edge_index):
        return super().forward(x, vars(self).setdefault("edges", edge_index))


class Sage(nn.Module):
    """No constructor arguments: lazy inputs, BatchNorm and log-probabilities of three classes."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = SAGEConv(-1, 8), nn.BatchNorm1d(8), SAGEConv(8, 3)

    def forward(self, data):
        data.x = self.norm(self.first(data.x, data.edge_index)).relu()
        return self.second(data.x, data.edge_index).log_softmax(dim=1)


class Gated(nn.Module):
    """At initialization, its outputs do not depend on any neighbor."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear, self.propagate = nn.Linear(in_channels, out_channels), APPNP(5, 0.1)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x, edge_index):
        return (x := self.linear(x)) + self.gate * self.propagate(x, edge_index)


class GraphNormalized(nn.Module):
    """PyG's LayerNorm normalizes over all nodes."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.convolution, self.norm = GCNConv(in_channels, out_channels), LayerNorm(out_channels)

    def forward(self, x, edge_index):
        return self.norm(self.convolution(x, edge_index))
