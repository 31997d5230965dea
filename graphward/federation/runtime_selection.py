"""Selecting the runtime and the worker count from an estimate of a round's time.

The constants were measured on two cores. A poor estimate costs time, and never changes a result.
"""

from collections.abc import Sequence
from math import ceil

from graphward.data.examples import Examples
from graphward.federation.config import Settings
from graphward.models.shapes import CUSTOM_WIDTH, DEFAULT_WIDTH
from graphward.tasks.registry import get_task

_MIN_SECONDS_FOR_RAY = 16  # Ray takes about 7 s to start
_RAY_OVERHEAD = 1.15  # messages are copied, and a client cannot move to an idle actor
_GIL_OVERHEAD = 2.0  # the time in Python doubles when threads contend for the GIL
_MIN_SUGGESTED_SPEEDUP, _MIN_SUGGESTED_SECONDS = 1.5, 5


def select_runtime(settings: Settings, shards: Sequence[Examples], cpu_count: int) -> Settings:
    """Return `settings` with `runtime` and `workers` resolved.

    "auto" is Ray for a long CPU job in which the GIL would leave cores idle, and otherwise threads.
    It is never "batched", whose results differ from theirs in rounding.
    """
    if settings.ray_address:  # the cluster's size is the default for `workers`
        return settings.model_copy(update={"runtime": "ray"})
    python_seconds, total_seconds = _estimate_round_seconds(
        settings, list(map(len, shards)), sum(shard.row_count for shard in shards)
    )
    thread_speedup = max(1, total_seconds / (_GIL_OVERHEAD * python_seconds))
    runtime, federation_count = settings.runtime, 1 + settings.twin
    if runtime == "batched" and find_batching_obstacle(settings):
        runtime = "local"
    if runtime == "auto":
        parallelism = min(settings.workers or cpu_count, cpu_count, len(shards) * federation_count)
        pass_count = federation_count + settings.local_baseline
        thread_seconds = pass_count * settings.rounds * total_seconds / thread_speedup
        is_gil_bound = settings.device == "cpu" and parallelism > _RAY_OVERHEAD * thread_speedup
        runtime = "ray" if is_gil_bound and thread_seconds > _MIN_SECONDS_FOR_RAY else "local"
    workers = min(cpu_count, ceil(thread_speedup)) if runtime == "local" else cpu_count
    return settings.model_copy(update={"runtime": runtime, "workers": settings.workers or workers})


def find_batching_obstacle(settings: Settings) -> str | None:
    """Return the reason why `--runtime batched` falls back to threads, or None."""
    if ":" in settings.model:
        subject = "a user's model class"
    elif not get_task(settings.unit).supports_batching:
        subject = f"a model of {settings.unit}s"
    else:
        return None
    return f"--runtime batched does not cover {subject}, so the clients train on threads."


def suggest_batching(settings: Settings, examples: Examples) -> str | None:
    """Return a suggestion if the runtime is "auto", and a batch would be much faster."""
    if settings.runtime != "auto" or settings.ray_address or find_batching_obstacle(settings):
        return None
    python_seconds, total_seconds = _estimate_equal_shards(settings, examples)
    speedup = total_seconds / (total_seconds - 0.9 * python_seconds)
    is_long = (1 + settings.twin) * settings.rounds * total_seconds > _MIN_SUGGESTED_SECONDS
    if settings.device == "cpu" and not (is_long and speedup > _MIN_SUGGESTED_SPEEDUP):
        return None
    return "--runtime batched would train this faster. Its results differ in rounding."


def count_concurrent_federations(settings: Settings) -> int:
    """Return 2 if both share a batch, or every client has a worker, so the twin slows no round."""
    has_capacity = settings.runtime == "batched" or (settings.workers or 0) >= 2 * settings.clients
    return 2 if settings.twin and has_capacity else 1


def estimate_core_seconds(settings: Settings, examples: Examples) -> float:
    return 1 + settings.rounds * _estimate_equal_shards(settings, examples)[1]


def _estimate_equal_shards(settings: Settings, examples: Examples) -> tuple[float, float]:
    fraction = min(1, (settings.subset or len(examples)) / len(examples))
    shard_sizes = [ceil(fraction * len(examples) / settings.clients)] * settings.clients
    return _estimate_round_seconds(settings, shard_sizes, int(fraction * examples.row_count))


def _estimate_round_seconds(
    settings: Settings, shard_sizes: Sequence[int], row_count: int
) -> tuple[float, float]:
    width = settings.width or DEFAULT_WIDTH.get(settings.model, CUSTOM_WIDTH)  # type: ignore[call-overload]
    step_count = settings.local_epochs * sum(ceil(n / settings.batch_size) for n in shard_sizes)
    python_seconds = step_count * (6e-4 + 2e-4 * settings.depth) + len(shard_sizes) * 1e-3
    row_seconds = 2e-11 * width**2 + 2e-9 * width
    if ":" in settings.model:  # DGL's and PyG's layers spend far longer in Python
        python_seconds, row_seconds = python_seconds + step_count * 2e-3, 6e-9 * width
    kernel_seconds = settings.local_epochs * settings.depth * row_count * row_seconds
    return python_seconds, python_seconds + kernel_seconds
