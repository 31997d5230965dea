"""An edge list with its labels, features or split in other files."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from graphward import GraphwardError, load_dataset, load_graph

EDGES = "0 1\n1 2\n2 3\n3 4\n4 5\n5 0\n"
LABELS = [1, 1, 0, 1, 0, 0]
INDEX_LISTS = [[0], [1, 2, 11], [0, 10, 11], [3], [2, 3], [1, 4, 5, 6]]
FEATURES = np.array([np.isin(np.arange(12), indices) for indices in INDEX_LISTS], int)


def write_files(files):
    Path("data").mkdir()
    for name, content in files.items():
        path = Path("data", name)
        if isinstance(content, str):
            path.write_text(content)
        elif sparse.issparse(content):
            sparse.save_npz(path, content)
        else:
            np.save(path, content)


def format_rows(template, header=""):
    """Return one line for each node. `values` and `indices` are its features, joined by commas."""
    return header + "".join(
        template.format(
            id=node,
            label=LABELS[node],
            values=",".join(map(str, FEATURES[node])),
            indices=",".join(map(str, INDEX_LISTS[node])),
        )
        + "\n"
        for node in range(6)
    )


CSV_EDGES = "id_1,id_2\n" + EDGES.replace(" ", ",")
ID_LABELS = format_rows("{id} {label}")
TRIPLETS = "".join(f"{node},{index},1\n" for node, index in np.transpose(FEATURES.nonzero()))
LAYOUTS = {
    "snap": {"email-Eu.txt": "# a, b\n" + EDGES, "email-Eu-department-labels.txt": ID_LABELS},
    "struc2vec": {"usa-air.edgelist": EDGES, "labels-usa-air.txt": "node label\n" + ID_LABELS},
    "positional": {"graph.txt": EDGES, "labels.txt": format_rows("{label}")},
    "musae": {
        "git_edges.csv": CSV_EDGES,
        "git_target.csv": format_rows("{id},user{id},{label}", "id,name,ml_target\n"),
        "git_features.json": json.dumps(dict(reversed(list(enumerate(INDEX_LISTS))))),
    },
    "twitch": {
        "edges.csv": CSV_EDGES,
        "target.csv": format_rows("90{id},7{id},{label},{id}", "id,days,mature,new_id\n"),
        "features.csv": "node_id,feature_id,value\n" + TRIPLETS,
    },
    "geom-gcn": {
        "out1_graph_edges.txt": "node_id\tnode_id\n" + EDGES.replace(" ", "\t"),
        "out1_node_feature_label.txt": format_rows(
            "{id}\t{values}\t{label}", "node_id\tfeature\tlabel\n"
        ),
    },
    "geom-gcn-film": {
        "out1_graph_edges.txt": "node_id\tnode_id\n" + EDGES.replace(" ", "\t"),
        "out1_node_feature_label.txt": format_rows(
            "{id}\t{indices}\t{label}", "node_id\tfeature(feature_amount:11)\tlabel\n"
        ),
    },
    "linqs": {
        "tiny.cites": EDGES,
        "tiny.content": format_rows("{id},{values},{label}").replace(",", "\t"),
    },
    "pandas": {
        "edges.csv": CSV_EDGES,
        "labels.csv": format_rows("{id},{label}", ",0\n"),
        "features.csv": format_rows("{values}", ",".join(map(str, range(12))) + "\n"),
    },
    "arrays": {
        "edgelist.txt": EDGES,
        "labels.npy": np.eye(2)[LABELS],
        "attrs.npz": sparse.csr_array(FEATURES),
    },
    "graphsaint": {
        "adj_full.npz": sparse.csr_array(np.roll(np.eye(6), 1, axis=1)),
        "class_map.json": json.dumps(dict(enumerate(LABELS))),
        "feats.npy": FEATURES,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_labels_and_features(layout):
    write_files(LAYOUTS[layout])
    for source in ("data", Path("data", next(iter(LAYOUTS[layout])))):
        graph = load_graph(source)
        assert (graph.ids.tolist(), graph.edge_count) == (list(range(6)), 6)
        assert graph.labels.tolist() == LABELS
        assert graph.has_features == (layout not in ("snap", "struc2vec", "positional"))
        if graph.has_features:
            np.testing.assert_array_equal(graph.features.toarray(), FEATURES)
        assert "Not read" not in " ".join(graph.notes)


def test_label_file_selects_matching_edge_list():
    other_files = {"eu-air.edgelist": "7 8\n", "labels-eu-air.txt": "node label\n7 a\n8 b\n"}
    write_files(LAYOUTS["struc2vec"] | other_files)
    assert load_graph("data/labels-usa-air.txt").labels.tolist() == LABELS
    assert load_graph("data/eu-air.edgelist").classes == ("a", "b")
    with pytest.raises(GraphwardError, match="several edge tables"):
        load_graph("data")


def test_notes_list_unread_files_and_columns():
    extra_files = {"old_target.csv": "id,y\n0,1\n", "edge_features.csv": "1\n", "notes.pdf": "x"}
    write_files(LAYOUTS["musae"] | extra_files)
    notes = " ".join(load_graph("data").notes)
    assert "Not read: 'edge_features.csv', 'notes.pdf', 'old_target.csv'" in notes
    assert "Unused columns of git_target.csv: 'name'" in notes


def test_class_name_list_is_ignored():
    write_files({"edges.txt": EDGES, "labels.json": '{"0": "cat", "1": "dog"}'})
    graph = load_graph("data")
    assert graph.classes == ()
    assert "Not read: 'labels.json'." in graph.notes


def test_content_file_with_dangling_and_text_ids():
    content = "12\t1\t0\tAI\nhahn98\t0\t1\tDB\nhttp://a.edu/?x=1,2\t1\t1\tAI\n"
    write_files({"c.content": content, "c.cites": "12 hahn98\nlost http://a.edu/?x=1,2\n12 lost\n"})
    graph = load_graph("data/c.content")
    assert graph.ids.tolist() == ["12", "hahn98", "http://a.edu/?x=1,2", "lost"]
    assert (graph.labels.tolist(), graph.edge_count) == ([0, 1, 0, -1], 3)
    assert "1 node(s) have edges but no row in c.content" in " ".join(graph.notes)


def test_rejects_inconsistent_thousands_separator_in_id():
    write_files({"edges.txt": "1 2\n2 1205\n", "labels.csv": "id;label\n1;a\n2;a\n1.205;b\n"})
    with pytest.raises(GraphwardError, match=r"node '1205' .* which has the similar id '1\.205'"):
        load_graph("data")


def test_positional_labels_follow_one_based_ids():
    write_files({"edges.txt": "1 2\n2 3\n", "labels.txt": "a\nb\na\n"})
    graph = load_graph("data")
    assert (graph.ids.tolist(), graph.labels.tolist()) == ([1, 2, 3], [0, 1, 0])


def test_labels_in_node_attributes_file():
    rows = format_rows("{id},{id}.5,team {label}", "id,age,team\n")
    write_files({"edges.csv": CSV_EDGES, "node_attributes.csv": rows})
    graph = load_graph("data")
    assert (graph.labels.tolist(), graph.feature_names) == (LABELS, ("age",))


def test_cora_as_cites_and_content_files(real_graphs):
    expected = load_graph("Cora").subgraph(np.arange(500))
    edges = np.transpose(expected.adjacency().nonzero())
    rows = np.c_[expected.ids, expected.features.toarray(), expected.labels]
    np.savetxt("cora.cites", edges, "%d", "\t")
    np.savetxt("cora.content", rows[::-1], "%d", "\t")
    graph = load_graph("cora.cites")
    np.testing.assert_array_equal(graph.labels, expected.labels)
    assert (graph.features != expected.features).nnz == 0
    assert (graph.adjacency() != expected.adjacency()).nnz == 0


def test_split_file_without_validation_nodes():
    split = "id,split\n0,train\n2,train\n1,test\n"
    write_files({"edges.txt": EDGES, "labels.txt": ID_LABELS, "split.csv": split})
    assert [indices.tolist() for indices in load_graph("data").split] == [[0, 2], [], [1]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels.txt": "0\n1\n0\n1\n"}, "4 rows and no column of node ids.* from 0 to 5"),
        ({"labels.txt": "0\n" + format_rows("{label}")}, "7 rows and no column of node ids"),
        ({"labels.txt": ID_LABELS + "3 0\n"}, "line 4: node '3' is listed again in line 7"),
        ({"labels.txt": "70 1\n71 1\n"}, "node '0' is not in labels.txt"),
        ({"features.json": "{"}, "not valid JSON"),
        ({"features.json": '{"0": [1], "1": [2, 900000]}'}, "limit is 100,000 features"),
        ({"labels.npy": np.array([{}] * 6)}, "not an array of numbers or strings"),
        ({"target.csv": format_rows("{id},{label},1{label}", "id,a,b\n")}, "'a', 'b'. Name one"),
    ],
)
def test_rejects_invalid_companion_files(files, message):
    write_files({"edges.txt": EDGES} | files)
    with pytest.raises(GraphwardError, match=message):
        load_graph("data")


@pytest.mark.parametrize("prefix", ["", "class "])
def test_label_column_with_500_classes(prefix):
    nodes = "".join(f"{node},{prefix}{node % 500}\n" for node in range(700))
    write_files({"edges.csv": CSV_EDGES, "nodes.csv": "id,label\n" + nodes})
    graph = load_graph("data")
    assert (len(graph.classes), graph.classes[graph.labels[503]]) == (500, f"{prefix}3")


def test_graph_dataset_with_500_classes_and_node_labels():
    rows = "".join(f"{graph},0,type {graph % 500}\n" for graph in range(700))
    labels = "".join(f"{graph},class {graph % 500}x\n" for graph in reversed(range(700)))
    write_files(
        {
            "edges.csv": "graph_id,source,target\n0,0,0\n",
            "nodes.csv": "graph_id,id,label\n" + rows,
            "graph_labels.csv": "graph_id,label\n" + labels,
        }
    )
    dataset = load_dataset("data")
    assert len(dataset.classes) == len(set(dataset.graphs.node_labels)) == 500
    assert dataset.classes[dataset.graphs.labels[dataset.ids.index("503")]] == "class 3x"
