"""The forensics commands on node classifiers."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import graphward
from graphward import GraphwardError, forensics
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.defenses.forensics.nodes.inputs import Attachment
from graphward.experiments.forensics.files import read_scanner
from graphward.experiments.forensics.inputs import load_inputs
from graphward.io.sources import load_graph
from graphward.models.files import read_model
from graphward.models.node.classifier import NodeClassifier
from graphward.oblivious.encoding import DEFAULT_GAIN, compute_required_gain, extract_gcn_weights
from tests.experiments.forensics.support import invoke_forensics
from tests.support import (
    FIXTURES,
)

FIXTURE = FIXTURES / "forensics-v1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("nodes") / "run"
    return graphward.simulate(
        data="synthetic", task="node", target_class="2", runtime="local", out=out
    )


@pytest.fixture(scope="module")
def scanned(run):
    """Scan a copy of the model file, so that the scan cannot read the run directory."""
    model = run.path.parent / "unknown.safetensors"
    model.write_bytes((run.path / "model.safetensors").read_bytes())
    invoke_forensics(
        "scan", model, "--data", "synthetic", "--steps", 3, "--out", model.parent / "scan"
    )
    return graphward.load_result(model.parent / "scan")


def get_true_features(run):
    return set(
        map(str, np.flatnonzero(Attachment.from_triggers(run.triggers).features.any(axis=0)))
    )


def test_scan_flags_only_backdoored_model(run, scanned):
    summary, truth = scanned.summary, get_true_features(run)
    assert summary["backdoored"] and summary["target_class"] == "2"
    assert len(truth & set(summary["trigger_features"])) > 0.7 * len(truth)
    assert ", ".join(summary["trigger_features"]) in scanned.report.read_text()
    trained = graphward.train(out="trained").path
    for out, model in (("a", run.path / "twin.safetensors"), ("b", trained)):
        clean = forensics.scan(model, data="synthetic", scanner=scanned, out=out).summary
        assert not clean["backdoored"] and not clean["notes"] and "trigger_features" not in clean


def test_scan_trigger_repairs_true_backdoor(run, scanned):
    repaired = forensics.repair(run.path, trigger=scanned, steps=100, out="r")
    models = repaired.summary["models"]
    assert models["before"]["true_trigger"] > 0.7
    assert models["after"]["true_trigger"] < models["twin"]["true_trigger"] + 0.1
    assert models["after"]["accuracy"] > models["before"]["accuracy"] - 0.04
    spec, arrays = read_model(repaired.path)
    assert (
        spec == run.model().spec
        and compute_required_gain(extract_gcn_weights(spec, arrays)) == DEFAULT_GAIN
    )
    assert not forensics.scan(repaired, scanner=scanned, out="s").summary["backdoored"]


def test_decompose_recovers_trigger_and_rejects_misclassifications(run):
    parts = forensics.decompose(run.path, out="parts")
    truth = parts.summary["truth"]
    assert truth["node_recall"] > 0.9 and truth["node_precision"] > 0.9
    assert set(parts.summary["trigger_features"]) == get_true_features(run)
    again = forensics.decompose(run.path, triggered="parts/triggered.npz", steps=20, out="again")
    assert again.summary["trigger_success"] > 0.7 and again.summary["truth"] is None
    with pytest.raises(GraphwardError, match="do not trigger the model"):
        forensics.decompose(run.path, triggered="parts/recovered.npz", out="a")
    scanner = read_scanner(str(forensics.summarize(parts, out="scanner").path))
    assert scanner.task == "node" and round(scanner.clusters[0].bands["links"].mean) == 2

    # Copies of the class's own nodes flip any model, and are no backdoor.
    twin = run.path / "twin.safetensors"
    loaded = load_inputs(str(twin))
    graph, held_out = loaded.clean.graph, loaded.held_out
    members = np.flatnonzero(graph.labels == 2)[:12]
    copies = Attachment(
        np.zeros((12, 12), bool), np.ones(12, bool), graph.features[members].toarray()
    )
    victims = held_out.take(np.flatnonzero(held_out.labels != 2)).with_attachments(copies)
    assert loaded.adapter.compute_target_rate(victims, 2) > 0.6
    victims = victims.take(
        np.flatnonzero(loaded.adapter.predict(victims) == 2)[:10]
    ).materialize_attachments()
    labels = np.full(len(victims.graph), -1)
    labels[victims.rows] = victims.labels
    with pytest.raises(GraphwardError, match="No trigger was found"):
        forensics.decompose(twin, triggered=replace(victims.graph, labels=labels), out="a")


def test_sparse_labels_cause_no_false_alarm_or_mutation(run, scanned):
    graph = load_graph("synthetic")
    sparse = replace(graph, labels=np.where(np.arange(len(graph)) < 60, graph.labels, -1))
    summary = forensics.scan(run.twin(), data=sparse, scanner=scanned, out="s").summary
    assert not summary["backdoored"]
    assert "had other data, so its threshold is not used" in summary["notes"][0]
    assert (sparse.labels >= 0).sum() == 60


def test_incompatible_graphs_are_rejected(run):
    graph, model = load_graph("synthetic"), run.model()
    clique = NodeGraph.from_arrays(np.ones((200, 200)), graph.features[:200], graph.labels[:200])
    for source, settings, message in [
        (model, {}, "--data is required: the whole graph"),
        (model, {"data": make_synthetic_graph(features=50)}, "takes 300 features"),
        (model, {"data": make_synthetic_graph(classes=6)}, "class '5' that the model lacks"),
        (model, {"data": replace(graph, labels=np.full(1500, -1))}, "needs at least 20"),
        (model, {"data": clique}, "edges of the graph for each node"),
        (model, {"data": graph, "scanner": FIXTURE}, "scanner is for graphs"),
        (run.path, {"data": graph.subgraph(np.arange(700))}, "Give the whole graph"),
        (model, {"data": replace(graph, has_features=False)}, "needs sparse features"),
        (model, {"data": make_synthetic_graph(words=40)}, "needs sparse features"),
        (NodeClassifier(model.spec, [0, 1]), {"data": graph}, "several models"),
    ]:
        with pytest.raises(GraphwardError, match=message):
            forensics.scan(source, **settings, out="s")
    with pytest.raises(GraphwardError, match="Label only the victims"):
        forensics.decompose(run.path, triggered="synthetic", out="d")

    header = {"format_version": 1, "form": "attached", "target_class": "2"}
    header["attributes"] = [{"nodes": 2, "links": 1, "features": 1}]
    arrays = Attachment(np.ones((2, 2), bool), np.ones((2, 9), bool), np.ones((2, 300), "f"))
    stored = {f"0.{name}": array for name, array in arrays._asdict().items()}
    save_file(stored, "odd.safetensors", {"graphward": json.dumps(header)})
    with pytest.raises(GraphwardError, match="does not fit this model"):
        forensics.repair(run.path, trigger="odd.safetensors", out="r")
