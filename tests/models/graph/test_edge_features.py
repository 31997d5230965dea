"""Edge features in the built-in graph models: gine, node merging, edge weights and voting."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from graphward.data.edge_features import EdgeFeatureSchema
from graphward.data.graphs import Graphs
from graphward.io.molecules.chemistry import convert_molecules
from graphward.models.graph.classifier import SUM_DIVISOR, GraphClassifier
from graphward.models.ops import numba_autograd, reference
from graphward.models.registry import build_model
from graphward.models.voting import copy_features, split_graphs
from tests.models.support import compute_outputs_and_gradients
from tests.support import make_random_graphs, make_spec

SMILES = "CCO", "CC=O", "c1ccccc1O", "C/C=C/C", "C/C=C\\C", "C[C@H](N)C(=O)[O-]", "[Na+].[Cl-]", "C"
MOLECULES = replace(convert_molecules(SMILES, "ogb"), labels=np.arange(len(SMILES)) % 3)


def add_edge_features(graphs, kind, seed=0):
    rng, (sources, targets) = np.random.default_rng(seed), graphs.edges()
    shape = len(sources), 2
    values = rng.integers(2, size=shape) if kind == "categorical" else rng.random(shape, np.float32)
    node_values = graphs.node_labels, graphs.node_attributes
    arrays = graphs.sizes, sources, targets, graphs.labels
    return Graphs.from_edges(*arrays, *node_values, edge_features=values)


def make_gine_spec(graphs, features="labels", readout="mean-sum", **fields):
    spec = make_spec(graphs, "gine", features, readout, depth=3)
    return spec.model_copy(update={"edge_features": EdgeFeatureSchema.fit(graphs), **fields})


def make_inputs(kind, seed=0):
    if kind == "ogb":
        return MOLECULES, make_gine_spec(MOLECULES, "ogb")
    graphs = add_edge_features(make_random_graphs(seed, count=8), kind, seed)
    graphs.node_labels[:] %= 2
    return graphs, make_gine_spec(graphs)


def collate_unmerged(model, graphs):
    with patch("graphward.models.graph.batch._MAX_MERGED_FRACTION", 0):
        return model.collate(graphs)


@pytest.mark.parametrize("kind", ["ogb", "categorical", "continuous"])
def test_outputs_and_gradients_match_pyg(kind):
    pyg = pytest.importorskip("torch_geometric.nn")
    graphs, spec = make_inputs(kind)
    model, width = GraphClassifier(spec), spec.width
    x = spec.features.encode(graphs)
    x = torch.from_numpy(x if x.ndim == 2 else np.eye(spec.input_dim, dtype=np.float32)[x])
    edge_attr = torch.from_numpy(spec.edge_features.encode(graphs))
    targets = np.repeat(np.arange(graphs.node_count), graphs.degrees)
    edge_index = torch.from_numpy(np.stack([graphs.indices, targets]))
    batch = torch.from_numpy(np.repeat(np.arange(len(graphs)), graphs.sizes))

    # The PyG layers compute with this model's parameters, so gradients compare directly.
    h = x @ model.embedding.weight + model.embedding.bias
    for layer in model.layers:
        mlp = nn.Sequential(
            *(nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()),
            *(nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()),
        )
        parameters = {
            "lin.weight": layer.edge_embedding.weight.T,
            "lin.bias": layer.edge_embedding.bias,
            "nn.0.weight": layer.inner_weight.T,
            "nn.1.weight": layer.inner_norm.weight,
            "nn.1.bias": layer.inner_norm.bias,
            "nn.3.weight": layer.outer_weight.T,
            "nn.4.weight": layer.norm.weight,
            "nn.4.bias": layer.norm.bias,
        }
        convolution = pyg.GINEConv(mlp, edge_dim=spec.edge_input_dim)
        h = h + torch.func.functional_call(convolution, parameters, (h, edge_index, edge_attr))
    hidden, output = model.head
    pooled = [pyg.global_mean_pool(h, batch), pyg.global_add_pool(h, batch) / SUM_DIVISOR]
    h = torch.cat(pooled, 1) @ torch.cat([hidden.weight, model.sum_weight]) + hidden.bias
    logits = h.relu() @ output.weight + output.bias
    loss = nn.functional.cross_entropy(logits, torch.from_numpy(graphs.labels))
    expected = [logits, *torch.autograd.grad(loss, list(model.parameters()))]

    for ops in (None, numba_autograd, reference):  # None selects the tape
        actual = compute_outputs_and_gradients(model, model.collate(graphs), ops)
        torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-3)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from(["categorical", "continuous"]))
def test_merging_preserves_outputs_and_gradients(seed, kind):
    graphs, spec = make_inputs(kind, seed)
    graphs = graphs.take(np.random.default_rng(seed).integers(0, 8, 16))
    model = GraphClassifier(spec, seed).double()
    batches = model.collate(graphs), collate_unmerged(model, graphs)
    if kind == "categorical":
        assert len(batches[0].blocks[0].counts) < len(batches[1].blocks[0].counts)
    torch.testing.assert_close(*(compute_outputs_and_gradients(model, b) for b in batches))


@pytest.mark.parametrize(
    ("smiles", "features"),
    [
        (("CCCC", "CC=CC"), "labels"),  # bond type
        (("C/C=C/C", "C/C=C\\C"), "ogb"),  # bond stereochemistry
        (("F[C@H](N)C", "F[C@@H](N)C"), "ogb"),  # atom chirality
    ],
)
def test_merging_separates_distinct_features(smiles, features):
    first, second = smiles
    graphs = convert_molecules([first, second] * 4, "ogb")
    model = GraphClassifier(make_gine_spec(graphs, features)).eval()
    merged = model.collate(graphs)
    # Control: two copies of one molecule do merge, into fewer rows and equal outputs.
    copies = model.collate(convert_molecules([first] * 8, "ogb"))
    assert len(copies.blocks[0].counts) < len(merged.blocks[0].counts) < graphs.node_count
    assert torch.equal(*model(copies)[:2])
    outputs = model(merged)
    assert (outputs[0] - outputs[1]).abs().max() > 1e-4
    torch.testing.assert_close(outputs, model(collate_unmerged(model, graphs)))


def test_merging_pairs_each_neighbor_with_its_edge():
    """The carbons have equal multisets of neighbors and of bond types, but not of pairs."""
    graphs = convert_molecules(["O=CN", "OC=N"] * 4, "ogb")
    batch = GraphClassifier(make_gine_spec(graphs)).collate(graphs)
    assert len(batch.blocks[0].counts) == 6
    control = GraphClassifier(make_spec(graphs, "gin")).collate(graphs)
    assert len(control.blocks[0].counts) == 3


@pytest.mark.parametrize("layer", ["gcn", "gat", "sage", "gin"])
def test_merged_ogb_rows_match_dense_features(layer):
    model = GraphClassifier(make_spec(MOLECULES, layer, "ogb")).eval()
    features = torch.from_numpy(model.spec.features.encode(MOLECULES))
    edge_index = np.array(MOLECULES.edges(), np.int64)
    dense = model.forward_weighted(MOLECULES, edge_index, torch.ones(edge_index.shape[1]), features)
    batch = model.collate(MOLECULES)
    assert len(batch.features) < MOLECULES.node_count
    torch.testing.assert_close(model(batch), dense, atol=1e-4, rtol=1e-4)


def test_molecule_without_bonds_has_batch_independent_outputs():
    model = GraphClassifier(make_gine_spec(MOLECULES, "ogb"))
    actual = model.logits(MOLECULES.take(np.array([-2, -1]) % len(MOLECULES)))
    np.testing.assert_allclose(actual, model.logits(MOLECULES)[-2:], atol=1e-6)


def test_binary_edge_weights_match_rewired_graphs():
    model = GraphClassifier(make_gine_spec(MOLECULES, "ogb")).eval()
    features = torch.from_numpy(model.spec.features.encode(MOLECULES))
    edge_index = np.hstack([np.array(MOLECULES.edges(), np.int64), [[2], [0]]])  # a new bond
    keep_mask = np.arange(edge_index.shape[1]) != 4
    weights = torch.tensor(keep_mask, dtype=torch.float32, requires_grad=True)
    actual = model.forward_weighted(MOLECULES, edge_index, weights, features)
    expected = model(model.collate(MOLECULES.with_edges(*edge_index[:, keep_mask])))
    torch.testing.assert_close(actual, expected)
    assert torch.autograd.grad(actual.sum(), weights)[0].all()


def test_dropout_applies_only_in_training_with_rng():
    model = GraphClassifier(make_gine_spec(MOLECULES, "ogb"))
    batch = model.collate(MOLECULES)

    def compute_outputs(seed):
        with model.use_rng(np.random.default_rng(seed)):
            return model(batch)

    assert torch.equal(compute_outputs(0), compute_outputs(0))
    assert not torch.equal(compute_outputs(0), compute_outputs(1))
    model.eval()
    assert torch.equal(compute_outputs(0), compute_outputs(1))


def test_edit_changes_only_parts_of_edited_nodes():
    """Change a bond's features and both of its atoms, which belong to at most two parts."""
    graph, part_count = convert_molecules(["OC(=O)c1ccccc1C#N"], "ogb"), 5
    model = build_model(make_gine_spec(graph, "ogb", parts=part_count)).eval()

    def compute_part_logits(graphs):
        return model.voter.compute_batch_logits(model.collate(graphs).parts)

    clean, rows = compute_part_logits(graph), np.repeat(np.arange(graph.node_count), graph.degrees)
    parts, source_nodes = split_graphs(graph, np.arange(part_count)[None], part_count)
    parts = copy_features(parts, source_nodes, graph, model.spec.features)
    np.testing.assert_allclose(clean, model.voter.logits(parts), atol=1e-5)
    for lower, upper in zip(*graph.edges(), strict=True):
        edge_features, attributes = graph.edge_features.copy(), graph.node_attributes.copy()
        edge_features[np.isin(rows, [lower, upper]) & np.isin(graph.indices, [lower, upper]), 0] = 7
        attributes[[lower, upper], 0] = 35
        edits = {"edge_features": edge_features}, {"node_attributes": attributes}
        for edit, nodes in zip(edits, ([lower], [lower, upper]), strict=True):
            differences = np.abs(compute_part_logits(replace(graph, **edit)) - clean).max(axis=1)
            assert set(np.flatnonzero(differences > 1e-5)) == {n % part_count for n in nodes}
