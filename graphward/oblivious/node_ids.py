"""The encrypted index from the owner's node ids to rows, which both servers store.

An id's token is a hash of two oblivious PRF outputs, one under each server's key. An entry is the
row and 64 zero bits, XORed with a hash of the token and a salt. Every upload has a new salt, and
every unused slot is random, so a party without an id's token sees only uniform bytes.

The base table is a hash table, from which a client selects one bucket with a DPF. Each update adds
a page with one slot for each record. A client receives every page, and a rebuild merges them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256, shake_128
from typing import Self

import numpy as np
from numpy import ndarray

from graphward.core.errors import GraphwardError
from graphward.core.text import normalize_text
from graphward.oblivious import lookup
from graphward.oblivious.fss.randomness import sample_uniform
from graphward.oblivious.layout import Arrays, GraphLayout
from graphward.oblivious.limits import ID_BUCKET_SLOTS, ID_ENTRY_WORDS, ID_SALT_WORDS

_TOKEN_BYTES = 16


def normalize_id(node: int | str) -> str:
    """Return the text that is hashed, so that 7 and "7" are one id, as in `NodeGraph.find`."""
    return normalize_text(str(node))


@dataclass(frozen=True, eq=False, repr=False)
class NodeIds:
    """The graph owner's copy of the index."""

    names: tuple[str, ...]  # The id of each row.
    keys: ndarray  # Each server's PRF key.
    tokens: ndarray  # The token of each row, stored because it takes two curve multiplications.

    @classmethod
    def from_names(cls, names: Sequence[str]) -> Self:
        """Create an index under new keys."""
        keys = np.stack([lookup.generate_prf_key(), lookup.generate_prf_key()])
        return cls((), keys, np.zeros((0, _TOKEN_BYTES), np.uint8)).append_names(names)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    def append_names(self, names: Sequence[str]) -> Self:
        if not names:
            return self
        content = b"".join(map(_derive_token, lookup.evaluate_prfs(self.keys, names)))
        tokens = np.frombuffer(content, np.uint8).reshape(-1, _TOKEN_BYTES)
        return type(self)((*self.names, *names), self.keys, np.vstack([self.tokens, tokens]))

    def make_tables(self, graph: GraphLayout) -> list[Arrays]:
        """Return each server's base table. They differ only in the key."""
        shape, buckets = (graph.id_buckets, ID_BUCKET_SLOTS), _compute_buckets(self.names, graph)
        rows = buckets.argsort()
        buckets = buckets[rows]
        ranks = np.arange(len(rows)) - buckets.searchsorted(buckets)
        if ranks.max() >= ID_BUCKET_SLOTS:  # the probability is below 2^-45
            raise GraphwardError(
                f"Over {ID_BUCKET_SLOTS} node ids hash to one bucket; publish the graph again."
            )
        slots = sample_uniform(shape, np.uint64).argsort(axis=1)[buckets, ranks]
        table, salt = _fill_slots(*shape), _generate_salt()
        table[buckets, slots] = self._encrypt_rows(rows, salt)
        columns = np.ascontiguousarray(table.reshape(len(table), -1).T)
        return [{"columns": columns, "salt": salt, "key": key} for key in self.keys]

    def make_page(self, first_row: int, graph: GraphLayout) -> Arrays:
        """Return one update's page, with the ids of the rows from `first_row`."""
        rows = np.arange(first_row, len(self.names))
        entries, salt = _fill_slots(graph.batch), _generate_salt()
        entries[: len(rows)] = self._encrypt_rows(rows, salt)
        return {"page": np.concatenate([salt, entries.reshape(-1)])}

    def _encrypt_rows(self, rows: ndarray, salt: ndarray) -> ndarray:
        entries = _derive_pads([token.tobytes() for token in self.tokens[rows]], salt).copy()
        entries[:, -1] ^= rows.astype(np.uint32)
        return entries


def answer_id_query(party: int, table: Arrays, pages: Sequence[Arrays], request: bytes) -> bytes:
    """Return a server's response to an `IdQuery`: the selected buckets, the salt and the pages."""
    suffix = np.concatenate([table["salt"], *(page["page"] for page in pages)])
    return lookup.answer_query(party, table, request) + suffix.tobytes()


class IdQuery(lookup.PrivateQuery):
    """A client's single-use requests for the rows of some ids."""

    def __init__(self, names: Sequence[str], graph: GraphLayout) -> None:
        super().__init__(_compute_buckets(names, graph), graph.id_buckets, names)
        self._count, self._page_words = len(names), ID_SALT_WORDS + graph.batch * ID_ENTRY_WORDS

    def find_rows(self, responses: list[bytes]) -> ndarray:
        """Return each id's row, or -1. Raise ValueError if a response is malformed."""
        width = ID_BUCKET_SLOTS * ID_ENTRY_WORDS
        size = self._count * (lookup.POINT_BYTES + 4 * width)
        buckets, outputs = self.decode_responses([r[:size] for r in responses], width)
        suffix = np.frombuffer(responses[0][size:], np.uint32)
        pages = suffix[ID_SALT_WORDS:].reshape(-1, self._page_words)
        sections = [(suffix[:ID_SALT_WORDS], buckets)]
        sections += [(page[:ID_SALT_WORDS], page[None, ID_SALT_WORDS:]) for page in pages]
        tokens, rows = list(map(_derive_token, outputs)), np.full(self._count, -1)
        for salt, words in sections:
            entries = words.reshape(len(words), -1, ID_ENTRY_WORDS)
            plaintext = entries ^ _derive_pads(tokens, salt)[:, None]
            indices, slots = np.nonzero(~plaintext[..., :-1].any(axis=2))
            rows[indices] = plaintext[indices, slots, -1]
        return rows


def _generate_salt() -> ndarray:
    return sample_uniform((ID_SALT_WORDS,), np.uint32)


def _fill_slots(*shape: int) -> ndarray:
    return sample_uniform((*shape, ID_ENTRY_WORDS), np.uint32)


def _derive_token(prf_outputs: Sequence[bytes]) -> bytes:
    return sha256(b"graphward token" + b"".join(prf_outputs)).digest()[:_TOKEN_BYTES]


def _derive_pads(tokens: Sequence[bytes], salt: ndarray) -> ndarray:
    prefix = b"graphward entry" + salt.tobytes()
    pads = b"".join(shake_128(prefix + token).digest(4 * ID_ENTRY_WORDS) for token in tokens)
    return np.frombuffer(pads, np.uint32).reshape(-1, ID_ENTRY_WORDS)


def _compute_buckets(names: Sequence[str], graph: GraphLayout) -> ndarray:
    """Hash the ids under a public value that is new in every publication."""
    digests = (sha256(f"{graph.feature_masks}{name}".encode()).digest() for name in names)
    return np.array([int.from_bytes(digest) % graph.id_buckets for digest in digests], np.int64)
