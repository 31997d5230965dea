"""A server's state on disk. A new state is prepared alongside the current one, then promoted."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, Field
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from graphward.core.errors import GraphwardError, require_format
from graphward.core.storage import lock_directory, wrap_write_errors, write_atomically
from graphward.oblivious.layout import Groups
from graphward.oblivious.messages import Manifest

FORMAT_VERSION = 3
READABLE_VERSIONS = (1, 2, FORMAT_VERSION)
"""Earlier shares stay valid: no one-time key is stored, and every newer field defaults to the
earlier behavior. A new number locks out earlier releases, which would ignore a query budget."""
_CURRENT_FILE, _PREPARED_FILE = "state.json", "prepared.json"


@contextmanager
def lock_private_directory(directory: str | Path) -> Iterator[Path]:
    with wrap_write_errors(path := Path(directory).expanduser()):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock_directory(path):
        yield path


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError, SafetensorError, KeyError, TypeError, ValueError:
        # The cause is omitted, because its message could contain a secret.
        raise GraphwardError(f"{path} cannot be read, or is damaged.") from None


class VersionedState(BaseModel):
    format_version: int = FORMAT_VERSION

    @classmethod
    def read_json(cls, path: Path) -> Self:
        """Read a JSON file, and migrate it to `FORMAT_VERSION` with one atomic write."""
        with wrap_read_errors(path):
            content = path.read_bytes()
            require_format(json.loads(content)["format_version"], READABLE_VERSIONS, path)
            state = cls.model_validate_json(content)
        if state.format_version != FORMAT_VERSION:
            state.format_version = FORMAT_VERSION
            state.write_json(path)
        return state

    def write_json(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(), private=True)


class _Index(VersionedState):
    party: int
    manifest: Manifest = Manifest()
    files: dict[str, Annotated[str, Field(pattern=r"^[\w-]+\.shares$")]] = {}


class State(NamedTuple):
    manifest: Manifest
    groups: Groups


class Store:
    def __init__(self, directory: Path, party: int) -> None:
        self._directory, self.party = directory, party
        empty = _Index(party=party), State(Manifest(), {})
        self._index, self.state = self._read_state(_CURRENT_FILE) or empty
        self._prepared = self._read_state(_PREPARED_FILE)
        self._lock, self._is_closed = threading.Lock(), False

    def close(self) -> None:
        """Reject further writes: an RPC may outlive its server's lock on the directory."""
        with self._lock:
            self._is_closed = True

    def prepare_state(self, state: State) -> None:
        """Write `state` without making it current. Unchanged groups keep their files."""
        with self._lock_for_writing():
            stored = {id(self.state.groups[name]): file for name, file in self._index.files.items()}
            self._prepared, files = None, {}
            (self._directory / _PREPARED_FILE).unlink(missing_ok=True)
            self._delete_unused_files()
            for name, arrays in state.groups.items():
                files[name] = stored.get(id(arrays), f"{name}-{state.manifest.chain}.shares")
                if id(arrays) not in stored:
                    write_atomically(self._directory / files[name], save(arrays), private=True)
            index = _Index(party=self.party, manifest=state.manifest, files=files)
            index.write_json(self._directory / _PREPARED_FILE)
            self._prepared = index, state

    def promote_state(self, chain: str) -> None:
        with self._lock_for_writing():
            if self._prepared and self._prepared[1].manifest.chain == chain:
                self._prepared[0].write_json(self._directory / _CURRENT_FILE)
                (self._index, self.state), self._prepared = self._prepared, None
                (self._directory / _PREPARED_FILE).unlink()
                self._delete_unused_files()

    @contextmanager
    def _lock_for_writing(self) -> Iterator[None]:
        with self._lock, wrap_write_errors(self._directory):
            if self._is_closed:
                raise GraphwardError(f"party-{self.party} is stopping.")
            yield

    def _delete_unused_files(self) -> None:
        for path in [*self._directory.glob("*.shares"), *self._directory.glob(".*.shares.draft")]:
            if path.name not in self._index.files.values():
                path.unlink()

    def _read_state(self, index_file: str) -> tuple[_Index, State] | None:
        if not (path := self._directory / index_file).exists():
            return None
        index, groups = _Index.read_json(path), {}
        if index.party != self.party:
            raise GraphwardError(f"{path} is the state of party {index.party}, not {self.party}.")
        for name, file in index.files.items():
            with wrap_read_errors(self._directory / file):
                groups[name] = load_file(self._directory / file)
        return index, State(index.manifest, groups)
