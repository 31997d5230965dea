"""Time one job of `benchmarks.batched`. The argument is the JSON of `measure_job`'s keywords."""

import json
import sys
from itertools import pairwise
from statistics import fmean, median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import graphward

_MIN_ROUNDS_FOR_MEAN = 20
_WARMUP_FRACTION = 0.1


class Timing(NamedTuple):
    round_seconds: float
    """For each run. The mean after the first tenth, or with few rounds the median after round 1."""
    startup_seconds: float
    """All other time in the job: imports, reading data, compiling kernels and writing reports."""


def measure_job(runtime: str, seeds: int = 1, allows_tf32: bool = False, **settings: Any) -> Timing:
    """Run a simulation without its twin, a sweep over `seeds`, or for "pyg" the baseline loop."""
    start_time = perf_counter()
    import torch

    torch.backends.cuda.matmul.allow_tf32 = allows_tf32
    settings["twin"] = False
    round_count = settings["rounds"]
    if runtime == "pyg":
        seconds = _time_baseline(settings)
    else:
        seconds = _time_product(settings | {"runtime": runtime}, seeds)
    if round_count < _MIN_ROUNDS_FOR_MEAN:
        round_seconds = median(seconds[1:])
    else:
        round_seconds = fmean(seconds[round(_WARMUP_FRACTION * round_count) :])
    return Timing(round_seconds / seeds, perf_counter() - start_time - round_count * round_seconds)


def _time_baseline(settings: dict[str, Any]) -> list[float]:
    from graphward.runtime.ray_session import offline_environment

    with offline_environment():  # before Flower is imported
        from benchmarks.baseline_loop import run_federation
        from graphward.federation.setup import build_federation

        return run_federation(build_federation(graphward.Settings(**settings)))[0]


def _time_product(settings: dict[str, Any], seed_count: int) -> list[float]:
    """Return the time between the ends of consecutive rounds, which includes checkpoints."""
    event_times: list[float] = []

    def record_round(_: object) -> None:
        event_times.append(perf_counter())

    with TemporaryDirectory() as out:
        if seed_count == 1:
            result = graphward.simulate(**settings, out=out, callback=record_round)
            if settings["rounds"] < _MIN_ROUNDS_FOR_MEAN:
                return list(result.rounds["seconds"])
        else:
            graphward.sweep(**settings, seeds=seed_count, workers=1, out=out, callback=record_round)
    if len(event_times) != seed_count * settings["rounds"]:
        raise RuntimeError(f"Only {len(event_times)} rounds of {seed_count} run(s) finished.")
    # Counting events is right in any order. A round is reported during the next one, so the last
    # two reports arrive together, and the last is left out.
    times = event_times[seed_count - 1 :: seed_count][:-1]
    return [later - earlier for earlier, later in pairwise(times)]


if __name__ == "__main__":
    print(json.dumps(measure_job(**json.loads(sys.argv[1]))))
