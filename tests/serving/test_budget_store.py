"""The server's persistent query budgets."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward.serving.budget_store import BudgetExceededError, BudgetStore
from tests.support import FIXTURES


@given(st.lists(st.tuples(st.sampled_from("ab"), st.lists(st.integers(0, 9), max_size=5))))
def test_charges_are_atomic_and_once_per_node(tmp_path_factory, requests):
    charged = {"a": set(), "b": set()}
    with closing(BudgetStore(tmp_path_factory.mktemp("ledger") / "file", 6)) as store:
        for client, nodes in requests:
            if len(charged[client] | set(nodes)) > 6:
                with pytest.raises(BudgetExceededError):
                    store.charge_queries(client, "edition", nodes)
            else:
                store.charge_queries(client, "edition", nodes)
                charged[client] |= set(nodes)
            assert store.get_remaining(client) == 6 - len(charged[client])


def test_version_1_store_loads():
    shutil.copy(FIXTURES / "ledger-v1.sqlite", "ledger")
    with closing(BudgetStore(Path("ledger"), 5)) as store:
        assert store.charge_queries("ann", "edition", [3, 4, 9]) == 2
