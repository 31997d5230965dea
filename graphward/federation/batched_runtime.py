"""`--runtime batched`: every client's training pass is a replica in a shared batch.

This is in `federation` because it joins `client` and `runtime`, which may not import each other.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, RecordDict

from graphward.client.round import ClientRound, ClientSpec, DivergedError
from graphward.client.suspended_round import SuspendedRound
from graphward.core.executor import prepare_thread
from graphward.models.flat import Weights
from graphward.runtime.base import ClientStates, Runtime
from graphward.training.batched.scheduler import BatchScheduler
from graphward.training.config import TrainingConfig
from graphward.training.passes import TrainingPass
from graphward.transport.arrays import from_record, get_records, to_record
from graphward.transport.encoding import deserialize_records, serialize_records
from graphward.transport.replies import format_reason, stack_models
from graphward.transport.updates import Arrays, ClientUpdates, list_buffer_names


class BatchedRuntime(Runtime):
    """Its checkpoints have the thread runtime's format, so a run can resume on either."""

    def __init__(self, scheduler: BatchScheduler, client_specs: Sequence[ClientSpec]) -> None:
        self._scheduler = scheduler
        self._clients = {client.client_id: client for client in client_specs}
        self._states: dict[int, dict[str, Weights]] = {i: {} for i in self._clients}
        self._attack_threads = ThreadPoolExecutor(len(client_specs), "attack", prepare_thread)
        self.client_ids = sorted(self._clients)

    @property
    def federation_count(self) -> int:  # type: ignore[override]
        return self._scheduler.participant_count

    def train_round(
        self, weights: Arrays, config: Mapping[str, Any], client_ids: Sequence[int]
    ) -> ClientUpdates:
        server_round = config["server-round"]
        plan = TrainingConfig.model_validate_json(config["plan"]).apply_schedule(server_round)
        rounds: dict[int, SuspendedRound] = {}
        try:
            for client_id in sorted(client_ids):
                client_round = ClientRound(
                    client_spec=self._clients[client_id],
                    config=plan,
                    round=server_round,
                    weights=weights,
                    load_state=self._states[client_id].get,
                    proximal_mu=float(config.get("proximal-mu", 0)),
                )
                rounds[client_id] = SuspendedRound(client_round, self._attack_threads)
            outcomes = self._complete_rounds(rounds)
        finally:
            for suspended in rounds.values():
                suspended.cancel()
        models, metrics, dropped = {}, list[Mapping[str, object]](), {}
        for client_id, suspended in rounds.items():
            outcome, client_round = outcomes[client_id], suspended.client_round
            if isinstance(outcome, Exception):
                prefix = "" if isinstance(outcome, DivergedError) else f"{type(outcome).__name__}: "
                dropped[client_id] = format_reason(f"{prefix}{outcome}")
                continue
            self._states[client_id].update(client_round.updated_state)
            models[client_id] = outcome
            example_count = len(client_round.client_spec.examples)
            metrics.append({"loss": client_round.loss, "num-examples": example_count})
        return stack_models(models, metrics, dropped, weights, list_buffer_names(weights))

    def _complete_rounds(
        self, rounds: Mapping[int, SuspendedRound]
    ) -> dict[int, Weights | Exception]:
        """Execute one batch for each pass of the client that has the most passes."""
        outcomes, pending_ids = {}, list(rounds)
        while True:
            passes = {}
            for client_id in pending_ids:
                if isinstance(event := rounds[client_id].get_event(), TrainingPass):
                    passes[client_id] = event
                else:
                    outcomes[client_id] = event
            if not (pending_ids := list(passes)):
                return outcomes
            results = self._scheduler.train(list(passes.values()))
            for client_id, result in zip(pending_ids, results, strict=True):
                rounds[client_id].resume(result)

    def state_dict(self) -> ClientStates:
        return self.read_client_states(self.client_ids)

    def read_client_states(self, client_ids: Sequence[int]) -> ClientStates:
        return {client_id: _serialize_state(self._states[client_id]) for client_id in client_ids}

    def load_state_dict(self, state: ClientStates) -> None:
        for client_id, data in state.items():
            records = get_records(deserialize_records(data), ArrayRecord)
            self._states[client_id] = {key: from_record(record) for key, record in records.items()}

    def __exit__(self, *_: object) -> None:
        self._attack_threads.shutdown()


def _serialize_state(state: Mapping[str, Weights]) -> bytes:
    records = {key: to_record(_copy_to_host(arrays)) for key, arrays in state.items()}
    return serialize_records(RecordDict({**records}))


def _copy_to_host(arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {
        name: array.numpy(force=True) if isinstance(array, torch.Tensor) else array
        for name, array in arrays.items()
    }
