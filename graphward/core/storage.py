"""Atomic file writes and directory locks. After a crash, a file is either old or new."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphward.core.errors import GraphwardError


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GraphwardError(f"Cannot write {path}: {error.strerror}.") from None


def create_directory(directory: Path, mode: int = 0o777) -> None:
    with wrap_write_errors(directory):
        directory.mkdir(mode, parents=True, exist_ok=True)


def write_atomically(path: Path, content: str | bytes, *, private: bool = False) -> None:
    """Replace `path`. With `private`, only its owner can read it, from its creation on."""
    mode = 0o600 if private else 0o666
    with (
        replace_atomically(path) as temporary_path,
        open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
    ):
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    temporary_path = path.with_name(f".{path.name}.draft")
    with wrap_write_errors(path):
        try:
            temporary_path.unlink(missing_ok=True)
            yield temporary_path
            _sync_path(temporary_path)
            temporary_path.replace(path)
            _sync_path(path.parent)
        finally:
            temporary_path.unlink(missing_ok=True)


def _sync_path(path: Path) -> None:
    """Flush a file's content, or a rename in a directory, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def require_empty_directory(directory: Path, hint: str = "choose another --out") -> None:
    with wrap_write_errors(directory):
        # A process that was killed during its first write leaves a temporary file.
        is_empty = directory.is_dir() and all(p.match(".*.draft") for p in directory.iterdir())
        if directory.exists() and not is_empty:
            raise GraphwardError(f"{directory} already exists and is never overwritten; {hint}.")


def require_new_file(file: Path) -> None:
    if file.exists():
        raise GraphwardError(
            f"{file} already exists and is never overwritten; choose another --out."
        )


@contextmanager
def lock_directory(directory: Path, timeout_seconds: float = 0) -> Iterator[None]:
    """Create `directory`, and hold an exclusive `flock` on it or raise after the timeout."""
    create_directory(directory)
    with wrap_write_errors(directory):
        descriptor = os.open(directory, os.O_RDONLY)
    try:
        deadline = time.monotonic() + timeout_seconds
        while not _try_lock(descriptor, directory):
            if time.monotonic() >= deadline:
                raise GraphwardError(f"{directory} is in use by another Graphward process.")
            time.sleep(0.1)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, directory: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:  # some cluster file systems have no locks; a run must still work
        logging.getLogger(__name__).warning(
            "Cannot lock %s: %s. Concurrent processes are not detected.", directory, error.strerror
        )
    return True
