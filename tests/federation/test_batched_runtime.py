"""`--runtime batched` through `simulate`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import graphward
from graphward.attacks.base import Attack
from graphward.attacks.registry import ATTACKS
from graphward.client.round import ClientRound
from graphward.core.callbacks import Callback
from graphward.defenses.registry import DEFENSES
from graphward.federation import runner
from graphward.federation.config import Settings
from graphward.federation.runtime_selection import select_runtime, suggest_batching
from graphward.federation.setup import build_federation
from graphward.federation.simulation import train_federations
from graphward.federation.writer import open_run
from graphward.training.batched.segmented import SegmentedEngine
from tests.support import QUICK_SETTINGS, ROOT, RecordingCallback

SETTINGS = QUICK_SETTINGS | {"subset": 160, "attack": "dba", "learning_rate": 0.001}


def train_models(runtime, callback=None, **values):
    """Return the round records and the final weights, without rendering a report."""
    settings = Settings(**{"out": runtime, "runtime": runtime, "workers": 1} | SETTINGS | values)
    setup, callback = build_federation(settings), callback or Callback()
    with open_run(setup, callback) as writer:
        train_federations(setup, writer, callback)
    return writer.records, {n: load_file(writer.path / f"{n}.safetensors") for n in writer.records}


def flatten_tensors(tensors):
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def assert_runtimes_agree(**values):
    expected_records, expected = train_models("local", **values)
    actual_records, actual = train_models("batched", **values)
    assert actual.keys() == expected.keys()
    for name in expected:
        # Adam's first step has the sign of the gradient, also where that is a rounding error.
        errors = np.abs(flatten_tensors(actual[name]) - flatten_tensors(expected[name]))
        assert np.quantile(errors, 0.99) < 0.05 * SETTINGS["learning_rate"]
        for left, right in zip(actual_records[name], expected_records[name], strict=True):
            assert left.dropped == right.dropped
            assert left.shares == pytest.approx(right.shares, abs=0.02)
    return actual_records


@pytest.mark.parametrize("attack", sorted(ATTACKS.keys() - {"none", "dba"}))
def test_attack_agrees_with_threads(attack):
    assert_runtimes_agree(attack=attack, twin=False)


@pytest.mark.parametrize("defense", [*DEFENSES, "FedProx(proximal_mu=5.0)"])
def test_defense_agrees_with_threads(defense):
    assert_runtimes_agree(defense=defense, clients=7, twin=False, rounds=2)


def test_twin_and_sampled_clients_share_one_batch(monkeypatch):
    sizes, train = [], SegmentedEngine.train
    monkeypatch.setattr(SegmentedEngine, "train", lambda e, p: sizes.append(len(p)) or train(e, p))
    assert_runtimes_agree(split="dirichlet", clients_per_round=4)
    assert sizes == [2 * 4] * SETTINGS["rounds"]


def test_comparison_detects_an_engine_that_ignores_frozen_coordinates(monkeypatch):
    train = SegmentedEngine.train

    def train_unfrozen(engine, passes):
        return train(engine, [replace(entry, frozen_mask=None) for entry in passes])

    monkeypatch.setattr(SegmentedEngine, "train", train_unfrozen)
    with pytest.raises(AssertionError):
        assert_runtimes_agree(attack="neurotoxin", twin=False)


class FailingAttack(Attack):
    def compute_update(self, context):
        update = context.train_poisoned()
        if context.round == 1:
            raise RuntimeError("no update")
        return update * np.nan if context.round == 2 else update[None]


def test_failing_attacker_is_dropped_as_on_threads():
    records = assert_runtimes_agree(attack=f"{__file__}:FailingAttack", twin=False)["model"]
    assert [(len(record.dropped), len(record.shares)) for record in records] == [(2, 3)] * 3
    assert all("RuntimeError: no update" in reason for reason in records[0].dropped.values())
    assert set(records[1].dropped.values()) == {"parameters is not finite"}


def test_diverged_client_leaves_the_other_rows_unchanged(monkeypatch):
    build_pass = ClientRound._build_pass

    def corrupt_pass(client_round, *arguments):
        training_pass = build_pass(client_round, *arguments)
        if client_round.client_spec.client_id != 3:
            return training_pass
        weights = {name: array * np.nan for name, array in training_pass.weights.items()}
        return replace(training_pass, weights=weights)

    monkeypatch.setattr(ClientRound, "_build_pass", corrupt_pass)
    for record in assert_runtimes_agree()["model"]:
        assert list(record.dropped) == [3] and len(record.shares) == 4


class InterruptingCallback(Callback):
    def on_progress(self, name, completed, total, metrics):
        if name == "model" and completed == 2:
            raise KeyboardInterrupt


@pytest.mark.parametrize("attack", ["neurotoxin", "anti-ward"])
def test_resumed_run_equals_uninterrupted_run(attack, monkeypatch):
    monkeypatch.setattr(runner, "_MIN_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(runner, "_MIN_INTERVAL_TO_SAVE_TIME_RATIO", 0)
    values = {"attack": attack, "defense": "foolsgold", "rounds": 4}
    expected = train_models("batched", out="whole", workers=2, **values)[1]
    with pytest.raises(KeyboardInterrupt):
        train_models("batched", InterruptingCallback(), **values)
    assert len(Path("batched/checkpoint/model.jsonl").read_text().splitlines()) == 2
    np.testing.assert_equal(train_models("batched", resume=True, **values)[1], expected)


@pytest.mark.parametrize(("first", "second"), [("local", "batched"), ("batched", "local")])
def test_run_resumes_on_the_other_runtime(first, second, monkeypatch):
    monkeypatch.setattr(runner, "_MIN_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(runner, "_MIN_INTERVAL_TO_SAVE_TIME_RATIO", 0)
    expected = train_models(first, out="whole", twin=False)[1]["model"]
    with pytest.raises(KeyboardInterrupt):
        train_models(first, InterruptingCallback(), out="run", twin=False)
    actual = train_models(second, out="run", resume=True, twin=False)[1]["model"]
    np.testing.assert_allclose(flatten_tensors(actual), flatten_tensors(expected), atol=1e-5)


def test_custom_model_falls_back_to_threads():
    pytest.importorskip("torch_geometric")
    callback, model = RecordingCallback(), f"{ROOT}/examples/pyg_model.py:Gcn"
    values = {"data": "synthetic", "subset": 60, "rounds": 1, "twin": False, "model": model}
    run = graphward.simulate(runtime="batched", callback=callback, **values)
    message = (
        "--runtime batched does not cover a user's model class, so the clients train on threads."
    )
    assert run.settings.runtime == "local"
    assert message in callback.messages and message in run.summary["notes"]


def test_auto_suggests_batching_and_never_selects_it():
    setup = build_federation(Settings(**SETTINGS))
    graphs, shards = setup.dataset.graphs, [client.examples for client in setup.client_specs]
    many_clients = setup.settings.model_copy(update={"clients": 100, "rounds": 100})
    assert "--runtime batched" in suggest_batching(many_clients, graphs)
    assert select_runtime(many_clients, shards, 2).runtime != "batched"
    assert suggest_batching(setup.settings, graphs) is None
    assert suggest_batching(many_clients.model_copy(update={"runtime": "local"}), graphs) is None
