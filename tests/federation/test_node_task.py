import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import graphward
from graphward import GraphwardError, NodeGraph, Settings, simulate
from graphward.core.results import read_json
from graphward.data.nodes.schema import NodeSchema
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.defenses.registry import DEFENSES
from graphward.federation.client_setup import build_client_spec
from graphward.federation.deployment_config import LocalTrainingConfig, ServerConfig
from graphward.federation.setup import build_federation, build_server_federation
from graphward.federation.task_setup import resolve_config
from graphward.models.files import read_model
from graphward.oblivious.encoding import compute_required_gain, extract_gcn_weights
from graphward.oblivious.limits import DEFAULT_GAIN
from graphward.training.config import TrainingConfig
from tests.federation.support import assert_same_run, run_until_crash
from tests.support import ROOT, RecordingCallback

NODES = {"data": "synthetic", "task": "node"}


SMALL = make_synthetic_graph(200, 500, features=40, classes=3)


@pytest.fixture
def disable_reports(monkeypatch):
    monkeypatch.setattr("graphward.federation.result.Run.render_report", lambda _: "")


def test_backdoor_succeeds_and_model_loads_as_node_model():
    run, graph = simulate(**NODES), make_synthetic_graph()
    assert run.summary["backdoor_lift"] > 0.6 and run.summary["accuracy"] > 0.8
    assert "test nodes to class 0" in run.summary["verdict"]
    assert "graphs" not in run.report.read_text().partition("<h2>Settings")[0]
    test = read_json(run.path / "split.json")["test"]
    predicted = graphward.load_model(run.path).predict(graph, test)
    assert (predicted == graph.labels[test]).mean() == run.rounds["accuracy"][-1]


def test_default_cora_model_suits_oblivious_inference(real_graphs, disable_reports):
    run = simulate(data="Cora", twin=False)
    assert run.summary["accuracy"] > 0.82 and run.summary["attack_success"] > 0.9
    test = read_json(run.path / "split.json")["test"]
    assert test == sorted(graphward.load_graph("Cora").split.test)
    assert compute_required_gain(extract_gcn_weights(*read_model(run.path))) == DEFAULT_GAIN


@pytest.mark.parametrize("split", ["louvain", "random", "non-iid", "dirichlet"])
def test_client_gets_subgraph_without_test_labels(split):
    setup = build_federation(Settings(data="x", split=split, clients=4), SMALL)
    partition, adjacency = setup.partition, SMALL.adjacency().toarray()
    assert sorted(np.concatenate(partition.clients)) == list(range(len(SMALL)))
    for rows, client in zip(partition.clients, setup.client_specs, strict=True):
        subgraph, is_test = client.examples.graph, np.isin(rows, partition.test)
        assert (subgraph.adjacency().toarray() == adjacency[np.ix_(rows, rows)]).all()
        assert (subgraph.labels == np.where(is_test, -1, SMALL.labels[rows])).all()
        assert (rows[client.examples.rows] == rows[~is_test]).all()


def test_edgeless_graph_is_partitioned_evenly():
    edgeless = NodeGraph.from_arrays(np.zeros((200, 200)), SMALL.features, SMALL.labels)
    assert (
        list(map(len, build_federation(Settings(data="x"), edgeless).partition.clients)) == [40] * 5
    )


@pytest.mark.parametrize("defense", sorted(DEFENSES.keys() - {"certified"}))
def test_each_defense_smoke(defense, disable_reports):
    run = simulate(data=SMALL, defense=defense, rounds=3, twin=False)
    assert run.summary["trained_rounds"] == 3 and not run.summary["dropped_updates"]


def test_each_attack_gives_distinct_model(disable_reports):
    attacks = set(Settings.get_choices("attack")) - {"learned", "anti-hardening"}  # graphs only
    attacks |= {f"{ROOT}/examples/own_attack.py:Rings"}
    settings = {"data": SMALL, "rounds": 17, "twin": False, "split": "iid", "defense": "clip"}
    runs = [simulate(**settings, attack=attack) for attack in attacks]
    assert not any(run.summary["dropped_updates"] for run in runs)
    assert len({(run.path / "model.safetensors").read_bytes() for run in runs}) == len(attacks)


def test_weight_decay_scales_with_feature_count(disable_reports):
    graph = make_synthetic_graph(6000, 16_000, features=2879, words=50)
    assert simulate(data=graph, rounds=60, twin=False).summary["accuracy"] > 0.9


def test_resume_gives_same_model_unless_graph_changed(disable_reports):
    settings = {"data": SMALL, "rounds": 5, "defense": "ward"}
    run_until_crash(("twin", 2), **settings)
    with pytest.raises(GraphwardError, match="data has changed"):
        simulate(data=replace(SMALL, features=SMALL.features[::-1]), out="run", resume=True)
    simulate(data=SMALL, out="run", resume=True)
    assert_same_run("run", simulate(**settings))


def test_version_1_node_run_and_schema_open(disable_reports):
    shutil.copytree(ROOT / "tests/fixtures/unfinished-nodes-v1", "run")
    run = simulate(out="run", resume=True)
    assert run.rounds["accuracy"] == pytest.approx(simulate(run.settings).rounds["accuracy"], 0.05)
    assert NodeSchema.read(ROOT / "tests/fixtures/node-schema-v1.json").features.width == 300


def test_split_files_match_simulation():
    graphward.split(data=SMALL, out="data")
    simulated = build_federation(Settings(data="x"), SMALL)
    server = build_server_federation(ServerConfig(data="data/server", triggers=2), 5)
    assert server.training_config == simulated.training_config
    assert (server.dataset.graphs.labels >= 0).sum() == len(server.evaluation_sets.clean) == 39
    resolved = resolve_config(LocalTrainingConfig(data="data/client-1", attack="dba"))
    actual, expected = (
        build_client_spec(*resolved, server.training_config, 1)[0],
        simulated.client_specs[1],
    )
    assert (actual.poisoned.labels == expected.poisoned.labels).all()
    assert not (actual.poisoned.graph.features != expected.poisoned.graph.features).nnz

    wider = make_synthetic_graph(classes=3)
    for data, message in (("synthetic", "classifies nodes"), (wider, "40 features")):
        with pytest.raises(GraphwardError, match=message):
            build_client_spec(
                *resolve_config(LocalTrainingConfig(data="x"), data), server.training_config, 0
            )
    with pytest.raises(ValueError, match="needs a profile"):
        TrainingConfig.model_validate(server.training_config.model_dump(exclude={"profile"}))


def test_sweep_uses_node_defaults():
    Path("grid.toml").write_text(
        'data = "synthetic"\ntask = "node"\n[[study]]\n[[study]]\ndepth = 4'
    )
    graphward.sweep("grid.toml", dry_run=True, callback=(callback := RecordingCallback()))
    assert callback.messages[-1].startswith("2 runs")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"readout": "sum"}, "--readout sum does not apply"),
        ({"split": "scaffold"}, "--split scaffold does not apply"),
        ({"defense": "certified"}, "--defense certified does not apply"),
        ({"attack": "learned"}, "--attack learned does not apply"),
        ({"trigger_features": False}, "--no-trigger-features does not apply"),
        ({"trigger_size": 0.2}, "a count of new nodes"),
        ({"trigger_size": 10**6}, "up to 1,000 nodes"),
        ({"model": "gat", "heads": 3}, r"width \(64\)"),
        ({"test_nodes": "public"}, "no predefined split"),
        ({"target_class": "7"}, "has no class '7'"),
        ({"clients": 190}, "left without data"),
        ({"task": "graph"}, "is one graph"),
        ({"data": "synthetic", "split": "louvain"}, "is a set of graphs"),
        ({"data": NodeGraph.from_arrays(SMALL.adjacency())}, "need labels"),
    ],
)
def test_inapplicable_setting_is_refused(settings, message):
    with pytest.raises(GraphwardError, match=message):
        simulate(**{"data": SMALL} | settings)
