"""The certificate authority and its files."""

import shutil
from pathlib import Path

import pytest

from graphward import GraphwardError
from graphward.transport import keys, trust
from graphward.transport.credentials import (
    ALLOWLIST_FILE,
    BUNDLE_FILE,
    Allowlist,
    Credentials,
    compute_fingerprint,
)
from tests.support import ROOT
from tests.transport.support import downgrade_keys

KEYS = Path("keys")


@pytest.mark.parametrize(
    ("hosts", "clients", "message"),
    [
        ([], ["a"], "--server is required"),
        (["host:1"], ["a"], "omit any port"),
        (["host"], ["../a"], "Invalid client name"),
        (["host"], ["Server"], "Invalid client name"),
        (["host"], ["a", "A"], "duplicate name"),
    ],
)
def test_invalid_names_are_rejected(hosts, clients, message):
    with pytest.raises(GraphwardError, match=message):
        keys.make_keys(KEYS, hosts, clients)
    assert not KEYS.exists()


def test_migration_preserves_certificates_and_client_ids():
    keys.make_keys(KEYS, ["localhost"], ["alice", "bob"])
    keys.revoke_certificate(KEYS, "alice")
    expected = {path: path.read_bytes() for path in KEYS.glob("*/*")}
    downgrade_keys(KEYS)
    keys.sync_allowlists(KEYS)
    assert {path: path.read_bytes() for path in KEYS.glob("*/*")} == expected


def test_revocation_needs_no_bundles():
    keys.make_keys(KEYS, ["localhost"], ["alice", "bob"])
    downgrade_keys(KEYS)
    shutil.rmtree(KEYS / "authority")
    (KEYS / "server" / BUNDLE_FILE).unlink()
    keys.revoke_certificate(KEYS, "bob")
    assert [
        entry.revoked for entry in Allowlist.read(KEYS / "server" / ALLOWLIST_FILE).clients
    ] == [
        0,
        1,
    ]
    with pytest.raises(GraphwardError, match="lists no certificate"):
        trust.TrustStore(Credentials.read(KEYS / "alice", "client")).get_trust_anchor("server")


def test_version_2_allowlist_opens():
    allowlist = Allowlist.read(ROOT / "tests/fixtures/roster-v2.json")
    assert [(entry.name, entry.revoked) for entry in allowlist.entries] == [
        ("alice", False),
        ("bob", True),
        ("server", False),
    ]
    server = allowlist.find_server("server")
    assert compute_fingerprint(server.certificate) == server.fingerprint
