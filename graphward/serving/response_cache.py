"""A client's persistent cache of the predictions that it has been charged for."""

from collections.abc import Callable
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from graphward.models.predictions import Predictions
from graphward.serving.database import Database

FORMAT_VERSION = 1
_SCHEMA = [
    "CREATE TABLE answers (edition TEXT, node INTEGER, label INTEGER NOT NULL, probabilities BLOB,"
    " PRIMARY KEY (edition, node)) WITHOUT ROWID"
]


class ResponseCache(Database):
    """Entries are keyed by `model_version`, so another model's predictions are never reused."""

    def __init__(self, path: Path, model_version: str) -> None:
        super().__init__(path, "file of paid answers", FORMAT_VERSION, _SCHEMA)
        self._model_version, self.query_count = model_version, 0
        with self.open_transaction() as cursor:
            statement = "SELECT node, label, probabilities FROM answers WHERE edition = ?"
            self._entries: dict[Any, Any] = {
                node.decode() if isinstance(node, bytes) else node: entry
                for node, *entry in cursor.execute(statement, [model_version])
            }

    def __len__(self) -> int:
        return len(self._entries)

    def get_predictions(
        self, query_nodes: Callable[[list[Any]], Predictions], batch_size: int, nodes: np.ndarray
    ) -> Predictions:
        """Query the uncached `nodes`, storing each batch before requesting the next."""
        missing = [node for node in dict.fromkeys(nodes.tolist()) if node not in self._entries]
        for batch in map(list, batched(missing, batch_size, strict=False)):
            self._store_batch(batch, query_nodes(batch))
        labels, blobs = zip(*(self._entries[node] for node in nodes.tolist()), strict=True)
        if blobs[0] is None:
            return Predictions(np.array(labels), None)
        probabilities = np.frombuffer(b"".join(blobs), "<f8").reshape(len(blobs), -1)
        return Predictions(np.array(labels), probabilities)

    def _store_batch(self, nodes: list[Any], predictions: Predictions) -> None:
        rows = predictions.probabilities
        blobs = [None] * len(nodes) if rows is None else [r.astype("<f8").tobytes() for r in rows]
        entries = list(zip(predictions.labels.tolist(), blobs, strict=True))
        # A text id is stored as bytes, or SQLite would convert "007" to 7.
        keys = [node.encode() if isinstance(node, str) else node for node in nodes]
        with self.open_transaction() as cursor:
            cursor.executemany(
                "INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)",
                ((self._model_version, k, *entry) for k, entry in zip(keys, entries, strict=True)),
            )
        self._entries.update(zip(nodes, entries, strict=True))
        self.query_count += len(nodes)
