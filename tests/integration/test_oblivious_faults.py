"""Crashes, lost messages and restored disks. No pad masks two values, and no answer is wrong."""

import itertools
import shutil
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from graphward import GraphwardError
from graphward.oblivious import client
from graphward.oblivious.circuit import Epoch
from graphward.oblivious.edits import parse_edit
from graphward.oblivious.fss import parties
from graphward.oblivious.layout import generate_id
from graphward.oblivious.links import Link, LinkBrokenError
from graphward.oblivious.messages import Token
from graphward.oblivious.rpc import RpcClient
from graphward.oblivious.server import Replica
from graphward.oblivious.store import Store
from tests.oblivious.support import SERVICES, Deployment

pytestmark = pytest.mark.integration

SERVERS = ("party-1", "party-0")


@pytest.fixture
def deployment(monkeypatch):
    monkeypatch.setattr(client, "_MAX_ATTEMPTS", 2)
    monkeypatch.setattr(client, "_RETRY_DELAY_SECONDS", 0)
    with Deployment() as deployment:
        deployment.publish_inputs(log=3)
        yield deployment


@pytest.fixture
def assert_no_pad_reuse(monkeypatch):
    used_seeds, run_epoch = [], Epoch.run

    def record_seeds(epoch):
        if (party := epoch.party).index is not None:
            used_seeds.append(party._seeds[party.index])
            used_seeds.extend(epoch.seeds[batch] for batch in epoch.plan.batches[-1:])
        return run_epoch(epoch)

    def assert_unique():
        assert len(set(used_seeds)) == len(used_seeds) > 0

    monkeypatch.setattr(Epoch, "run", record_seeds)
    return assert_unique


class CrashInjector:
    """Aborts one server's epoch just before its nth message or disk write.

    A crash at any other time is indistinguishable from one of these.
    """

    def __init__(self, monkeypatch, party):
        self.remaining_calls, self._thread_state = -1, threading.local()
        pop_upload = Replica.pop_upload

        def arm_and_pop(instance, attempt):
            self._thread_state.is_armed = instance.party == party
            return pop_upload(instance, attempt)

        monkeypatch.setattr(Replica, "pop_upload", arm_and_pop)
        for target, name in (
            (Link, "send_message"),
            (Link, "send_array"),
            (Store, "prepare_state"),
            (Store, "promote_state"),
        ):
            monkeypatch.setattr(target, name, self._wrap_with_countdown(getattr(target, name)))

    def _wrap_with_countdown(self, function):
        def wrapper(*arguments):
            if getattr(self._thread_state, "is_armed", False):
                self.remaining_calls -= 1
                if self.remaining_calls == -1:
                    raise LinkBrokenError
            return function(*arguments)

        return wrapper


def make_edge_flip(deployment):
    return ("remove-edge" if deployment.owner.graph.adjacency[0, 5] else "add-edge", 0, 5)


@pytest.mark.parametrize("party", [0, 1])
def test_crash_at_every_message_boundary(deployment, monkeypatch, assert_no_pad_reuse, party):
    crash = CrashInjector(monkeypatch, party)
    deployment.owner.publish(log=8, batch=1)
    for boundary in itertools.count():
        before, change = deployment.owner.graph, make_edge_flip(deployment)
        after = before.apply_records(before.make_records([parse_edit(change)], 16))
        crash.remaining_calls = boundary
        try:
            deployment.owner.update([change])
            break
        except GraphwardError:
            assert crash.remaining_calls < 0
        deployment.restart_services(f"party-{party}")
        with suppress(GraphwardError):  # an error is acceptable; mixed epochs are not
            logits = deployment.client.query([0, 5]).logits
            assert any(
                (logits == deployment.compute_expected(g)[[0, 5]]).all() for g in (before, after)
            )
        deployment.owner._commit_pending(deployment.owner._state[0].pending)
        deployment.owner._rebuild_if_log_full()
        assert (
            deployment.client.query([0, 5]).logits == deployment.compute_expected(after)[[0, 5]]
        ).all()
    assert boundary > 25
    deployment.assert_exact()
    assert_no_pad_reuse()


def test_pad_check_detects_repeated_seeds(deployment, monkeypatch, assert_no_pad_reuse):
    monkeypatch.setattr(
        parties, "generate_seed", itertools.cycle([bytes(16), bytes(range(16))]).__next__
    )
    deployment.owner.update()
    deployment.owner.update()
    with pytest.raises(AssertionError):
        assert_no_pad_reuse()


@pytest.mark.parametrize("skipped_party", [0, 1])
def test_upload_to_one_server_is_not_applied(deployment, monkeypatch, skipped_party):
    @contextmanager
    def open_null_stream(_):
        yield Link(lambda _: None, lambda: Token(id=generate_id()).model_dump_json().encode())

    with monkeypatch.context() as patch:
        patch.setattr(deployment.owner.servers[skipped_party], "open_stream", open_null_stream)
        with pytest.raises(GraphwardError, match=f"party-{skipped_party} did not receive"):
            deployment.owner.update([make_edge_flip(deployment)])
    deployment.assert_exact()
    assert deployment.owner.update().applied == 1
    deployment.assert_exact()


@pytest.mark.parametrize("prior_update_count", [0, 2])
def test_lost_commit_response_is_idempotent(deployment, monkeypatch, prior_update_count):
    for _ in range(prior_update_count):  # so that this one fills the log
        deployment.owner.update()
    start_call = RpcClient.start_call

    def drop_commit_response(rpc_client, method, *arguments):
        wait = start_call(rpc_client, method, *arguments)
        if method == "Commit" and wait():
            raise GraphwardError("Lost.")
        return wait

    with monkeypatch.context() as patch:
        patch.setattr(RpcClient, "start_call", drop_commit_response)
        with pytest.raises(GraphwardError, match="1 change"):
            deployment.owner.update(["add-node 1"])
    deployment.owner.close()
    deployment.restart_services(*SERVICES)
    deployment.owner = deployment.open_graph_owner()
    deployment.owner.update(["add-edge 12 0"])
    assert len(deployment.owner.graph) == 13
    deployment.assert_exact()


def restore_stale_backup(deployment, name):
    shutil.copytree(name, "backup")
    deployment.owner.update([make_edge_flip(deployment)])
    deployment.stop_services(name)
    shutil.rmtree(name)
    shutil.move("backup", name)
    deployment.start_services(name)


@pytest.mark.parametrize("name", SERVERS)
def test_restored_server_is_detected_and_repaired(deployment, assert_no_pad_reuse, name):
    restore_stale_backup(deployment, name)
    with pytest.raises(GraphwardError, match="have different states"):
        deployment.client.query(0)
    with pytest.raises(GraphwardError, match="have different states"):
        deployment.owner.update(["add-node 2"])
    deployment.owner.publish()
    deployment.owner.update()
    assert len(deployment.owner.graph) == 13
    deployment.assert_exact()
    assert_no_pad_reuse()


def test_mixed_epochs_pass_without_chain(deployment, monkeypatch):
    answer_query = Replica.answer_query
    monkeypatch.setattr(Replica, "answer_query", lambda *args: b"c" * 16 + answer_query(*args)[16:])
    restore_stale_backup(deployment, "party-1")
    deployment.restart_services("party-0")
    rows, *_ = deployment.client._fetch_rows([0])
    assert not np.array_equal(rows[0, 1:] / 2**16, deployment.compute_expected()[0, 1:])


def test_dealer_restore_works_and_key_loss_raises(deployment, assert_no_pad_reuse):
    restore_stale_backup(deployment, "dealer")
    deployment.owner.update([make_edge_flip(deployment)])
    deployment.assert_exact()
    deployment.stop_services("dealer")
    shutil.rmtree("dealer")
    deployment.start_services("dealer")
    with pytest.raises(GraphwardError, match="dealer has lost its key"):
        deployment.owner.update([make_edge_flip(deployment)])
    deployment.assert_exact()
    deployment.owner.publish()
    deployment.publish_model(deployment.model)
    deployment.assert_exact()
    assert_no_pad_reuse()


def test_restored_owner_is_detected(deployment):
    shutil.copytree("graph-owner", "stale")
    deployment.owner.update([change := make_edge_flip(deployment)])
    with (
        deployment.open_graph_owner("stale") as stale,
        pytest.raises(GraphwardError, match="not the one in"),
    ):
        stale.update([change])
    deployment.assert_exact()
