"""Converts NetworkX graphs to GraphTables, so that attributes follow the rules for columns."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphward.core.text import describe_names
from graphward.io.networks.graph_tables import GraphTables, GraphTablesBuilder


def is_networkx(graph: Any) -> bool:
    return hasattr(type(graph), "nbunch_iter")


def from_networkx(
    name: str, graphs: Sequence[Any], labels: Sequence[Any] = (), source: str | None = None
) -> GraphTables:
    builder = GraphTablesBuilder(name, source or name, unit="item")
    edge_keys: set[Any] = set()
    nested_keys: set[Any] = set()
    graph_ids = [str(graph.name).strip() for graph in graphs]
    if not all(graph_ids) or len(set(graph_ids)) < len(graph_ids):
        graph_ids = [str(index + 1) for index in range(len(graphs))]
    for index, (graph, graph_id) in enumerate(zip(graphs, graph_ids, strict=True)):
        values = {"label": labels[index]} if labels else graph.graph
        builder.graphs.append((index, [graph_id], _format_attributes(values)))
        for node, data in graph.nodes(data=True):
            nested_keys.update(key for key, value in data.items() if isinstance(value, dict))
            builder.nodes.append((index, [graph_id, str(node)], _format_attributes(data)))
        for source_node, target_node, data in graph.edges(data=True):
            edge_keys.update(data)
            builder.edges.append((index, [graph_id, str(source_node), str(target_node)], {}))
    notes = describe_names("Edge attributes are left out", sorted(map(str, edge_keys)))
    notes += describe_names("Nested node attributes are left out", sorted(map(str, nested_keys)))
    if any(graph.is_directed() for graph in graphs):
        notes.append("Edges were made undirected.")
    return builder.build_tables(notes)


def _format_attributes(data: Mapping[Any, Any]) -> dict[str, str]:
    return {str(k): format_cell(value) for k, value in data.items() if not isinstance(value, dict)}


def format_cell(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        text = ", ".join(map(format_cell, value))
        return text if len(value) == 1 else f"[{text}]"
    return "" if value is None else str(value)
