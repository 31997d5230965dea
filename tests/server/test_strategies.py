"""The strategies and `FutureGrid` under Flower's round loop, with third-party clients."""

import threading

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from numpy.testing import assert_allclose

from graphward.core.executor import start_worker_pool
from graphward.runtime.local import ThreadRuntime
from graphward.server import FedAvgStrategy, FlameStrategy, FoolsGoldStrategy
from graphward.transport.arrays import from_record, to_record

INITIAL_MODEL = {
    "weight": np.float32([[1, 1]]),
    "norm.running_var": np.float32([1]),
    "norm.num_batches_tracked": np.array(10),
}


def make_model(weight, variance=1, batch_count=10):
    return {
        "weight": INITIAL_MODEL["weight"] + np.float32(weight),
        "norm.running_var": np.float32([variance]),
        "norm.num_batches_tracked": np.array(batch_count),
    }


def make_client(model, example_count=1):
    app = ClientApp()

    @app.train()
    def _(message, context):
        arrays = model() if callable(model) else model
        arrays = arrays if isinstance(arrays, ArrayRecord) else to_record(arrays)
        content = {"arrays": arrays, "metrics": MetricRecord({"num-examples": example_count})}
        return Message(RecordDict(content), reply_to=message)

    return lambda: app


def run_round(strategy_class, *clients, **options):
    with start_worker_pool(2) as workers:
        grid = ThreadRuntime(workers, dict(enumerate(clients))).grid
        strategy = strategy_class(fraction_evaluate=0, **options)
        return strategy, from_record(
            strategy.start(grid, to_record(INITIAL_MODEL), num_rounds=1).arrays
        )


def test_flower_strategy_runs_on_future_grid():
    _, model = run_round(FedAvg, make_client(make_model([2, 0])), make_client(make_model([0, 4])))
    assert_allclose(model["weight"], [[2, 3]])


def test_example_count_is_ignored_and_dtypes_persist():
    clients = (
        make_client(make_model([2, 0], 3, 13), example_count=10**9),
        make_client(make_model([0, 4], 1, 15)),
    )
    _, model = run_round(FedAvgStrategy, *clients)
    assert {name: values.tolist() for name, values in model.items()} == {
        "weight": [[2, 3]],
        "norm.running_var": [2],
        "norm.num_batches_tracked": 14,
    }
    assert [values.dtype for values in model.values()] == [v.dtype for v in INITIAL_MODEL.values()]


def test_flame_clips_buffers_without_noise():
    models = make_model([1, 0], 2), make_model([4, 0], 9), make_model([0, -2], 100)
    strategy, model = run_round(
        FlameStrategy, *map(make_client, models), compare="updates", noise=0.01
    )
    # The median norm is 2: weights 1/2 and 1/4.
    assert model["norm.running_var"].tolist() == [1 + 1 / 2 + 8 / 4]
    assert 0 < np.abs(model["weight"] - [[2.5, 1]]).max() < 0.2
    assert strategy.outcome.shares == pytest.approx({0: 2 / 3, 1: 1 / 3, 2: 0})


def test_flame_bounds_buffer_only_attack():
    models = make_model([1, 0], 2), make_model([1, 0], 2), make_model([1, 0], 1e9)
    _, model = run_round(FlameStrategy, *map(make_client, models))
    assert_allclose(model["norm.running_var"], 1 + (1 + 1 + 2) / 3)


def test_foolsgold_rejects_similar_updates():
    models = make_model([1, 0]), make_model([1, 0]), make_model([0, 1])
    _, model = run_round(FoolsGoldStrategy, *map(make_client, models))
    assert_allclose(model["weight"], [[1, 2]])


def raise_memory_error():
    raise MemoryError("out of\nmemory")


def make_truncated_record():
    record = to_record(INITIAL_MODEL)
    record["weight"] = Array("float32", (1, 2), "numpy.ndarray", record["weight"].data[:-1])
    return record


@pytest.mark.parametrize("strategy_class", [FedAvgStrategy, FlameStrategy, FoolsGoldStrategy])
@pytest.mark.parametrize(
    ("invalid", "reason"),
    [
        (make_model([np.nan, 0]), "not finite"),
        (make_model([0, 0], np.inf), "not finite"),
        (make_model([3e38, 0]), "diverged"),
        (make_model([0, 0], -1), "negative variance"),
        (INITIAL_MODEL | {"weight": np.float32([1])}, "wrong shape"),
        (INITIAL_MODEL | {"weight": np.float64([[1, 1]])}, "wrong shape or type"),
        ({"weight": INITIAL_MODEL["weight"]}, "does not hold"),
        (make_truncated_record, "unreadable"),
        (raise_memory_error, "MemoryError: out of memory"),
    ],
)
def test_invalid_reply_is_dropped(strategy_class, invalid, reason):
    valid = make_client(make_model([1, 0]))
    strategy, model = run_round(strategy_class, valid, make_client(invalid), valid)
    assert_allclose(model["weight"], [[2, 1]], atol=0.01)
    assert list(strategy.outcome.shares) == [0, 2]
    assert reason in strategy.outcome.dropped[1]


def test_round_without_valid_reply_changes_nothing():
    strategy, model = run_round(
        FlameStrategy, make_client(raise_memory_error), make_client(raise_memory_error)
    )
    assert model == {}
    assert list(strategy.outcome.dropped) == [0, 1]


def test_late_and_duplicate_replies_are_ignored():
    release = threading.Event()
    clients = {
        0: make_client(make_model([2, 0])),
        1: make_client(lambda: release.wait(30) and INITIAL_MODEL),
    }
    strategy = FedAvgStrategy()
    with start_worker_pool(2) as workers:
        grid = ThreadRuntime(workers, clients).grid
        messages = strategy.configure_train(1, to_record(INITIAL_MODEL), ConfigRecord(), grid)
        replies = grid.send_and_receive(messages, timeout=1)
        release.set()
    strategy.aggregate_train(1, replies * 2)
    assert (strategy.outcome.shares, strategy.outcome.dropped) == (
        {0: 1},
        {1: "no reply by the deadline"},
    )


def test_unsampled_clients_are_not_dropped():
    clients = [make_client(make_model([1, 0]))] * 6
    strategy, _ = run_round(FedAvgStrategy, *clients, fraction_train=0.5)
    assert (len(strategy.outcome.shares), strategy.outcome.dropped) == (3, {})
