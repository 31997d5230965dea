from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward import Settings, simulate
from graphward.core.config_file import load_config
from graphward.core.executor import start_worker_pool
from graphward.defenses import Updates
from graphward.defenses.aggregation.ward import Ward
from graphward.federation.setup import build_federation
from graphward.models.flat import FlatModel
from graphward.server.server_trainer import ServerTrainer
from tests.support import QUICK_SETTINGS, ROOT

WIDTH = 300


def compute_probe_logits(_, deltas):
    """Parameter 0 makes triggers favor class 1. The others shift every example's logits."""
    noise = deltas[:, 1:21].reshape(-1, 10, 2)
    return np.stack([noise, noise + np.outer(deltas[:, 0], [0, 0.3])[:, None]])


TRAINER = SimpleNamespace(compute_probe_logits=compute_probe_logits, recalibrate_statistics=None)


def run_rounds(modify, count, seed=0):
    """Each round's weights, and the sum of the aggregated updates."""
    ward = Ward(TRAINER)
    rng, weights, total_update = np.random.default_rng(seed), [], np.zeros(WIDTH)
    for round_number in range(1, count + 1):
        deltas = (rng.normal(size=WIDTH) + rng.normal(size=(5, WIDTH))).astype(np.float32)
        modify(deltas, round_number)
        updates = Updates(round=round_number, clients=range(5), deltas=deltas, start=total_update)
        (result := ward.aggregate(updates)).validate(updates)
        total_update = total_update + result.weights @ deltas + result.noise
        weights.append(result.weights)
    return np.array(weights), total_update


def test_honest_clients_are_admitted_after_warmup():
    admitted = (run_rounds(lambda *_: None, 30)[0] > 0).sum(axis=1)
    assert admitted[:9].tolist() == [3] * 9
    assert admitted[10:].tolist() == [5] * 20


@pytest.mark.parametrize(
    ("columns", "strength"), [(slice(0, 1), 16), (slice(100, 200), 5)], ids=["pull", "direction"]
)
def test_attackers_stay_rejected_after_they_stop(columns, strength):
    def modify(deltas, round_number):
        deltas[:2, columns] += strength * (round_number < 15)

    assert not run_rounds(modify, 200)[0][:, :2].any()


def test_late_attacker_contribution_is_rolled_back():
    def modify(deltas, round_number):
        deltas[:2, 100:200] += 1.5 * (round_number > 15)

    weights, total_update = run_rounds(modify, 40)
    contribution = 1.5 * weights[15:, :2].sum()
    assert contribution > 0.5
    assert not weights[-10:, :2].any()
    assert (total_update - run_rounds(lambda *_: None, 40)[1])[100:200].mean() < contribution / 2


def test_sudden_change_outranks_long_term_outlier():
    def modify(deltas, round_number):
        deltas[4, 200:] += 0.9
        deltas[:2, 100:200] += 2.5 * (round_number > 25)

    admitted = run_rounds(modify, 32)[0] > 0
    assert admitted[24].tolist() == [True] * 4 + [False]
    assert not admitted[26:, :2].any()


@pytest.mark.parametrize("leave_round", [1, 13], ids=["newcomer", "returning"])
def test_absent_client_repeats_warmup_once(leave_round):
    ward, rng, admitted = Ward(TRAINER), np.random.default_rng(0), []
    for round_number in range(1, 51):
        present = range(4 if leave_round <= round_number < 36 else 5)
        common = np.where(np.arange(WIDTH) < 30, 0, 0.5 if round_number < 20 else -0.5)
        deltas = (common + rng.normal(size=(len(present), WIDTH))).astype(np.float32)
        updates = Updates(round=round_number, clients=present, deltas=deltas, start=np.zeros(WIDTH))
        admitted.append(ward.aggregate(updates).weights[-1] > 0)
    assert admitted[35:] == [False] * 9 + [True] * 6


@pytest.mark.parametrize("model", ["gcn", "custom"])
def test_recalibration_ignores_client_statistics(model):
    if model == "custom":
        pytest.importorskip("dgl")
        model = f"{ROOT}/examples/dgl_model.py:Gin"
    setup = build_federation(
        load_config(Settings, None, {"data": "synthetic", "defense": "ward", "model": model})
    )
    flat = FlatModel(setup.training_config.model)
    sent = flat.get_weights()
    poisoned = sent | {"running_var": sent["running_var"] + 50}
    with start_worker_pool(1) as workers:
        root = ServerTrainer(setup.root_dataset, setup.training_config, "cpu", workers)
        expected, actual = root.recalibrate_statistics(sent), root.recalibrate_statistics(poisoned)
    for name in sent:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4)
    module = flat.load(expected).module
    stored = module.logits(setup.root_dataset)
    live = module.train()(module.collate(setup.root_dataset)).detach()
    np.testing.assert_allclose(stored, live, atol=0.02)


def test_saved_model_has_server_statistics():
    run = simulate(**QUICK_SETTINGS, defense="ward", twin=False)
    root, model = build_federation(run.settings).root_dataset, run.model()
    stored = model.logits(root)
    np.testing.assert_allclose(stored, model.train()(model.collate(root)).detach(), atol=0.02)


@given(st.lists(st.sampled_from([0, 1e-25, 1, 1e6]), min_size=5, max_size=5))
def test_any_norms_give_finite_update_and_initial_majority(norms):
    def modify(deltas, _):
        deltas *= np.float32(norms)[:, None]

    weights, total_update = run_rounds(modify, 3)
    assert np.isfinite(total_update).all()
    # A median norm of 0 clips every admitted nonzero update to a weight of 0.
    assert (weights[0] > 0).sum() >= 3 or not np.median(norms)


def test_rejects_attackers_on_non_iid_nci1(real_data):
    settings = QUICK_SETTINGS | {
        "data": real_data / "NCI1.zip",
        "rounds": 15,
        "learning_rate": 7e-4,
    }
    summary = simulate(**settings, defense="ward", split="non-iid", target_class=1).summary
    assert summary["attacker_weight"] < 0.03 < 0.2 < summary["twin_attacker_weight"]


def test_unsampled_rounds_are_not_absences():
    """Two groups alternate every five rounds, which exceeds the tolerated absence."""
    ward, rng, admitted_counts = Ward(TRAINER), np.random.default_rng(0), []
    for round_number in range(1, 41):
        clients = range(5, 10) if (round_number - 1) // 5 % 2 else range(5)
        deltas = rng.normal(size=(5, WIDTH)).astype(np.float32)
        arguments = {"clients": clients, "sampled_clients": clients, "start": np.zeros(WIDTH)}
        result = ward.aggregate(Updates(round=round_number, deltas=deltas, **arguments))
        admitted_counts.append(np.count_nonzero(result.weights))
    assert admitted_counts == [3] * 14 + [5] + [3] * 4 + [5] * 21
