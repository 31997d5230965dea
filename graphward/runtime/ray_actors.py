"""The Ray runtime: many clients on each long-lived actor, and one call per actor and round."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from flwr.app import Message

from graphward.core.errors import GraphwardError
from graphward.core.executor import prepare_thread
from graphward.runtime.base import ClientStates, WorkerLostError
from graphward.runtime.grid import GridRuntime
from graphward.runtime.local import AppFactories, NodeGroup
from graphward.runtime.ray_session import connect_cluster, connect_private_ray
from graphward.transport.grid import FutureGrid, ReplyFuture

_START_TIMEOUT_SECONDS = 600
_MAX_RESTART_RETRIES = 60


class _Worker:
    """The actor, which holds a `NodeGroup` for each running federation."""

    def __init__(self) -> None:
        prepare_thread()
        self._groups: dict[int, NodeGroup] = {}

    def add_group(self, group_id: int, app_factories: AppFactories) -> None:
        self._groups[group_id] = NodeGroup(app_factories)

    def remove_group(self, group_id: int) -> None:
        self._groups.pop(group_id, None)

    def call_group(self, group_id: int, method_name: str, *args: Any) -> Any:
        if group_id not in self._groups:
            raise WorkerLostError("Ray restarted this actor, so its clients' state is lost.")
        return getattr(self._groups[group_id], method_name)(*args)


@dataclass(frozen=True)
class ActorPool:
    ray: Any
    actors: list[Any]
    group_counter: Iterator[int] = field(default_factory=count)


class RayRuntime(GridRuntime):
    """Raises WorkerLostError if an actor exits. Ray restarts the actor for the next runtime."""

    is_remote = False

    def __init__(self, pool: ActorPool, app_factories: AppFactories) -> None:
        super().__init__(FutureGrid(list(app_factories), self._send_messages))
        self._ray, self._actors, self._group_id = pool.ray, pool.actors, next(pool.group_counter)
        # Round-robin assignment continues across federations, so that two use all actors.
        self._actor_by_client = {
            client_id: pool.actors[index % len(pool.actors)]
            for index, client_id in enumerate(app_factories, self._group_id * len(app_factories))
        }
        factories, calls = self._split_by_actor(app_factories), []
        for actor in pool.actors:
            add_group = actor.add_group.options(max_task_retries=_MAX_RESTART_RETRIES)
            calls.append(add_group.remote(self._group_id, factories.get(actor, {})))
        try:
            with self._translate_errors():
                self._ray.get(calls, timeout=_START_TIMEOUT_SECONDS)
        except BaseException:
            self.__exit__()
            raise

    def state_dict(self) -> ClientStates:
        return self.read_client_states(self.client_ids)

    def read_client_states(self, client_ids: Sequence[int]) -> ClientStates:
        batches = self._split_by_actor(dict.fromkeys(client_ids)).items()
        with self._translate_errors():
            calls = [self._call(actor, "read_client_states", list(ids)) for actor, ids in batches]
            states = self._ray.get(calls)
        return {client_id: value for state in states for client_id, value in state.items()}

    def load_state_dict(self, state: ClientStates) -> None:
        states = self._split_by_actor(state)
        with self._translate_errors():
            self._ray.get([self._call(actor, "load_state_dict", states[actor]) for actor in states])

    def __exit__(self, *_: object) -> None:
        for actor in self._actors:
            actor.remove_group.remote(self._group_id)

    def _exchange_messages(self, messages: list[Message]) -> Iterable[Message]:
        with self._translate_errors():
            return super()._exchange_messages(messages)

    def _send_messages(self, messages: list[Message]) -> list[ReplyFuture]:
        message_by_client = {message.metadata.dst_node_id: message for message in messages}
        futures = {
            actor: self._call(actor, "handle_messages", list(batch.values())).future()
            for actor, batch in self._split_by_actor(message_by_client).items()
        }
        return [futures[self._actor_by_client[client_id]] for client_id in message_by_client]

    def _call(self, actor: Any, method_name: str, *args: Any) -> Any:
        return actor.call_group.remote(self._group_id, method_name, *args)

    def _split_by_actor[Value](self, values: Mapping[int, Value]) -> dict[Any, dict[int, Value]]:
        batches: dict[Any, dict[int, Value]] = {}
        for client_id, value in values.items():
            batches.setdefault(self._actor_by_client[client_id], {})[client_id] = value
        return batches

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._ray.exceptions.GetTimeoutError:
            raise GraphwardError(
                f"Ray did not start {len(self._actors)} actors in {_START_TIMEOUT_SECONDS} s; "
                "lower --workers."
            ) from None
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except self._ray.exceptions.RayError as error:
            raise WorkerLostError(str(error).strip().splitlines()[-1]) from error


@contextmanager
def start_actor_pool(max_size: int, address: str | None = None) -> Iterator[ActorPool]:
    with connect_cluster(address) if address else connect_private_ray() as ray:
        size = max_size
        if address:
            cpu_count = ray.available_resources().get("CPU") or ray.cluster_resources().get("CPU")
            if not (size := min(max_size, int(cpu_count or 0))):
                raise GraphwardError(f"The Ray cluster at {address} has no CPUs.")
        actor_class = ray.remote(
            num_cpus=1 if address else 0, max_restarts=-1, scheduling_strategy="SPREAD"
        )(_Worker)
        pool = ActorPool(ray, [actor_class.remote() for _ in range(size)])
        try:
            yield pool
        finally:
            for actor in pool.actors:
                ray.kill(actor)
