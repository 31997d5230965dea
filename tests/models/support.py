"""Small inputs, specs and library references for the tests of models and training."""

from importlib import import_module

import numpy as np
import pytest
import torch

from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.data.partitioning.nodes import make_random_split
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.layers import LAYERS
from graphward.models.node.spec import NodeSpec
from graphward.models.shapes import DEFAULT_WIDTH
from tests.support import make_random_graphs

GRAPHS = make_random_graphs(0, count=30)
GRAPH_LAYERS, NODE_LAYERS = list(DEFAULT_WIDTH), list(LAYERS)
_BASE_GRAPH = make_synthetic_graph(61, 90, features=20, classes=4, words=4)
# One node is isolated, and another has no features.
GRAPH = NodeGraph.from_arrays(
    np.pad(_BASE_GRAPH.adjacency().toarray()[1:, 1:], (1, 0)),
    _BASE_GRAPH.features.toarray() * (np.arange(61) != 5)[:, None],
    _BASE_GRAPH.labels,
)
SPLIT = make_random_split(GRAPH, 0, 0.3)


def make_node_spec(layer, **overrides):
    # Kernels compile for each width, so the hidden width equals the number of classes.
    return NodeSpec.from_graph(GRAPH, layer, width=4, heads=2 if layer == "gat" else 1, **overrides)


def make_node_model(layer, seeds=(0,), **overrides):
    """Randomize the biases too, so that a misplaced one changes the output."""
    model = NodeClassifier(make_node_spec(layer, **overrides), seeds)
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
    return model


def import_reference(library):
    pytest.importorskip({"pyg": "torch_geometric", "dgl": "dgl"}[library])
    return import_module(f"tests.models.references.{library}_models")


def collate_reference_batch(models, graphs, spec):
    return models.batch_graphs([graph for graph, _ in models.convert_graphs(graphs, spec)])


def compute_outputs_and_gradients(model, batch, *args):
    logits = model(batch, *args)
    loss = torch.nn.functional.cross_entropy(logits, batch.labels)
    return [logits, *torch.autograd.grad(loss, list(model.parameters()))]
