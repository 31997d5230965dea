"""Authentication and authorization between the federation's gRPC server and its clients."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import grpc
import pytest
from flwr.app import Message, RecordDict

from graphward import GraphwardError
from graphward.runtime.grpc.client import run_client_loop
from graphward.runtime.grpc.federation_pb2 import Reply
from graphward.runtime.grpc.server import FederationServer
from graphward.transport import encoding, keys, trust
from graphward.transport.credentials import Credentials, encode_certificate

pytestmark = pytest.mark.integration

KEYS = Path("keys")


class EchoHandler:
    def __init__(self):
        self.tasks, self.may_reply = [], threading.Event()
        self.may_reply.set()
        self.has_task = threading.Event()

    def handle_welcome(self, welcome):
        self.client_id = welcome.number

    def handle_task(self, task):
        self.tasks.append(task.id)
        self.has_task.set()
        self.may_reply.wait(30)
        return Reply(id=task.id, content=task.content)

    def handle_disconnect(self):
        pass


@pytest.fixture
def server(request):
    """With the parameter "copy", the server does not see changes under `KEYS`."""
    keys.make_keys(KEYS, ["127.0.0.1"], ["alice", "bob"])
    directory = KEYS / "server"
    if getattr(request, "param", None) == "copy":
        directory = shutil.copytree(directory, Path("copy"))
    server = FederationServer("127.0.0.1:0", directory, 1000, lambda _: None)
    server.start("run", "")
    with ThreadPoolExecutor() as pool:

        def connect_client(credentials, handler=None, address=server.address):
            if isinstance(credentials, str):
                credentials = Credentials.read(KEYS / credentials, "client", allow_expired=True)
            options = {"timeout_seconds": 0.5, "log": lambda _: None}
            return pool.submit(
                run_client_loop, address, credentials, handler or EchoHandler(), **options
            )

        server.connect_client = connect_client
        yield server
        server.close(finished=True)


def run_round(grid, timeout=30):
    messages = [Message(RecordDict(), node, "train") for node in grid.get_node_ids()]
    replies = grid.send_and_receive(messages, timeout=timeout)
    return {r.metadata.src_node_id: r.error.reason if r.has_error() else "ok" for r in replies}


def test_certificate_determines_client_id(server):
    bob = EchoHandler()
    server.connect_client("bob", bob)
    assert server.wait_for_clients(1, 30)
    assert (bob.client_id, run_round(server.create_grid())) == (1, {0: "not connected", 1: "ok"})


def test_certificate_has_one_connection(server):
    first, second = EchoHandler(), EchoHandler()
    replaced = server.connect_client("alice", first)
    assert server.wait_for_clients(1, 30)
    server.connect_client("alice", second)
    assert "same certificate" in str(replaced.exception(30))
    assert server.wait_for_clients(1, 30)
    assert not server.wait_for_clients(2, 0.2)
    assert run_round(server.create_grid())[0] == "ok"
    assert (first.tasks, second.tasks) == ([], ["0"])


def test_revocation_ends_and_rejects_connections(server):
    connected, grid = server.connect_client("alice"), server.create_grid()
    assert server.wait_for_clients(1, 30)
    keys.revoke_certificate(KEYS, "alice")
    assert run_round(grid)[0] == "not connected"
    assert "revoked" in str(connected.exception(30))
    assert "revoked" in str(server.connect_client("alice").exception(30))


def test_renewal_invalidates_old_certificate_and_keeps_id(server):
    old, renewed = (
        Credentials.read(shutil.copytree(KEYS / "bob", Path("old")), "client"),
        EchoHandler(),
    )
    keys.issue_certificate(KEYS, "bob")
    assert "unknown" in str(server.connect_client(old).exception(30))
    server.connect_client("bob", renewed)
    assert server.wait_for_clients(1, 30)
    assert renewed.client_id == 1


@pytest.mark.parametrize("server", ["copy"], indirect=True)
@pytest.mark.parametrize(
    ("change", "message"),
    [(keys.revoke_certificate, "'server' is revoked"), (keys.issue_certificate, "superseded")],
)
def test_clients_reject_revoked_or_superseded_server(server, change, message):
    training, idle, grid = EchoHandler(), EchoHandler(), server.create_grid()
    training.may_reply.clear()
    sessions = [server.connect_client("alice", training), server.connect_client("bob", idle)]
    assert server.wait_for_clients(2, 30)
    (reply,) = server.send_messages([Message(RecordDict(), 0, "train")])
    assert training.has_task.wait(30)
    change(KEYS, "server")
    training.may_reply.set()
    assert reply.result(30)[0].has_error()
    assert "ok" not in run_round(grid).values()
    assert idle.tasks == []
    for session in (*sessions, server.connect_client("alice")):
        assert message in str(session.exception(30))


def test_reply_of_revoked_client_is_dropped(server):
    training = EchoHandler()
    training.may_reply.clear()
    server.connect_client("alice", training)
    assert server.wait_for_clients(1, 30)
    (reply,) = server.send_messages([Message(RecordDict(), 0, "train")])
    keys.revoke_certificate(KEYS, "alice")
    training.may_reply.set()
    assert reply.result(30)[0].error.reason == "its certificate is revoked"


@pytest.mark.parametrize("name", ["server", "alice"])
def test_renewed_certificate_is_reloaded(server, name):
    session, grid = server.connect_client("alice"), server.create_grid()
    assert server.wait_for_clients(1, 30)
    keys.issue_certificate(KEYS, name)
    assert run_round(grid)[0] != "ok"
    assert server.wait_for_clients(1, 30)
    assert run_round(grid)[0] == "ok"
    assert not session.done()


def test_damaged_allowlist_blocks_tasks(server, monkeypatch):
    monkeypatch.setattr(trust, "_REREAD_TIMEOUT_SECONDS", 0)
    client, grid, path = EchoHandler(), server.create_grid(), KEYS / "server/roster.json"
    server.connect_client("alice", client)
    assert server.wait_for_clients(1, 30)
    content = path.read_bytes()
    path.write_bytes(content[:100])
    assert "roster is missing or damaged" in run_round(grid)[0]
    assert "roster is missing or damaged" in str(server.connect_client("bob").exception(30))
    assert client.tasks == []
    path.write_bytes(content)
    assert run_round(grid)[0] == "ok"


def test_expired_certificate_is_rejected(server):
    keys.issue_certificate(KEYS, "alice", days=-1)
    with pytest.raises(GraphwardError, match="expired on"):
        Credentials.read(KEYS / "alice", "client")
    assert isinstance(server.connect_client("alice").exception(30), GraphwardError)
    assert not server.wait_for_clients(1, 0)


def test_certificate_expires_while_connected(server):
    keys.issue_certificate(KEYS, "alice", days=3 / 86400)
    connected = server.connect_client("alice")
    assert server.wait_for_clients(1, 30)
    time.sleep(3)
    assert run_round(server.create_grid())[0] == "not connected"
    assert "expired" in str(connected.exception(30))


def test_foreign_keys_are_rejected(server):
    keys.make_keys(Path("other"), ["127.0.0.1"], ["alice"])
    foreign, trusted = (Credentials.read(Path(f, "alice"), "client") for f in ("other", KEYS))
    assert "other keys" in str(server.connect_client(foreign).exception(30))
    shutil.copy(KEYS / "alice/roster.json", "other/alice")
    forged = replace(foreign, authority=trusted.authority)
    assert isinstance(server.connect_client(forged).exception(30), GraphwardError)
    assert not server.wait_for_clients(1, 0)


def test_client_certificate_is_required(server):
    authority = encode_certificate(Credentials.read(KEYS / "alice", "client").authority)
    anonymous = grpc.secure_channel(server.address, grpc.ssl_channel_credentials(authority))
    for channel in (anonymous, grpc.insecure_channel(server.address)):
        with channel, pytest.raises(grpc.RpcError):
            next(
                channel.stream_stream(f"/{encoding.SERVICE}/{encoding.METHOD}")(
                    iter([]), timeout=10
                )
            )


def test_roles_are_not_interchangeable(server):
    with pytest.raises(GraphwardError, match="role 'client', not 'server'"):
        FederationServer("127.0.0.1:0", KEYS / "alice", 1000, print)
    assert server.connect_client(Credentials.read(KEYS / "server", "server")).exception(30)
    assert not server.wait_for_clients(1, 0)


def test_wrong_host_name_and_port_in_use(server):
    session = server.connect_client(
        "alice", address=server.address.replace("127.0.0.1", "localhost")
    )
    assert "not for 'localhost'" in str(session.exception(30))
    with pytest.raises(GraphwardError, match="the port is in use"):
        FederationServer(server.address, KEYS / "server", 1000, print)


def test_late_reply_is_discarded(server):
    slow, grid = EchoHandler(), server.create_grid()
    slow.may_reply.clear()
    server.connect_client("alice", slow)
    server.connect_client("bob")
    assert server.wait_for_clients(2, 30)
    assert run_round(grid, timeout=0.5) == {1: "ok"}
    assert run_round(grid) == {0: "a task of an earlier round is still pending", 1: "ok"}
    slow.may_reply.set()
    assert server.wait_for_clients(2, 30)
    assert run_round(grid) == {0: "ok", 1: "ok"}
    assert slow.tasks == ["0", "4"]
