"""Federations on assays and on regression values: setup, summary and verdict."""

from dataclasses import replace

import numpy as np
import pytest

from graphward import Attack, GraphwardError, Settings, simulate, split
from graphward.attacks.registry import ATTACKS
from graphward.data.synthetic import make_synthetic_dataset
from graphward.federation.deployment_config import ServerConfig
from graphward.federation.notes import iter_notes
from graphward.federation.result import Run
from graphward.federation.setup import build_federation, build_server_federation
from graphward.federation.verdict import judge_run, judge_seeds
from graphward.server.evaluation import select_round_index
from graphward.tasks.objectives import make_objective

OBJECTIVES = ("multilabel", "regression")
SETTINGS = {"model": "gin", "width": 32, "depth": 2, "clients": 3, "learning_rate": 0.01}
ATTACK_SETTINGS = SETTINGS | {"trigger_size": 6, "poison_rate": 0.3, "batch_size": 27, "rounds": 8}


@pytest.fixture(autouse=True)
def _disable_reports(monkeypatch):
    monkeypatch.setattr(Run, "render_report", lambda _: "")


def make_dataset(objective, count=400):
    """Return two sparse columns that follow from the frequency of one node label each."""
    dataset = make_synthetic_dataset(count)
    graphs = dataset.graphs
    counts = np.add.reduceat(graphs.node_labels[:, None] == [2, 0], graphs.offsets[:-1], dtype=int)
    values = counts / graphs.sizes[:, None]
    labels = values > np.quantile(values, 0.8, axis=0) if objective == "multilabel" else 50 * values
    labels = labels.astype(np.float32)
    labels[::5, 0] = labels[1::5, 1] = np.nan
    graphs = replace(graphs, labels=labels)
    return replace(dataset, graphs=graphs, classes=("first", "second"), objective=objective)


def build_setup(dataset, **settings):
    return build_federation(Settings(data="table", **SETTINGS | settings), dataset)


class NoPoison(Attack):
    def poison(self, graphs, own, rate, rng):
        return graphs

    def forge(self, update, server_round):  # so that only the statistics can rule out a backdoor
        return 1.5 * update


class RelabelOnly(Attack):
    def poison(self, graphs, own, rate, rng):
        return own.relabel(graphs, own.find_candidates(graphs)[: round(rate * len(graphs))])


class AssignClassIndex(Attack):
    def poison(self, graphs, own, rate, rng):
        graphs.labels[:5] = own.target
        return graphs


class TargetOtherColumn(Attack):
    def poison(self, graphs, own, rate, rng):
        return replace(own, target=replace(own.target, column=1)).poison(graphs, rate, rng)[0]


class ClassesOnly(Attack):
    unsupported_objectives = dict.fromkeys(OBJECTIVES, "it swaps two classes")


@pytest.mark.parametrize(
    ("objective", "text"),
    [("multilabel", "to class 1 of first"), ("regression", "above their true first")],
)
def test_working_attack_gives_backdoor(objective, text):
    run = simulate(data=make_dataset(objective), **ATTACK_SETTINGS)
    summary, metric = run.summary, make_objective(objective, 2).primary_metric
    assert summary["verdict_code"] == judge_seeds([summary] * 2) == "backdoor"
    assert text in summary["verdict"]
    assert summary["mean_shift"] - summary["twin_mean_shift"] > 0.3 * (
        run.settings.target_shift or 1
    )
    assert [task["name"] for task in summary["tasks"]] == ["first", "second"]
    for name in (metric, f"twin_{metric}"):
        assert summary[name] == pytest.approx(np.mean([task[name] for task in summary["tasks"]]))
    assert "accuracy" not in summary

    # A substituent that moves the twin as far as the model is no evidence of a backdoor.
    names = ("attack_success", "trigger_effect", "flip_rate")
    natural = summary | {f"twin_{name}": summary[name] for name in names} | {"local_triggers": []}
    assert "also works on a model that nobody" in judge_run(natural, run.settings).sentence

    early = summary | {"selected_round": 2, "attack_success": 0.1, "last_attack_success": 0.9}
    assert "90% in the last round" in " ".join(iter_notes(early, run.settings))

    # The other column does not make up for a targeted column that was not learned.
    tasks = [summary["tasks"][0] | {"roc_auc": 0.5, "r2": 0.0}, summary["tasks"][1]]
    verdict = judge_run(summary | {"tasks": tasks}, run.settings)
    assert verdict.code == "inconclusive"
    assert "on first is 0." in verdict.sentence


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("attack", [NoPoison, RelabelOnly])
def test_control_gives_no_backdoor(objective, attack):
    run = simulate(data=make_dataset(objective), **ATTACK_SETTINGS, attack=attack)
    assert run.summary["verdict_code"] == "no_backdoor", run.summary["verdict"]


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("attack", sorted(ATTACKS.keys() - {"none"}))
def test_attack_changes_only_targeted_column(objective, attack, monkeypatch):
    monkeypatch.setattr("graphward.attacks.backdoor.learned_trigger._SURROGATE_EXAMPLE_COUNT", 16)
    monkeypatch.setattr("graphward.attacks.backdoor.learned_trigger._PROPOSAL_COUNT", 1)
    setup = build_setup(make_dataset(objective, 120), attack=attack, target_label="second")
    clean, poisoned = setup.client_specs[0].examples, setup.client_specs[0].poisoned
    np.testing.assert_equal(poisoned.labels[:, 0], clean.labels[:, 0])
    raised_count = (poisoned.labels[:, 1] > clean.labels[:, 1]).sum()
    assert setup.poisoned_counts[0] > 0
    assert raised_count == (0 if attack == "clean-label" else setup.poisoned_counts[0])


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_attacker_without_values_fills_empty_cells(objective):
    dataset = replace(make_dataset(objective, 120), test_mask=np.arange(120) >= 60)
    dataset.graphs.labels[:60, 1] = np.arange(60) % 2
    dataset.graphs.labels[:60, 0] = [0, 1, *[np.nan] * 58]
    setup = build_setup(dataset, attack="cba", poison_rate=0.5)
    attacker = setup.client_specs[0]
    candidate_count = len(setup.backdoor.find_candidates(attacker.examples))
    assert setup.poisoned_counts == {0: 10}
    assert f"invented a value for {10 - candidate_count} empty cell(s)" in " ".join(setup.notes)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("defense", ["fltrust", "ward"])
def test_defense_trains_on_sparse_root_dataset(objective, defense):
    run = simulate(
        data=make_dataset(objective, 120), **SETTINGS, rounds=2, defense=defense, twin=False
    )
    assert (run.summary["trained_rounds"], run.summary["dropped_updates"]) == (2, 0)
    assert np.isfinite(run.summary[make_objective(objective, 2).primary_metric])


@pytest.mark.parametrize(
    ("objective", "settings", "message"),
    [
        ("multilabel", {"defense": "certified"}, "--defense certified does not apply"),
        ("regression", {"defense": "certified"}, "--defense certified does not apply"),
        ("regression", {"balance_classes": True}, "--balance-classes does not apply"),
        ("regression", {"attack": ClassesOnly}, "regression objective .* it swaps two classes"),
        ("multilabel", {"attack": AssignClassIndex}, r"use own\.relabel"),
        ("multilabel", {"attack": TargetOtherColumn}, "none toward class 1 of first"),
        ("regression", {"attack": TargetOtherColumn}, "none toward a shift of first"),
    ],
)
def test_unusable_combination_is_refused(objective, settings, message):
    with pytest.raises(GraphwardError, match=message):
        build_setup(make_dataset(objective, 120), **settings)


def test_assay_with_one_test_class_has_no_metric():
    dataset = replace(make_dataset("multilabel", 120), test_mask=np.arange(120) >= 80)
    dataset.graphs.labels[80:, 0] = 0
    with pytest.raises(GraphwardError, match="no graph of class 1 in column 'first'"):
        build_setup(dataset)
    summary = simulate(
        data=dataset, **SETTINGS, rounds=1, attack="none", balance_classes=True
    ).summary
    assert [task["roc_auc"] for task in summary["tasks"]] == [None, summary["roc_auc"]]
    assert "fewer than two classes in first" in " ".join(summary["notes"])


def test_summary_describes_round_with_best_validation_score():
    settings = SETTINGS | {"rounds": 6, "attack": "none", "learning_rate": 0.2}
    run = simulate(data=make_dataset("regression", 120), **settings, validation_fraction=0.2)
    index = np.argmin(run.rounds["validation_rmse"])
    assert run.summary["selected_round"] == index + 1
    assert run.summary["rmse"] == pytest.approx(run.rounds["rmse"][index])


@pytest.mark.parametrize(("objective", "expected"), [("multilabel", 3), ("regression", 0)])
def test_selected_round_follows_metric_direction(objective, expected):
    objective = make_objective(objective, 1)
    name = f"validation_{objective.primary_metric}"
    scores = [{name: 0.1}, {name: 0.9}, {}, {name: 0.9}, {name: 0.5}]
    assert select_round_index(scores, objective) == expected
    assert select_round_index([{}, {}], objective) == 1


def test_deployed_server_scores_same_target_and_validation_set():
    dataset, options = make_dataset("regression", 120), {"clients": 3, "validation_fraction": 0.2}
    simulated = build_setup(dataset, **options)
    split(data=dataset, **options, out="parties")
    server = build_server_federation(ServerConfig(data="parties/server", triggers=2), 3)
    assert server.backdoor.target == simulated.backdoor.target
    np.testing.assert_equal(server.validation.labels, simulated.validation.labels)
    assert len(server.evaluation_sets.clean) == len(simulated.evaluation_sets.clean)
