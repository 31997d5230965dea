"""A PyG model of molecules, for the features of `torch_geometric.utils.from_smiles`.

It needs no constructor argument, and returns one logit or regression value for each task.

graphward simulate --data bace.csv --features ogb --model examples/molecule_model.py:Net
graphward audit weights.pt --code examples/molecule_model.py:Net --data bace.csv --features ogb
"""

from torch import Tensor, nn
from torch_geometric.data import Batch
from torch_geometric.nn import GINEConv, global_mean_pool
from torch_geometric.utils.smiles import e_map, x_map

WIDTH, DEPTH = 64, 3


class ColumnEmbedding(nn.Module):
    """The sum of one embedding for each column of categories."""

    def __init__(self, categories: dict[str, list]) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(len(v), WIDTH) for v in categories.values())
        for table in self.tables:
            nn.init.xavier_uniform_(table.weight)

    def forward(self, values: Tensor) -> Tensor:
        return sum(table(values[:, column]) for column, table in enumerate(self.tables))


class Net(nn.Module):
    def __init__(self, num_tasks: int = 1) -> None:
        super().__init__()
        self.atoms, self.bonds = ColumnEmbedding(x_map), ColumnEmbedding(e_map)
        self.convolutions = nn.ModuleList(
            GINEConv(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)))
            for _ in range(DEPTH)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(DEPTH))
        self.head = nn.Linear(WIDTH, num_tasks)

    def forward(self, data: Batch) -> Tensor:
        h, bonds = self.atoms(data.x), self.bonds(data.edge_attr)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            h = h + norm(convolution(h, data.edge_index, bonds)).relu()
        return self.head(global_mean_pool(h, data.batch))
