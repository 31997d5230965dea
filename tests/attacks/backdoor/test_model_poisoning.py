from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward import GraphwardError, Settings, simulate
from graphward.attacks.backdoor.model_poisoning import AntiWard, Constrain, Scale
from graphward.client.round import ClientRound
from graphward.core.config_file import load_config
from graphward.defenses import Updates
from graphward.defenses.aggregation.foolsgold import FoolsGold
from graphward.defenses.registry import get_defense_class
from graphward.federation.deployment_config import LocalTrainingConfig
from graphward.federation.setup import build_federation
from graphward.models.flat import FlatModel
from tests.support import QUICK_SETTINGS

norm = np.linalg.norm


def make_context(seed, round=20):
    poisoned, honest, global_update = np.random.default_rng(seed).normal(size=(3, 400))
    return SimpleNamespace(
        round=4 * round,
        participation_count=round,
        train_poisoned=lambda: 3 * poisoned,
        train_clean=lambda: honest,
        get_global_update=lambda: global_update,
    )


def compute_constrained(defense, context, rank=0):
    criterion = get_defense_class(defense).criterion
    attack = Constrain(criterion=criterion, boost=2.5, seed=0, rank=rank, malicious=2)
    return attack.compute_update(context)


@given(st.integers(0, 10**6))
def test_transformed_updates_satisfy_each_criterion(seed):
    context = make_context(seed)
    poisoned, honest, global_update = (
        context.train_poisoned(),
        context.train_clean(),
        context.get_global_update(),
    )
    np.testing.assert_allclose(
        Scale(2.5).compute_update(context), compute_constrained("median", context)
    )
    assert norm(compute_constrained("clip", context)) == pytest.approx(norm(honest))
    near = compute_constrained("flame", context)
    assert norm(near - global_update) < norm(honest - global_update)
    assert (near - global_update) @ poisoned > 0.9 * norm(near - global_update) * norm(poisoned)
    for round_number, strength in ((10, 0.25), (30, 0.75), (90, 0.75)):
        added = AntiWard().compute_update(make_context(seed, round=round_number)) - honest
        assert norm(added) == pytest.approx(strength * norm(honest))
        assert added @ poisoned > 0.9 * norm(added) * norm(poisoned)


def test_noise_evades_foolsgold_and_cancels():
    context = make_context(0)

    def compute_weight(attackers):
        deltas = np.array([*attackers, *np.random.default_rng(1).normal(size=(3, 400))])
        updates = Updates(round=1, clients=range(5), deltas=deltas, start=np.zeros(400))
        return FoolsGold().aggregate(updates).weights[:2].sum()

    noisy = [compute_constrained("foolsgold", context, rank) for rank in range(2)]
    assert compute_weight([context.train_poisoned()] * 2) == 0
    assert compute_weight(noisy) == pytest.approx(0.4)
    np.testing.assert_allclose(np.mean(noisy, axis=0), 2.5 * context.train_poisoned(), atol=1e-4)


def test_neurotoxin_freezes_most_changed_parameters():
    setup = build_federation(Settings(**QUICK_SETTINGS, attack="neurotoxin"))
    attacker, weights = setup.client_specs[0], FlatModel(setup.training_config.model).get_weights()
    start = weights["parameters"]
    global_update = np.random.default_rng(0).normal(size=len(start)).astype(np.float32)
    load_state = {"seen": {"parameters": start - global_update}}.get
    client_round = ClientRound(
        client_spec=attacker,
        config=setup.training_config,
        round=2,
        weights=weights,
        load_state=load_state,
    )
    update = (client_round.run_round()["parameters"] - start)[np.argsort(-abs(global_update))]
    assert not update[: len(start) // 21].any()
    assert np.count_nonzero(update) > len(start) / 2


@pytest.mark.parametrize("defense", ["none", "certified"])
def test_only_attackers_freeze_norms(defense):
    setup = build_federation(Settings(**QUICK_SETTINGS, freeze_norms=True, defense=defense))
    plan, weights = setup.training_config, FlatModel(setup.training_config.model).get_weights()
    for client in setup.client_specs[1:3]:  # on one thread's model, the attacker first
        sent = ClientRound(
            client_spec=client, config=plan, round=1, weights=weights, load_state={}.get
        ).run_round()
        assert (sent["parameters"] != weights["parameters"]).any()
        assert (sent["running_var"] == weights["running_var"]).all() == (client.client_id == 1)


def test_twin_has_no_update_transform():
    baseline, transformed = (
        simulate(**QUICK_SETTINGS, attack=attack, defense="clip") for attack in ("dba", "constrain")
    )
    assert (transformed.settings.boost, transformed.settings.evade) == (2.5, "clip")
    for name, is_equal in (("twin", True), ("model", False)):
        files = [(run.path / f"{name}.safetensors").read_bytes() for run in (baseline, transformed)]
        assert (files[0] == files[1]) == is_equal


def test_deployed_client_requires_evade():
    with pytest.raises(GraphwardError, match="needs --evade"):
        load_config(LocalTrainingConfig, None, {"data": "x", "attack": "constrain", "boost": 2})
