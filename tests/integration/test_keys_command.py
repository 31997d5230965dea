"""`graphward keys`."""

import stat
from pathlib import Path

import pytest

from graphward import GraphwardError
from graphward.transport import keys
from graphward.transport.credentials import ALLOWLIST_FILE, Allowlist, Credentials
from tests.support import run_command

pytestmark = pytest.mark.integration
KEYS = Path("keys")


def test_command_creates_private_bundles_once():
    assert run_command("keys", server="example.test,::1", clients="alice, bob").returncode == 0
    assert sorted(path.name for path in KEYS.iterdir()) == ["alice", "authority", "bob", "server"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in KEYS.rglob("*")} == {0o700, 0o600}
    assert "never overwritten" in run_command("keys", server="x").stderr
    assert run_command("keys", add="carol,server", revoke="Bob").returncode == 0
    allowlist = Allowlist.read(KEYS / "server/roster.json")
    assert [(entry.name, entry.revoked) for entry in allowlist.clients] == [
        ("alice", False),
        ("bob", True),
        ("carol", False),
    ]


def test_command_revokes_replaces_and_repairs():
    keys.make_keys(KEYS, ["localhost", "::1"], ["alice", "bob"])
    before = Credentials.read(KEYS / "server", "server").certificate
    assert "server is revoked" in run_command("keys", revoke="Server,bob").stdout
    (KEYS / "server" / ALLOWLIST_FILE).write_text("")
    assert "Revoked: bob, server." in run_command("keys", "--sync").stdout
    output = run_command("keys", add="server,alice").stdout
    assert "server was revoked, and is now reinstated" in output
    assert "alice was revoked" not in output
    after = Credentials.read(KEYS / "server", "server").certificate
    assert after != before and list(after.extensions) == list(before.extensions)
    allowlist = Allowlist.read(KEYS / "alice" / ALLOWLIST_FILE)
    assert (allowlist.clients, allowlist.find_server("server").certificate) == ([], after)
    assert "both --add and --revoke" in run_command("keys", add="bob", revoke="Bob").stderr
    with pytest.raises(GraphwardError, match="authority cannot be revoked"):
        keys.revoke_certificate(KEYS, "authority")
