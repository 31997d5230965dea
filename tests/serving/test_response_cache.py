"""The client's persistent response cache."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from graphward.core.errors import GraphwardError
from graphward.models.predictions import Predictions
from graphward.serving.response_cache import ResponseCache
from tests.support import FIXTURES


def test_cache_keeps_batches_after_failure():
    predictions, queried = (
        Predictions(np.arange(10) % 2, np.random.default_rng(0).random((10, 2))),
        [],
    )

    def query_nodes(nodes, limit):
        if len(queried) >= limit:
            raise GraphwardError("unavailable")
        queried.extend(nodes)
        return predictions.take(nodes)

    requested = np.array([5, 1, 5, 8, 2, 0])
    with closing(ResponseCache(Path("file"), "one")) as cache, pytest.raises(GraphwardError):
        cache.get_predictions(lambda nodes: query_nodes(nodes, 2), 2, requested)
    with closing(ResponseCache(Path("file"), "one")) as cache:
        actual = cache.get_predictions(lambda nodes: query_nodes(nodes, 10), 2, requested)
    np.testing.assert_array_equal(actual.probabilities, predictions.probabilities[requested])
    assert queried == [5, 1, 8, 2, 0]
    with closing(ResponseCache(Path("file"), "two")) as cache:
        assert len(cache) == 0


def test_version_1_cache_loads():
    shutil.copy(FIXTURES / "receipts-v1.sqlite", "receipts")
    with closing(ResponseCache(Path("receipts"), "edition")) as cache:
        actual = cache.get_predictions(None, 1, np.array([3]))
    assert (actual.labels.tolist(), actual.probabilities.tolist()) == ([1], [[0.25, 0.75]])
