"""`--clients-per-round`: the sample, and everything that depends on it."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward import GraphwardError, Settings, simulate
from graphward.client.round import ClientRound
from graphward.federation.defense_setup import make_defense
from graphward.federation.deployment_config import ServerConfig
from graphward.federation.setup import build_federation
from graphward.models.flat import FlatModel
from graphward.server.sampling import sample_clients
from tests.federation.support import assert_same_run, run_until_crash
from tests.support import QUICK_SETTINGS

SETTINGS = QUICK_SETTINGS | {"clients": 6, "clients_per_round": 3, "rounds": 4}


def list_weighted_clients(run, prefix=""):
    rows = zip(*(run.rounds[f"{prefix}weight_{i}"] for i in range(6)), strict=True)
    return [[i for i, weight in enumerate(row) if weight is not None] for row in rows]


def test_sample_is_uniform():
    samples = [sample_clients(range(10), 3, 0, i, {}) for i in range(1000)]
    assert {len(set(sample)) for sample in samples} == {3}
    counts = Counter(client for sample in samples for client in sample)
    assert all(250 < counts[client] < 350 for client in range(10))


@given(st.integers(0, 10**6), st.integers(0, 9))
def test_removed_or_failed_client_displaces_no_other(seed, missing):
    sample = sample_clients(range(10), 4, seed, 1, {})
    replaced = sample_clients(range(10), 4, seed, 1, {missing: 1})
    assert replaced == sample_clients([i for i in range(10) if i != missing], 4, seed, 1, {})
    assert set(sample) - set(replaced) == {missing} & set(sample)


def test_twin_and_resumed_run_have_same_samples():
    settings = SETTINGS | {"attack": "neurotoxin", "defense": "ward"}
    run, samples = (
        simulate(**settings),
        [sample_clients(range(6), 3, 0, i, {}) for i in range(1, 5)],
    )
    assert list_weighted_clients(run) == list_weighted_clients(run, "twin_") == samples
    assert run.summary["dropped_updates"] == run.summary["twin_dropped_updates"] == 0
    assert run.summary["attacked_rounds"] == sum(sample[0] < 2 for sample in samples)
    run_until_crash(("model", 2), **settings)
    simulate(**settings, out="run", resume=True)
    assert_same_run("run", run)


def test_run_without_sampled_attacker_is_inconclusive():
    seed = next(seed for seed in range(99) if sample_clients(range(6), 3, seed, 1, {})[0] > 1)
    run = simulate(**SETTINGS | {"rounds": 1}, seed=seed)
    assert (run.path / "model.safetensors").read_bytes() == (
        run.path / "twin.safetensors"
    ).read_bytes()
    assert run.summary["verdict_code"] == "inconclusive"
    assert "no attacker was sampled" in run.summary["verdict"]


def test_boost_and_tolerated_count_follow_sample_size():
    settings = Settings(**SETTINGS, attack="scale", defense="trimmed-mean", tolerated=0.4)
    assert build_federation(settings).settings.boost == pytest.approx(3 / 1.4)
    assert make_defense(settings, 6).attacker_count == 1


def test_attacker_counts_participations_and_averages_global_update():
    setup = build_federation(Settings(**SETTINGS, attack="anti-ward"))
    weights, state, observed = FlatModel(setup.training_config.model).get_weights(), {}, []

    def record_context(context):
        observed.append((context.participation_count, context.get_global_update().mean()))
        return context.train_poisoned()

    for server_round in (3, 4, 9):
        client_round = ClientRound(
            client_spec=replace(setup.client_specs[0], update_transform=record_context),
            config=setup.training_config,
            round=server_round,
            weights=weights | {"parameters": weights["parameters"] + 0.01 * server_round},
            load_state=state.get,
        )
        client_round.run_round()
        state.update(client_round.updated_state)
    np.testing.assert_allclose(observed, [(1, 0), (2, 0.01), (3, 0.01)], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clients_per_round": 7}, "exceeds the 6 client"),
        ({"defense": "multi-krum"}, "at least 5 clients.* there are 3. Raise --clients-per-round"),
    ],
)
def test_invalid_sample_size_is_refused(options, message):
    with pytest.raises(GraphwardError, match=message):
        simulate(**SETTINGS | options)


def test_quorum_is_relative_to_sample():
    assert ServerConfig(data="x", clients_per_round=4).resolve_quorum(20) == 3
    with pytest.raises(GraphwardError, match=r"4 client\(s\) of --clients-per-round"):
        ServerConfig(data="x", clients_per_round=4, quorum=5).resolve_quorum(20)
