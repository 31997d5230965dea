"""Revocation, renewal and damaged allowlists, for calls between the oblivious roles.

Each server runs from a copy of its directory, as on another machine, so that a change under
`KEYS` tests the caller's check alone.
"""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from graphward import GraphwardError
from graphward.oblivious.rpc import Method, RpcClient, start_rpc_server
from graphward.transport import keys, trust
from graphward.transport.credentials import ALLOWLIST_FILE, Credentials
from tests.oblivious.support import SERVICES, Deployment
from tests.transport.support import downgrade_keys

pytestmark = pytest.mark.integration

KEYS, DEPLOYED = Path("keys"), Path("deployed")
CALLERS = ("party-0", "party-1", "graph-owner", "model-owner", "alice")
ROLES = (*keys.OBLIVIOUS_ROLES, keys.CLIENT)
FRAME = np.ones(1, np.uint8)


class EchoService:
    """Records every request and frame that reaches its handlers."""

    def __init__(self, stack):
        self.stack, self.received = stack, []

    def deploy_keys(self, role):
        return shutil.copytree(KEYS / role, DEPLOYED / role, dirs_exist_ok=True)

    def start_server(self, role, directory=None):
        methods = {
            "Echo": Method(ROLES, self.echo_request),
            "Stream": Method(ROLES, self.echo_frames, is_stream=True),
        }
        directory = directory or self.deploy_keys(role)
        return self.stack.enter_context(start_rpc_server("127.0.0.1:0", directory, role, methods))

    def connect(self, address, role, caller="alice", root=KEYS):
        credentials = Credentials.read(root / caller, "client" if caller == "alice" else caller)
        return self.stack.enter_context(closing(RpcClient(address, credentials, role)))

    def echo_request(self, request):
        self.received.append(request)
        return request

    def echo_frames(self, link, _):
        while True:
            self.received.append(frame := link.receive_array(FRAME.shape, FRAME.dtype))
            link.send_array(frame)


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(trust, "_REREAD_TIMEOUT_SECONDS", 0)
    keys.make_oblivious_keys(KEYS, ["alice"])
    with ExitStack() as stack:
        yield EchoService(stack)


def assert_echoes(client):
    assert client.start_call("Echo", b"data")() == b"data"


def assert_rejected(service, client, message):
    request_count = len(service.received)
    with pytest.raises(GraphwardError, match=message):
        client.start_call("Echo", b"data")()
    assert len(service.received) == request_count


def exchange_frame(link):
    link.send_array(FRAME)
    link.receive_array(FRAME.shape, FRAME.dtype)


@pytest.mark.parametrize("role", SERVICES)
def test_callers_reject_revoked_or_superseded_server(service, role):
    address = service.start_server(role)
    callers = [caller for caller in CALLERS if caller != role]
    connected = [service.connect(address, role, caller) for caller in callers]
    for client in connected:
        assert_echoes(client)
    for change, message in (
        (keys.revoke_certificate, "is revoked"),
        (keys.issue_certificate, "superseded"),
    ):
        change(KEYS, role)
        for client in connected + [service.connect(address, role, caller) for caller in callers]:
            assert_rejected(service, client, message)
    service.deploy_keys(role)  # the running server loads its replacement
    for client in connected:
        assert_echoes(client)


@pytest.mark.parametrize("caller", CALLERS)
def test_server_rejects_revoked_or_superseded_caller(service, caller):
    service.deploy_keys(caller)
    address = service.start_server("dealer", KEYS / "dealer")
    assert_echoes(client := service.connect(address, "dealer", caller, DEPLOYED))
    for change, message in (
        (keys.revoke_certificate, "is revoked"),
        (keys.issue_certificate, "has replaced it"),
    ):
        change(KEYS, caller)
        assert_rejected(service, client, message)
    service.deploy_keys(caller)
    assert_echoes(client)


@pytest.mark.parametrize(
    ("change", "name", "message"),
    [
        (keys.revoke_certificate, "dealer", "'dealer' is revoked"),
        (keys.issue_certificate, "dealer", "superseded during the call"),
        (keys.revoke_certificate, "alice", "its certificate is revoked"),
        (keys.issue_certificate, "alice", "has replaced it"),
    ],
)
def test_certificate_change_ends_open_stream(service, change, name, message):
    address = service.start_server("dealer", KEYS / "dealer" if name == "alice" else None)
    with (
        pytest.raises(GraphwardError, match=message),
        service.connect(address, "dealer").open_stream("Stream") as link,
    ):
        exchange_frame(link)
        change(KEYS, name)
        exchange_frame(link)
    assert len(service.received) == 1


def test_revoked_server_rejects_every_call(service):
    service.deploy_keys("alice")
    client = service.connect(
        service.start_server("dealer", KEYS / "dealer"), "dealer", root=DEPLOYED
    )
    stale = service.deploy_keys("dealer")
    keys.revoke_certificate(KEYS, "dealer")
    assert_rejected(service, client, "rejects every call: its certificate is revoked")
    with pytest.raises(GraphwardError, match="is revoked in"):
        service.start_server("dealer", KEYS / "dealer")
    keys.issue_certificate(KEYS, "dealer")
    shutil.copy(KEYS / "dealer" / ALLOWLIST_FILE, stale)
    with pytest.raises(GraphwardError, match="not the one listed"):
        service.start_server("dealer", stale)


def test_expired_server_certificate_is_rejected(service):
    client = service.connect(service.start_server("dealer"), "dealer")
    keys.issue_certificate(KEYS, "dealer", days=-1)
    assert_rejected(service, client, "expired on")


def replace_text(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


def copy_foreign_allowlist(path):
    keys.make_oblivious_keys(Path("other"), ["alice"])
    shutil.copy(Path("other", path.parent.name, ALLOWLIST_FILE), path)


CORRUPTIONS = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_text(""),
    "truncated": lambda path: path.write_text(path.read_text()[:-20]),
    "no fields": lambda path: path.write_text("{}"),
    "not an object": lambda path: path.write_text("[]"),
    "not text": lambda path: path.write_bytes(b"\xff" * 64),
    "renamed field": replace_text('"revoked"', '"revoker"'),
    "bad certificate": replace_text("MII", "MIJ"),
    "later version": replace_text('"format_version": 2', '"format_version": 3'),
    "other keys": copy_foreign_allowlist,
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("side", ["caller", "server"])
def test_damaged_allowlist_fails_closed_until_restored(service, side, corruption, caplog):
    address = service.start_server("dealer")
    assert_echoes(client := service.connect(address, "dealer"))
    path = (KEYS / "alice" if side == "caller" else DEPLOYED / "dealer") / ALLOWLIST_FILE
    content = path.read_bytes()
    CORRUPTIONS[corruption](path)
    message = str(path) if side == "caller" else "its roster is missing or damaged"
    for current in client, service.connect(address, "dealer"):
        assert_rejected(service, current, message)
    if side == "server":
        assert len(caplog.records) == 1 and str(path) in caplog.text
        with pytest.raises(GraphwardError, match=str(path)):
            service.start_server("dealer", path.parent)
    path.write_bytes(content)
    assert_echoes(client)


def test_allowlist_rewrite_fails_no_call(service, monkeypatch):
    monkeypatch.setattr(trust, "_REREAD_TIMEOUT_SECONDS", 30)
    client = service.connect(service.start_server("dealer", KEYS / "dealer"), "dealer")
    with ThreadPoolExecutor() as pool:
        changes = pool.submit(lambda: [keys.issue_certificate(KEYS, "party-1") for _ in range(10)])
        while not changes.done():
            assert_echoes(client)
        changes.result()
    for path in (
        KEYS / "alice" / ALLOWLIST_FILE,
        KEYS / "dealer" / ALLOWLIST_FILE,
    ):  # in place, as by `cp`
        threading.Timer(0.2, path.write_bytes, [path.read_bytes()]).start()
        path.write_bytes(b"")
        assert_echoes(client)


def test_inference_resumes_after_role_is_replaced():
    with Deployment() as deployment:
        deployment.publish_inputs(log=8)
        for role in (*SERVICES, "graph-owner"):
            keys.revoke_certificate(deployment.keys, role)
            with pytest.raises(GraphwardError, match="revoked"):
                deployment.owner.update([f"set-features 1 {len(role) % 5}"])
            keys.issue_certificate(deployment.keys, role)
            assert deployment.owner.update().applied == 1
            deployment.assert_exact()


def test_pooled_keys_of_revoked_dealer_are_discarded():
    with Deployment(pool=1) as deployment:
        deployment.publish_inputs()
        deployment.wait_for_pool()
        keys.revoke_certificate(deployment.keys, "dealer")
        with pytest.raises(GraphwardError, match="'dealer' is revoked"):
            deployment.owner.update(["add-node 1"])
        keys.issue_certificate(deployment.keys, "dealer")
        assert deployment.owner.update().applied == 1
        deployment.assert_exact()


def test_version_1_keys_work_and_migrate(service, caplog):
    downgrade_keys(KEYS)
    address = service.start_server("party-1")
    clients = [service.connect(address, "party-1", caller) for caller in ("alice", "party-0")]
    for client in clients:
        assert_echoes(client)
    assert "keys --sync" in caplog.text
    assert_rejected(service, service.connect(address, "party-0"), "is not party-0")
    keys.sync_allowlists(KEYS)
    for client in clients:
        assert_echoes(client)
    keys.issue_certificate(KEYS, "party-1")
    for client in clients:
        assert_rejected(service, client, "superseded")
    (KEYS / "alice" / ALLOWLIST_FILE).unlink()
    for client in clients[0], service.connect(address, "party-1"):
        assert_rejected(service, client, "Cannot read")


def test_version_1_revocation_survives_migration(service):
    address = service.start_server("party-1")
    keys.revoke_certificate(KEYS, "party-1")
    downgrade_keys(KEYS)
    assert_rejected(service, service.connect(address, "party-1", "party-0"), "is revoked")
    keys.sync_allowlists(KEYS)
    assert_rejected(service, service.connect(address, "party-1"), "is revoked")
