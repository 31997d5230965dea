"""Each server's query budget: restarts, crashes, concurrency, and clients that skip the checks."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from graphward import GraphwardError
from graphward.oblivious import client, store
from graphward.oblivious.budget import BUDGET_FILE, QueryBudget
from graphward.oblivious.client import Client
from graphward.oblivious.lookup import PrivateQuery
from graphward.oblivious.node_ids import IdQuery
from graphward.oblivious.store import Store
from graphward.transport import keys
from tests.oblivious.support import (
    Deployment,
    expect_failure_if,
    make_named_graph,
    with_negative_control,
)

pytestmark = pytest.mark.integration

PARTIES = ("party-1", "party-0")


@pytest.fixture
def deployment():
    with Deployment(budget=10) as deployment:
        deployment.publish_inputs(make_named_graph())
        yield deployment


def get_remaining_counts(deployment):
    return [allowance.remaining for allowance in deployment.client._fetch_allowances()]


def test_budget_is_per_name_and_survives_restart_renewal_and_publication(deployment):
    deployment.client.query(["7", "7", "nobody"], missing_ok=True)
    with pytest.raises(GraphwardError, match="budget of 10 has 7 left, and this request needs 8"):
        deployment.client.query(["7"] * 8)
    deployment.budgets = dict.fromkeys(PARTIES)  # restarted without the option
    deployment.restart_services(*PARTIES)
    deployment.owner.publish()
    for name in ("ALICE", "bob"):
        keys.issue_certificate(deployment.keys, name)
    with Client(deployment.servers, deployment.keys / "alice") as renewed:
        renewed.query(["7"] * 7)
        with pytest.raises(GraphwardError, match="has 0 left"):
            renewed.query("7")
    with Client(deployment.servers, deployment.keys / "bob") as other:
        assert other.get_remaining_budget() == 10


def test_one_refusal_charges_neither_server(deployment):
    deployment.client.query(["7"] * 3)
    deployment.stop_services("party-0")
    Path("party-0", BUDGET_FILE).unlink()
    deployment.budgets["party-0"] = 100
    deployment.start_services("party-0")
    with pytest.raises(GraphwardError, match="On party-1, the query budget of 10 has 7 left"):
        deployment.client.query(["7"] * 8)
    deployment.stop_services("party-1")
    with pytest.raises(GraphwardError, match="unreachable"):
        deployment.client.query("7")
    deployment.start_services("party-1")
    assert get_remaining_counts(deployment) == [100, 7]


def test_different_epochs_charge_neither_server(deployment, monkeypatch):
    monkeypatch.setattr(client, "_MAX_ATTEMPTS", 2)
    promote = Store.promote_state
    monkeypatch.setattr(Store, "promote_state", lambda s, chain: s.party or promote(s, chain))
    deployment.owner.update()
    with pytest.raises(GraphwardError, match="different states"):
        deployment.client.query("7")
    assert get_remaining_counts(deployment) == [10, 10]


@with_negative_control
def test_each_server_limits_concurrent_raw_requests(deployment, monkeypatch, broken):
    if broken:  # a server that charges for the request, and not for each node in it
        charge = QueryBudget.charge_queries
        monkeypatch.setattr(QueryBudget, "charge_queries", lambda *args: charge(*args[:3], 1))
    manifest = deployment.get_manifest()
    queries = {
        "Query": PrivateQuery(np.arange(3), manifest.graph.nodes),
        "Resolve": IdQuery(["7", "a", "b"], manifest.graph),
    }
    for method, query in queries.items():
        for server, request in zip(deployment.client.servers, query.requests, strict=True):
            waits = [server.start_call(method, manifest.get_tag() + request) for _ in range(8)]
            with ThreadPoolExecutor(1) as executor:
                errors = [executor.submit(wait).exception() for wait in waits]
            with expect_failure_if(broken):
                assert errors.count(None) == 3
                assert sum("has 1 left" in str(error) for error in errors) == 5


def test_failed_write_releases_no_answer(deployment, monkeypatch):
    def fail_write(path, *_, **__):
        raise GraphwardError(f"Cannot write {path}.")

    with monkeypatch.context() as patch, pytest.raises(GraphwardError, match="Cannot write"):
        patch.setattr(store, "write_atomically", fail_write)
        deployment.client.query("7")


def test_charge_persists_and_damaged_file_raises():
    budget = QueryBudget(Path(), "party-0", 5)
    budget.charge_queries("alice", "rows", 2)
    assert QueryBudget(Path(), "party-0", None).get_remaining("alice") == 3  # as after a crash
    assert QueryBudget(Path(), "party-0", 1).get_remaining("alice") == 0
    budget.close()
    with pytest.raises(GraphwardError, match="is stopping"):
        budget.charge_queries("alice", "rows", 1)
    with pytest.raises(GraphwardError, match="--budget must be"):
        QueryBudget(Path(), "party-0", -1)
    Path(BUDGET_FILE).write_text("{")
    with pytest.raises(GraphwardError, match="is damaged"):
        QueryBudget(Path(), "party-0", 5)
