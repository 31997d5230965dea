"""The disk cache of parsed molecules."""

import os
from pathlib import Path

import numpy as np

from graphward import load_dataset
from graphward.io import cache
from graphward.io.molecules import chemistry
from tests.io.molecules.support import CSV_TEXT, write_table
from tests.support import assert_same_graphs


def test_cache_is_keyed_by_content(monkeypatch):
    parse, calls = chemistry.convert_smiles, []
    monkeypatch.setattr(cache, "MIN_CONTENT_BYTES", 0)
    monkeypatch.setattr(
        chemistry, "convert_smiles", lambda smiles: calls.append(1) or parse(smiles)
    )
    first, cached = load_dataset(write_table(CSV_TEXT + "x,C1,no\n")), load_dataset("set.csv")
    assert len(calls) == 1
    assert_same_graphs(first.graphs, cached.graphs)
    assert vars(first) | {"graphs": 0} == vars(cached) | {"graphs": 0}

    original_stat = Path("set.csv").stat()
    write_table(CSV_TEXT.replace("m0,O", "m0,N") + "x,C1,no\n")
    os.utime("set.csv", ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert load_dataset("set.csv").graphs.node_labels[0] == 7
    (entry,) = Path("cache/tables").iterdir()
    assert entry.stat().st_mode & 0o077 == 0
    corrupted = bytearray(entry.read_bytes())
    corrupted[300] ^= 1
    entry.write_bytes(corrupted)
    assert load_dataset("set.csv").graphs.node_labels[0] == 7
    assert len(calls) == 3
    monkeypatch.setenv("GRAPHWARD_CACHE", "set.csv")  # cannot be written
    assert len(load_dataset("set.csv").graphs) == 48


def test_cache_is_keyed_by_reader_version(monkeypatch):
    content = bytes(cache.MIN_CONTENT_BYTES)

    def read_value(value):
        return int(
            cache.load_or_compute("key", content, lambda: {"value": np.array(value)})["value"]
        )

    assert [read_value(1), read_value(2)] == [1, 1]
    monkeypatch.setattr(cache, "_hash_readers", lambda: "edited")
    assert read_value(3) == 3
