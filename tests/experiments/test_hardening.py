"""`graphward harden` on each kind of model."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from graphward import GraphwardError, export, harden, load_model, predict, simulate, train
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.experiments.audit.config import AuditConfig
from graphward.experiments.hardening import run as command
from graphward.federation.model_data import resolve_model_data
from graphward.federation.result import Run
from graphward.models.files import read_header
from tests.federation.support import ASSAY_SETTINGS, write_assay_table
from tests.support import QUICK_SETTINGS, ROOT

GRAPH = make_synthetic_graph(300, 700)
SETTINGS = QUICK_SETTINGS | {"subset": 200, "rounds": 2, "attack": "none", "runtime": "local"}


@pytest.fixture(scope="module", autouse=True)
def _disable_reports():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "render_report", lambda _: "")
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory, _disable_reports):
    return simulate(**SETTINGS, out=tmp_path_factory.mktemp("harden") / "run")


@pytest.fixture(scope="module")
def node_run(tmp_path_factory):
    return train(data=GRAPH, epochs=20, out=tmp_path_factory.mktemp("harden") / "run")


def test_run_is_hardened_outside_its_test_set_and_stays_usable(run):
    content = (run.path / "model.safetensors").read_bytes()
    result = harden(run, steps=3)
    summary = result.summary
    assert (run.path / "model.safetensors").read_bytes() == content
    assert (summary["test_source"], summary["test_graphs"]) == ("run", run.summary["test_graphs"])
    assert summary["before"]["metrics"]["roc_auc"] == run.summary["roc_auc"]
    assert summary["after"]["metrics"]["roc_auc"] != run.summary["roc_auc"]
    provenance = read_header(result.path)[1]
    assert (provenance.training, provenance.hardened) == ("federated", True)
    assert "What this does not show" in result.report.read_text()
    assert resolve_model_data(AuditConfig(model=result.path), "")[1].run.directory == run.path
    assert np.isfinite(predict(result, data="synthetic").probabilities).all()


def test_unchanged_model_agrees_with_itself(run, monkeypatch):
    harden_model = command.harden_model
    monkeypatch.setattr(
        command,
        "harden_model",
        lambda model, *args, **kwargs: replace(harden_model(model, *args, **kwargs), model=model),
    )
    summary = harden(run, steps=1).summary
    assert summary["agreement"] == 1 and summary["before"] == summary["after"]


@pytest.mark.parametrize(("label", "metric"), [("oxygen,long", "roc_auc"), ("value", "rmse")])
def test_column_objectives_use_data_split_and_public_molecules(label, metric):
    data = write_assay_table()
    run = simulate(data=data, **ASSAY_SETTINGS | {"rounds": 1}, label=label, attack="none")
    Path("public.smi").write_text("CCO\nCCCN\n")
    result = harden(run, unlabeled="public.smi", steps=2)
    assert result.summary["before"]["metrics"][metric] == pytest.approx(run.summary[metric])
    assert (result.summary["agreement"] is None) == (metric == "rmse")
    assert result.summary["unlabeled_graphs"] == 2


def test_node_labels_are_matched_by_class_name(node_run):
    part = GRAPH.subgraph(np.flatnonzero(GRAPH.labels >= 3))
    part = NodeGraph.from_arrays(
        part.adjacency(), part.features, part.labels - 3, classes=GRAPH.classes[3:]
    )
    summary = harden(node_run, data=part, steps=1, test_fraction=0.5).summary
    assert (summary["clean_graphs"], summary["test_source"]) == (60, "random")
    assert summary["before"]["metrics"]["accuracy"] > 0.2  # the indices 0 and 1 would score 0.1


@pytest.mark.extended
def test_foreign_node_weights_become_model_file():
    code = f"{ROOT}/examples/node_model.py:Gcn"
    module = load_model(train(data=GRAPH, model=code, epochs=5), code).inner
    torch.save(module.state_dict(), "weights.pt")
    result = harden("weights.pt", code=code, data=GRAPH, steps=2)
    assert result.model(code).predict(GRAPH).shape == (len(GRAPH),)


@pytest.mark.extended
def test_foreign_graph_weights_become_model_file():
    code = f"{ROOT}/examples/pyg_model.py:Gcn"
    settings = {k: v for k, v in SETTINGS.items() if k not in ("width", "depth")}
    run = simulate(**settings, model=code, harden=True, harden_steps=2)
    torch.save(run.model(code).inner.state_dict(), "weights.pt")
    result = harden("weights.pt", code=code, data="synthetic", steps=2)
    assert np.isfinite(predict(result, data="synthetic", model=code).probabilities).all()


@pytest.mark.extended
def test_hardened_model_exports(node_run):
    assert export(harden(node_run, data=GRAPH, steps=1)).report.exists()


def test_invalid_input_is_refused_and_nothing_is_written(run, node_run):
    shutil.copy(run.path / "model.safetensors", "copy.safetensors")
    voter = simulate(**SETTINGS | {"rounds": 1}, defense="certified", parts=3, out="voter")
    for model, options, message in [
        ("copy.safetensors", {}, "--data is required"),
        (run, {"out": run.path}, "never overwritten"),
        (run, {"test_fraction": 0.5}, "--test-fraction 0.5 does not apply"),
        (run, {"unlabeled": "missing.smi"}, "missing.smi"),
        (node_run, {"data": GRAPH, "unlabeled": "synthetic"}, "--unlabeled needs a graph model"),
        (node_run, {"data": GRAPH.subgraph(np.arange(8))}, "at least 10"),
        (voter, {}, "vote of parts"),
    ]:
        with pytest.raises(GraphwardError, match=message):
            harden(model, **options)
    assert not Path("runs").exists()
