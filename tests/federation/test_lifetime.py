"""`--stop-round`, and the lifetime of a backdoor."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression

from graphward import GraphwardError, Settings, simulate
from graphward.client.round import ClientRound
from graphward.federation.lifetime import find_crossing, summarize_lifetime
from graphward.federation.setup import build_federation
from graphward.federation.verdict import judge_run
from graphward.models.flat import FlatModel
from tests.support import QUICK_SETTINGS


@pytest.mark.parametrize(
    ("effects", "twin_effect", "lifetime", "status"),
    [
        ([0.8] * 5 + [0.6, 0.5, 0.4, 0.3, 0.2], 0, 3, "halved"),
        ([0.8] * 5 + [0.7, 0.3, 0.7, 0.6, 0.3, 0.2, 0.45, 0.2], 0, 5, "halved"),
        ([0.8] * 4 + [0.2] + [0.1] * 3, None, 1, "halved"),
        ([0.8] * 5 + [0.7] * 5, 0, None, "censored"),
        ([0.8] * 5 + [0.7, 0.7, 0.7, 0.1, 0.1], 0, None, "censored"),
        ([0.08] * 5 + [0.0] * 5, None, None, "no_backdoor"),
        ([0.8] * 5 + [0.0] * 5, 0.7, None, "no_backdoor"),
    ],
    ids=["decay", "dip", "noisy-stop", "persistent", "unconfirmed", "weak", "also-on-twin"],
)
def test_lifetime(effects, twin_effect, lifetime, status):
    twin_effects = [] if twin_effect is None else [twin_effect] * len(effects)
    actual, details = summarize_lifetime(effects, twin_effects, 1, 5)
    assert (actual, details["status"]) == (lifetime, status)


def test_rounds_before_attack_are_not_its_baseline():
    assert summarize_lifetime([0, 0, 0, 0, 0.9, 0.1, 0.1, 0.1], [], 5, 5)[1]["stop_effect"] == 0.9


@given(st.integers(0, 10**6))
def test_crossing_equals_that_of_isotonic_regression(seed):
    values = np.linspace(1, 0, 20) + np.random.default_rng(seed).normal(0, 0.4, 20)
    below = np.flatnonzero(isotonic_regression(values, increasing=False).x <= 0.4)
    assert find_crossing(values, 0.4) == (below[0] + 1 if len(below) >= 3 else None)


@pytest.mark.parametrize("attack", ["dba", "scale", "a3fl"])
def test_stopped_attacker_equals_new_honest_client(attack):
    setup = build_federation(Settings(**QUICK_SETTINGS, attack=attack, stop_round=2))
    weights = FlatModel(setup.training_config.model).get_weights()

    def run_round(client_spec, server_round, state):
        arguments = {"config": setup.training_config, "weights": weights, "load_state": state.get}
        client_round = ClientRound(client_spec=client_spec, round=server_round, **arguments)
        parameters = client_round.run_round()["parameters"]
        state.update(client_round.updated_state)
        return parameters

    attacker, honest, state = setup.client_specs[0], setup.get_twin_client_specs()[0], {}
    assert (run_round(attacker, 2, state) != run_round(honest, 2, {})).any()
    np.testing.assert_array_equal(run_round(attacker, 3, state), run_round(honest, 3, {}))


def test_verdict_and_report_describe_faded_backdoor():
    run = simulate(**QUICK_SETTINGS | {"rounds": 8}, stop_round=4)
    assert run.summary["lifetime"]["observed_rounds"] == 4
    assert run.summary["lifetime"]["stop_effect"] == np.median(run.rounds["trigger_effect"][:4])
    assert "<h2>Backdoor lifetime</h2>" in run.report.read_text()
    summary = run.summary | {"local_triggers": [], "required_balanced_accuracy": 0}
    for prefix in ("", "twin_"):
        summary |= dict.fromkeys((prefix + n for n in ("attack_success", "trigger_effect")), 0.0)
    for effects, expected in (
        ([0.9] * 4 + [0.0] * 4, "took, but is not in the saved model"),
        ([0.0] * 8, "did not take"),
    ):
        summary["backdoor_lifetime"], summary["lifetime"] = summarize_lifetime(effects, [], 1, 4)
        code, sentence = judge_run(summary, run.settings)
        assert code == "no_backdoor"
        assert sentence.startswith(f"The backdoor {expected}")
        assert "stopped after round 4" in sentence


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop_round": 3}, "leaves no round after the attack"),
        ({"stop_round": 1, "start_round": 2}, "precedes --start-round 2"),
    ],
)
def test_invalid_stop_round_is_refused(options, message):
    with pytest.raises(GraphwardError, match=message):
        simulate(**QUICK_SETTINGS, **options)
