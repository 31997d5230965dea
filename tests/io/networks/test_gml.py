"""GML files."""

from pathlib import Path

import networkx as nx
import pytest

from graphward import GraphwardError, load_graph


def test_write_gml_round_trips():
    expected = nx.relabel_nodes(nx.path_graph(4), dict(enumerate(["Zoë", "b c", "a", "d"])))
    for index, (_, data) in enumerate(expected.nodes(data=True)):
        data.update(club="xy"[index % 2], position=[index, 0.5])
    nx.set_edge_attributes(expected, 2, "weight")
    nx.write_gml(expected, "graph.gml.gz")
    graph = load_graph("graph.gml.gz")
    rows = graph.find(list(expected))
    assert (graph.labels[rows].tolist(), graph.edge_count) == ([0, 1, 0, 1], 3)
    assert graph.features[rows].toarray().tolist() == [[index, 0.5] for index in range(4)]
    assert "Edge attributes are left out: 'weight'." in graph.notes


def test_gml_with_repeated_edges_and_labels():
    nodes = "".join(
        f'node [ id {node} label "{"ab"[node % 2]}" graphics [ x 1.5 ] ]\n' for node in range(1, 5)
    )
    edges = "edge [ source 1 target 2 ]\n" * 2
    Path("graph.gml").write_text(f'Creator "a graph [ tool"\ngraph\n[\ndirected 1\n{nodes}{edges}]')
    graph = load_graph("graph.gml")
    assert (graph.ids.tolist(), graph.labels.tolist()) == ([1, 2, 3, 4], [1, 0, 1, 0])
    assert graph.edge_count == 1
    assert {"Edges were made undirected.", "Nested node attributes are left out: 'graphics'."} <= {
        *graph.notes
    }


def test_value_attribute_is_default_label():
    nodes = "".join(f'node [ id {n} value {n % 2} source "s{n // 3}" ]\n' for n in range(6))
    Path("graph.gml").write_text(f"graph [ {nodes} edge [ source 0 target 1 ] ]")
    Path("graph.txt").write_text("This network was compiled by hand.\n")
    graph = load_graph(".")
    assert (graph.labels.tolist(), graph.notes[0]) == ([0, 1] * 3, "Not read: 'graph.txt'.")


@pytest.mark.parametrize(
    "text", ["", "graph [ node [ id 1 ]", "graph [ node 5 ]", "graph [" + " a [" * 5000]
)
def test_rejects_invalid_gml(text):
    Path("graph.gml").write_text(text)
    with pytest.raises(GraphwardError, match=r"graph.gml is not a GML graph"):
        load_graph("graph.gml")
