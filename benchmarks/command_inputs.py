"""The inputs of `make bench`: each kind in three sizes, a factor of ten apart."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

import graphward
from graphward.core.rng import make_rng
from graphward.data.dataset import Dataset
from graphward.data.graphs import Graphs
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.io.tu.writer import write_tu

SIZES = ("small", "usual", "large")
type InputWriter = Callable[[Path], str]
"""Writes the input's files into a directory, and returns the value of --data."""


def _use_dataset(name: str) -> InputWriter:
    return lambda _: name


def _resample_graphs(name: str, count: int) -> InputWriter:
    def write_input(directory: Path) -> str:
        dataset = graphward.load_dataset(name)
        indices = np.resize(make_rng(0, "bench").permutation(len(dataset.graphs)), count)
        write_tu(directory / "data", replace(dataset, graphs=dataset.graphs.take(indices)))
        return "data"

    return write_input


def _generate_trees(node_count: int, count: int = 200) -> InputWriter:
    """Return a writer of trees in which the first few nodes have most of the edges."""

    def write_input(directory: Path) -> str:
        rng, node_ids = make_rng(0, "bench"), np.arange(count * node_count)
        parents = (
            node_ids
            - node_ids % node_count
            + (node_ids % node_count * rng.random(len(node_ids)) ** 4).astype(int)
        )
        labels = np.arange(count) % 2
        graphs = Graphs.from_edges(
            sizes=np.full(count, node_count),
            sources=node_ids,
            targets=parents,
            labels=labels,
            node_labels=rng.integers(0, 4 + labels.repeat(node_count)),
        )
        write_tu(directory / "data", Dataset(name="hubs", graphs=graphs, classes=("0", "1")))
        return "data"

    return write_input


def _resample_molecules(count: int) -> InputWriter:
    def write_input(directory: Path) -> str:
        source = Path(os.environ["GRAPHWARD_DATA"], "molecules", "bace.csv")
        header, *rows = source.read_text().splitlines(keepends=True)
        indices = np.resize(make_rng(0, "bench").permutation(len(rows)), count)
        (directory / "data.csv").write_text(header + "".join(rows[row] for row in indices))
        return "data.csv"

    return write_input


def _generate_citations(node_count: int, feature_count: int, word_count: int) -> InputWriter:
    def write_input(directory: Path) -> str:
        graph = make_synthetic_graph(
            node_count, round(2.7 * node_count), features=feature_count, words=word_count
        )
        write_npz(directory / "data.npz", graph)
        return "data.npz"

    return write_input


def write_npz(path: Path, graph: NodeGraph) -> None:
    matrices = {"adj": graph.adjacency(), "attr": graph.features}
    arrays = {
        f"{prefix}_{field}": getattr(matrix, field)
        for prefix, matrix in matrices.items()
        for field in ("data", "indices", "indptr", "shape")
    }
    np.savez(path, labels=graph.labels, **arrays)


INPUTS: dict[str, tuple[InputWriter, ...]] = {
    "none": (_use_dataset(""),),
    "graphs": (
        _resample_graphs("AIDS", 200),
        _use_dataset("AIDS"),
        _resample_graphs("AIDS", 20_000),
    ),
    "social": (
        _resample_graphs("IMDB-BINARY", 100),
        _use_dataset("IMDB-BINARY"),
        _resample_graphs("IMDB-BINARY", 10_000),
    ),
    "hubs": (_generate_trees(20), _generate_trees(200), _generate_trees(2000)),
    "molecules": (_resample_molecules(150), _resample_molecules(1513), _resample_molecules(15_130)),
    "nodes": (
        _generate_citations(300, 300, 12),
        _use_dataset("Cora-ML"),
        _generate_citations(30_000, 2879, 50),
    ),
    "narrow": tuple(_generate_citations(node_count, 64, 8) for node_count in (300, 3000, 30_000)),
}
