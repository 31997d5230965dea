"""Partitions of assay tables, and the directories that `graphward split` writes for them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphward import GraphwardError, load_dataset, split
from graphward.data.dataset import Dataset
from graphward.data.schema import GraphSchema
from graphward.federation.config import Settings
from graphward.federation.deployment_config import LocalTrainingConfig
from graphward.federation.input_hashes import hash_inputs
from graphward.federation.task_setup import resolve_config, select_client_targets
from graphward.io.molecules.chemistry import compute_scaffold_ids
from graphward.io.party_directory import MANIFEST_FILE
from tests.io.molecules.support import format_assay_table, write_table
from tests.support import assert_same_graphs, make_random_graphs


def split_assays(text=None, **options):
    data = write_table(text or format_assay_table())
    return split(**{"data": data, "label": "a,b,c", "out": "parties"} | options)


def assert_directories_match(partition):
    schema, graphs = GraphSchema.read(Path("parties/server/schema.json")), partition.dataset.graphs
    assert schema == partition.schema
    server = schema.align_dataset(load_dataset("parties/server"))
    pairs = [(server.select_examples(test=True), partition.test)]
    pairs.append((server.select_validation_examples(), partition.validation))
    for client_id, indices in enumerate(partition.clients):
        client = schema.align_dataset(load_dataset(f"parties/client-{client_id}"))
        pairs.append((client.select_examples(test=False), indices))
    for actual, indices in pairs:
        expected = graphs.take(indices)
        assert_same_graphs(actual, expected)
        assert actual.fingerprint() == expected.fingerprint()
        assert_array_equal(actual.smiles, expected.smiles)


@pytest.mark.parametrize(
    "options",
    [
        {"split_column": "split", "client_column": "site"},
        {"split_column": "split", "split": "scaffold", "clients": 2, "label": "value"},
        {"validation_fraction": 0.2, "clients": 20, "label": "value", "features": "labels"},
        {"validation_fraction": 0.2, "label": "a"},
    ],
)
def test_molecule_directories_round_trip(options):
    partition = split_assays(**options)
    rows = np.concatenate([partition.test, partition.validation, *partition.clients])
    assert sorted(rows) == list(range(60))
    assert len(partition.test) == len(partition.validation) == 12
    assert_directories_match(partition)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_graph_directories_round_trip(dtype):
    graphs, rng = make_random_graphs(0, count=30), np.random.default_rng(0)
    labels = rng.normal(size=(30, 2)).astype(np.float32)
    labels[::3, 1] = np.nan
    edge_features = (3 * rng.random((len(graphs.indices), 2))).astype(dtype)
    graphs = replace(graphs, labels=labels, edge_features=edge_features)
    data = Dataset(name="T", graphs=graphs, classes=("split", "b, c"), objective="regression")
    assert_directories_match(split(data=data, validation_fraction=0.2, clients=2, out="parties"))
    Path("parties/server", MANIFEST_FILE).write_text("{}")
    with pytest.raises(GraphwardError, match="is damaged; table"):
        load_dataset("parties/server")


def test_split_column_with_scaffolds_divides_only_clients():
    partition = split_assays(split_column="split", split="scaffold", clients=3, label="value")
    assert partition.test.tolist() == list(range(0, 60, 5))
    assert partition.validation.tolist() == list(range(1, 60, 5))
    scaffolds = compute_scaffold_ids(partition.dataset.smiles)
    assert sum(len(set(scaffolds[rows])) for rows in partition.clients) == len(set(scaffolds))
    training = partition.dataset.graphs.labels[np.concatenate(partition.clients)]
    assert partition.schema.target_mean == pytest.approx([training.mean()])
    assert partition.schema.target_scale == pytest.approx([training.std()])


def test_multilabel_test_set_is_stratified():
    rows = "".join(f"CC,{int(index < 5)},{index % 2}\n" for index in range(100))
    for seed in range(4):
        partition = split_assays("smiles,a,b\n" + rows, label="all", seed=seed, out=str(seed))
        assert partition.dataset.graphs.labels[partition.test, 0].sum() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "dirichlet"}, "--split dirichlet divides graphs by their one class"),
        ({"split": "non-iid", "label": "value"}, "is regression"),
        ({"split_column": "split", "test_fraction": 0.3}, "leave out --test-fraction"),
        ({"split_column": "split", "validation_fraction": 0.1}, "leave out --validation-fraction"),
        ({"validation_fraction": 0.9}, "--validation-fraction 0.9 leaves none"),
        ({"validation_fraction": 0.001}, "raise --validation-fraction"),
        ({"data": "synthetic", "label": None, "split_column": "a"}, "--split-column needs a table"),
        ({"data": "synthetic", "label": None, "objective": "regression"}, "is multiclass"),
        (
            {"data": "synthetic", "label": None, "task": "node", "objective": "multilabel"},
            "--objective multilabel needs a set of graphs",
        ),
        (
            {"data": "synthetic", "label": None, "task": "node", "validation_fraction": 0.1},
            "--validation-fraction needs a set of graphs",
        ),
    ],
)
def test_inapplicable_settings_are_refused(options, message):
    with pytest.raises(GraphwardError, match=message):
        split_assays(**options)


@pytest.mark.parametrize(("cell", "message"), [("0", "only one distinct value"), ("", "no value")])
def test_untrainable_assay_is_named(cell, message):
    text = f"smiles,a,b,split\nCC,0,{cell},train\nCO,1,{cell},train\nCN,0,1,test\n"
    with pytest.raises(GraphwardError, match=rf"column\(s\) 'b' .* {message}"):
        split_assays(text, label="all", split_column="split", clients=1)


def test_edge_model_without_bonds_is_reported():
    options = {"data": write_table(format_assay_table()), "label": "a", "model": "gine"}
    assert resolve_config(Settings(**options))[1].graphs.has_ogb_features
    dataset = resolve_config(Settings(**options, features="labels"))[1]
    assert "--features ogb gives molecules their bonds" in dataset.notes[-1]


def test_client_reads_all_assays_by_default():
    data = write_table("smiles,c,a\nCC,0,1\nCO,1,0\nCN,1,\nCF,0,1\n")
    assert resolve_config(LocalTrainingConfig(data=data))[1].classes == ("c", "a")
    data = write_table("smiles,c,a\nCC,0,0\nCO,1,0\nCN,1,\nCF,0,0\n")
    settings, dataset = resolve_config(LocalTrainingConfig(data=data))
    assert select_client_targets(settings, dataset, "multiclass") is dataset
    assert select_client_targets(settings, dataset, "multilabel").classes == ("c", "a")


@pytest.mark.parametrize(("model", "is_changed"), [("gcn", False), ("gine", True)])
def test_bond_orders_enter_hashes_of_edge_models(model, is_changed):
    settings = Settings(data="set.csv", model=model)
    first, second = (
        hash_inputs(settings, load_dataset(write_table(f"smiles,label\n{smiles},0\nCO,1\n")))
        for smiles in ("CC", "C=C")
    )
    assert (first != second) == is_changed
