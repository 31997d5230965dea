"""A DGL model: graphward simulate --data NCI1 --model examples/dgl_model.py:Gin"""

import dgl
import torch
from torch import Tensor, nn


class Gin(nn.Module):
    def __init__(
        self, in_features: int, num_classes: int, hidden: int = 64, layers: int = 4
    ) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            dgl.nn.GINConv(
                nn.Sequential(
                    nn.Linear(hidden if index else in_features, hidden),
                    nn.BatchNorm1d(hidden),
                    nn.ReLU(),
                    nn.Linear(hidden, hidden),
                )
            )
            for index in range(layers)
        )
        self.classify = nn.Linear(hidden, num_classes)

    def forward(self, graph: dgl.DGLGraph, features: Tensor) -> Tensor:
        for convolution in self.convolutions:
            features = torch.relu(convolution(graph, features))
        graph.ndata["h"] = features
        return self.classify(dgl.mean_nodes(graph, "h"))
