"""The interface through which an experiment reports its progress."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphward.core.errors import GraphwardError

type CallbackSource = Callback | Callable[[RoundEvent], object] | Sequence[CallbackSource] | None


@dataclass(frozen=True, kw_only=True)
class RoundEvent:
    """One finished round of a federation.

    Args:
        federation: "model" for the federation under test, or "twin" for its clean twin.
        round: The round, starting at 1.
        total_rounds: The number of rounds in the run.
        scores: The global model's scores, named as in rounds.csv.
        client_weights: Each valid update's weight in the aggregate, by client id. It is 0 for a
            rejected update, and None under a rule that is not a weighted mean.
        dropped: The reason for each selected client that has no valid update.
        client_scores: With `score_clients`, the scores of each client's own model.
        seconds: The round's wall time.
        seed: The run's seed.
        run_directory: The run's directory.
        axes: In a sweep, the settings that identify the run's cell.
    """

    federation: str
    round: int
    total_rounds: int
    scores: dict[str, float]
    client_weights: dict[int, float | None]
    dropped: dict[int, str]
    client_scores: dict[int, dict[str, float]]
    seconds: float
    seed: int
    run_directory: Path
    axes: dict[str, Any] = field(default_factory=dict)


class Callback:
    """Receives progress events, possibly from several threads.

    Every method does nothing by default. Subclass it and pass an instance as `callback=`, which
    also accepts a function that acts as `on_round`, or a list of either.
    """

    def on_stage(self, description: str) -> None:
        """Handle the start of a stage, which lasts until the next one starts.

        Args:
            description: A short label, such as "Reading the data".
        """

    def on_message(self, text: str) -> None:
        """Handle an event that belongs in a log, such as a client disconnecting.

        Args:
            text: One line, which may contain untrusted input.
        """

    def on_progress(
        self, name: str, completed: int, total: int, metrics: Mapping[str, float]
    ) -> None:
        """Handle the end of one step of a loop.

        Args:
            name: Identifies the loop. A federation's rounds are named "model" or "twin".
            completed: The number of finished steps, starting at 1.
            total: The number of steps in the loop.
            metrics: The step's metrics. A round has its scores and "dropped", a count of replies.
        """

    def on_round(self, event: RoundEvent) -> None:
        """Handle the end of a federation's round. A resumed run continues after its checkpoint.

        Args:
            event: The round's scores and client weights. It is a copy, which may be kept.
        """

    def track[Item](self, items: Sequence[Item], description: str) -> Iterator[Item]:
        """Yield `items`, and call `on_progress` after each one is processed.

        Args:
            items: The steps of the loop.
            description: The `name` to pass to `on_progress`.
        """
        for completed, item in enumerate(items, start=1):
            yield item
            self.on_progress(description, completed, len(items), {})


@dataclass(frozen=True)
class _RoundFunction(Callback):
    function: Callable[[RoundEvent], object]

    def on_round(self, event: RoundEvent) -> None:
        self.function(event)


@dataclass(frozen=True)
class _CallbackList(Callback):
    callbacks: Sequence[Callback]

    def on_stage(self, description: str) -> None:
        for callback in self.callbacks:
            callback.on_stage(description)

    def on_message(self, text: str) -> None:
        for callback in self.callbacks:
            callback.on_message(text)

    def on_progress(
        self, name: str, completed: int, total: int, metrics: Mapping[str, float]
    ) -> None:
        for callback in self.callbacks:
            callback.on_progress(name, completed, total, metrics)

    def on_round(self, event: RoundEvent) -> None:
        for callback in self.callbacks:
            callback.on_round(event)


def resolve_callback(source: CallbackSource, *, has_rounds: bool = True) -> Callback:
    """Return the `callback=` argument as one Callback. A function needs a job with rounds."""
    if source is None or isinstance(source, Callback):
        return source or Callback()
    if isinstance(source, list | tuple):
        return _CallbackList([resolve_callback(item, has_rounds=has_rounds) for item in source])
    if has_rounds and callable(source) and not isinstance(source, type):
        return _RoundFunction(source)
    alternative = ", a function of a RoundEvent" * has_rounds
    raise GraphwardError(
        f"callback is {source!r}; expected an instance of Callback{alternative} or a list of them."
    )


def handles_rounds(callback: Callback) -> bool:
    if isinstance(callback, _CallbackList):
        return any(map(handles_rounds, callback.callbacks))
    return getattr(callback.on_round, "__func__", None) is not Callback.on_round
