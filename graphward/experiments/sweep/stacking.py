"""Dividing a sweep's runs into stacks, whose runs train as one batch in one process."""

from collections.abc import Callable, Generator, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from itertools import islice
from math import ceil, inf

from graphward.attacks.registry import get_attack_class
from graphward.core.errors import GraphwardError
from graphward.core.executor import start_worker_pool
from graphward.experiments.sweep.grid import PlannedRun
from graphward.federation.batching import BatchedRuntimeFactory, shared_factory
from graphward.federation.hardening_config import HARDENING_SETTINGS
from graphward.federation.memory import estimate_sweep_run
from graphward.federation.runtime_selection import find_batching_obstacle, suggest_batching
from graphward.training.batched.registry import create_engine
from graphward.training.batched.scheduler import BatchScheduler

_SHAPE_SETTINGS = {"model", "width", "depth", "heads", "readout", "features", "device"}
_MAX_RUNS_ON_CPU, _MAX_RUNS_ON_GPU = 8, 64  # more runs make a batch no more efficient


def validate_batching(runtime: str, memory_budget: float | None) -> None:
    if runtime not in ("local", "batched"):
        raise GraphwardError(f"A sweep's --runtime is local or batched, not {runtime!r}.")
    if memory_budget is not None and runtime != "batched":
        raise GraphwardError("--memory-budget applies only with --runtime batched.")
    if memory_budget is not None and not 0 < memory_budget < inf:
        raise GraphwardError(f"--memory-budget is {memory_budget}; give gigabytes above 0.")


def describe_batching(runs: Sequence[PlannedRun], runtime: str) -> list[str]:
    """Return why some runs cannot be batched, or a suggestion to batch them."""
    if runtime == "batched":
        return sorted({text for run in runs if (text := find_batching_obstacle(run.settings))})
    texts = (suggest_batching(run.settings, run.dataset.graphs) for run in runs)
    return list(islice(filter(None, texts), 1))


@dataclass
class RunQueue:
    """Hands out stacks such that no two runs in progress train the same twin.

    Args:
        pending: The runs that have not started.
        max_stack_bytes: The memory budget of one stack. With 0, each stack is one run on threads.
        process_count: The number of concurrent stacks, among which the last runs are divided.
    """

    pending: list[PlannedRun]
    max_stack_bytes: float = 0
    process_count: int = 1
    _locked_twins: dict[str, str] = field(default_factory=dict)  # run name to twin name
    _stored_twins: set[Hashable] = field(default_factory=set)

    def get_runtime(self, run: PlannedRun) -> str:
        is_batched = self.max_stack_bytes and not find_batching_obstacle(run.settings)
        return "batched" if is_batched else "local"

    def take_stack(self, idle_count: int = 1) -> list[PlannedRun]:
        """Return runs with one model shape; none if each pending run awaits its twin.

        The runs that can start are divided among `idle_count` processes.
        """
        stack: list[PlannedRun] = []
        stack_bytes, max_count = 0.0, ceil(len(self.pending) / self.process_count)
        if self.max_stack_bytes and idle_count > 1:
            max_count = min(max_count, ceil(self._count_ready_runs() / idle_count))
        for run in self.pending:
            if stack and _get_shape_key(run) != _get_shape_key(stack[0]):
                continue
            trains_twin = _get_twin_key(run) not in self._stored_twins
            if trains_twin and run.twin_name in self._locked_twins.values():
                continue
            is_batched = self.get_runtime(run) == "batched"
            if is_batched:
                stack_bytes += estimate_sweep_run(
                    run.settings, run.dataset, "batched"
                ).process_bytes
                if stack and stack_bytes > self.max_stack_bytes:
                    break
            stack.append(run)
            if trains_twin:
                self._locked_twins[run.name] = run.twin_name
            limit = _MAX_RUNS_ON_CPU if run.settings.device == "cpu" else _MAX_RUNS_ON_GPU
            if not is_batched or len(stack) == min(limit, max_count):
                break
        self.pending = [run for run in self.pending if not any(run is other for other in stack)]
        return stack

    def _count_ready_runs(self) -> int:
        runs = [run for run in self.pending if _get_twin_key(run) not in self._stored_twins]
        free_twins = {run.twin_name for run in runs} - set(self._locked_twins.values())
        return len(self.pending) - len(runs) + len(free_twins)

    def complete_run(self, run: PlannedRun, error_message: str) -> None:
        self._locked_twins.pop(run.name, None)
        if not error_message:
            self._stored_twins.add(_get_twin_key(run))


def _get_shape_key(run: PlannedRun) -> Hashable:
    return id(run.dataset), *(getattr(run.settings, name) for name in sorted(_SHAPE_SETTINGS))


def _get_twin_key(run: PlannedRun) -> Hashable:
    """Return a value that is equal for runs that store the same files in a twin's directory."""
    settings = run.settings
    hardening = settings.model_dump_json(include=set(HARDENING_SETTINGS))
    is_adaptive = get_attack_class(settings.attack).adapts_backdoor()  # its twin is not stored
    return run.twin_name, settings.local_baseline, hardening, is_adaptive


def run_stack[Result](
    tasks: Sequence[Callable[[], Result]], device: str, thread_count: int
) -> Generator[tuple[int, Result]]:
    """Call each task on a thread whose batched runs share one scheduler; yield each as it ends."""

    def run_task(task: Callable[[], Result], factory: BatchedRuntimeFactory) -> Result:
        shared_factory.set(factory)
        try:
            return task()
        finally:
            factory.end_setup()

    with start_worker_pool(thread_count) as workers, ThreadPoolExecutor(len(tasks)) as executor:
        scheduler = BatchScheduler(create_engine(device, workers))
        factories = [BatchedRuntimeFactory(scheduler, scheduler.add_participant()) for _ in tasks]
        try:
            pairs = enumerate(zip(tasks, factories, strict=True))
            futures = {executor.submit(run_task, *pair): index for index, pair in pairs}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BaseException:
            for factory in factories:
                factory.stop_event.set()  # each run saves its current round
            raise
