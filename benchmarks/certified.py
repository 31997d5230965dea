"""Measure certified accuracy by trigger size under DBA, against an undefended baseline."""

import argparse
import time
from collections.abc import Mapping
from tempfile import TemporaryDirectory
from typing import Any

import graphward
from benchmarks.sweeps import average_last_rounds
from graphward.federation.certification import get_certified_accuracy
from graphward.reporting.intervals import describe_margin, format_mean

TRIGGER_SIZES = (2, 5, 10, 15)


def time_simulation(**settings: Any) -> tuple[Mapping[str, Any], float]:
    """Return a run's summary, and its CPU seconds per federation."""
    start_time = time.process_time()
    with TemporaryDirectory() as out:
        run = graphward.simulate(
            **settings,
            trigger_features=True,
            clip_statistics=False,
            runtime="local",
            workers=1,
            out=out,
        )
    return average_last_rounds(run).summary, (time.process_time() - start_time) / (
        1 + settings["twin"]
    )


def measure_seed(data: str, seed: int) -> dict[str, float]:
    baseline, baseline_seconds = time_simulation(data=data, seed=seed, twin=False)
    voting, seconds = time_simulation(data=data, seed=seed, twin=True, defense="certified")
    curve = voting["certificate"]["accuracy_by_size"]
    return {
        "Accuracy of a plain model": baseline["accuracy"],
        "Accuracy": voting["accuracy"],
        **{
            f"Certified, {size} nodes": get_certified_accuracy(curve, size)
            for size in TRIGGER_SIZES
        },
        "Always the commonest class": voting["majority_class_rate"],
        "Attack success": voting["attack_success"],
        "On the twin": voting["twin_attack_success"],
        "Lift": voting["backdoor_lift"],
        "Target class with no trigger": voting["untriggered_target_rate"],
        "Nodes in the trigger": voting["certificate"]["trigger_nodes"],
        "Processor time over a plain run's": seconds / baseline_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=["NCI1", "AIDS", "PROTEINS_full"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    time_simulation(data=options.data[0], twin=False, rounds=1)  # warm-up: imports, kernels
    columns = [[measure_seed(data, seed) for seed in range(options.seeds)] for data in options.data]
    print("| |", " | ".join(options.data), "|")
    for name in columns[0][0]:
        samples = ([metrics[name] for metrics in column] for column in columns)
        print(f"| {name} |", " | ".join(map(format_mean, samples)), "|")
    print(f"\n{describe_margin(options.seeds)}")


if __name__ == "__main__":
    main()
