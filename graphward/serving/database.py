"""Versioned, crash-safe SQLite files that only their owner can read."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zlib import crc32

from graphward.core.errors import GraphwardError, require_format
from graphward.core.storage import wrap_write_errors


class Database:
    def __init__(self, path: Path, kind: str, version: int, schema: list[str]) -> None:
        """The CRC32 of `kind` is stored as the file's application_id, so `kind` must not change."""
        self.path, self._kind, self._lock = path.expanduser(), kind, threading.Lock()
        with wrap_write_errors(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(0o600)
        with self._wrap_errors():
            self._connection = sqlite3.connect(
                self.path, timeout=20, isolation_level=None, check_same_thread=False
            )
            self._connection.execute("PRAGMA synchronous = FULL")
        try:
            self._initialize_schema(crc32(kind.encode()) >> 1, version, schema)
            with self._wrap_errors():  # one disk write for a transaction instead of four
                self._connection.execute("PRAGMA journal_mode = WAL")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Cursor]:
        """Hold the write lock across threads and processes, and commit to disk on exit."""
        with self._lock, self._wrap_errors(), self._connection:
            yield self._connection.execute("BEGIN IMMEDIATE")

    def _initialize_schema(self, file_id: int, version: int, schema: list[str]) -> None:
        with self.open_transaction() as cursor:
            if not cursor.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                pragmas = [f"PRAGMA application_id = {file_id}", f"PRAGMA user_version = {version}"]
                for statement in (*pragmas, *schema):
                    cursor.execute(statement)
            if cursor.execute("PRAGMA application_id").fetchone()[0] != file_id:
                raise GraphwardError(f"{self.path} is not a {self._kind}; choose another file.")
            require_format(cursor.execute("PRAGMA user_version").fetchone()[0], version, self.path)

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise GraphwardError(f"Cannot use {self.path} as a {self._kind}: {error}.") from None
