"""Classes as users write them, and data for them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from graphward.data.dataset import Dataset
from graphward.data.ogb_features import featurize_smiles
from graphward.data.schema import GraphSchema
from graphward.models.adapters.construction import load_code
from tests.plugin_support import EXAMPLES

MOLECULE_MODEL = f"{EXAMPLES}/molecule_model.py:Net"
SMILES = ["CCO", "c1ccccc1O", "C[C@H](N)C(=O)[O-]", "C/C=C/C#N", "[Na+].[Cl-]", "O=S(=O)(N)C1CC1"]
_PYG_SOURCE = """import torch
from torch import nn
from torch_geometric import nn as pyg

class Reordered(nn.Module):
    def __init__(self, in_channels, edge_dim, num_tasks, hidden=8, num_layers=1):
        super().__init__()
        self.embed, self.head = nn.Linear(in_channels, hidden), nn.Linear(hidden, num_tasks)
        self.layers = nn.ModuleList(
            pyg.GATConv(hidden, hidden, edge_dim=edge_dim) for _ in range(num_layers)
        )
    def forward(self, batch, edge_index, x, edge_attr=None):
        x = self.embed(x)
        for layer in self.layers:
            x = x + layer(x, edge_index, edge_attr).tanh()
        return self.head(pyg.global_mean_pool(x, batch))

class Gcn(nn.Module):
    def __init__(self, in_channels, out_channels, hidden=8):
        super().__init__()
        self.first, self.last = pyg.GCNConv(in_channels, hidden), pyg.SAGEConv(hidden, out_channels)
    def forward(self, data):
        x = self.last(self.first(data.x, data.edge_index).tanh(), data.edge_index)
        return pyg.global_add_pool(x, data.batch).squeeze(-1)

class Probabilities(Gcn):
    def forward(self, data):
        return super().forward(data).sigmoid().view(-1)

class Attentive(pyg.AttentiveFP):
    def __init__(self):
        super().__init__(9, 8, 1, edge_dim=3, num_layers=2, num_timesteps=2)

class Transformer(Gcn):
    def __init__(self, in_channels, out_channels, hidden=8, heads=2):
        super().__init__(in_channels, out_channels, hidden * heads)
        self.first = pyg.TransformerConv(in_channels, hidden, heads)

class Scatter(nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
    def forward(self, x, edge_index, batch):
        x = x.index_add(0, edge_index[1], x[edge_index[0]])
        return pyg.global_add_pool(super().forward(x), batch)
"""
_DGL_SOURCE = """import dgl
from torch import nn

class Gine(nn.Module):
    def __init__(self):
        super().__init__()
        self.atoms, self.bonds = nn.Embedding(119, 8), nn.Embedding(22, 8)
        self.layer = dgl.nn.GINEConv(nn.Linear(8, 1))
    def forward(self, g, node_feats, edge_feats):
        g.ndata["h"] = self.layer(g, self.atoms(node_feats[:, 0]), self.bonds(edge_feats[:, 0]))
        return dgl.mean_nodes(g, "h")

class Gcn(nn.Module):
    def __init__(self, in_feats, n_classes):
        super().__init__()
        self.layer = dgl.nn.GraphConv(in_feats, n_classes)
    def forward(self, features, graph):
        graph.ndata["h"] = self.layer(graph, features).tanh()
        return dgl.sum_nodes(graph, "h")
"""


def write_class(name, library="pyg"):
    path = Path(f"{library}_classes.py")
    path.write_text(_PYG_SOURCE if library == "pyg" else _DGL_SOURCE)
    return f"{path}:{name}"


def save_module(code, path="weights.pt", **arguments):
    """Return an instance of `code` in evaluation mode, after saving its `state_dict`."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = load_code(code).target(**arguments).eval()
    torch.save(module.state_dict(), path)
    return module


def make_molecules(objective="multiclass", column_count=1):
    """Return the schema and the dataset of `SMILES`."""
    labels, classes = np.arange(len(SMILES)) % 2, ("0", "1")
    if objective != "multiclass":
        labels = np.tile(labels[:, None], column_count).astype(np.float32)
        labels = 40 * labels + 7 if objective == "regression" else labels
        classes = tuple(f"assay {index}" for index in range(column_count))
    graphs = replace(featurize_smiles(SMILES), labels=labels)
    dataset = Dataset(name="molecules", graphs=graphs, classes=classes, objective=objective)
    return GraphSchema.fit(dataset, graphs, "ogb")[0], dataset


def batch_molecules(dtype=torch.int64):
    from torch_geometric.data import Batch
    from torch_geometric.utils import from_smiles

    batch = Batch.from_data_list([from_smiles(text) for text in SMILES])
    batch.x, batch.edge_attr = batch.x.to(dtype), batch.edge_attr.to(dtype)
    return batch
