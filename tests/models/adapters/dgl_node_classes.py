"""DGL node classifiers as users write them."""

from dgl.nn import GraphConv, SAGEConv
from torch import nn


class Gcn(nn.Module):
    """GraphConv divides by the out-degree of each neighbor."""

    def __init__(self, in_feats, h_feats, num_classes):
        super().__init__()
        self.first, self.second = GraphConv(in_feats, h_feats), GraphConv(h_feats, num_classes)
        self.norm = nn.LayerNorm(h_feats)

    def forward(self, graph, features):
        return self.second(graph, self.norm(self.first(graph, features)).relu())


class MaxPooling(nn.Module):
    """DGL's maximum ignores NaN."""

    def __init__(self, in_feats, num_classes):
        super().__init__()
        self.first, self.second = SAGEConv(in_feats, 8, "pool"), SAGEConv(8, num_classes, "pool")

    def forward(self, g):
        return self.second(g, self.first(g, g.ndata["feat"]).relu())
