from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from graphward import Settings, simulate
from graphward.defenses import Updates
from graphward.defenses.aggregation.fedavg import FedAvg
from graphward.defenses.aggregation.flame import Flame
from graphward.defenses.aggregation.foolsgold import FoolsGold
from graphward.federation.defense_setup import make_defense
from tests.defenses.support import make_updates
from tests.federation.support import run_until_crash
from tests.support import QUICK_SETTINGS

RULES = [FedAvg, Flame, lambda: Flame(compare="updates"), FoolsGold]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2]],
        [[1, 0], [0, 1]],
        [[0.1, 0.7]] * 5,
        [[0, 0]] * 4,
        [[1, 0], [1, 0], [0, 1], [0, 1]],
        np.eye(5),
    ],
    ids=["alone", "two", "identical", "zero", "two pairs", "equidistant"],
)
def test_indistinguishable_clients_are_averaged(rule, rows):
    assert_allclose(rule().aggregate(make_updates(rows)).weights, 1 / len(rows))


@pytest.mark.parametrize("rule", RULES)
@given(seed=st.integers(0, 10**6), count=st.integers(1, 9))
def test_weights_are_subconvex_and_order_invariant(rule, seed, count):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, 20)) * 10.0 ** rng.integers(-6, 6, (count, 1))
    start, order = rng.normal(size=20), rng.permutation(count)
    weights = rule().aggregate(make_updates(rows, start)).weights
    assert (weights >= 0).all()
    assert 0 < weights.sum() < 1 + 1e-9
    assert_allclose(
        rule().aggregate(make_updates(rows[order], start)).weights, weights[order], atol=1e-9
    )


FIVE = [[1, 1], [2, 2], [3, 1], [2, 0], [100, -100]]


@pytest.mark.parametrize(
    ("settings", "deltas", "expected"),
    [
        ({"defense": "clip", "clip_noise": 0}, [[1, 0], [2, 0], [0, 4]], [1, 2 / 3]),
        ({"defense": "median"}, FIVE, [2, 1]),
        ({"defense": "trimmed-mean"}, FIVE, [7 / 3, 2 / 3]),
        ({"defense": "Multi_Krum"}, FIVE, [2, 1]),
        ({"defense": "rlr", "tolerated": 0.4}, [[1, 1], [2, 2], [3, -6]], [2, 1]),
        ({"defense": "fltrust"}, [[5, 0], [3, 4], [-1, 0]], [0.85, 0.3]),
        ({"defense": "fltrust"}, [[0.1, 0], [0, 0]], [1, 0]),
        ({"defense": "fltrust"}, [[-1, 0]], [0, 0]),
    ],
)
def test_worked_examples(settings, deltas, expected):
    root = SimpleNamespace(compute_update=lambda _: np.array([1.0, 0]))
    defense = make_defense(Settings(data="synthetic", **settings), len(deltas), lambda: root)
    clients, start = range(len(deltas)), np.ones(2, np.float32)
    claims = [{"num-examples": 10**9}, *[{"num-examples": 1}] * (len(deltas) - 1)]
    updates = Updates(
        round=1, clients=clients, deltas=np.float32(deltas), start=start, client_metrics=claims
    )
    result = defense.aggregate(updates)
    result.validate(updates)
    residual = 0 if result.noise is None else result.noise
    assert result.weights @ updates.deltas + residual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "defense", ["clip", "median", "trimmed-mean", "multi-krum", "rlr", "fltrust", "ward"]
)
def test_defense_learns_and_resumes_exactly(defense):
    settings = QUICK_SETTINGS | {"defense": defense, "attack": "none", "rounds": 10}
    expected = simulate(**settings)
    assert expected.rounds["accuracy"][-1] > 0.85
    run_until_crash(("model", 4), **settings)
    simulate(out="run", resume=True)
    assert (
        Path("run/model.safetensors").read_bytes()
        == (expected.path / "model.safetensors").read_bytes()
    )
