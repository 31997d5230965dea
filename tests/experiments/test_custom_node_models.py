"""A user's node class in each command."""

from functools import partial

import numpy as np
import pytest
import torch

from graphward import GraphwardError, extract, load_model, nettack, predict, simulate, train
from graphward.defenses.registry import DEFENSES, get_defense_class
from graphward.experiments.oblivious.run import oblivious_demo
from graphward.oblivious import publish_model
from graphward.training.node_models import train_node_model
from graphward.training.node_training import NodeTrainingConfig
from tests.models.adapters.node_support import GRAPH, get_reference
from tests.support import ROOT

FEDERATION = {
    "data": GRAPH,
    "clients": 5,
    "attack": "cba",
    "malicious": 1,
    "rounds": 2,
    "runtime": "local",
    "twin": False,
}
NETTACK = {"data": GRAPH, "target_count": 2, "baselines": "none"}


@pytest.fixture(autouse=True)
def disable_reports(monkeypatch):
    monkeypatch.setattr("graphward.federation.result.Run.render_report", lambda _: "")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    pytest.importorskip("torch_geometric")
    code, directory = f"{ROOT}/examples/node_model.py:Gcn", tmp_path_factory.mktemp("node_model")
    return train(data=GRAPH, model=code, epochs=40, seeds=2, out=directory / "run"), code


def test_train_and_predict(trained):
    run, code = trained
    assert run.summary["accuracy"] > 0.6
    assert len(run.summary["seed_accuracies"]) == 2
    assert "A Gcn model" in run.report.read_text()
    assert "node_model.py" not in run.report.read_text()
    probabilities = predict(run, data=GRAPH, model=code).probabilities
    np.testing.assert_allclose(probabilities, load_model(run, code).probabilities(GRAPH), 1e-5)


@pytest.mark.parametrize("setting", [{"dropout": 0.1}, {"width": 8}, {"depth": 3}, {"heads": 2}])
def test_train_refuses_settings_that_class_ignores(trained, setting):
    with pytest.raises(GraphwardError, match=f"--{next(iter(setting))} .* does not apply"):
        train(data=GRAPH, model=trained[1], **setting)


def test_nettack_evades_stored_and_foreign_weights(trained):
    run, code = trained
    torch.save(load_model(run, code).inner.state_dict(), "weights.pt")
    for model in (run, "weights.pt"):
        _, check = nettack(**NETTACK, model=model, code=code).summary["checks"]
        assert check["victim"] == "model"
        assert check["methods"]["nettack"]["mean_margin"] < check["methods"]["clean"]["mean_margin"]


def test_nettack_poisons_class(trained, monkeypatch):
    train_briefly = partial(train_node_model, training_config=NodeTrainingConfig(epochs=40))
    monkeypatch.setattr("graphward.training.node_victims.train_node_model", train_briefly)
    options = NETTACK | {"target_count": 1, "retrainings": 1}
    summary = nettack(**options, code=trained[1]).summary
    _, check = summary["checks"]
    assert check["methods"]["nettack"]["mean_margin"] < check["methods"]["clean"]["mean_margin"]


def test_extract_from_stored_and_trained_victims(trained):
    run, code = trained
    stored = extract(data=GRAPH, model=run, code=code, compare="none")
    trained = extract(data=GRAPH, code=code, compare="none")
    assert min(stored.summary["fidelity"], trained.summary["fidelity"]) > 0.6
    assert load_model(trained.path / "victim.safetensors", code).spec.name == "Gcn"


def test_class_in_wrong_setting_is_refused(trained):
    for setting in ("model", "victims"):
        with pytest.raises(GraphwardError, match="--code"):
            nettack(**NETTACK, **{setting: trained[1]})


def test_oblivious_inference_is_refused(trained):
    message = "cannot be served obliviously: it is the custom class Gcn"
    with pytest.raises(GraphwardError, match=message):
        oblivious_demo(data=GRAPH, model=trained[0])
    with pytest.raises(GraphwardError, match=message):
        publish_model(trained[0], servers="127.0.0.1:1,127.0.0.1:2", dealer="", credentials="")


@pytest.mark.parametrize("name", ["pyg:Gcn", "dgl:Gcn"])
def test_federation_is_independent_of_worker_count(name):
    code = get_reference(name)
    runs = [simulate(**FEDERATION, model=code, width=8, workers=count) for count in (1, 2)]
    np.testing.assert_array_equal(*(load_model(run, code).logits(GRAPH) for run in runs))
    assert runs[0].summary["attack_success"] == runs[1].summary["attack_success"]


@pytest.mark.parametrize(
    "defense",
    [name for name in DEFENSES if "node" not in get_defense_class(name).unsupported_levels],
)
def test_defense_accepts_class_with_batch_norm(defense):
    code = get_reference("pyg:Sage")
    run = simulate(**FEDERATION, model=code, defense=defense, freeze_norms=True)
    model = load_model(run, code)
    assert np.isfinite(model.logits(GRAPH)).all()
    assert model.inner.norm.running_mean.any()
