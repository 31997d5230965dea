"""Writers and accessors for the tests of graph tables."""

import csv
from pathlib import Path

import numpy as np

from graphward.data.nodes.synthetic import make_synthetic_graph


def write_directory(name="net", **texts):
    """Write each keyword argument as a file: `edges_csv` becomes edges.csv."""
    Path(name).mkdir(exist_ok=True)
    for file, text in texts.items():
        Path(name, file.replace("_", ".")).write_text(text)
    return name


def get_edge_id_pairs(graph):
    return {
        frozenset(map(str, graph.ids[pair])) for pair in np.transpose(graph.adjacency().nonzero())
    }


def format_csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def write_text_id_graph(size=150):
    """Write a synthetic graph as tables with text ids."""
    graph = make_synthetic_graph().largest_component()
    graph = graph.subgraph(np.argsort(-graph.degrees, kind="stable")[:size]).largest_component()
    names = np.array([f"User_{node} <b>" for node in graph.ids])
    features = graph.features.toarray().astype(int)[:, :60]
    header = ",".join(["id", "team", *(f"word{column}" for column in range(features.shape[1]))])
    nodes = [
        (name, f"t{label}", *row)
        for name, label, row in zip(names, graph.labels, features, strict=True)
    ]
    edges = names[np.transpose(graph.adjacency().nonzero())]
    return write_directory(
        "people", edges_csv=format_csv("from,to", edges), nodes_csv=format_csv(header, nodes)
    )


def read_result_csv(result, name):
    return list(csv.DictReader((result.path / name).read_text().splitlines()))
