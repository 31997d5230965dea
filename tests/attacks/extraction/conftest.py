"""Extraction runs on one thread, as in `graphward extract`."""

import pytest

from graphward.core.devices import limit_threads


@pytest.fixture(autouse=True)
def _limit_threads():
    with limit_threads():
        yield
