"""Training a simulation's federations: the attacked one, its clean twin, and each client alone."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import batched
from threading import Event
from typing import Any

from graphward.client.round import ClientSpec
from graphward.core.callbacks import Callback
from graphward.federation.batching import BatchedRuntimeFactory, shared_factory
from graphward.federation.config import Settings
from graphward.federation.local_baseline import LocalBaseline
from graphward.federation.runner import Federation, create_run_context
from graphward.federation.runtime_registry import LOCAL_BASELINE_RUNTIMES, RUNTIMES, RuntimeFactory
from graphward.federation.runtime_selection import count_concurrent_federations
from graphward.federation.setup import FederationSetup
from graphward.federation.writer import RunWriter

_MAX_BATCHED_FEDERATIONS = 64  # each has a thread, and the local baseline has one for each client


def train_federations(
    setup: FederationSetup[Settings], writer: RunWriter, callback: Callback
) -> dict[str, Any]:
    """Train the remaining rounds on `setup.settings.runtime`, which must be resolved.

    Returns:
        The summary's entries that do not follow from `writer.records`.
    """
    settings, client_specs = setup.settings, {"model": setup.client_specs}
    if settings.twin:
        client_specs["twin"] = setup.get_twin_client_specs()
    with ExitStack() as stack:
        context = stack.enter_context(create_run_context(setup, writer, callback))
        if factory := shared_factory.get():
            context = replace(context, stop_event=factory.stop_event)
        create_runtime = stack.enter_context(RUNTIMES[settings.runtime](context))
        callback.on_stage("Starting the clients")
        thread_count = count_concurrent_federations(settings)
        if setup.adaptive_parts:
            # The twin is scored on the final triggers, so it trains after the attacked federation.
            federations = {Federation("model", context): client_specs.pop("model")}
            _run_federations(federations, create_runtime, 1, context.stop_event)
            context = context.with_setup(replace(writer.keep_adapted_triggers(), adaptive_parts={}))
        federations = {Federation(name, context): specs for name, specs in client_specs.items()}
        _run_federations(federations, create_runtime, thread_count, context.stop_event)
        if not settings.local_baseline:
            return {}
        if runtime := LOCAL_BASELINE_RUNTIMES.get(settings.runtime):
            create_runtime = stack.enter_context(RUNTIMES[runtime](context))
        baseline = LocalBaseline(context)
        federations = {federation: [federation.client] for federation in baseline.federations}
        _run_federations(federations, create_runtime, settings.workers or 1, context.stop_event)
        return {"local_baseline": baseline.summarize()}


def _run_federations(
    federations: Mapping[Federation, Sequence[ClientSpec]],
    create_runtime: RuntimeFactory,
    thread_count: int,
    stop_event: Event,
) -> None:
    def run_federation(federation: Federation, on_end: Callable[[], None] = lambda: None) -> None:
        try:
            if not stop_event.is_set():
                federation.run(lambda: create_runtime(federation.name, federations[federation]))
        finally:
            on_end()

    if not isinstance(create_runtime, BatchedRuntimeFactory):
        tasks = [partial(run_federation, federation) for federation in federations]
        return _run_tasks(tasks, thread_count, stop_event)
    for chunk in batched(federations, _MAX_BATCHED_FEDERATIONS, strict=False):
        pairs = zip(chunk, create_runtime.add_federations(len(chunk)), strict=True)
        _run_tasks([partial(run_federation, *pair) for pair in pairs], len(chunk), stop_event)


def _run_tasks(tasks: Sequence[Callable[[], None]], thread_count: int, stop_event: Event) -> None:
    with ThreadPoolExecutor(thread_count) as executor:
        try:
            futures = [executor.submit(task) for task in tasks]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            stop_event.set()  # on Ctrl-C, each federation saves its current round
            raise
