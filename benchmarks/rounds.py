"""Measure seconds per round: Graphward against a PyG loop, a DGL loop and unmodified Flower.

Every measurement runs in a new process. The implementations alternate, and each value is the
median over repeats of the median round, excluding the first round.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import graphward
from benchmarks.tables import print_row, write_table
from graphward.runtime.ray_session import offline_environment

PEERS = {
    "pyg": "PyG loop",
    "dgl": "DGL loop",
    "flower": "Stock Flower",
    "ray": "Graphward on Ray",
}
type Case = tuple[str, str, int, list[str]]
"""The dataset, the model, the repeat count and the peers."""
DEFAULT_CASES: Sequence[Case] = (
    ("NCI1", "gcn", 3, ["pyg"]),
    ("NCI1", "gcn", 1, ["dgl", "flower", "ray"]),
    ("NCI1", "gat", 1, ["pyg"]),
    ("NCI1", "sage", 1, ["pyg"]),
    ("PROTEINS_full", "gcn", 3, ["pyg"]),
    ("TRIANGLES", "gcn", 1, ["pyg"]),
)
ROUND_COUNTS = {"TRIANGLES": 3, "PROTEINS_full": 12}


def measure_round(implementation: str, data: str, model: str) -> float:
    round_count = ROUND_COUNTS.get(data, 7)
    settings = graphward.Settings(data=data, model=model, rounds=round_count, twin=False)
    seconds: Any
    if implementation in ("local", "ray"):
        with TemporaryDirectory() as out:
            seconds = graphward.simulate(settings, runtime=implementation, out=out).rounds[
                "seconds"
            ]
        return median(seconds[1:])
    with offline_environment():  # before Flower is imported
        from benchmarks import baseline_flower, baseline_loop
        from graphward.federation.setup import build_federation

        setup = build_federation(settings)
        if implementation == "flower":
            seconds, _ = baseline_flower.run_federation(setup)
        else:
            seconds, _ = baseline_loop.run_federation(setup, implementation)
    return median(seconds[1:])


def _measure_in_subprocess(*job: str) -> float:
    command = [sys.executable, "-m", "benchmarks.rounds", "--one", *job]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    return float(result.stdout.splitlines()[-1])


def iter_table_rows(cases: Sequence[Case]) -> Iterator[list[str]]:
    yield ["Data", "Model", "Peer", "Peer, s", "Graphward, s", "Ratio"]
    for data, model, repeat_count, peers in cases:
        repeats = [
            [
                _measure_in_subprocess(implementation, data, model)
                for implementation in ("local", *peers)
            ]
            for _ in range(repeat_count)
        ]
        local_seconds, *peer_seconds = map(median, zip(*repeats, strict=True))
        for peer, seconds in zip(peers, peer_seconds, strict=True):
            ratio = f"{seconds / local_seconds:.1f}x"
            yield [data, model, PEERS[peer], f"{seconds:.3f}", f"{local_seconds:.3f}", ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", help="measure these instead of the default cases")
    parser.add_argument("--model", nargs="+", help="names, or FILE.py:NAME")
    parser.add_argument("--peers", nargs="+", choices=PEERS)
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--page", type=Path, help="a page in which to replace the table")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(measure_round(*options.one))
        return
    cases, rows = DEFAULT_CASES, []
    if options.data or options.model or options.peers or options.repeats:
        pairs = product(options.data or ["NCI1"], options.model or ["gcn"])
        cases = [(*pair, options.repeats or 3, options.peers or ["pyg"]) for pair in pairs]
    for row in iter_table_rows(cases):
        print_row(*row)
        rows.append(row)
    if options.page:
        write_table("benchmarks.rounds", rows, text_columns=3, page=options.page)


if __name__ == "__main__":
    main()
