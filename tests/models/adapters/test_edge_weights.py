"""Edge weights and soft features in users' modules."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from graphward.defenses.forensics.graphs.soft import encode_dense_features
from graphward.models.adapters.custom import load_code, resolve_custom_spec
from graphward.models.base import has_edge_gradients
from graphward.models.registry import build_model
from graphward.models.spec import ModelSpec
from tests.models.adapters.support import MOLECULE_MODEL, make_molecules, write_class

pytest.importorskip("torch_geometric")


def build_custom_model(name, library="pyg", kind="ogb"):
    pytest.importorskip("dgl" if library == "dgl" else "torch_geometric")
    schema, dataset = make_molecules()
    schema, _ = schema.fit(dataset, dataset.graphs, kind)
    spec = ModelSpec.from_schema(schema, "custom", width=8, depth=1, readout="mean")
    code = load_code(write_class(name, library) if name else MOLECULE_MODEL)
    return deepcopy(build_model(resolve_custom_spec(spec, code))).eval(), dataset.graphs


@pytest.mark.parametrize(
    ("name", "library", "kind"),
    [
        (None, "pyg", "ogb"),
        ("Reordered", "pyg", "ogb"),
        ("Attentive", "pyg", "ogb"),
        ("Gcn", "pyg", "labels"),
        ("Gcn", "pyg", "degrees"),
        ("Gcn", "dgl", "labels"),
    ],
)
def test_binary_weights_equal_edited_graphs(name, library, kind):
    model, graphs = build_custom_model(name, library, kind)
    assert has_edge_gradients(model.requires_grad_(False))
    edges = np.hstack([graphs.edges(), [[0], [2]]])  # the last one is new
    keep_mask = np.arange(edges.shape[1]) != 4
    weights = torch.tensor(keep_mask, dtype=torch.float32, requires_grad=True)
    features = encode_dense_features(graphs, model.spec.features).requires_grad_()
    logits = model.forward_weighted(graphs, edges, weights, features)
    expected = model.logits(graphs.with_edges(*edges[:, keep_mask]))
    np.testing.assert_allclose(logits.detach(), expected, atol=1e-5, rtol=1e-4)
    logits[:, 1].sum().backward()
    assert weights.grad[[4, -1]].all()
    assert kind == "degrees" or features.grad.any()


@pytest.mark.parametrize(("name", "library"), [("Scatter", "pyg"), ("Gine", "dgl")])
def test_unsupported_layers_report_no_edge_gradients(name, library):
    assert not has_edge_gradients(build_custom_model(name, library)[0])
