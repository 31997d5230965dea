"""A callback that writes each round's scores as TensorBoard event files."""

import os
import re
import time
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from threading import Lock
from typing import Any

from graphward.core.callbacks import Callback, RoundEvent
from graphward.core.errors import GraphwardError
from graphward.core.storage import create_directory, wrap_write_errors

DIRECTORY_NAME = "tensorboard"
_MAX_CLIENT_CURVES = 100
_MAX_LABEL_LENGTH = 150


class TensorBoardCallback(Callback):
    """Write each round's scores and client weights for `tensorboard --logdir`.

    Each federation of each run is one TensorBoard run, whose step is the round. A round that is
    trained again after resuming replaces its earlier values.

    Args:
        directory: Receives a subdirectory for each run, named after the run's directory. By
            default, a run's events go to tensorboard/ in its own directory.

    Raises:
        GraphwardError: The tensorboard package is not installed.
    """

    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        if not find_spec("tensorboard"):
            raise GraphwardError(
                "TensorBoard output needs the tensorboard package: "
                "pip install 'graphward[tensorboard]'."
            )
        self._directory = None if directory is None else Path(directory).expanduser()
        self._last_writes: dict[Path, tuple[Path, int]] = {}  # the event file and its last round
        self._lock = Lock()

    def on_round(self, event: RoundEvent) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.compat.proto.summary_pb2 import Summary

        directory, now = self._get_log_directory(event), time.time()
        values = [Summary.Value(tag=k, simple_value=v) for k, v in _collect_scalars(event).items()]
        records = [Event(wall_time=now, step=event.round, summary=Summary(value=values))]
        with self._lock, wrap_write_errors(directory):
            path, last_round = self._last_writes.get(directory, (None, 0))
            if path is None or event.round <= last_round or not path.exists():
                create_directory(directory)
                # Readers take files in the order of their names, and at START they discard the
                # earlier events from that step on.
                path = directory / f"events.out.tfevents.{time.time_ns()}"
                start = SessionLog(status=SessionLog.START)
                records[:0] = [
                    Event(wall_time=now, file_version="brain.Event:2"),
                    Event(wall_time=now, step=event.round, session_log=start),
                ]
            # No file stays open, since a sweep has thousands of runs.
            with path.open("ab") as file:
                file.write(_encode_records(records))
            self._last_writes[directory] = path, event.round

    def _get_log_directory(self, event: RoundEvent) -> Path:
        if self._directory is None:
            return event.run_directory / DIRECTORY_NAME / event.federation
        label = "".join(f"{k}={v}," for k, v in event.axes.items() if v is not None)
        label = re.sub(r"[^\w=,.+-]", "_", label, flags=re.ASCII)[:_MAX_LABEL_LENGTH]
        return self._directory / (label + event.run_directory.resolve().name) / event.federation


def _collect_scalars(event: RoundEvent) -> dict[str, float]:
    weights = {i: w for i, w in event.client_weights.items() if w is not None}
    return {
        **{f"scores/{name}": value for name, value in event.scores.items()},
        "round/seconds": event.seconds,
        "round/dropped": len(event.dropped),
        **({"round/max_client_weight": max(weights.values())} if weights else {}),
        **{f"client_weights/{i}": w for i, w in weights.items() if i < _MAX_CLIENT_CURVES},
        **{
            f"client_{name}/{client_id}": value
            for client_id, scores in event.client_scores.items()
            for name, value in scores.items()
            if client_id < _MAX_CLIENT_CURVES
        },
    }


def _encode_records(records: list[Any]) -> bytes:
    from tensorboard.summary.writer.record_writer import RecordWriter

    writer = RecordWriter(buffer := BytesIO())
    for record in records:
        writer.write(record.SerializeToString())
    return buffer.getvalue()
