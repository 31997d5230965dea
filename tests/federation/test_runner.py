"""The round loop depends only on the `Runtime` interface."""

from contextlib import contextmanager

import numpy as np
import pytest

from graphward import GraphwardError, simulate
from graphward.federation.runtime_registry import RUNTIMES
from graphward.runtime.base import Runtime, WorkerLostError
from graphward.transport.updates import ClientUpdates, list_buffer_names
from tests.support import QUICK_SETTINGS

SETTINGS = QUICK_SETTINGS | {"clients": 4, "attack": "none", "runtime": "local"}


class MatrixRuntime(Runtime):
    """Returns the global model for every client, without Flower messages. Client 3 diverges."""

    client_ids = range(4)

    def train_round(self, weights, config, client_ids):
        matrices = {name: np.tile(array, (len(client_ids), 1)) for name, array in weights.items()}
        matrices["parameters"][np.equal(client_ids, 3)] = np.nan
        return ClientUpdates(
            global_weights=weights,
            client_ids=list(client_ids),
            parameters=matrices["parameters"],
            buffers={name: matrices[name] for name in list_buffer_names(weights)},
            metrics=[{} for _ in client_ids],
        )


class FailingRuntime(MatrixRuntime):
    def train_round(self, weights, config, client_ids):
        raise WorkerLostError("killed")


@pytest.fixture
def use_runtime(monkeypatch):
    @contextmanager
    def start_runtime(runtime_class):
        yield lambda *_: runtime_class()

    return lambda cls: monkeypatch.setitem(RUNTIMES, "local", lambda _: start_runtime(cls))


def test_matrix_runtime_is_validated_and_aggregated(use_runtime):
    use_runtime(MatrixRuntime)
    rounds = simulate(**SETTINGS).rounds
    assert rounds["dropped"] == [1, 1, 1]
    assert rounds["weight_0"] == pytest.approx([1 / 3] * 3)


def test_repeated_worker_loss_fails(use_runtime):
    use_runtime(FailingRuntime)
    with pytest.raises(GraphwardError, match=r"lost 4 times in a row \(killed\)"):
        simulate(**SETTINGS)
