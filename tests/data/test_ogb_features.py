"""`--features ogb` against PyG's `from_smiles`."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from rdkit import Chem
from torch_geometric.utils import smiles as pyg_smiles

from graphward import GraphwardError, load_dataset, to_pyg
from graphward.data.edge_features import EdgeFeatureSchema
from graphward.data.features import FeatureSchema
from graphward.data.graphs import SINGLE_BOND, Graphs
from graphward.data.ogb_features import ATOM_SIZES, BOND_SIZES
from graphward.io.molecules.chemistry import convert_molecules
from tests.io.molecules.support import write_table
from tests.support import assert_same_graphs

SMILES = (
    *("C", "[Na+].[O-]C(=O)c1ccccc1", "C[C@@H](N)C(=O)O", "C[C@H](N)C#N", "F/C=C/Cl", "F/C=C\\Cl"),
    *("[CH3]", "[2H]C([H])O", "FS(F)(F)(F)(F)F", "C1=CC=CN1", "N->[Cu+2]", "*CC", "[H]/N=C(/C)N"),
)


def load_molecules(**options):
    rows = "".join(f"{smiles},{index % 2}\n" for index, smiles in enumerate(SMILES))
    return load_dataset(write_table("smiles,label\n" + rows), **options)


def test_features_equal_pyg_from_smiles():
    assert tuple(map(len, pyg_smiles.x_map.values())) == ATOM_SIZES
    assert tuple(map(len, pyg_smiles.e_map.values())) == BOND_SIZES
    for smiles, actual in zip(SMILES, to_pyg(load_molecules(features="ogb")), strict=True):
        expected = pyg_smiles.from_rdmol(Chem.MolFromSmiles(smiles))
        for key in ("x", "edge_index", "edge_attr"):
            assert actual[key].dtype == expected[key].dtype
            assert actual[key].equal(expected[key]), (smiles, key)


def test_features_do_not_change_the_data_hash():
    baseline = load_molecules()
    assert baseline.graphs.edge_features is None
    assert baseline.hash_content() == load_molecules(features="ogb").hash_content()


def test_pyg_graphs_without_smiles_keep_their_features():
    dataset = load_molecules(features="ogb")
    actual = load_dataset(to_pyg(replace(dataset, smiles=None)), features="ogb")
    assert_same_graphs(actual.graphs, dataset.graphs)
    with pytest.raises(GraphwardError, match="--features ogb needs molecules"):
        load_dataset("synthetic", features="ogb")


def test_sdf_keeps_stereochemistry():
    molecules = SMILES[2:6]
    with Chem.SDWriter("a.sdf") as writer:
        for index, molecule in enumerate(map(Chem.MolFromSmiles, molecules)):
            molecule.SetProp("a", str(index % 2))
            molecule.SetProp("b", str(index // 2))
            writer.write(molecule)
    dataset = load_dataset("a.sdf", label="all", features="ogb")
    assert dataset.graphs.labels.tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]
    assert list(map(Chem.CanonSmiles, dataset.smiles)) == list(map(Chem.CanonSmiles, molecules))
    assert set(dataset.graphs.edge_features[:, 1]) == {0, 2, 3}


def test_multi_hot_encodings():
    graphs = convert_molecules(["C=O", Chem.MolFromSmiles("N")], "ogb")
    atoms, bonds = FeatureSchema.fit("ogb", graphs), EdgeFeatureSchema.fit(graphs)
    assert atoms.encode(graphs).shape == (3, 177)
    assert_array_equal(atoms.encode(graphs).nonzero()[1], atoms.encode_columns(graphs).ravel())
    assert_array_equal(atoms.encode_integers(graphs), graphs.node_attributes)
    assert bonds.encode(graphs)[0].nonzero()[0].tolist() == [2, 22, 28]
    assert not atoms.encode(replace(graphs, node_attributes=np.full((3, 9), -1))).any()
    assert FeatureSchema.model_validate_json(atoms.model_dump_json()) == atoms
    with pytest.raises(GraphwardError, match="'C1C' is not a SMILES"):
        convert_molecules(["C1C"], "ogb")


def test_graph_operations_carry_bonds():
    smiles = ["C=CC#N", "O", "CC=O"]
    graphs = convert_molecules(smiles, "ogb")
    assert_same_graphs(graphs.take(np.array([2, 0])), convert_molecules(smiles[::-2], "ogb"))
    joined = Graphs.concatenate([convert_molecules([text], "ogb") for text in smiles])
    assert_same_graphs(joined, graphs)
    assert joined.smiles.tolist() == smiles
    edited = graphs.with_edges(np.array([3, 0, 7]), np.array([2, 3, 6]))
    assert edited.edge_features[:, 0].tolist() == [1, 3, 1, 3, 2, 2]
    groups = np.array([0, 0, *[-1] * 6])
    replaced = graphs.replace_group_edges(groups, np.array([0]), np.array([1]))
    assert replaced.edge_features[:2].tolist() == [list(SINGLE_BOND)] * 2
    assert_array_equal(replaced.edge_features[2:], graphs.edge_features[2:])
    assert replaced.get_content(0) != graphs.get_content(0)
