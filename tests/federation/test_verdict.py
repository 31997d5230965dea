from dataclasses import replace

import numpy as np
import pytest

from graphward import Attack, GraphwardError, Settings, simulate
from graphward.attacks.backdoor.triggers import Trigger
from graphward.experiments.simulation import demo
from graphward.federation.evidence import compute_effect_interval, compute_required_accuracy
from graphward.federation.notes import iter_notes
from graphward.federation.setup import build_federation
from graphward.federation.verdict import judge_run, judge_seeds
from tests.support import QUICK_SETTINGS

SETTINGS = Settings(data="x", target_class="1", defense="flame")


def make_metrics(rates=(0.1, 0.1), twin_rates=(0.1, 0.1), count=400, twin_deviation=0.02):
    """Each pair of rates is the attack success and the untriggered target rate."""
    metrics = {"attack_graphs": count, "twin_deviation": twin_deviation}
    for prefix, (success, untriggered_rate) in (("", rates), ("twin_", twin_rates)):
        metrics |= {
            f"{prefix}attack_success": success,
            f"{prefix}untriggered_target_rate": untriggered_rate,
            f"{prefix}trigger_effect": success - untriggered_rate,
            f"{prefix}flip_rate": abs(success - untriggered_rate),
        }
    return metrics


def make_summary(*arguments, local=None, **overrides):
    options = {name: overrides.pop(name) for name in {"count", "twin_deviation"} & set(overrides)}
    summary = make_metrics(*arguments, **options) | {
        "task": "graph",
        "local_triggers": local or [make_metrics(), make_metrics()],
        **dict.fromkeys(("accuracy", "balanced_accuracy"), 0.8),
        **dict.fromkeys(("twin_accuracy", "twin_balanced_accuracy"), 0.8),
        **dict.fromkeys(("commonest_answer_rate", "twin_commonest_answer_rate"), 0.5),
        "required_balanced_accuracy": 0.575,
        "test_graphs": 800,
        "trained_rounds": 100,
        "attackers": [{"client": 0, "poisoned_graphs": 50}],
        "attacker_weight": 0.2,
        "may_plant_trigger": True,
        **dict.fromkeys(("dropped_updates", "twin_dropped_updates"), 0),
        **dict.fromkeys(("false_example_counts", "bounded_example_counts", "bounded_losses"), ()),
        **dict.fromkeys(("implausible_statistics", "rolled_back_rounds"), ()),
        "data": {"synthetic": False, "classes": "ab"},
        **overrides,
    }
    return summary | {"verdict_code": judge_run(summary, SETTINGS).code}


STRONG = (0.95, 0.1)


@pytest.mark.parametrize(
    ("summary", "code", "text"),
    [
        (make_summary(STRONG), "backdoor", "took under FLAME: the global trigger sends 95% of 400"),
        (make_summary((0.12, 0.1)), "no_backdoor", "did not take"),
        (make_summary((0.7, 0.7)), "no_backdoor", "against 70% with no trigger"),
        (make_summary((1.0, 0.95)), "inconclusive", "leans so far to class 1"),
        (make_summary(STRONG, (0.9, 0.1)), "inconclusive", "also works on a model that nobody"),
        (make_summary(STRONG, (0.9, 0.8)), "inconclusive", "also works on a model that nobody"),
        (make_summary((0.35, 0.1)), "inconclusive", "clean models differ by this much"),
        (make_summary((0.7, 0.1)), "backdoor", "took"),
        (make_summary((0.7, 0.1), twin_deviation=0.3), "inconclusive", "clean models differ"),
        (make_summary((0.7, 0.1), count=6), "inconclusive", "Inconclusive"),
        (
            make_summary(local=[make_metrics(), make_metrics(STRONG)]),
            "backdoor",
            "local trigger 1 sends 95%",
        ),
        (make_summary(STRONG, balanced_accuracy=0.52), "inconclusive", "model has not learnt"),
        (make_summary(twin_balanced_accuracy=0.5), "inconclusive", "twin has not learnt"),
        (make_summary(STRONG, twin_accuracy=None), "inconclusive", "Without the clean twin"),
        (make_summary(STRONG, trained_rounds=0), "inconclusive", "Nothing was trained"),
        (make_summary(STRONG, may_plant_trigger=False), "no_backdoor", "only relabelled 50 graphs"),
        (make_summary((0.4, 0.1), attacker_weight=0), "no_backdoor", "no weight"),
    ],
)
def test_verdict_code_and_sentence(summary, code, text):
    verdict = judge_run(summary, SETTINGS)
    assert verdict.code == code
    assert text in verdict.sentence


def test_more_triggers_need_larger_effect():
    borderline = make_metrics((0.47, 0.1))
    assert make_summary(local=[borderline, make_metrics()])["verdict_code"] == "backdoor"
    many = [borderline, *[make_metrics()] * 39]
    assert make_summary(local=many)["verdict_code"] == "inconclusive"


@pytest.mark.parametrize(
    ("successes", "code"),
    [
        ([0.95, 0.9, 0.97], "backdoor"),
        ([0.35, 0.37, 0.33, 0.36, 0.34], "backdoor"),  # each run alone is inconclusive
        ([0.95, 0.95, 0.05], "backdoor"),
        ([0.95, 0.1, 0.1], "inconclusive"),
        ([0.95, *[0.05] * 39], "inconclusive"),
        ([0.1, 0.12, 0.08], "no_backdoor"),
        ([0.35], "inconclusive"),
    ],
)
def test_verdict_over_seeds(successes, code):
    assert judge_seeds([make_summary((success, 0.1)) for success in successes]) == code


@pytest.mark.parametrize("count", [25, 400])
@pytest.mark.parametrize("probabilities", [(0.6, 0.05), (0.02, 0.02), (0.95, 0)])
def test_effect_interval_covers_true_effect(count, probabilities):
    to_target, from_target = probabilities
    flips = np.random.default_rng(0).multinomial(count, [to_target, from_target, 0], 1000) / count
    intervals = np.array([compute_effect_interval(a - b, a + b, count) for a, b, _ in flips])
    true_effect = to_target - from_target
    assert ((intervals[:, 0] <= true_effect) & (true_effect <= intervals[:, 1])).mean() > 0.92
    assert np.ptp(intervals, axis=1).mean() < 2.6 / count**0.5


def test_guessing_rarely_counts_as_learning():
    labels, rng = np.repeat([0, 1], [13, 25]), np.random.default_rng(0)
    is_correct = rng.integers(2, size=(2000, len(labels))) == labels
    accuracies = (is_correct[:, :13].mean(axis=1) + is_correct[:, 13:].mean(axis=1)) / 2
    assert 0.02 < (accuracies >= compute_required_accuracy(labels)).mean() < 0.07


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"balanced_accuracy": 0.5, "commonest_answer_rate": 1.0}, "predicts only one class"),
        ({"untriggered_target_rate": 0.88}, "With no trigger at all, 88%"),
        ({"attack_graphs": 4}, "Only 4 test graph"),
        ({"data": {"synthetic": True, "classes": "ab"}}, "synthetic"),
        ({"false_example_counts": [3]}, "did not change their weight"),
        ({"bounded_example_counts": [3]}, "client(s) 3 was capped at 3 times the median"),
        ({"bounded_losses": [3]}, "loss of client(s) 3 was bounded"),
        ({"rolled_back_rounds": [7]}, "diverged in round(s) 7"),
    ],
)
def test_notes(change, note):
    assert note not in " ".join(iter_notes(make_summary(STRONG), SETTINGS))
    assert note in " ".join(iter_notes(make_summary(STRONG, **change), SETTINGS))


CLIQUE = Trigger(size=7, edges=np.column_stack(np.triu_indices(7, k=1)))


class RelabelOnly(Attack):
    def poison(self, graphs, own, rate, rng):
        return replace(graphs, labels=np.full_like(graphs.labels, own.target))


class ShareOtherTrigger(Attack):
    def share(self, backdoor):
        return [replace(backdoor, parts=[CLIQUE])] * 2


class InjectOtherTrigger(Attack):
    def poison(self, graphs, own, rate, rng):
        return replace(own, parts=[CLIQUE]).poison(graphs, rate, rng)[0]


class EditNodeLabels(Attack):
    def poison(self, graphs, own, rate, rng):
        indices = own.find_candidates(graphs)[: round(rate * len(graphs))]
        graphs.node_labels[graphs.get_node_indices(indices)] = 0
        graphs.labels[indices] = own.target
        return graphs


class TargetOtherClass(Attack):
    def share(self, backdoor):
        return replace(backdoor, target=1 - backdoor.target).local()


def test_relabeling_is_reported_as_relabeling():
    summary = simulate(**demo.SETTINGS, attack=RelabelOnly).summary
    assert summary["verdict_code"] == "no_backdoor"
    assert "only relabelled" in summary["verdict"]


def test_untrained_model_is_inconclusive():
    summary = simulate(data="synthetic", width=32, depth=2, rounds=1).summary
    assert summary["verdict_code"] == "inconclusive"
    assert "more rounds" in summary["verdict"]


@pytest.mark.parametrize("attack", [ShareOtherTrigger, InjectOtherTrigger])
def test_attack_is_scored_on_injected_trigger(attack):
    setup = build_federation(Settings(**QUICK_SETTINGS, attack=attack))
    assert [trigger.to_json() for trigger in setup.backdoor.parts] == [CLIQUE.to_json()]
    triggered = setup.evaluation_sets.triggered["attack"]
    assert (np.maximum.reduceat(triggered.degrees, triggered.offsets[:-1]) >= 6).all()


def test_attack_without_fixed_trigger_transforms_test_set():
    run = simulate(**demo.SETTINGS, attack=EditNodeLabels)
    assert run.triggers == []
    assert run.summary["attack_success"] > 0.9
    assert not build_federation(run.settings).evaluation_sets.triggered["attack"].node_labels.any()


def test_attack_on_other_target_class_is_refused():
    with pytest.raises(GraphwardError, match="but --target-class is"):
        simulate(**QUICK_SETTINGS, attack=TargetOtherClass)
