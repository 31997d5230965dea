"""The values of `--runtime`, and how to start each for a simulation.

This is in `federation` because it binds clients to runtimes, which may not import each other.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from graphward.client.app import create_fixed_client_app
from graphward.client.round import ClientSpec
from graphward.federation.batching import start_batching
from graphward.federation.config import Settings
from graphward.federation.runner import RunContext
from graphward.federation.runtime_selection import count_concurrent_federations
from graphward.runtime.base import Runtime
from graphward.runtime.local import AppFactories, ThreadRuntime
from graphward.runtime.ray_actors import RayRuntime, start_actor_pool

type RuntimeFactory = Callable[[str, Sequence[ClientSpec]], Runtime]
"""Creates the runtime of one federation, from its name and its clients."""


def _get_app_factories(client_specs: Sequence[ClientSpec]) -> AppFactories:
    return {client.client_id: partial(create_fixed_client_app, client) for client in client_specs}


@contextmanager
def _start_threads(context: RunContext[Settings]) -> Iterator[RuntimeFactory]:
    yield lambda _, clients: ThreadRuntime(context.workers, _get_app_factories(clients))


@contextmanager
def _start_ray(context: RunContext[Settings]) -> Iterator[RuntimeFactory]:
    settings = context.setup.settings
    context.callback.on_stage("Starting Ray")
    client_count = settings.clients * count_concurrent_federations(settings)
    actor_count = min(settings.workers or client_count, client_count)
    with start_actor_pool(actor_count, settings.ray_address) as pool:
        yield lambda _, clients: RayRuntime(pool, _get_app_factories(clients))


def _start_loopback(context: RunContext[Settings]) -> AbstractContextManager[RuntimeFactory]:
    from graphward.federation.loopback import start_loopback  # gRPC and TLS are slow to import

    return start_loopback(context)


RUNTIMES: dict[str, Callable[[RunContext[Settings]], AbstractContextManager[RuntimeFactory]]] = {
    "local": _start_threads,
    "batched": start_batching,
    "ray": _start_ray,
    "grpc": _start_loopback,
}
LOCAL_BASELINE_RUNTIMES = {"grpc": "local"}
"""The runtime of a client that trains alone, and so needs no network, where it is another."""
