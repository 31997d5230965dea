"""A disk cache of arrays that are slow to compute. A stale or corrupt entry is recomputed."""

import io
import json
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.storage import write_atomically
from graphward.data.dataset import Dataset
from graphward.data.graphs import Graphs
from graphward.io.downloads import get_data_directories

MIN_CONTENT_BYTES, MAX_ENTRIES = 50_000, 20
_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_READER_SOURCES = ("io/**/*.py", "data/**/*.py", "core/text.py")
_MASK_FIELDS = ("test_mask", "validation_mask")
type Arrays = dict[str, np.ndarray]


@cache
def _hash_readers() -> str:
    paths = sorted(path for pattern in _READER_SOURCES for path in _PACKAGE_DIRECTORY.glob(pattern))
    return sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()


def load_or_compute(key: object, content: bytes, compute: Callable[[], Arrays]) -> Arrays:
    """Return `compute()`. A `key` has one entry, valid for this `content` and reader source."""
    if len(content) < MIN_CONTENT_BYTES:
        return compute()
    key_hash = sha256(ascii(key).encode()).hexdigest()[:32]
    file = get_data_directories("tables")[-1] / f"{key_hash}.npz"
    version = f"{_hash_readers()} {sha256(content).hexdigest()}"
    # The zip's checksums protect the indices, which the kernels trust.
    with (
        suppress(OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile),
        file.open("rb") as stream,
        np.lib.npyio.NpzFile(stream, allow_pickle=False) as stored,
    ):
        if stored["version"] == version:
            return {name: stored[name] for name in stored.files if name != "version"}
    arrays = compute()
    with suppress(OSError, GraphwardError):  # a read-only or full disk only costs time
        np.savez(buffer := io.BytesIO(), allow_pickle=False, version=version, **arrays)
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, buffer.getvalue(), private=True)
        entries = sorted(file.parent.glob("*.npz"), key=lambda entry: entry.stat().st_mtime)
        for stale_entry in entries[:-MAX_ENTRIES]:
            stale_entry.unlink()
    return arrays


def load_or_compute_dataset(key: object, content: bytes, read: Callable[[], Dataset]) -> Dataset:
    def compute_arrays() -> Arrays:
        dataset = read()
        fields = {name: value for name, value in vars(dataset).items() if name != "graphs"}
        arrays = {name: fields.pop(name) for name in _MASK_FIELDS} | vars(dataset.graphs)
        del arrays["smiles"]  # an object array, which is restored from `Dataset.smiles`
        arrays["metadata"] = np.frombuffer(json.dumps(fields).encode(), np.uint8)
        return {name: value for name, value in arrays.items() if value is not None}

    arrays = load_or_compute(key, content, compute_arrays)
    metadata = json.loads(arrays.pop("metadata").tobytes())
    fields: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in metadata.items()}
    fields |= {name: arrays.pop(name, None) for name in _MASK_FIELDS}
    smiles = fields["smiles"] and np.array(fields["smiles"], object)
    return Dataset(graphs=Graphs(**arrays, smiles=smiles), **fields)
