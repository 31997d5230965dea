"""A PyG node classifier: graphward train --data Cora --model examples/node_model.py:Gcn"""

from torch import Tensor, nn
from torch_geometric.nn import GCNConv


class Gcn(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, hidden: int = 16) -> None:
        super().__init__()
        self.first, self.second = GCNConv(in_channels, hidden), GCNConv(hidden, out_channels)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.dropout(self.first(x, edge_index).relu())
        return self.second(x, edge_index).log_softmax(dim=1)
