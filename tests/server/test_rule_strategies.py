"""The contract of every aggregation rule as a Flower strategy, under Flower's client sampling."""

import random
from functools import partial

import numpy as np
import pytest
from flwr.app import Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from graphward import server
from graphward.core.executor import start_worker_pool
from graphward.defenses.registry import DEFENSES, VOTING_DEFENSE, get_defense_class
from graphward.runtime.local import ThreadRuntime
from graphward.transport.arrays import from_record, to_record

NODE_IDS = [2**64 - 1 - 7919**4 * index for index in range(12)]  # Flower's are random uint64
INITIAL_MODEL = {"weight": np.ones((4, 10), np.float32), "norm.running_var": np.float32([1])}
OPTIMUM = np.random.default_rng(0).normal(1, 1, (4, 10)).astype(np.float32)


def train_model(server_round, arrays, noise=0):
    weights = from_record(arrays)
    weight = weights["weight"] + 0.2 * (OPTIMUM - weights["weight"]) + np.float32(noise)
    return to_record(weights | {"weight": weight})


def compute_probe_logits(server_round, arrays):
    return from_record(arrays)["weight"].reshape(2, 10, 2)


def create_client_app(node_id):
    app, rng = ClientApp(), np.random.default_rng(node_id)

    @app.train()
    def _(message, context):
        arrays = train_model(0, message.content["arrays"], rng.normal(0, 0.02, OPTIMUM.shape))
        content = {"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})}
        return Message(RecordDict(content), reply_to=message)

    return app


def create_strategy(name, **options):
    functions = {"fltrust": [train_model], "ward": [compute_probe_logits]}.get(name, [])
    return getattr(server, f"{get_defense_class(name).__name__}Strategy")(*functions, **options)


def run_rounds(strategy, round_count):
    """Return the final model, and the report of each round."""
    reports, state = [], random.getstate()
    random.seed(0)  # Flower samples nodes with the global generator
    try:
        with start_worker_pool(1) as workers:
            grid = ThreadRuntime(workers, {i: partial(create_client_app, i) for i in NODE_IDS}).grid
            result = strategy.start(
                grid,
                to_record(INITIAL_MODEL),
                num_rounds=round_count,
                evaluate_fn=lambda *_: reports.append(strategy.outcome),
            )
    finally:
        random.setstate(state)
    return from_record(result.arrays), reports[1:]


@pytest.mark.parametrize("name", sorted(DEFENSES.keys() - {VOTING_DEFENSE}))
def test_rule_trains_on_sampled_nodes(name):
    strategy = create_strategy(name, fraction_train=0.5, fraction_evaluate=0)
    assert type(strategy.defense) is get_defense_class(name)
    model, reports = run_rounds(strategy, 12)
    assert all(len(report.shares) == 6 and not report.dropped for report in reports)
    assert {node_id for report in reports for node_id in report.shares} == set(NODE_IDS)
    errors = [np.linalg.norm(weights["weight"] - OPTIMUM) for weights in (INITIAL_MODEL, model)]
    assert errors[1] < errors[0] / 4
    assert model["norm.running_var"] == pytest.approx(1)


def test_small_fraction_samples_enough_nodes_for_attacker_count():
    strategy = server.MultiKrumStrategy(attacker_count=2, fraction_train=0.1, fraction_evaluate=0)
    weights = list(run_rounds(strategy, 1)[1][0].shares.values())
    assert (len(weights), weights.count(0)) == (7, 2)
    with pytest.raises(ValueError, match="min_train_nodes must be at least 7"):
        server.MultiKrumStrategy(attacker_count=2, min_train_nodes=6)


def test_ward_applies_recalibration():
    def recalibrate(server_round, arrays):
        return to_record(from_record(arrays) | {"norm.running_var": np.array([server_round + 5])})

    strategy = create_strategy("ward", recalibrate_fn=recalibrate, fraction_evaluate=0)
    assert run_rounds(strategy, 1)[0]["norm.running_var"].tolist() == [6]


@pytest.mark.parametrize(
    ("strategy_class", "result", "message"),
    [
        (server.FlTrustStrategy, to_record({"weight": np.ones(3)}), "train_fn must return weight"),
        (server.WardStrategy, np.ones((5, 2)), "probe_fn must return logits shaped"),
    ],
)
def test_invalid_callback_result_is_refused(strategy_class, result, message):
    with pytest.raises(ValueError, match=message):
        run_rounds(strategy_class(lambda *_: result, fraction_evaluate=0), 1)
