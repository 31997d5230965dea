"""Helpers for tests of key directories."""

import json

from graphward.transport import keys
from graphward.transport.credentials import ALLOWLIST_FILE, BUNDLE_FILE, Allowlist


def downgrade_keys(directory):
    """Rewrite `directory` as format version 1: allowlists of fingerprints, at the servers only."""
    server_roles = keys.get_server_roles(directory)
    allowlist = Allowlist.read(directory / server_roles[0] / ALLOWLIST_FILE)
    entries = [entry for entry in allowlist.servers + allowlist.clients if entry.name != "server"]
    fields = [entry.model_dump(exclude={"certificate"}) for entry in entries]
    for party in directory.iterdir():
        (party / BUNDLE_FILE).write_text(
            (party / BUNDLE_FILE).read_text().replace("version 2", "version 1")
        )
        (party / ALLOWLIST_FILE).unlink()
        if party.name in server_roles:
            (party / ALLOWLIST_FILE).write_text(
                json.dumps({"format_version": 1, "clients": fields})
            )
