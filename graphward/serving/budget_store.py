"""The server's persistent record of the nodes that each client has queried."""

import hmac
import secrets
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from graphward.core.errors import GraphwardError
from graphward.serving.database import Database

FORMAT_VERSION = 1
_SCHEMA = [
    "CREATE TABLE secret (value BLOB NOT NULL)",
    "CREATE TABLE spent (client TEXT PRIMARY KEY, queries INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE bought (client TEXT, edition TEXT, node INTEGER,"
    " PRIMARY KEY (client, edition, node)) WITHOUT ROWID",
]


class BudgetExceededError(GraphwardError):
    """A request needs more queries than remain in its client's budget."""


class BudgetStore(Database):
    """Budgets are keyed by client name, so a renewed certificate does not reset one."""

    def __init__(self, path: Path, budget: int) -> None:
        super().__init__(path, "ledger of budgets", FORMAT_VERSION, _SCHEMA)
        self.budget = budget
        with self.open_transaction() as cursor:
            if not cursor.execute("SELECT 1 FROM secret").fetchone():
                cursor.execute("INSERT INTO secret VALUES (?)", [secrets.token_bytes(32)])
            (self._secret,) = cursor.execute("SELECT value FROM secret").fetchone()

    def compute_hmac(self, purpose: str, content: bytes) -> bytes:
        """Return a digest that is stable across restarts, and that no client can compute."""
        return hmac.digest(self._secret, purpose.encode() + b"\0" + content, "sha256")

    def get_remaining(self, client: str) -> int:
        with self.open_transaction() as cursor:
            return self._read_remaining(cursor, client)

    def charge_queries(self, client: str, model_version: str, nodes: Iterable[int]) -> int:
        """Charge for all of `nodes` or for none, and return the remaining budget.

        A repeated node is free: its prediction is the same, and a retry must cost nothing.
        """
        with self.open_transaction() as cursor:
            remaining = self._read_remaining(cursor, client)
            rows = ((client, model_version, node) for node in nodes)
            cursor.executemany("INSERT OR IGNORE INTO bought VALUES (?, ?, ?)", rows)
            if (count := cursor.rowcount) > remaining:
                raise BudgetExceededError(
                    f"The query budget of {self.budget:,} has {remaining:,} left, and this request "
                    f"needs {count:,}."
                )
            if count:
                cursor.execute(
                    "INSERT INTO spent VALUES (:client, :count)"
                    " ON CONFLICT (client) DO UPDATE SET queries = queries + :count",
                    {"client": client, "count": count},
                )
            return remaining - count

    def _read_remaining(self, cursor: sqlite3.Cursor, client: str) -> int:
        row = cursor.execute("SELECT queries FROM spent WHERE client = ?", [client]).fetchone()
        return max(0, self.budget - (row[0] if row else 0))
