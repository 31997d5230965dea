"""The scheduler behind a run's batched federations: its own, or one that a sweep's runs share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Event
from typing import Any, cast

from graphward.client.round import ClientSpec
from graphward.federation.batched_runtime import BatchedRuntime
from graphward.federation.runner import RunContext
from graphward.models.spec import ModelSpec
from graphward.training.batched.base import LogitsRequest
from graphward.training.batched.registry import create_engine
from graphward.training.batched.scheduler import BatchScheduler


@dataclass(frozen=True)
class BatchedRuntimeFactory:
    scheduler: BatchScheduler
    end_setup: Callable[[], None] = lambda: None
    """Removes the participant that makes other runs wait while this one reads its data."""
    stop_event: Event = field(default_factory=Event)
    """Makes the run save its current round and end."""

    def __call__(self, _: str, client_specs: Sequence[ClientSpec]) -> BatchedRuntime:
        return BatchedRuntime(self.scheduler, client_specs)

    def add_federations(self, count: int) -> list[Callable[[], None]]:
        """Make batches wait for `count` federations. Each calls its function when it ends."""
        removers = [self.scheduler.add_participant() for _ in range(count)]
        self.end_setup()
        return removers


shared_factory: ContextVar[BatchedRuntimeFactory | None] = ContextVar("factory", default=None)
"""Set on the thread of each run that a sweep stacks."""


@contextmanager
def start_batching(context: RunContext[Any]) -> Iterator[BatchedRuntimeFactory]:
    factory = shared_factory.get() or BatchedRuntimeFactory(
        BatchScheduler(create_engine(context.setup.settings.device, context.workers))
    )
    spec, scheduler = cast(ModelSpec, context.setup.training_config.model), factory.scheduler

    def start_logits(weights: Any, graph_sets: Any) -> Any:
        return scheduler.start_logits(LogitsRequest(spec, weights, graph_sets))

    if scheduler.engine.computes_logits and not spec.parts:
        context.evaluator.backend = start_logits
    yield factory
