"""Loading and describing the input of a command on a single graph. Does not import torch."""

from typing import TypedDict

from graphward.core.config import BaseConfig
from graphward.data.nodes.graph import NodeGraph
from graphward.io.sources import load_graph


class GraphSummary(TypedDict):
    name: str
    nodes: int
    edges: int
    features: int
    classes: list[str]
    synthetic: bool


def load_job_graph[Config: BaseConfig](settings: Config) -> tuple[Config, NodeGraph]:
    """Load the setting `data`, and check the settings whose applicability depends on its reader.

    If `data` is a Python object, the returned settings hold the graph's name.
    """
    label = vars(settings)["label"]
    graph = load_graph(settings.get_source("data"), label=label)
    settings = settings.with_source_name("data", graph.name)
    return settings.check_applicability(**graph.collect_column_facts(label)), graph


def describe_graph(graph: NodeGraph) -> GraphSummary:
    return {
        "name": graph.name,
        "nodes": len(graph),
        "edges": graph.edge_count,
        "features": graph.features.shape[1],
        "classes": list(graph.classes),
        "synthetic": graph.synthetic,
    }
