"""Estimated model sizes against real allocations."""

import tracemalloc
from dataclasses import replace
from typing import get_args

import pytest
import torch

from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.models import memory as sizes
from graphward.models.graph.classifier import GraphClassifier
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.spec import NodeSpec
from graphward.models.shapes import DEFAULT_WIDTH, NodeLayerKind
from tests.support import make_random_graphs, make_spec


def count_parameters(model):
    return sum(tensor.numel() for tensor in model.parameters())


@pytest.mark.parametrize("layer", DEFAULT_WIDTH)
def test_graph_estimates_match_allocations(layer):
    graphs = make_random_graphs(0, count=200, smallest=8)
    wide_spec = make_spec(graphs, layer, "attributes", width=144, depth=6)
    shared_sizes = {"feature_count": wide_spec.features.width, "depth": 6}
    shape = sizes.ModelShape(
        layer=layer, width=144, class_count=len(wide_spec.classes), **shared_sizes
    )
    actual_count = count_parameters(GraphClassifier(wide_spec))
    assert sizes.count_graph_parameters(shape) == pytest.approx(actual_count, rel=0.03)

    spec = make_spec(graphs, layer, "attributes", depth=6)  # a width whose kernels are compiled
    model = GraphClassifier(spec)
    batch = model.collate(graphs)
    model(batch).sum().backward()
    tracemalloc.start()
    torch.autograd.grad(model(batch).sum(), list(model.parameters()))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    estimate = sizes.estimate_graph_training_bytes(replace(shape, width=spec.width), graphs, 200)
    assert 0.7 < estimate / peak_bytes < 1.5


@pytest.mark.parametrize("layer", get_args(NodeLayerKind))
@pytest.mark.parametrize("depth", [2, 5])
def test_node_parameter_count(layer, depth):
    spec = NodeSpec.from_graph(make_synthetic_graph(), layer, width=128, depth=depth)
    estimate = sizes.count_node_parameters(sizes.get_model_shape(spec))
    assert estimate == pytest.approx(count_parameters(NodeClassifier(spec)), rel=0.03)
