"""Edge, node and graph tables, and their equivalents in GraphML and NetworkX."""

import csv
import tempfile
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from graphward import (
    GraphwardError,
    inspect_data,
    load_dataset,
    load_graph,
    nettack,
    train,
)
from graphward.cli.main import app
from tests.io.networks.support import (
    format_csv,
    get_edge_id_pairs,
    read_result_csv,
    write_directory,
    write_text_id_graph,
)
from tests.support import assert_same_graphs, make_random_graphs

EDGES = "source,target\nzoe,ann\nann,Bo b\nBo b,zoe\nzoe,#cy\nann,zoe\n"
NODES = """id,age,city,label
zoe,30.5,Oslo,staff
ann,41,Rome,guest
Bo b,-2,Oslo,
#cy,7,Oslo,staff
di,0,Rome,staff
"""


def assert_example_graph(graph):
    assert graph.ids.tolist() == ["#cy", "Bo b", "ann", "di", "zoe"]
    assert get_edge_id_pairs(graph) == {
        frozenset(row.split(",")) for row in EDGES.split("\n")[1:-1]
    }
    assert (graph.classes, graph.labels.tolist()) == (("guest", "staff"), [1, -1, 0, 1, 1])
    expected = [[7, 1, 0], [-2, 1, 0], [41, 0, 1], [0, 0, 1], [30.5, 1, 0]]
    assert graph.features.toarray().tolist() == expected


def test_single_graph_formats_agree():
    write_directory(edges_csv=EDGES, nodes_csv=NODES)
    Path("friends-links.tsv").write_text(EDGES.replace(",", "\t").partition("\n")[2])
    Path("Friends_Nodes.csv").write_text(NODES.replace(",", ";").replace("30.5", "30,5"))
    workbook = pytest.importorskip("openpyxl").Workbook()
    for title, text in (("People", NODES), ("Ties", EDGES)):
        worksheet = workbook.create_sheet(title)
        for row in csv.reader(text.splitlines()):
            worksheet.append(row)
    workbook.save("net.xlsx")
    network = nx.MultiDiGraph([*csv.reader(EDGES.splitlines()[1:])])
    for row in csv.DictReader(NODES.splitlines()):
        network.add_node(row.pop("id"), **row | {"age": float(row["age"])})
    nx.write_graphml(network, "net.graphml")
    files = "net", "net/edges.csv", "net/nodes.csv", "friends-links.tsv", "net.xlsx", "net.graphml"
    for source in (*files, network):
        assert_example_graph(load_graph(source))


def test_irregular_node_table():
    rows = [",".join(reversed(line.split(","))) for line in NODES.splitlines()]
    nodes = "\n".join([*rows, ",,76.5,Total"]).replace("staff,Rome", "Staff.,\uff32ome\0")
    assert_example_graph(load_graph(write_directory(edges_csv=f"```\n{EDGES}```", nodes_csv=nodes)))
    accented_graph = load_graph(
        write_directory("other", edges_csv="from,to\nZo\u00eb,NA\nZoe\u0308,b\n")
    )
    assert accented_graph.ids.tolist() == ["NA", "Zo\u00eb", "b"]


IDS = st.text("aB7 ,;\"'é=", min_size=1, max_size=4).map(lambda text: " ".join(f"n{text}".split()))


@given(st.lists(st.tuples(IDS, IDS), min_size=1), st.sampled_from(",;\t"))
def test_ids_round_trip(edges, separator):
    with tempfile.TemporaryDirectory() as directory:
        with (path := Path(directory, "g.csv")).open("w", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([("from", "to"), *edges])
        graph = load_graph(path)
    assert get_edge_id_pairs(graph) == {
        frozenset(endpoints) for endpoints in edges if endpoints[0] != endpoints[1]
    }
    assert graph.ids[graph.find(edges)].tolist() == list(map(list, edges))
    assert not graph.has_features


@pytest.mark.parametrize(
    "text",
    [
        "# A graph, from us\n# FromNodeId\tToNodeId\n10\t2\n2\t300\n",
        "10 2 0.5\n2   300 1\n",
        ",weight,dst,src\n0,1,2,10.0\n1,1,300,2.0\n2,1,4,\n",
        "protein1,protein2,score\n10,2,1\n2,300,1\n4,NA,1\n",
    ],
)
def test_integer_ids(text):
    graph = load_graph(write_directory(g_txt=text))
    assert (graph.ids.tolist(), graph.edge_count) == ([2, 10, 300], 2)
    assert graph.find(["300", 2]).tolist() == [2, 0]
    assert graph.get_neighbors(0).tolist() == [1, 2]
    assert len(graph.skipped) == text.count("4,")
    for unknown_id in (3, "x"):
        with pytest.raises(GraphwardError, match=f"no node {unknown_id} in net"):
            graph.find([unknown_id])


def test_node_column_roles():
    split_names = "train", "val", "test"
    rows = [
        f'v{n},Person {n}x,{"ab"[n % 2]},{n % 2},"[{n}, 1]",{split_names[n % 3]},{n // 6}'
        for n in range(12)
    ]
    nodes = "\n".join(["id,Label,party,code,vector,split,floor", *rows])
    write_directory(edges_csv="v0,v1\nv1,v2\nv2,v99\n", nodes_csv=nodes)
    with pytest.raises(GraphwardError, match=r"classes: 'party', 'code', 'floor'. Name one"):
        load_graph("net")
    graph = load_graph("net", label="Party")
    assert graph.features[graph.find(["v7", "v99"])].toarray().tolist() == [[1, 7, 1], [0, 0, 0]]
    assert graph.feature_names == ("floor", "vector[0]", "vector[1]")
    assert sorted(graph.ids[graph.split.test]) == ["v11", "v2", "v5", "v8"]
    notes = " ".join(graph.notes)
    assert "repeat the class are left out: 'code'" in notes
    assert "free text are left out: 'Label'" in notes
    assert "1 node(s) have edges but no row" in notes
    assert load_graph("net", label="none").classes == ()
    with pytest.raises(GraphwardError, match=r"no node 'w11' in net. Did you mean 'v11'"):
        graph.find("w11")


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        (
            EDGES + "Ann,di\n",
            NODES,
            "line 7: node 'Ann' is not in nodes.csv, which has the similar id 'ann'",
        ),
        ("from,to\n1,1.23457E+15\n", NODES, "line 2: the id .* was rounded"),
        ("from,to\n1,2\n", NODES, "nor is any other"),
        (EDGES, NODES + "ann,1,Oslo,staff\n", "line 3: node 'ann' is listed again in line 7"),
        (EDGES, NODES.replace("41", "4l"), "line 3: '4l' in column 'age': expected a number"),
        (EDGES, NODES.replace("41", '"1,234"'), "decimals or thousands"),
        (EDGES, NODES.replace("41", "1e99"), "line 3: a value is too large"),
        ("day,boss,clerk\nmon,zoe,ann\n", NODES, "Name them source and target"),
        ("graph,from,to\n1,zoe,ann\n", NODES, "nodes.csv needs one too"),
    ],
)
def test_error_messages(edges, nodes, message):
    with pytest.raises(GraphwardError, match=message):
        load_graph(write_directory(edges_csv=edges, nodes_csv=nodes))


def test_graphml_defaults_and_errors():
    def load_graphml(body, prolog=""):
        Path("g.graphml").write_text(f"{prolog}<graphml>{body}</graphml>")
        return load_graph("g.graphml")

    key = '<key id="k" for="node" attr.name="class"><default>a</default></key>'
    nodes = '<node id="x"/><node id="y"><data key="k">b</data></node>'
    graph = load_graphml(f'{key}<graph>{nodes}<edge source="x" target="y"/></graph>')
    assert (graph.classes, graph.labels.tolist(), graph.edge_count) == (("a", "b"), [0, 1], 1)
    for arguments, message in [
        (("<graph/>", '<!DOCTYPE g [<!ENTITY a "aaaa">]>'), "entity declarations"),
        (("<graph>\n<edge source='x'/></graph>",), "line 2: this <edge> needs source and target"),
        (("<graph>",), "truncated"),
        (("",), "has no <graph>"),
    ]:
        with pytest.raises(GraphwardError, match=message):
            load_graphml(*arguments)


def make_table_rows(graphs):
    """Return the rows of the node and edge tables. Node ids restart in each graph."""
    graph_index = np.repeat(np.arange(len(graphs)), graphs.sizes)
    local_ids = np.arange(graphs.node_count) - graphs.offsets[graph_index]
    nodes = [
        (
            f"g{graph_index[v]}",
            local_ids[v],
            graphs.node_labels[v],
            *graphs.node_attributes[v].tolist(),
        )
        for v in range(graphs.node_count)
    ]
    return nodes, [
        (f"g{graph_index[a]}", local_ids[a], local_ids[b]) for a, b in np.transpose(graphs.edges())
    ]


@pytest.mark.parametrize("seed", range(3))
def test_graph_dataset_formats_agree(seed):
    graphs = make_random_graphs(seed)
    nodes, edges = make_table_rows(graphs)
    classes = {f"g{index}": "abc"[label] for index, label in enumerate(graphs.labels)}
    texts = {"edges_csv": format_csv("graph_id,src_id,dst_id", edges)}
    header = "graph_id,node_id,type,x,y,z"
    write_directory(
        "two",
        **texts,
        nodes_csv=format_csv(header + ",class", [(*n, classes[n[0]]) for n in nodes]),
    )
    graph_table = format_csv("graph_id,label", [*classes.items(), ("empty", "a")])
    write_directory("three", **texts, nodes_csv=format_csv(header, nodes), graphs_csv=graph_table)
    keys = {"graph": ["class"], "node": ["type", "x", "y", "z"]}
    xml = [f'<key id="{key}" for="{kind}"/>' for kind, names in keys.items() for key in names]
    networks = {name: nx.Graph(name=name, label=label) for name, label in classes.items()}
    for name, node, *values in nodes:
        networks[name].add_node(node, **dict(zip(keys["node"], values, strict=True)))
    for name, *endpoints in edges:
        networks[name].add_edge(*endpoints)
    for name, network in networks.items():
        xml.append(f'<graph id="{name}"><data key="class">{classes[name]}</data>')
        for node, values in network.nodes(data=True):
            data = "".join(f'<data key="{key}">{value}</data>' for key, value in values.items())
            xml.append(f'<node id="{node}">{data}</node>')
        xml += [*(f'<edge source="{a}" target="{b}"/>' for a, b in network.edges), "</graph>"]
    Path("all.graphml").write_text(f"<graphml>{''.join(xml)}</graphml>")
    for source in ("two", "three", "three/edges.csv", "all.graphml", list(networks.values())):
        dataset = load_dataset(source)
        assert_same_graphs(dataset.graphs, graphs)
        assert (dataset.ids, dataset.classes) == (tuple(classes), ("a", "b", "c"))
    assert load_dataset("three").skipped == ("graph empty: no nodes",)
    with pytest.raises(GraphwardError, match="holds 12 graphs"):
        load_graph("two")
    with pytest.raises(GraphwardError, match=r"'type' of nodes.csv differs within a graph"):
        load_dataset("two", label="type")


def test_text_node_label_codes_are_file_independent():
    def load_node_labels(name, atoms):
        rows = [(index, 0, atom, index % 2) for index, atom in enumerate(atoms)]
        texts = {
            "edges_csv": "graph,from,to\n0,0,0",
            "nodes_csv": format_csv("graph,id,atom,y", rows),
        }
        return load_dataset(write_directory(name, **texts)).graphs.node_labels

    first, second = load_node_labels("first", "CNO"), load_node_labels("second", "OS")
    assert first[2] == second[0] != second[1]


def test_loaders_reject_other_level():
    for source in (write_directory(edges_csv=EDGES), "Cora"):
        with pytest.raises(GraphwardError, match="is one graph"):
            load_dataset(source)
    with pytest.raises(GraphwardError, match="holds molecules"):
        load_graph(write_directory("set", set_csv="smiles,y\nCC,1\nCCO,0\n"))


def test_training_reports_original_ids():
    result = train(data=write_text_id_graph(), label="team", epochs=10)
    rows = read_result_csv(result, "predictions.csv")
    expected = csv.DictReader(Path("people/nodes.csv").read_text().splitlines())
    assert {row["node"]: row["label"] for row in rows} == {r["id"]: r["team"] for r in expected}


def test_nettack_reports_original_ids():
    graph = load_graph(write_text_id_graph(), label="team")
    targets = graph.ids[[5, 2]].tolist()
    options = {"targets": ", ".join(targets), "evaluate": "none"}
    result = nettack(data="people", label="team", **options)
    integer_id_graph = replace(graph, ids=np.arange(len(graph)))
    reference = nettack(data=integer_id_graph, **options | {"targets": "5 2"})
    flips = read_result_csv(result, "flips.csv")
    assert [row["margin"] for row in flips] == [
        row["margin"] for row in read_result_csv(reference, "flips.csv")
    ]
    for row, expected in zip(flips, read_result_csv(reference, "flips.csv"), strict=True):
        other = (
            graph.ids[int(expected["other"])] if expected["kind"] == "edge" else expected["other"]
        )
        assert [row["node"], row["other"]] == [graph.ids[int(expected["node"])], other]
    assert list(result.attacks) == result.summary["targets"] == targets
    assert (result.perturbed(targets[0]).adjacency() != reference.perturbed(5).adjacency()).nnz == 0
    html = result.report.read_text()
    assert targets[0].replace("<b>", "&lt;b&gt;") in html
    assert targets[0] not in html
    features = nettack(data=graph, perturb="features", **options)
    assert {row["other"] for row in read_result_csv(features, "flips.csv")} <= set(
        graph.feature_names
    )
    assert (features.perturbed(targets[0]).features != graph.features).nnz > 0
    rerun = nettack(result.path / "settings.toml")
    assert read_result_csv(rerun, "flips.csv") == flips


def test_inspect():
    write_directory(edges_csv=EDGES + "di,\n", nodes_csv=NODES)
    output = " ".join(CliRunner().invoke(app, ["inspect", "net"]).stdout.split())
    for expected in (
        "Nodes 5 (1 isolated)",
        "staff 3 75.0%",
        "edges.csv, line 7: an id is missing",
    ):
        assert expected in output
    assert CliRunner().invoke(app, ["inspect", "net", "--ids"]).stdout.splitlines()[2] == "1\tBo b"
    inspection = inspect_data(write_text_id_graph())
    assert (inspection.classes, "Name one with --label" in inspection.notes[-1]) == ({}, True)
    assert inspect_data("synthetic").facts["Graphs"] == "1,000"
