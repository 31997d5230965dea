"""One server's query budget for each client, which persists across restarts.

A result needs an oblivious PRF evaluation from both servers, so either one's limit is sufficient.
A server cannot see whether a node repeats, so every evaluation is charged.
"""

import threading
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt

from graphward.core.errors import GraphwardError
from graphward.oblivious.limits import MAX_BUDGET
from graphward.oblivious.messages import Allowance
from graphward.oblivious.store import VersionedState

BUDGET_FILE = "budget.json"
QueryKind = Literal["rows", "ids"]
"""A query by id uses one of each. Ids are limited too, or a client could enumerate them."""


class _BudgetState(VersionedState):
    limit: int = Field(ge=0, le=MAX_BUDGET)
    spent: dict[str, dict[QueryKind, NonNegativeInt]]


class QueryBudget:
    """Counts by client name, so a renewed certificate does not reset a budget. Thread-safe."""

    def __init__(self, directory: Path, role: str, limit: int | None) -> None:
        """A `limit` of None keeps the stored one, so that omitting it never removes a budget."""
        if limit is not None and not 0 <= limit <= MAX_BUDGET:
            raise GraphwardError(f"--budget must be from 0 to {MAX_BUDGET:,}, not {limit}.")
        self._path, self._role = directory / BUDGET_FILE, role
        self._lock, self._is_closed = threading.Lock(), False
        self._state = _BudgetState.read_json(self._path) if self._path.exists() else None
        if limit is not None:
            self._state = _BudgetState(limit=limit, spent=self._state.spent if self._state else {})
            self._state.write_json(self._path)

    @property
    def limit(self) -> int | None:
        return self._state.limit if self._state else None

    def close(self) -> None:
        """Reject further charges: an RPC may outlive its server's lock on the directory."""
        with self._lock:
            self._is_closed = True

    def get_remaining(self, client: str, kind: QueryKind | None = None) -> int | None:
        """Return the remaining queries of `kind`, by default the lower count; None if unlimited."""
        if not (state := self._state):
            return None
        counts = state.spent.get(client, {})
        spent = counts.get(kind, 0) if kind else max(counts.values(), default=0)
        return max(0, state.limit - spent)

    def charge_queries(self, client: str, kind: QueryKind, count: int) -> None:
        """Charge all `count` queries or none. On return, the charge is on disk."""
        with self._lock:
            if self._is_closed:
                raise GraphwardError(f"{self._role} is stopping.")
            if not (state := self._state):
                return
            allowance = Allowance(limit=state.limit, remaining=self.get_remaining(client, kind))
            allowance.require_queries(count, self._role)
            counts = state.spent.get(client, {})
            spent = state.spent | {client: counts | {kind: counts.get(kind, 0) + count}}
            updated = state.model_copy(update={"spent": spent})
            updated.write_json(self._path)
            self._state = updated
