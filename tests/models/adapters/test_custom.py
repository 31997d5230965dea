"""Users' DGL and PyG modules as models."""

import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

from graphward import GraphwardError, Settings, load_dataset, simulate, to_dgl
from graphward.federation.setup import build_federation
from graphward.models.adapters.custom import load_code
from graphward.models.flat import FlatModel
from graphward.models.ops import numba_autograd
from tests.models.adapters.support import MOLECULE_MODEL
from tests.models.support import collate_reference_batch, import_reference
from tests.plugin_support import (
    DGL_MODEL,
    EXAMPLES,
    PYG_MODEL,
    UNSIZED_SETTINGS,
    read_model_bytes,
    write_plugin,
)
from tests.support import (
    format_tu_files,
    make_random_graphs,
    make_spec,
    write_tu,
)


@pytest.mark.parametrize(("library", "model"), [("dgl", DGL_MODEL), ("torch_geometric", PYG_MODEL)])
def test_custom_model_trains_and_reloads_with_its_class(library, model):
    pytest.importorskip(library)
    run = simulate(**UNSIZED_SETTINGS | {"rounds": 12}, model=model, attack="none", defense="flame")
    assert run.rounds["accuracy"][-1] > 0.85
    assert str(EXAMPLES).encode() not in read_model_bytes(run) + run.report.read_bytes()
    graphs = load_dataset("synthetic").graphs
    test = graphs.take(np.array(json.loads((run.path / "split.json").read_text())["test"]))
    assert (run.model(model).predict(test) == test.labels).mean() == run.rounds["accuracy"][-1]
    with pytest.raises(GraphwardError, match=r"Name it with --model FILE\.py:G"):
        run.model()
    with pytest.raises(GraphwardError, match="does not have the weights"):
        run.model(f"{model}(hidden=8)")


@pytest.mark.parametrize(
    ("library", "source"),
    [
        (
            "dgl",
            """import dgl
class Custom(nn.Module):
    def __init__(self, in_dim, hidden_dim, n_classes):
        super().__init__()
        self.conv, self.unused = dgl.nn.GraphConv(in_dim, hidden_dim), nn.Linear(2, 2)
        self.head = nn.Sequential(nn.BatchNorm1d(hidden_dim), nn.Linear(hidden_dim, n_classes))
    def forward(self, g):
        g.ndata["feat"] = self.conv(g, g.ndata.pop("feat"))
        return self.head(dgl.sum_nodes(g, "feat"))""",
        ),
        (
            "torch_geometric",
            """from torch_geometric.nn import SAGEConv, global_add_pool
class Custom(nn.Module):
    def __init__(self, num_classes=7):
        super().__init__()
        self.conv = SAGEConv(-1, num_classes)
    def forward(self, data):
        return global_add_pool(self.conv(data.x, data.edge_index), data.batch, data.num_graphs)""",
        ),
    ],
)
def test_single_argument_forward_with_isolated_nodes(library, source):
    pytest.importorskip(library)
    # 33 training graphs make four batches of 8 and one of 1.
    data = write_tu("toy", format_tu_files(make_random_graphs(0, count=42)))
    overrides = {"data": data, "clients": 1, "attack": "none", "batch_size": 8}
    run = simulate(**UNSIZED_SETTINGS | overrides, model=write_plugin(source))
    assert (run.summary["trained_rounds"], run.summary["dropped_updates"]) == (3, 0)


def test_adapter_matches_dgl_module():
    dgl = pytest.importorskip("dgl")
    setup = build_federation(Settings(**UNSIZED_SETTINGS, model=DGL_MODEL))
    adapter, graphs = FlatModel(setup.training_config.model).module, setup.evaluation_sets.clean
    module = type(adapter.inner)(6, 2)
    module.load_state_dict(adapter.inner.state_dict())
    batch = dgl.batch([graph for graph, _ in to_dgl(replace(setup.dataset, graphs=graphs))])
    results = [adapter(adapter.collate(graphs)), module(batch, batch.ndata["feat"])]
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
    for logits in results:
        logits.square().mean().backward()
    for actual, expected in zip(adapter.parameters(), module.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad, atol=1e-4, rtol=1e-3)


def test_adapter_matches_pyg_module():
    models = import_reference("pyg")
    Path("gin.py").write_text("""from torch import nn
from torch_geometric.nn import GINConv, global_mean_pool
class Gin(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        layers = nn.Linear(in_channels, 16), nn.ReLU(), nn.Linear(16, 16, bias=False)
        self.convolution, self.head = GINConv(nn.Sequential(*layers)), nn.Linear(16, out_channels)
    def forward(self, x, edge_index, batch):
        return self.head(global_mean_pool(self.convolution(x, edge_index), batch))
""")
    graphs = make_random_graphs(0, count=60, smallest=8)
    spec = make_spec(graphs, "custom", "attributes").with_code(load_code("gin.py:Gin"))
    model, reference = FlatModel(spec).module, models.CustomClassifier(spec)
    reference.load_state_dict(model.state_dict())
    with patch.object(numba_autograd, "linear", wraps=numba_autograd.linear) as kernel_linear:
        expected = reference(collate_reference_batch(models, graphs, spec))
        assert kernel_linear.call_count == 0
        actual = model(model.collate(graphs))
        assert kernel_linear.call_count == 2
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    gradients = [
        torch.autograd.grad(logits.square().mean(), list(module.parameters()))
        for logits, module in ((actual, model), (expected, reference))
    ]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Other: ...", "has no class 'Custom'"),
        ("import missing_module", r"plugin\.py, line 3: ModuleNotFoundError"),
        ("class Custom(nn.Linear):\n  def __init__(self, rate): ...", r"Custom\(rate=\.\.\.\)"),
        ("class Custom(nn.Linear): ...", "neither DGL nor PyG"),
    ],
)
def test_invalid_model_class_is_rejected(source, message):
    with pytest.raises(GraphwardError, match=message):
        simulate(**UNSIZED_SETTINGS, model=write_plugin(source))


@pytest.mark.parametrize(
    ("label", "metric"), [("active", "accuracy"), ("active,large", "roc_auc"), ("size", "rmse")]
)
def test_molecule_model_trains_for_each_objective(label, metric):
    pytest.importorskip("torch_geometric")
    rows = [
        f"{'C' * size}{group},{int('=' in group)},{int(size > 8)},{100 + size + 0.01 * index}"
        for size in range(1, 17)
        for index, group in enumerate(["C=O", "CO", "C=N", "CN"])
    ]
    Path("table.csv").write_text("\n".join(["smiles,active,large,size", *rows]))
    settings = {"data": "table.csv", "label": label, "features": "ogb", "attack": "none"}
    run = simulate(**UNSIZED_SETTINGS | settings | {"clients": 2}, model=MOLECULE_MODEL)
    assert np.isfinite(run.summary[metric]) and run.summary["dropped_updates"] == 0
    assert run.summary.get("rmse", 0) < 50  # in the column's units, whose mean is 108
    assert run.model(MOLECULE_MODEL).spec.edge_features.column_count == 3
