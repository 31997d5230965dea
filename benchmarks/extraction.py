"""Benchmark extraction: the default attack against CEGA, the defenses, and remote victims."""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import graphward
from benchmarks.tables import print_row
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.oblivious.local import start_local_deployment
from graphward.reporting.intervals import describe_margin, format_margin
from graphward.transport.keys import get_client_name, make_keys

SEED_COUNT = 10
COMMAND = [sys.executable, "-m", "graphward"]
DEFENSES: dict[str, dict[str, Any]] = {
    "Exact probabilities": {"answers": "probabilities"},
    "Rounded to 1 place": {"decimals": 1},
    "Noise 0.5": {"answers": "probabilities", "noise": 0.5},
    "Noise 2": {"answers": "probabilities", "noise": 2},
    "Labels only": {},
    "Labels only, noise 1": {"noise": 1},
    "Labels only, budget 35": {"budget": 35},
    "Labels only, budget 14": {"budget": 14},
}


def format_percent(row: Mapping[str, Any], name: str = "fidelity") -> str:
    return format_margin(row[name], row[f"{name}_margin"], lambda value: f"{100 * value:.1f}")


def run_extraction(directory: Path, **settings: Any) -> Mapping[str, Any]:
    with TemporaryDirectory(dir=directory) as out:
        return graphward.extract(
            out=out, **{"compare": "none", "seeds": SEED_COUNT} | settings
        ).summary


def print_attack_table(directory: Path) -> None:
    print_row("Graph", "Selector", "Surrogate", "Fidelity at each number of queries")
    for name in ("Cora", "Citeseer", "Pubmed"):
        baselines = "all" if name == "Cora" else "random,cega,whole-pool"
        for settings in ({"compare": baselines}, {"selector": "cega", "surrogate": "protocol"}):
            summary = run_extraction(directory, data=name, **settings)
            for selector, curve in summary["curves"].items():
                points = (f"{point['queries']}: {format_percent(point)}" for point in curve)
                print_row(name, selector, summary["surrogate"], *points)


def print_defense_table(directory: Path) -> None:
    print_row("Answers", "Fidelity", "Labels changed", "Probability error")
    for name, settings in DEFENSES.items():
        summary = run_extraction(directory, data="Cora", **settings)
        costs = summary["victim"]
        print_row(
            name,
            format_percent(summary),
            format_percent(costs, "changed_labels"),
            f"{costs['probability_error']:.3f}",
        )


def print_backend_table(directory: Path) -> None:
    """Extract one model through each backend. The servers run in subprocesses."""
    model = graphward.train(data="Cora", out=directory / "victim").path

    def print_backend_row(name: str, **victim_settings: Any) -> None:
        summary = run_extraction(directory, data="Cora", model=model, **victim_settings)
        print_row(name, format_percent(summary), summary["bought"], f"{summary['seconds']:.2f} s")

    print_row("Victim", "Fidelity", "Answers bought", "One attack")
    print_backend_row("Model file")
    keys, receipts = directory / "keys", directory / "receipts"
    make_keys(keys, ["127.0.0.1"], ["attacker"])
    flags = ["--data=Cora", "--listen=127.0.0.1:0", f"--credentials={keys}/server", "--budget=1400"]
    with subprocess.Popen([*COMMAND, "serve", model, *flags], stdout=subprocess.PIPE) as service:
        try:
            assert service.stdout is not None
            matches = (re.match(rb"Listening on (\S+)\.", line) for line in service.stdout)
            address = next(filter(None, matches))[1].decode()
            print_backend_row(
                "Service", server=address, credentials=keys / "attacker", receipts=receipts
            )
        finally:
            service.terminate()
    with start_local_deployment(directory / "oblivious") as deployment:
        deployment.publish_model(model, labels_only=True)
        with deployment.open_graph_owner() as owner:
            owner.publish("Cora")
        credentials = deployment.keys / get_client_name(0)
        print_backend_row(
            "Oblivious", oblivious=deployment.servers, credentials=credentials, receipts=receipts
        )


def print_speed_table(directory: Path) -> None:
    print_row("Command", "Median of three")
    for flags in (
        "Cora",
        "Cora --selector cega",
        "Cora --selector cega --surrogate protocol --compare none",
        "Pubmed",
    ):
        times = []
        for _ in range(3):
            start_time, command = (
                time.perf_counter(),
                [*COMMAND, "extract", "--data", *flags.split()],
            )
            subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
            times.append(time.perf_counter() - start_time)
        print_row(flags, f"{np.median(times):.1f} s")
    for node_count in (20_000, 200_000):
        summary = run_extraction(
            directory, data=make_synthetic_graph(node_count, 4 * node_count), seeds=1
        )
        print_row(
            f"The attack alone, {node_count:,} generated nodes", f"{summary['seconds']:.1f} s"
        )


def main() -> None:
    tables = {
        "attacks": print_attack_table,
        "defenses": print_defense_table,
        "live": print_backend_table,
        "speed": print_speed_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    name = parser.parse_args().table
    with TemporaryDirectory() as directory:
        tables[name](Path(directory))
    if name != "speed":
        print(f"\n{describe_margin(SEED_COUNT)}")


if __name__ == "__main__":
    main()
