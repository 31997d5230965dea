"""The interface between the round loop and the code that executes clients."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from graphward.transport.updates import Arrays, ClientUpdates

type ClientStates = Mapping[int, bytes]
"""Each client's serialized state between rounds, by client id."""


class WorkerLostError(Exception):
    """A worker exited and lost its clients' state. A new runtime can resume from a checkpoint."""


class Runtime(AbstractContextManager["Runtime", None]):
    """Executes the clients of one federation, until its `with` block ends."""

    client_ids: Sequence[int]  # All clients that a round can select.
    is_remote: ClassVar[bool] = False
    """Whether the clients store their state themselves, and can repeat only their last round."""
    federation_count: int = 1
    """The number of federations that pause while this one saves a checkpoint, itself included."""

    @abstractmethod
    def train_round(
        self, weights: Arrays, config: Mapping[str, Any], client_ids: Sequence[int]
    ) -> ClientUpdates:
        """Train the selected clients for one round.

        Args:
            weights: The global model.
            config: "plan" (a `TrainingConfig` as JSON), "server-round", and entries that the
                defense added, such as "proximal-mu".
            client_ids: The clients to train.

        Returns:
            A row, or a reason in `dropped`, for each of `client_ids`.

        Raises:
            WorkerLostError: A worker exited during the round.
        """

    def state_dict(self) -> ClientStates:
        """Return the clients' state between two rounds. It is empty if `is_remote`."""
        return {}

    def read_client_states(self, client_ids: Sequence[int]) -> ClientStates:
        """Return the state of some clients of a simulation, for evaluation only."""
        return {i: state for i, state in self.state_dict().items() if i in client_ids}

    def load_state_dict(self, state: ClientStates) -> None:
        """Restore the result of `state_dict`, before the first round."""

    def __exit__(self, *_: object) -> None:
        """Release the clients."""
