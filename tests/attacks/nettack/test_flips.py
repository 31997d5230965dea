"""A perturbed SciPy, DGL or PyG graph keeps its type, and differs only by the flips."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy import sparse

from graphward import GraphwardError
from graphward.attacks.nettack.attack import Nettack
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.io.export import to_dgl, to_pyg
from graphward.io.flips import apply_flips
from graphward.io.objects import as_node_graph
from tests.support import to_scipy

GRAPH = make_synthetic_graph(80, 200, features=30, classes=3, words=5)
WEIGHTS = np.random.default_rng(0).normal(size=(30, 3))
NO_FEATURE_FLIPS = np.zeros((0, 2), int)


def convert_matrices(convert):
    adjacency, features, labels = to_scipy(GRAPH)
    return convert(adjacency.toarray()), convert(features.toarray()), labels


def convert_to_library(module, convert):
    pytest.importorskip(module)
    return convert(GRAPH)


FORMATS = {
    "csr": lambda: to_scipy(GRAPH),
    "lil": lambda: convert_matrices(sparse.lil_matrix),
    "bool": lambda: convert_matrices(lambda dense: sparse.coo_array(dense > 0)),
    "numpy": lambda: convert_matrices(lambda dense: dense.astype(np.uint8)),
    "torch": lambda: convert_matrices(torch.tensor),
    "torch-sparse": lambda: convert_matrices(lambda dense: torch.tensor(dense).to_sparse()),
    "dgl": lambda: convert_to_library("dgl", to_dgl),
    "pyg": lambda: convert_to_library("torch_geometric", to_pyg),
}


def assert_same_graph(left, right):
    left, right = as_node_graph(left), as_node_graph(right)
    assert (left.adjacency() != right.adjacency()).nnz == (left.features != right.features).nnz == 0
    np.testing.assert_array_equal(left.labels, right.labels)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("perturb", ["structure", "features"])
def test_perturbed_graph_keeps_input_type(form, perturb):
    source, expected = FORMATS[form](), Nettack(GRAPH, WEIGHTS).attack(3, perturb=perturb)
    attack = Nettack(source, torch.tensor(WEIGHTS)).attack(3, perturb=perturb)
    after = attack.perturbed()
    assert attack == expected and attack.flips and type(after) is type(source)
    if isinstance(source, tuple):
        assert [(type(x), x.dtype) for x in after] == [(type(x), x.dtype) for x in source]
    assert_same_graph(after, expected.perturbed())
    assert_same_graph(source, GRAPH)


def test_other_edges_keep_weight_and_direction():
    adjacency = np.array([[7, 2, 0], [0, 0, 3], [0, 0, 0]])
    original = deepcopy(adjacency)
    after = apply_flips(adjacency, np.array([[2, 1], [0, 2]]), NO_FEATURE_FLIPS)
    assert after.tolist() == [[7, 2, 1], [0, 0, 0], [1, 0, 0]]
    np.testing.assert_array_equal(adjacency, original)


@pytest.mark.parametrize("module", ["dgl", "torch_geometric"])
def test_edge_attributes_and_masks_are_preserved(module):
    imported = pytest.importorskip(module)
    edge_index, weights = torch.tensor([[0, 0, 1], [0, 1, 2]]), torch.tensor([7.0, 2.0, 3.0])
    values = dict(zip(("train_mask", "val_mask", "test_mask"), torch.eye(3).bool(), strict=True))
    values["y"] = torch.tensor([0, 1, 0])
    if module == "dgl":
        source = imported.graph(tuple(edge_index))
        source.ndata.update(values)
        source.edata["w"] = weights
    else:
        source = imported.data.Data(
            edge_index=edge_index, edge_weight=weights, num_nodes=3, **values
        )
    after = apply_flips(source, np.array([[2, 1], [0, 2]]), NO_FEATURE_FLIPS)
    actual = (
        (*after.edges(), after.edata["w"])
        if module == "dgl"
        else (*after.edge_index, after.edge_weight)
    )
    assert [array.tolist() for array in actual] == [[0, 0, 0, 2], [0, 1, 2, 0], [7, 2, 1, 1]]
    assert [array.tolist() for array in as_node_graph(after).split] == [[0], [1], [2]]


def test_subgraph_attack_uses_original_ids():
    part = GRAPH.subgraph(np.arange(10, 80))
    attack = Nettack(part, WEIGHTS).attack(12, perturb="structure")
    assert {flip.node for flip in attack.flips} == {12}
    assert_same_graph(attack.perturbed(GRAPH).subgraph(np.arange(10, 80)), attack.perturbed())


def test_unsupported_object_raises():
    with pytest.raises(GraphwardError, match="this is a dict"):
        as_node_graph({"a": 1})
