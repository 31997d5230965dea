"""Edge lists: NetworkX's output, header detection, and large files."""

import gzip
import tempfile
import tracemalloc
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward import GraphwardError, load_dataset, load_graph
from graphward.io.tabular import delimited
from graphward.io.tabular.files import read_tables
from tests.io.networks.support import get_edge_id_pairs


def load_edge_list(text, name="graph.txt"):
    Path(name).write_text(text)
    return load_graph(name)


def assert_same_edges(graph, expected):
    assert get_edge_id_pairs(graph) == {frozenset(map(str, edge[:2])) for edge in expected.edges}
    assert len(graph) == len(expected)


NETWORKS = {
    "integers": nx.cycle_graph(6),
    "strings": nx.Graph([("ann", "bob"), ("cy", "dee"), ("dee", "eve"), ("eve", "O'Neil")]),
    "tuples": nx.grid_2d_graph(2, 3),
    "multigraph": nx.MultiDiGraph([(7, 8), (7, 8), (8, 7), (8, 9), (3, 7)]),
}
ATTRIBUTES = [
    {},
    {"weight": 2.5},
    {"weight": np.float64(1.5), "color": "#ff0000"},
    {"weight": 3, "note": "a, b; 'c' {d}", "position": [1, 2], "nested": {"x": None}},
]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";", ", ", "|"])
def test_write_edgelist_round_trips(network, delimiter):
    for first_edge_index in (0, 1):  # with 1, the first edge has no attributes
        for attributes in ATTRIBUTES:
            expected = NETWORKS[network].copy()
            for *_, data in list(expected.edges(data=True))[first_edge_index:]:
                data.update(attributes)
            for data in (True, False, ["weight"]):
                nx.write_edgelist(expected, "graph.edgelist", delimiter=delimiter, data=data)
                graph = load_graph("graph.edgelist")
                assert_same_edges(graph, expected)
                if data is True:
                    assert all(repr(name) in " ".join(graph.notes) for name in attributes)


@pytest.mark.parametrize("name", ["graph.edgelist.gz", "graph.txt.bz2", "graph.weighted.edgelist"])
@pytest.mark.parametrize("network", ["integers", "strings"])
def test_write_weighted_edgelist_with_one_weight(name, network):
    expected = NETWORKS[network].copy()
    expected.edges[list(expected.edges)[-1]]["weight"] = 0.25
    nx.write_weighted_edgelist(expected, name)
    graph = load_graph(name)
    assert_same_edges(graph, expected)
    assert "values past column 2" in " ".join(graph.notes)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_attribute_dictionaries_with_other_line_endings(newline):
    graph = load_edge_list(f"\ufeff0 1 {{'weight': 2}}{newline}1 2 {{}}{newline}2 3 {{'a': 1}}")
    assert (graph.ids.tolist(), graph.edge_count) == ([0, 1, 2, 3], 3)


def test_write_edgelist_with_listed_attributes():
    expected = nx.cycle_graph(8)
    for name, value in {"weight": 0.5, "color": "dark red", "position": [1, 2]}.items():
        nx.set_edge_attributes(expected, value, name)
    nx.write_edgelist(expected, "graph.edgelist", data=["weight", "color", "position"])
    assert_same_edges(load_graph("graph.edgelist"), expected)


@pytest.mark.parametrize(
    ("text", "edge_count", "note"),
    [
        ("ann bob\ncy dee\ndee eve\n", 3, "no header: line 1 was read as an edge between 'ann'"),
        ("ann,bob\n", 1, "no header"),
        ("node1 node2\nnode3 node4\nnode4 node5\n", 3, "no header"),
        ("start end\nstart middle\nmiddle end\n", 3, "no header"),
        ("apple date\nfig kiwi\nkiwi lime\n", 3, "no header"),
        ("TP53,MDM2,0.9\nEGFR,KRAS,0.5\n", 2, "no header"),
        ("# Nodes: 3 Edges: 2\n#FromNodeId ToNodeId\n0 1\n# end\n1 2\n", 2, "undirected"),
        ("% sym unweighted\n% 2 3 3\n1 2 \n2 3 \n", 2, "line 3 was read as an edge"),
        ("# source target\nann bob\nbob cy\n", 2, "undirected"),
        ("boss,clerk\n1,2\n2,3\n", 2, "was read as a header: 'boss', 'clerk'"),
        ("gene_a,gene_b\nfoo,bar\nbar,baz\n", 2, "as a header"),
        ("follower followee\nann bob\nbob cy\n", 2, "as a header"),
        ("boss,clerk,weight\nann,bob,1\nbob,cy,2\n", 2, "describe edges are left out: 'weight'"),
        ("Our survey, May 2020\n\nfrom;to\na;b\nb;a\n", 1, "above the table in graph.txt"),
        ("from,to\na,b\nb,a\na,b\n", 1, "2 that repeat or reverse another"),
    ],
)
def test_first_row_is_classified_and_noted(text, edge_count, note):
    graph = load_edge_list(text)
    assert graph.edge_count == edge_count
    assert note in " ".join(graph.notes)


def test_node_table_disambiguates_edge_header():
    Path("nodes.csv").write_text("id\nann\nbob\ncy\n")
    graph = load_edge_list("boss,clerk\nann,bob\nbob,cy\n", "edges.csv")
    assert graph.ids.tolist() == ["ann", "bob", "cy"]


def test_savetxt_default_format_gives_integer_ids():
    np.savetxt("graph.txt", [[0, 1], [1, 250]])
    assert load_graph("graph.txt").ids.tolist() == [0, 1, 250]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ann Bob {}\nBob Mary Lou {}\n", "line 2: 'Bob Mary Lou' cannot be split"),
        ("New York Boston\nBoston Reno\n", "line 1: this row has 3 fields"),
        ("0 1 2 3\n1 2\n2 3 4\n3\n", "adjacency list"),
        ("0,1,1\n1,0,0\n1,0,0\n", "adjacency matrix"),
        pytest.param("0," * 200_001, "the limit is 200,000", id="too-many-columns"),
    ],
)
def test_rejects_ambiguous_edge_lists(text, message):
    with pytest.raises(GraphwardError, match=message):
        load_edge_list(text)


CELLS = st.sampled_from(["1", "22", "007", "+3", "4.0", "-5", "a", "b c", '"d"', "", "NA", "# e"])


@given(
    st.lists(st.tuples(CELLS, CELLS) | st.just(("from", "to")) | st.tuples(CELLS), max_size=2),
    st.sampled_from(",\t "),
    st.sampled_from(["\n", "\r\n"]),
)
def test_bulk_and_streaming_parsers_agree(rows, separator, newline):
    rows = [("from", "to"), *[("8", "9")] * 201, *rows, ("9", "10")]
    content = newline.join(map(separator.join, rows)).encode()
    results = []
    for min_bulk_bytes in (0, 10**9):
        with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as directory:
            patch.setattr(delimited, "MIN_BULK_BYTES", min_bulk_bytes)
            (table,) = read_tables(Path(directory, "graph.txt"), content).values()
            try:
                results.append(table.read_cells([0, 1]))
            except GraphwardError as error:
                results.append(str(error))
    assert results[0] == results[1]


def test_bulk_parser_peak_memory(monkeypatch):
    import pandas  # noqa: F401  (keeps the import out of the measurement)

    row_count = 600_000
    Path("edges.csv").write_text("source,target\n" + "1000,1001\n1001,1002\n" * (row_count // 2))
    monkeypatch.setattr(delimited.Table, "_encode_columns", None)  # the streaming parser
    tracemalloc.start()
    graph = load_graph("edges.csv")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(graph), graph.edge_count) == (3, 2)
    assert peak_bytes < 120 * row_count


def test_row_limit():
    Path("edges.csv.gz").write_bytes(gzip.compress(b"0,1\n" * 10_000_001, 1))
    for load in (load_graph, load_dataset):
        with pytest.raises(GraphwardError, match="10,000,001 rows; the limit is 10,000,000"):
            load("edges.csv.gz")
