"""A client's round that pauses at each training pass, so that the passes of many form a batch."""

from concurrent.futures import CancelledError, Executor
from queue import SimpleQueue

from graphward.client.round import ClientRound
from graphward.models.flat import Weights
from graphward.training.passes import PassResult, TrainingPass

type RoundEvent = TrainingPass | Weights | Exception
"""The next pass to execute, the model to send, or the error that ended the round."""


class SuspendedRound:
    """An attack decides its passes as it runs, so its round blocks on a thread of `executor`."""

    def __init__(self, client_round: ClientRound, executor: Executor) -> None:
        self.client_round = client_round
        self._events: SimpleQueue[RoundEvent] = SimpleQueue()
        self._results: SimpleQueue[PassResult | None] | None = None
        if training_pass := client_round.build_single_pass():
            self._events.put(training_pass)
        else:
            self._results = SimpleQueue()
            client_round.execute_pass = self._request_pass
            executor.submit(self._run_round)

    def get_event(self) -> RoundEvent:
        return self._events.get()

    def resume(self, result: PassResult) -> None:
        """Continue with the result of the last pass that `get_event` returned."""
        if self._results:
            self._results.put(result)
            return
        try:
            self._events.put(self.client_round.accept_result(result))
        except Exception as error:
            self._events.put(error)

    def cancel(self) -> None:
        """End the round's thread at its next pass. This does nothing after the round's end."""
        if self._results:
            self._results.put(None)

    def _request_pass(self, training_pass: TrainingPass) -> PassResult:
        assert self._results is not None
        self._events.put(training_pass)
        if (result := self._results.get()) is None:
            self.cancel()  # in case the attack catches the error
            raise CancelledError
        return result

    def _run_round(self) -> None:
        try:
            self._events.put(self.client_round.run_round())
        except BaseException as error:
            self._events.put(error if isinstance(error, Exception) else RuntimeError(repr(error)))
