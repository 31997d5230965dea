"""Every aggregation rule against replies with which one client could control the model."""

import gc
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict

from graphward import GraphwardError, Settings, simulate
from graphward.client import round as client_round
from graphward.core.errors import DIVERGED_REASON
from graphward.core.plugins import FLOWER_STRATEGIES
from graphward.defenses import Aggregate
from graphward.defenses.registry import DEFENSES
from graphward.federation.defense_setup import make_defense
from graphward.server import DefendedStrategy
from graphward.transport.arrays import from_record, to_record
from graphward.transport.grid import FutureGrid
from tests.federation.support import run_until_crash
from tests.support import QUICK_SETTINGS

PARAMETER_COUNT, CLIENT_COUNT = 60, 7
FLOWER_ARGUMENTS = {
    "Bulyan": "(num_malicious_nodes=0)",
    "Krum": "(num_malicious_nodes=1)",
    "MultiKrum": "(num_malicious_nodes=1, num_nodes_to_select=6)",
    "FedAvgM": "(server_momentum=0.9)",
    "QFedAvg": "(q=1.0, client_learning_rate=0.01)",
    "DifferentialPrivacyServerSideFixedClipping": "(noise_multiplier=0, clipping_norm=9)",
    "DifferentialPrivacyServerSideAdaptiveClipping": "(noise_multiplier=0, clipped_count_stddev=0)",
}


class CustomMean:
    def aggregate(self, updates):
        weights = np.full(len(updates), 1 / len(updates))
        return Aggregate(weights=weights, buffer_weights=weights)


RULES = [
    *DEFENSES,
    *(name + FLOWER_ARGUMENTS.get(name, "") for name in FLOWER_STRATEGIES),
    f"{__name__}:CustomMean",
]
# A stub of the root dataset trainer that FLTrust and Ward need.
SERVER_TRAINER = SimpleNamespace(
    compute_update=lambda updates: np.median(updates.deltas, axis=0),
    compute_probe_logits=lambda updates, deltas: np.zeros((2, len(deltas), 4, 2)),
    recalibrate_statistics=lambda weights: weights,
)


@dataclass
class Harness:
    """A strategy and clients that all step in about one direction; client 0 can be overridden."""

    rule: str
    client_count: int = CLIENT_COUNT
    step: float = 0.01
    options: dict = field(default_factory=dict)
    seed: int = 0

    def __post_init__(self):
        settings = Settings(data="synthetic", defense=self.rule)
        self.grid = FutureGrid(range(self.client_count), list)
        defense = make_defense(settings, self.client_count, lambda: SERVER_TRAINER)
        self.strategy = DefendedStrategy(defense, **self.options)
        self.rng, self.round = np.random.default_rng(self.seed), 0
        self.model = {
            "parameters": self.rng.normal(size=PARAMETER_COUNT).astype(np.float32),
            "running_mean": np.zeros(4, np.float32),
            "running_var": np.ones(4, np.float32),
        }

    def run_round(self, *, arrays=(), metrics=(), scale=1, errors=()):
        self.round += 1
        global_arrays, replies = to_record(self.model), []
        messages = self.strategy.configure_train(
            self.round, global_arrays, ConfigRecord(), self.grid
        )
        for message in sorted(messages, key=lambda message: message.metadata.dst_node_id):
            client_id = message.metadata.dst_node_id
            delta = (
                self.step * self.rng.normal(1, 0.5, PARAMETER_COUNT) * (1 if client_id else scale)
            )
            model = {
                "parameters": self.model["parameters"] + delta.astype(np.float32),
                "running_mean": self.rng.normal(0, 0.05, 4).astype(np.float32),
                "running_var": self.rng.normal(1, 0.05, 4).astype(np.float32),
            }
            reported = {"num-examples": 100, "loss": 0.7}
            if client_id == 0:
                model |= {name: np.full_like(model[name], v) for name, v in dict(arrays).items()}
                reported |= metrics
            content = RecordDict({"arrays": to_record(model), "metrics": MetricRecord(reported)})
            reply = Error(0, errors[client_id]) if client_id in errors else content
            replies.append(Message(reply, reply_to=message))
        previous = self.model["parameters"]
        self.model = from_record(self.strategy.aggregate_train(self.round, replies)[0])
        return self.model["parameters"] - previous


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "metrics",
    [
        {"num-examples": 10**9},
        {"num-examples": 99_900},
        {"num-examples": -1},
        {"loss": 1e30},
        {"loss": 1e-30},
    ],
    ids=str,
)
def test_false_metrics_cannot_reverse_or_stall_round(rule, metrics):
    honest_delta = Harness(rule).run_round(scale=-1)
    harness = Harness(rule)
    delta = harness.run_round(scale=-1, metrics=metrics)
    assert (harness.strategy.outcome.shares[0] or 0) < 0.5 or rule == "foolsgold"
    assert delta @ honest_delta > 0.15 * honest_delta @ honest_delta


@pytest.mark.parametrize(
    ("rule", "metrics", "expected_weight"),
    [
        ("FedAvg", {"num-examples": 200}, 2 / 8),
        ("FedAvg", {"num-examples": 99_900}, 3 / 9),
        ("QFedAvg(q=2.0)", {"loss": 1e9}, None),
    ],
)
def test_bounded_metric_is_reported(rule, metrics, expected_weight):
    harness = Harness(rule)
    harness.run_round(metrics=metrics)
    outcome = harness.strategy.outcome
    assert outcome.shares[0] == pytest.approx(expected_weight or 3 / 9, abs=0.002)
    expected = {} if metrics == {"num-examples": 200} else {key: [0] for key in metrics}
    assert outcome.bounded_claims == expected


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "arrays", [{"running_var": 1e11}, {"running_var": 30}, {"running_mean": -1e11}], ids=str
)
def test_false_statistics_stay_bounded(rule, arrays):
    harness = Harness(rule)
    for _ in range(12):
        harness.run_round(arrays=arrays)
    assert abs(harness.model["running_var"] - 1).max() < 0.5
    assert abs(harness.model["running_mean"]).max() < 0.5
    assert harness.strategy.outcome.implausible_statistics == [0]


def test_false_statistics_dominate_without_clipping():
    harness = Harness("none", options={"clip_statistics": False})
    harness.run_round(arrays={"running_var": 1e11})
    assert harness.model["running_var"].min() > 1e10


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("value", [9e5, -9e5, 300])
def test_huge_parameters_are_dropped(rule, value):
    harness = Harness(rule)
    assert abs(harness.run_round(arrays={"parameters": value})).max() < 1
    assert list(harness.strategy.outcome.dropped) == [0]


def test_model_replacement_succeeds_without_defense():
    harness = Harness("none")
    start = harness.model["parameters"] = np.ones(PARAMETER_COUNT, np.float32)
    harness.run_round(arrays={"parameters": 1 - 2 * CLIENT_COUNT})
    np.testing.assert_allclose(harness.model["parameters"], -start, atol=0.03)


@pytest.mark.parametrize("rule", RULES)
def test_majority_divergence_rolls_back(rule):
    harness = Harness(rule)
    harness.run_round()
    trainable = harness.model
    harness.run_round(arrays={"parameters": 20})
    harness.run_round(errors=dict.fromkeys(range(1, 5), DIVERGED_REASON))
    assert harness.strategy.outcome.rolled_back
    np.testing.assert_equal(harness.model, trainable)
    assert abs(harness.run_round(arrays={"parameters": 20})).max() < 0.5
    assert list(harness.strategy.outcome.dropped) == [0]


def test_minority_cannot_force_rollback():
    harness = Harness("none")
    harness.run_round()
    assert harness.run_round(errors=dict.fromkeys(range(3), DIVERGED_REASON)).mean() > 0
    assert not harness.strategy.outcome.rolled_back


KRUM_RULES = ["multi-krum", "MultiKrum(num_malicious_nodes=1, num_nodes_to_select=4)"]


@pytest.mark.parametrize("rule", KRUM_RULES)
def test_multi_krum_rejects_outlier_with_dropped_reply(rule):
    harness = Harness(rule, client_count=5)
    harness.run_round(scale=-5, errors={4: "offline"})
    assert harness.strategy.outcome.shares == pytest.approx({0: 0, 1: 1 / 3, 2: 1 / 3, 3: 1 / 3})


@pytest.mark.parametrize("rule", KRUM_RULES)
def test_multi_krum_resolves_tiny_steps(rule):
    for seed in range(20):
        harness = Harness(rule, client_count=5, step=1e-5, seed=seed)
        harness.run_round(scale=3)
        assert list(harness.strategy.outcome.shares.values()) == [0, 0.25, 0.25, 0.25, 0.25]


@pytest.mark.parametrize("rule", KRUM_RULES)
def test_multi_krum_reports_selection_of_identical_updates(rule):
    harness = Harness(rule, client_count=5, step=0)
    harness.run_round()
    assert sorted(harness.strategy.outcome.shares.values()) == [0, 0.25, 0.25, 0.25, 0.25]


@pytest.mark.parametrize("rule", ["trimmed-mean", "FedTrimmedAvg"])
@pytest.mark.parametrize(("client_count", "errors"), [(4, {}), (5, {4: "offline"})])
def test_trimmed_mean_of_four_tolerates_one(rule, client_count, errors):
    delta = Harness(rule, client_count=client_count).run_round(scale=-100, errors=errors)
    assert delta.mean() > 0.005


@pytest.mark.parametrize("rule", ["multi-krum", "trimmed-mean"])
def test_robust_rule_does_not_average_two_replies(rule):
    errors = dict.fromkeys(range(2, 5), "offline")
    assert not Harness(rule, client_count=5).run_round(scale=-100, errors=errors).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"defense": "multi-krum", "clients": 4}, "at least 5 clients to tolerate 1"),
        ({"defense": "multi-krum", "tolerated": 0.4}, "at least 7 clients to tolerate 2"),
        ({"defense": "trimmed-mean", "clients": 2}, "at least 3 clients"),
        ({"defense": "trimmed-mean", "tolerated": 0}, "the plain mean"),
    ],
)
def test_impossible_tolerance_is_rejected(settings, message):
    with pytest.raises(GraphwardError, match=message):
        simulate(**QUICK_SETTINGS | settings)


@pytest.mark.parametrize("rule", ["QFedAvg", "Bulyan", "FedAvg"])
def test_flower_strategy_frees_replies_without_full_collection(rule, monkeypatch):
    def count_array_records():
        return sum(issubclass(type(value), ArrayRecord) for value in gc.get_objects())

    harness, collect, generations = Harness(rule + FLOWER_ARGUMENTS.get(rule, "")), gc.collect, []

    def record_collection(generation=2):
        generations.append(generation)
        return collect(generation)

    collect()
    monkeypatch.setattr(gc, "collect", record_collection)
    initial_count = count_array_records()
    for _ in range(3):
        harness.run_round()
    assert 2 not in generations
    assert count_array_records() - initial_count < CLIENT_COUNT


def override_reply(monkeypatch, transform):
    """Apply `transform(round, model)` to the model that client 0 sends."""
    run_round = client_round.ClientRound.run_round

    def run_and_transform(self):
        model = run_round(self)
        return transform(self.round, model) if self.client_spec.client_id == 0 else model

    monkeypatch.setattr(client_round.ClientRound, "run_round", run_and_transform)


@pytest.mark.parametrize(
    ("name", "value", "note"),
    [("running_var", 1e11, "were clipped"), ("parameters", 9e5, "so large")],
)
def test_run_survives_and_reports_faulty_client(monkeypatch, name, value, note):
    override_reply(monkeypatch, lambda _, model: model | {name: np.full_like(model[name], value)})
    summary = simulate(**QUICK_SETTINGS | {"rounds": 12}, attack="none").summary
    assert summary["accuracy"] > 0.85
    assert note in " ".join(summary["notes"])


def test_rollback_state_survives_resume(monkeypatch):
    def inflate_parameters(server_round, model):
        inflated = model | {"parameters": np.full_like(model["parameters"], 3)}
        return inflated if server_round > 2 else model

    override_reply(monkeypatch, inflate_parameters)
    monkeypatch.setattr(client_round, "DIVERGED_LOSS", 10)
    settings = QUICK_SETTINGS | {"rounds": 14, "attack": "none"}
    run_until_crash(("model", 3), **settings)
    resumed, expected = simulate(out="run", resume=True), simulate(**settings)
    assert resumed.summary["rolled_back_rounds"] == [4]
    assert resumed.summary["accuracy"] > 0.85
    assert resumed.rounds["roc_auc"] == expected.rounds["roc_auc"]
