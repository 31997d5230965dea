"""Benchmark oblivious inference against OblivGNN's traffic and SPU, and keys against sycret.

`--write` replaces the traffic table of docs/results.md with the graphs that were run.

`--peers PYTHON` names an interpreter that has spu 0.9.5 and sycret 0.2.8, which need an older
NumPy than Graphward does.
"""

import argparse
import json
import subprocess
import threading
import time
import timeit
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil

import graphward
from benchmarks.tables import write_table
from graphward.data.nodes.graph import NodeGraph, scale_features
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.experiments.oblivious.result import ObliviousResult
from graphward.models.files import MODEL_FILE, get_model_arrays, load_node_model
from graphward.oblivious.fss import dpf

_KEY_COUNT = 200_000
_PAPER_BYTES = {"Cora": 290e6, "Citeseer": 410e6, "Pubmed": 1650e6}  # from OblivGNN's talk
_SYCRET_PROGRAM = f"""
import json, timeit, numpy, sycret
gate = sycret.LeFactory(n_threads=1)
keys, inputs = gate.keygen({_KEY_COUNT})[0], numpy.random.randint(0, 2**31, {_KEY_COUNT})
calls = lambda: gate.keygen({_KEY_COUNT}), lambda: gate.eval(0, inputs, keys, n_threads=1)
print(json.dumps([min(timeit.repeat(call, number=1, repeat=3)) for call in calls]))
"""


def _run_peer(*command: object) -> Any:
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def compare_with_sycret(peer_python: str) -> None:
    points = np.random.default_rng(0).integers(0, 2**32, _KEY_COUNT)
    keys, _ = dpf.comparison_keys(points, 32)
    calls = lambda: dpf.comparison_keys(points, 32), lambda: dpf.less(keys, points[::-1])
    durations = [min(timeit.repeat(call, number=1, repeat=3)) for call in calls]
    for name, seconds, peer_seconds in zip(
        ("pairs made", "evaluations"),
        durations,
        _run_peer(peer_python, "-c", _SYCRET_PROGRAM),
        strict=True,
    ):
        rates = f"{_KEY_COUNT / seconds:,.0f}/s, sycret {_KEY_COUNT / peer_seconds:,.0f}/s"
        print(f"{name}: {rates}, {peer_seconds / seconds:.0f}x")


def compare_with_spu(peer_python: str, graph: NodeGraph, result: ObliviousResult) -> None:
    model = load_node_model(result.path / MODEL_FILE)
    weights, scales = get_model_arrays(model), (graph.degrees + 1.0) ** -0.5
    adjacency = graph.adjacency().toarray() + np.eye(len(graph))
    inputs: dict[str, Any] = {
        f"{name[0]}{n}": weights[f"layers.{n}.{name}"] for n in "01" for name in ("weight", "bias")
    }
    inputs |= {
        "a": (adjacency * np.outer(scales, scales)).astype(np.float32),
        "labels": model.predict(graph),
    }
    np.savez(
        result.path / "spu.npz",
        f=scale_features(graph.features, model.spec.scaling).toarray(),
        **inputs,
    )
    spu = _run_peer(
        peer_python, "-P", Path(__file__).with_name("spu_gcn.py"), result.path / "spu.npz"
    )
    summary: Mapping[str, Any] = result.summary
    for name, key in (("first", "first_online_seconds"), ("warm", "online_seconds")):
        print(f"SPU, {name}: {spu[name]:.2f} s, {spu[name] / summary[key]:.1f}x")
    print(f"SPU's agreement: {spu['agreement']:.4f}")


def monitor_memory(peak_bytes: list[int]) -> None:
    while True:
        with suppress(psutil.NoSuchProcess):
            processes = [psutil.Process(), *psutil.Process().children()]
            peak_bytes[0] = max(peak_bytes[0], sum(p.memory_info().rss for p in processes))
        time.sleep(0.5)


def format_traffic_column(name: str, summary: Mapping[str, Any]) -> dict[str, str]:
    def format_megabytes(*keys: str) -> str:
        return f"{sum(summary[key] for key in keys) / 1e6:,.1f} MB"

    paper_bytes = _PAPER_BYTES.get(name)
    return {
        "": name,
        "Upload, once": format_megabytes("upload_bytes"),
        "Dealer, for each inference": format_megabytes("dealer_bytes"),
        "Online": format_megabytes("online_bytes"),
        "**Total**": f"**{format_megabytes('total_bytes')}**",
        "OblivGNN, from its talk": f"{paper_bytes / 1e6:,.0f} MB" if paper_bytes else "",
        "OblivGNN / total": f"{paper_bytes / summary['total_bytes']:.1f}x" if paper_bytes else "",
        "Total for the first inference": format_megabytes(
            "upload_bytes", "first_dealer_bytes", "first_online_bytes"
        ),
        "Labels equal to the float model's": f"{summary['agreement']:.2%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help="graphs; 'large' generates 170,000 nodes")
    parser.add_argument("--engine", default="sparse")
    parser.add_argument("--changes", type=int, default=136)  # a full log, a rebuild and one update
    parser.add_argument("--check", type=int, default=25_000)
    parser.add_argument("--peers")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    if options.peers and not options.data:
        compare_with_sycret(options.peers)
    threading.Thread(target=monitor_memory, args=[peak_bytes := [0]], daemon=True).start()
    columns = []
    for name in options.data:
        is_large, peak_bytes[0] = name == "large", 0
        graph = (
            make_synthetic_graph(170_000, 1_200_000, features=128)
            if is_large
            else graphward.load_graph(name)
        )
        with TemporaryDirectory() as directory:
            settings = {key: getattr(options, key) for key in ("engine", "changes", "check")}
            result = graphward.oblivious_demo(data=graph, out=directory, **settings)
            print(
                f"{name}, {graph.edge_count:,} edges: {peak_bytes[0] / 1e9:.1f} GB in all processes"
            )
            for row in result.format_costs()[1:]:
                print("|", " | ".join(row), "|")
            print(result.format_verdict(), result.summary["before"], result.summary["after"])
            if options.peers:
                compare_with_spu(options.peers, graph, result)
        columns.append(format_traffic_column(name, result.summary))
    if options.write and columns:
        rows = [[header, *(column[header] for column in columns)] for header in columns[0]]
        write_table("oblivious traffic", rows)


if __name__ == "__main__":
    main()
