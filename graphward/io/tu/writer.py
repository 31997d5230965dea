"""Writer for the TU text format. Reading the result gives the same graphs, bit for bit."""

import csv
import io
from pathlib import Path

import numpy as np

from graphward.core.storage import wrap_write_errors, write_atomically
from graphward.data.dataset import Dataset


def write_tu(directory: Path, dataset: Dataset, *, with_labels: bool = True) -> None:
    graphs = dataset.graphs
    sources = np.repeat(np.arange(graphs.node_count), graphs.degrees)
    edges, edge_features = np.column_stack([sources, graphs.indices]), graphs.edge_features
    if graphs.indptr[graphs.offsets[-2]] == graphs.indptr[-1]:
        # The last graph has no edges; a self-loop shows that the file is not truncated.
        edges = np.vstack([edges, [graphs.node_count - 1] * 2])
        edge_features = None if edge_features is None else np.pad(edge_features, ((0, 1), (0, 0)))
    is_continuous = edge_features is not None and edge_features.dtype.kind == "f"
    tables = {
        "A": edges + 1,
        "graph_indicator": np.repeat(np.arange(len(graphs)) + 1, graphs.sizes),
        "graph_labels": np.array(dataset.classes)[graphs.labels] if with_labels else None,
        "node_labels": graphs.node_labels,
        "node_attributes": graphs.node_attributes,
        "edge_attributes" if is_continuous else "edge_labels": edge_features,
    }
    with wrap_write_errors(directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for suffix, table in tables.items():
        if table is not None:
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(table.reshape(len(table), -1).tolist())
            path = directory / f"{dataset.name}_{suffix}.txt"
            write_atomically(path, text.getvalue(), private=True)
