"""Safetensors files with a JSON header and a format version."""

import errno
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save, save_file

from graphward.core.errors import GraphwardError, require_format
from graphward.core.storage import replace_atomically, write_atomically

HEADER_KEY = "graphward"
type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class VersionedFile:
    version: int
    header: dict[str, Any]
    _file: Any

    def load_arrays(self) -> Arrays:
        return {name: self._file.get_tensor(name) for name in self._file.keys()}  # noqa: SIM118


@contextmanager
def read_versioned(
    path: Path, versions: int | Collection[int], description: str, *, key: str | None = HEADER_KEY
) -> Iterator[VersionedFile]:
    """Open `path`. Parse it inside the `with` block, whose errors also count as damage.

    `description` completes "`path` is not ...", as in "a Graphward model file". `key` is the
    metadata entry that holds the header; if it is None, the metadata is the header.
    """
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            header = dict(json.loads(metadata[key]) if key else metadata)
            require_format(version := header.pop("format_version"), versions, path)
            yield VersionedFile(int(version), header, file)
    except OSError as error:
        raise GraphwardError(f"Cannot read {path}: {error}.") from None
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise GraphwardError(f"{path} is not {description}, or is damaged.") from error


def encode_versioned(arrays: Arrays, header: Mapping[str, Any], version: int) -> bytes:
    return save(arrays, _build_metadata(header, version, HEADER_KEY))


def write_versioned(
    path: Path,
    arrays: Arrays,
    header: Mapping[str, Any],
    version: int,
    *,
    key: str | None = HEADER_KEY,
    private: bool = False,
) -> None:
    """Replace `path` atomically. With `private`, only its owner can read it."""
    metadata = _build_metadata(header, version, key)
    if private:
        write_atomically(path, save(arrays, metadata), private=True)
        return
    with replace_atomically(path) as temporary_path:
        temporary_path.touch()
        mode = temporary_path.stat().st_mode  # save_file ignores the umask
        try:  # unlike `save`, this makes no copy of the arrays in memory
            save_file(arrays, temporary_path, metadata)
        except SafetensorError as error:
            raise OSError(errno.EIO, str(error)) from None
        temporary_path.chmod(mode)


def _build_metadata(header: Mapping[str, Any], version: int, key: str | None) -> dict[str, str]:
    # One entry, because safetensors writes several in any order, and equal content should give
    # equal files.
    header = {"format_version": version, **header}
    return {key: json.dumps(header)} if key else {name: str(v) for name, v in header.items()}
