"""Small graphs, files and runs that several test modules share."""

import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from graphward.core.callbacks import Callback
from graphward.data.features import FeatureSchema
from graphward.data.graphs import Graphs
from graphward.models.spec import ModelSpec
from tests.fork_server import ForkedProcess, parse_arguments

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
QUICK_SETTINGS = {"data": "synthetic", "width": 32, "depth": 2, "rounds": 3, "learning_rate": 0.01}


class RecordingCallback(Callback):
    def __init__(self):
        self.messages = []

    def on_message(self, text):
        self.messages.append(text)


def make_random_graphs(seed, count=12, smallest=1, largest=14, classes=3):
    """Return graphs with isolated nodes, no edges, duplicate edges and self-loops."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(smallest, largest + 1, count)
    graph_indices = np.repeat(np.arange(count), rng.integers(0, 2 * sizes))
    starts = np.cumsum(sizes) - sizes
    return Graphs.from_edges(
        sizes=sizes,
        sources=starts[graph_indices] + rng.integers(0, sizes[graph_indices]),
        targets=starts[graph_indices] + rng.integers(0, sizes[graph_indices]),
        labels=np.arange(count) % classes,
        node_labels=rng.integers(1, 6, sizes.sum()),
        node_attributes=rng.normal(3, 2, (sizes.sum(), 3)).astype(np.float32),
    )


def to_scipy(graph):
    features = graph.features.copy() if graph.has_features else None
    return graph.adjacency(), features, graph.labels.copy()


def get_edge_sets(graphs):
    """Return each graph's edges, with node indices local to the graph."""
    edges = list(zip(*(indices.tolist() for indices in graphs.edges()), strict=True))
    return [
        {(a - first, b - first) for a, b in edges if first <= a < end}
        for first, end in pairwise(graphs.offsets.tolist())
    ]


def assert_same_graphs(left, right):
    for name in Graphs.__dataclass_fields__.keys() - {"smiles"}:  # a molecule has many SMILES
        np.testing.assert_array_equal(getattr(left, name), getattr(right, name), err_msg=name)


def make_spec(graphs, layer="gcn", features="labels", readout="mean", width=18, heads=3, depth=2):
    return ModelSpec(
        layer=layer,
        width=width,
        depth=depth,
        heads=heads if layer == "gat" else 1,
        readout=readout,
        features=FeatureSchema.fit(features, graphs),
        classes=("a", "b", "c"),
    )


def format_tu_files(graphs, classes=("-1", "1", "10")):
    sources = np.repeat(np.arange(graphs.node_count), graphs.degrees)
    parts = {
        "A": [f"{a + 1}, {b + 1}" for a, b in zip(sources, graphs.indices, strict=True)],
        "graph_indicator": np.repeat(np.arange(len(graphs)) + 1, graphs.sizes),
        "graph_labels": [classes[label] for label in graphs.labels],
        "node_labels": graphs.node_labels,
        "node_attributes": [", ".join(map(repr, row)) for row in graphs.node_attributes.tolist()],
    }
    return {part: "".join(f"{line}\n" for line in lines) for part, lines in parts.items()}


def write_tu(directory, texts, name="TOY"):
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    for part, text in texts.items():
        (directory / f"{name}_{part}.txt").write_bytes(text.encode())
    return directory


def write_sweep_file(text):
    shared = "".join(f"{name} = {value!r}\n" for name, value in QUICK_SETTINGS.items())
    Path("grid.toml").write_text(shared + text)
    return Path("grid.toml")


def build_command(*arguments, **settings):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    return [sys.executable, "-m", "graphward", *map(str, arguments), *flags]


def run_command(*arguments, **settings):
    command = parse_arguments(build_command(*arguments, **settings))
    with NamedTemporaryFile("r") as stderr:
        process = ForkedProcess(command, os.environ, stderr.name)
        try:
            with process.stdout:
                stdout = process.stdout.read()
            return subprocess.CompletedProcess(command, process.wait(), stdout, stderr.read())
        finally:
            process.kill()  # after pytest's timeout


def run_command_without_fork(*arguments, **settings):
    """Run the command in a new interpreter, to observe its imports and its finalization."""
    return subprocess.run(
        build_command(*arguments, **settings), capture_output=True, text=True, timeout=300
    )
