"""The files that a deployment's parties exchange, and how a client prepares its data."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphward
from graphward import GraphwardError, load_dataset
from graphward.data.dataset import Dataset
from graphward.data.features import FeatureSchema
from graphward.data.schema import GraphSchema
from graphward.federation.client_setup import build_client_spec
from graphward.federation.deployment_config import LocalTrainingConfig, ServerConfig
from graphward.federation.setup import build_server_federation
from graphward.io.tu.writer import write_tu
from graphward.transport.credentials import Allowlist
from tests.support import ROOT, assert_same_graphs, make_random_graphs


@given(st.integers(0, 10**6))
def test_split_files_round_trip(seed):
    dataset = Dataset(name="T", graphs=make_random_graphs(seed), classes=("a, b", 'c "d"', "e;f"))
    with TemporaryDirectory() as directory:
        write_tu(Path(directory), dataset)
        actual = load_dataset(directory)
    assert_same_graphs(actual.graphs, dataset.graphs)
    assert actual.classes == dataset.classes


def test_client_data_aligns_to_schema():
    graphs = make_random_graphs(0)
    features = FeatureSchema(kind="labels", values=(0, 2, 3, 9))
    schema = GraphSchema(features=features, classes=("0", "1", "2", "3"), mean_nodes=5)
    dataset = Dataset(name="dataset", graphs=graphs, classes=("1.0", "2", "+3"))
    aligned = schema.align_dataset(dataset)
    assert aligned.graphs.labels.tolist() == (graphs.labels + 1).tolist()
    assert "label that the model does not know" in aligned.notes[0]
    for incompatible, message in [
        (replace(dataset, classes=("1", "2", "7")), "class '7' that the federation lacks"),
        (replace(dataset, graphs=replace(graphs, node_labels=None)), "uses node labels"),
        (
            replace(dataset, graphs=replace(graphs, node_labels=graphs.node_labels + 50)),
            "No node label",
        ),
    ]:
        with pytest.raises(GraphwardError, match=message):
            schema.align_dataset(incompatible)


def test_only_client_settings_enable_attack():
    graphward.split(data="synthetic", clients=3, out="data")
    plan = build_server_federation(ServerConfig(data="data/server"), 3).training_config
    data = load_dataset("data/client-2")
    assert build_client_spec(LocalTrainingConfig(data="x"), data, plan, 0)[0].poisoned is None
    attacker = LocalTrainingConfig(data="x", attack="dba")
    assert build_client_spec(attacker, data, plan, 1)[0].poisoned is not None
    with pytest.raises(GraphwardError, match="give --trigger"):
        build_client_spec(attacker, data, plan, 2)


def test_schema_and_roster_format_1_open():
    fixtures = ROOT / "tests/fixtures"
    assert GraphSchema.read(fixtures / "schema-v1.json").classes == ("inactive", "active")
    members = Allowlist.read(fixtures / "roster-v1.json").clients
    assert [member.revoked for member in members] == [False, True]
