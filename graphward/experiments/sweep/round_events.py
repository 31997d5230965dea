"""Delivery of each run's round events to the sweep's callback, from this process or a worker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from queue import Empty
from threading import Event, Lock, Thread
from typing import Any

from graphward.core.callbacks import Callback, RoundEvent

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class RoundSender(Callback):
    """The callback of one run. A cluster's worker does not know the run's final directory."""

    send: Callable[[RoundEvent], object]
    run_directory: Path
    axes: dict[str, Any]

    def on_round(self, event: RoundEvent) -> None:
        self.send(replace(event, run_directory=self.run_directory, axes=self.axes))


class RoundReceiver:
    """Calls the callback one event at a time. Its errors stop the sweep, and fail no run."""

    def __init__(self, callback: Callback) -> None:
        self._callback, self._lock, self._drain_lock = callback, Lock(), Lock()
        self._queue: Any = None
        self._error: Exception | None = None
        self.send: Callable[[RoundEvent], object] = self._deliver

    @contextmanager
    def listen_on_ray(self) -> Iterator[None]:
        """Make `send` picklable, through a Ray queue that a thread of this process reads."""
        from ray.util.queue import Queue

        self._queue, stop_event = Queue(actor_options={"num_cpus": 0}), Event()
        self.send = self._queue.put

        def poll_queue() -> None:
            with suppress(Exception):  # `flush` then raises the same error in the main thread
                while not stop_event.wait(_POLL_SECONDS):
                    self._drain_queue()

        (thread := Thread(target=poll_queue, daemon=True)).start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def flush(self) -> None:
        """Deliver the queued events, and raise the callback's first error."""
        self._drain_queue()
        if self._error:
            raise self._error

    def _drain_queue(self) -> None:
        if self._queue is not None:
            with self._drain_lock, suppress(Empty):
                for event in self._queue.get_nowait_batch(self._queue.size()):
                    self._deliver(event)

    def _deliver(self, event: RoundEvent) -> None:
        with self._lock:
            try:
                if not self._error:
                    self._callback.on_round(event)
            except Exception as error:
                self._error = error
