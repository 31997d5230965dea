"""A federation's state after a round, from which it resumes with bit-identical results."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from graphward.core.errors import GraphwardError
from graphward.core.storage import wrap_write_errors
from graphward.core.tensor_files import read_versioned, write_versioned
from graphward.runtime.base import ClientStates
from graphward.server.round_record import RoundRecord
from graphward.transport.updates import Arrays

FORMAT_VERSION = 2
_SECTIONS = ("model", "selected", "defense", "rollback", "client")  # version 1 has no "rollback"
_RECORD_ADAPTER = TypeAdapter(RoundRecord)


@dataclass(frozen=True)
class Checkpoint:
    records: Sequence[RoundRecord] = ()
    sections: Mapping[str, Arrays] = field(default_factory=dict)
    """The global weights as "model", and the result of `RoundAggregator.state_dict`.

    "selected" holds the weights with the best validation score, unless they are "model".
    """
    clients: ClientStates = field(default_factory=dict)


class CheckpointStore:
    """NAME.safetensors holds the state, and the valid length of the round log NAME.jsonl.

    A save appends to the log and then replaces the state atomically, so a crash at any point leaves
    the previous checkpoint intact. Appending keeps a save's cost independent of the round count.
    """

    def __init__(self, directory: Path, name: str, fingerprint: str) -> None:
        self._state_path = directory / f"{name}.safetensors"
        self._log_path = directory / f"{name}.jsonl"
        self._fingerprint = fingerprint
        self._round_count = self._log_bytes = 0

    def load(self) -> Checkpoint:
        if not self._state_path.exists():
            return Checkpoint()
        sections: dict[str, dict[str, np.ndarray]] = {section: {} for section in _SECTIONS}
        with read_versioned(self._state_path, (1, FORMAT_VERSION), "a checkpoint") as file:
            if file.header["fingerprint"] != self._fingerprint:
                raise GraphwardError(
                    "The data has changed since this run began, so it cannot resume."
                )
            for key, array in file.load_arrays().items():
                section, name = key.split("/", 1)
                sections[section][name] = array
            self._round_count, self._log_bytes = file.header["rounds"], file.header["log_bytes"]
            lines = self._log_path.read_bytes()[: self._log_bytes].splitlines()
            if len(lines) != self._round_count:
                raise GraphwardError(
                    f"The checkpoint log {self._log_path} is damaged: it has {len(lines)} of "
                    f"{self._round_count} rounds."
                )
            clients = {int(name): state.tobytes() for name, state in sections.pop("client").items()}
            return Checkpoint(list(map(_RECORD_ADAPTER.validate_json, lines)), sections, clients)

    def save(self, checkpoint: Checkpoint) -> None:
        new_records = checkpoint.records[self._round_count :]
        new_lines = b"".join(_RECORD_ADAPTER.dump_json(record) + b"\n" for record in new_records)
        with wrap_write_errors(self._log_path):
            self._log_path.parent.mkdir(mode=0o700, exist_ok=True)
            with self._log_path.open("ab") as log:
                log.truncate(self._log_bytes)  # discards the rounds of an incomplete save
                log.write(new_lines)
                log.flush()
                os.fsync(log.fileno())
        round_count, log_bytes = len(checkpoint.records), self._log_bytes + len(new_lines)
        header = {"fingerprint": self._fingerprint, "rounds": round_count, "log_bytes": log_bytes}
        clients = {str(i): np.frombuffer(data, np.uint8) for i, data in checkpoint.clients.items()}
        sections = {**checkpoint.sections, "client": clients}
        arrays = {f"{s}/{name}": array for s in sections for name, array in sections[s].items()}
        write_versioned(self._state_path, arrays, header, FORMAT_VERSION)
        self._round_count, self._log_bytes = round_count, log_bytes
