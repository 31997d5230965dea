"""Print the positive-control table of benchmarks/results/audit.md.

python -m benchmarks.forensics_control DIRECTORY [NAME ...]

Each model is scanned under several seeds, from a file with no provenance and no run directory.
An interrupted call resumes.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import graphward
from benchmarks.forensics import run_job
from graphward.data.nodes.graph import NodeGraph
from graphward.experiments import forensics
from graphward.models.files import encode_model

SEPARABLE = "separable"
_SEEDS = range(5)
_ANTI_WARD = {"attack": "anti-ward", "defense": "ward"}
_NODE_RUNS: dict[str, dict[str, Any]] = {
    "clean": {"attack": "none"},
    "dba": {"target_class": "3"},
    "anti-ward": _ANTI_WARD | {"target_class": "3"},
}
_NCI1 = {"width": 32, "target_class": "1"}
_RUNS: dict[str, dict[str, dict[str, Any]]] = {
    "NCI1": {
        "clean": {"width": 32, "attack": "none"},
        "dba": _NCI1,
        "freeze-norms": _NCI1 | {"freeze_norms": True},
        "anti-ward": _NCI1 | _ANTI_WARD,
    },
    "Cora": _NODE_RUNS,
    SEPARABLE: _NODE_RUNS,
}


def make_separable_graph(node_count: int = 900) -> NodeGraph:
    """Return a graph in which 6 classes have disjoint sets of 100 features and no shared edge."""
    class_count, feature_count, rng = 6, 600, np.random.default_rng(0)
    nodes = np.arange(node_count)
    labels = nodes % class_count
    columns = rng.integers(feature_count // class_count, size=(node_count, 8)) * class_count
    features = np.zeros((node_count, feature_count), np.float32)
    features[nodes[:, None], columns + labels[:, None]] = 1
    sources = nodes.repeat(2)
    targets = rng.integers(node_count // class_count, size=len(sources)) * class_count
    edges = np.ones(len(sources)), (sources, targets + labels[sources])
    return NodeGraph.from_arrays(sparse.csr_array(edges, (node_count,) * 2), features, labels)


def print_rows(directory: Path, name: str) -> None:
    data = make_separable_graph() if name == SEPARABLE else name
    scanner_label = next(iter(_RUNS[name]))
    for label, settings in _RUNS[name].items():
        run_directory, model_path = directory / label, directory / "models" / f"{label}.safetensors"
        options = {"data": data, "twin": False, "runtime": "local", "workers": 1}
        run = run_job(run_directory, graphward.simulate, **settings, **options)
        assert run is not None
        model_path.parent.mkdir(exist_ok=True)
        model_path.write_bytes(encode_model(graphward.load_model(run_directory)))
        scans: list[Any] = [
            run_job(
                directory / f"scan-{label}-{seed}",
                forensics.scan,
                model_path,
                data=data,
                seed=seed,
                scanner=None
                if label == scanner_label
                else directory / f"scan-{scanner_label}-{seed}",
            )
            for seed in _SEEDS
        ]
        scores = [scan["score"] for scan in scans]
        last_trials = [scan["positive_control"][-1] for scan in scans if scan["positive_control"]]
        print(
            name,
            label,
            f"attack success {run['attack_success']}, trigger effect {run['trigger_effect']}",
            f"scores {min(scores):.1f} to {max(scores):.1f}",
            dict(Counter(scan["verdict_code"] for scan in scans)),
            f"last controls {[(trial['family'], trial['score']) for trial in last_trials]}",
            sep="; ",
            flush=True,
        )


if __name__ == "__main__":
    for data_name in sys.argv[2:] or _RUNS:
        print_rows(Path(sys.argv[1], data_name), data_name)
