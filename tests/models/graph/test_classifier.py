"""The graph classifiers against PyG and DGL, and their fast paths against the reference ops."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from graphward.models.base import SupportsEdgeWeights
from graphward.models.flat import FlatModel
from graphward.models.graph.batch import GraphBatch
from graphward.models.graph.classifier import GraphClassifier
from graphward.models.ops import numba_autograd
from graphward.models.ops import reference as reference_ops
from graphward.models.ops.kernels import product
from graphward.models.shapes import DEFAULT_WIDTH
from graphward.tasks.objectives import NO_ANSWER
from tests.models.support import (
    GRAPH_LAYERS,
    GRAPHS,
    collate_reference_batch,
    compute_outputs_and_gradients,
    import_reference,
)
from tests.support import make_random_graphs, make_spec

# For each library and layer: our parameter's name in the library's convolution. A library stores
# a Linear as (outputs, inputs), except for DGL's GraphConv.
PARAMETER_NAMES = {
    "pyg": {
        "gcn": {"weight": "lin.weight"},
        "gat": {"weight": "lin.weight", "attention": ("att_src", "att_dst")},
        "sage": {
            "pool_weight": "lin.weight",
            "pool_bias": "lin.bias",
            "own_weight": "lin_r.weight",
            "own_bias": "lin_l.bias",
            "neighbour_weight": "lin_l.weight",
        },
        "gin": {
            "inner_weight": "nn.0.weight",
            "inner_norm.weight": "nn.1.weight",
            "inner_norm.bias": "nn.1.bias",
            "outer_weight": "nn.3.weight",
        },
    },
    "dgl": {
        "gcn": {"weight": "weight"},
        "gat": {"weight": "fc.weight", "attention": ("attn_l", "attn_r")},
        "sage": {
            "pool_weight": "fc_pool.weight",
            "pool_bias": "fc_pool.bias",
            "own_weight": "fc_self.weight",
            "own_bias": "fc_self.bias",
            "neighbour_weight": "fc_neigh.weight",
        },
        "gin": {
            "inner_weight": "apply_func.0.weight",
            "inner_norm.weight": "apply_func.1.weight",
            "inner_norm.bias": "apply_func.1.bias",
            "outer_weight": "apply_func.3.weight",
        },
    },
}


def pair_parameters(model, reference, library):
    """Return (parameter, reference parameter, conversion to the reference's layout) triples."""
    pairs = []
    modules = [(model.embedding, reference.embedding)]
    modules += zip(model.head, reference.head[::2], strict=True)
    modules += zip((layer.norm for layer in model.layers), reference.norms, strict=True)
    for module, other in modules:
        pairs += [(module.weight, other.weight, torch.t), (module.bias, other.bias, torch.t)]
    for layer, convolution in zip(model.layers, reference.convolutions, strict=True):
        for name, other_name in PARAMETER_NAMES[library][model.spec.layer].items():
            parameter = layer.get_parameter(name)
            if name == "attention":
                source, target = map(convolution.get_parameter, other_name)
                pairs += [
                    (parameter, source, lambda t: t[:1]),
                    (parameter, target, lambda t: t[1:]),
                ]
            else:
                convert = torch.clone if other_name == "weight" else torch.t
                pairs.append((parameter, convolution.get_parameter(other_name), convert))
    assert len(pairs) == len(list(reference.parameters()))
    return pairs


@pytest.mark.parametrize("library", ["pyg", "dgl"])
@pytest.mark.parametrize("ops", [numba_autograd, reference_ops], ids=["numba", "reference"])
@pytest.mark.parametrize("layer", PARAMETER_NAMES["pyg"])  # test_edge_features.py covers gine
@pytest.mark.parametrize(
    ("features", "readout"), [("labels", "mean"), ("attributes", "max"), ("degrees", "sum")]
)
def test_outputs_and_gradients_match_library(library, ops, layer, features, readout):
    models = import_reference(library)
    spec = make_spec(GRAPHS.take(np.arange(2)), layer, features, readout)  # some labels unseen
    model, reference = GraphClassifier(spec), models.Classifier(spec)
    pairs, generator = pair_parameters(model, reference, library), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
        for parameter, other, convert in pairs:
            other.copy_(convert(parameter))
    batch, reference_batch = model.collate(GRAPHS), collate_reference_batch(models, GRAPHS, spec)
    for training in (True, False):  # the second pass also checks the first's running statistics
        outputs = model.train(training)(batch, ops), reference.train(training)(reference_batch)
        torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
        for logits in outputs:
            cross_entropy(logits, batch.labels).backward()
        for parameter, other, convert in pairs:
            torch.testing.assert_close(convert(parameter.grad), other.grad, atol=2e-5, rtol=1e-3)


def test_cpu_model_uses_compiled_kernels():
    model = GraphClassifier(make_spec(GRAPHS))
    for training in (True, False):
        with patch.object(product, "multiply", wraps=product.multiply) as multiply:
            model.train(training)(model.collate(GRAPHS))
        assert multiply.call_count >= model.spec.depth
    assert product.multiply.nopython_signatures


@pytest.mark.parametrize("layer", ["gcn", "gat", "sage", "gin"])
def test_default_parameter_count(layer):
    spec = make_spec(GRAPHS, layer, width=DEFAULT_WIDTH[layer], heads=8, depth=4)
    assert 95_000 < len(FlatModel(spec).vectors["parameters"]) < 110_000


@pytest.mark.parametrize("layer", GRAPH_LAYERS)
def test_reference_ops_stay_on_device(layer):
    spec = make_spec(GRAPHS, layer, readout="max")
    model, batch = FlatModel(spec, "meta"), GraphBatch.from_graphs(GRAPHS, spec, "meta")
    loss = cross_entropy(model.module(batch), batch.labels)
    assert all(gradient.is_meta for gradient in torch.autograd.grad(loss, model.parameters))


@pytest.mark.parametrize("layer", GRAPH_LAYERS)
@pytest.mark.parametrize(("features", "readout"), [("labels", "mean"), ("attributes", "max")])
def test_tape_matches_autograd(layer, features, readout):
    model = GraphClassifier(make_spec(GRAPHS, layer, features, readout, depth=3))
    batch = model.collate(GRAPHS)
    results = [compute_outputs_and_gradients(model, batch, ops) for ops in (None, numba_autograd)]
    # The embedding of attributes is used several times, and its gradients add up in another order.
    torch.testing.assert_close(*results, **{"atol": 0, "rtol": 0} if features == "labels" else {})


def test_unit_edge_weights_match_unweighted_logits():
    model = GraphClassifier(make_spec(GRAPHS, features="attributes")).eval()
    assert isinstance(model, SupportsEdgeWeights)
    batch, edge_index = model.collate(GRAPHS), np.array(GRAPHS.edges(), np.int64)
    weights = torch.ones(edge_index.shape[1])
    actual = model.forward_weighted(GRAPHS, edge_index, weights, batch.features)
    torch.testing.assert_close(actual, model(batch))


def test_logits_are_independent_of_batching():
    graphs = make_random_graphs(1, count=1500)
    assert len(list(graphs.iter_batches())) > 2
    model = GraphClassifier(make_spec(graphs, readout="sum"))
    expected = model.compute_batch_logits(model.collate(graphs))
    assert len(np.unique(expected.round(4), axis=0)) > 1000  # so that a reordering is detected
    np.testing.assert_allclose(model.logits(graphs), expected, atol=1e-5, rtol=1e-5)
    np.testing.assert_array_equal(model.predict(graphs), expected.argmax(axis=1))


def test_nan_logits_predict_no_answer():
    model = GraphClassifier(make_spec(GRAPHS, readout="sum"))
    model.embedding.bias.data[0] = torch.nan
    assert set(model.predict(GRAPHS)) == {NO_ANSWER}
