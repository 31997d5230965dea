"""The `GraphLibrary` for PyTorch Geometric."""

from typing import Any

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.data.graphs import MAX_NODE_COUNT
from graphward.io.arrays import find_key, to_numpy

FEATURE_KEY, LABEL_KEY = "x", "y"


def is_graph(value: Any) -> bool:
    return hasattr(type(value), "edge_stores")


def unbatch_graph(graph: Any) -> list[Any]:
    return list(graph.to_data_list()) if hasattr(type(graph), "to_data_list") else [graph]


def get_node_data(graph: Any) -> Any:
    return None if hasattr(type(graph), "edge_types") else graph


def list_fields(graph: Any) -> list[str]:
    return list(graph.keys())


def read_edges(graph: Any, graph_name: str) -> tuple[int, np.ndarray]:
    description = f"The edge_index of {graph_name}"
    stored = getattr(graph, "edge_index", None)
    if stored is None and (key := find_key(graph, ("adj_t", "adj"))):
        raise GraphwardError(f"Give the edges of {graph_name} as edge_index; it has {key} instead.")
    if stored is None or not (edge_index := to_numpy(stored, description)).size:
        edge_index = np.empty((2, 0), np.int64)
    if len(shape := edge_index.shape) != 2 or shape[0] != 2:
        hint = " Transpose it: edge_index.t()." if shape[1:] == (2,) else ""
        raise GraphwardError(f"{description} has shape {shape}; expected (2, edge count).{hint}")
    if edge_index.dtype.kind not in "iuf" or (edge_index != np.trunc(edge_index)).any():
        raise GraphwardError(f"{description} must hold whole numbers; it has {edge_index.dtype}.")
    try:
        node_count = int(graph.num_nodes or 0)
    except AttributeError, IndexError, TypeError, ValueError, OverflowError, RuntimeError:
        raise GraphwardError(
            f"Cannot count the nodes of {graph_name}: make x a tensor with one row for each node, "
            "or set num_nodes."
        ) from None
    if not 0 <= node_count <= MAX_NODE_COUNT:
        raise GraphwardError(
            f"The num_nodes of {graph_name} is {node_count:,}; the limit is {MAX_NODE_COUNT:,}."
        )
    if len(invalid := edge_index[(edge_index < 0) | (edge_index >= node_count)]):
        raise GraphwardError(
            f"{description} names node {invalid[0]:.0f}, which is not among its {node_count:,} "
            "nodes; they are numbered from 0."
        )
    return node_count, edge_index.astype(np.int64)


def find_edge_features(graph: Any) -> tuple[str, Any] | None:
    key = find_key(graph, ("edge_attr", "edge_type"))
    return None if key is None else (key, graph[key])


def build_graph(
    edge_index: Any,
    node_count: int,
    node_data: Any,
    label: Any = None,
    edge_features: Any = None,
    smiles: str | None = None,
) -> Any:
    try:
        from torch_geometric.data import Data
    except ImportError:
        raise GraphwardError("to_pyg needs PyG: pip install torch_geometric") from None
    fields = {"y": label, "edge_attr": edge_features, "smiles": smiles} | node_data
    return Data(edge_index=edge_index, num_nodes=node_count, **fields)


def replace_edges(graph: Any, edge_index: Any, map_edge_data: Any) -> Any:
    copy = graph.clone()
    for name in set(graph.edge_attrs()) - {"edge_index"}:
        copy[name] = map_edge_data(graph[name])
    copy.edge_index = edge_index if graph.edge_index is None else edge_index.to(graph.edge_index)
    return copy
