"""A PyG model: graphward simulate --data NCI1 --model examples/pyg_model.py:Gcn"""

from torch import Tensor, nn
from torch_geometric.nn import GCNConv, global_mean_pool


class Gcn(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, hidden: int = 64) -> None:
        super().__init__()
        self.first, self.second = GCNConv(in_channels, hidden), GCNConv(hidden, hidden)
        self.classify = nn.Sequential(nn.Dropout(0.2), nn.Linear(hidden, out_channels))

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        x = self.second(self.first(x, edge_index).relu(), edge_index).relu()
        return self.classify(global_mean_pool(x, batch))
