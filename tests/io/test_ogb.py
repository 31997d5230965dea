"""OGB's raw directories."""

import gzip
import shutil
from pathlib import Path

import pytest

from graphward import GraphwardError, inspect_data, load_dataset, load_graph, split
from tests.support import get_edge_sets

GRAPH_FILES = {
    "raw/num-node-list": "2\n4\n1\n3\n2\n2\n",
    "raw/num-edge-list": "1\n2\n0\n2\n1\n1\n",
    "raw/edge": "0,1\n3,0\n1,2\n0,2\n2,1\n1,0\n0,1\n",
    "raw/edge-feat": "0\n" * 7,
    "raw/node-feat": "".join(f"{node},{node % 2}\n" for node in range(14)),
    "raw/graph-label": "1\n0\n0\n1\n1\n0\n",
    "split/scaffold/train": "0\n1\n2\n",
    "split/scaffold/valid": "4\n",
    "split/scaffold/test": "5\n3\n",
}
NODE_FILES = {
    "raw/num-node-list": "6\n",
    "raw/num-edge-list": "3\n",
    "raw/edge": "0,1\n1,2\n4,3\n",
    "raw/node-feat": "".join(f"{node}.5,-1\n" for node in range(6)),
    "raw/node-label": "0\n1\nnan\n1\n0\n1\n",
    "raw/node_year": "2020\n" * 6,
    "split/time/train": "0\n1\n",
    "split/time/valid": "3\n",
    "split/time/test": "4\n5\n",
}


def write_ogb(files, *, compress=True):
    for key, text in files.items():
        path = Path("toy", key + ".csv" + ".gz" * compress)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if compress else text.encode())
    return "toy"


@pytest.mark.parametrize("source", ["toy", "toy/raw", "toy/raw/edge.csv.gz", "toy.zip"])
def test_graph_set_from_each_path(source):
    shutil.make_archive(write_ogb(GRAPH_FILES), "zip", ".", "toy")
    dataset = load_dataset(source)
    assert get_edge_sets(dataset.graphs)[:4] == [
        {(0, 1)},
        {(0, 3), (1, 2)},
        set(),
        {(0, 2), (1, 2)},
    ]
    assert dataset.graphs.labels.tolist() == [1, 0, 0, 1, 1, 0]
    assert dataset.graphs.node_attributes[:, 0].tolist() == list(range(14))
    assert (dataset.name, dataset.integer_shape) == ("toy", (2,))
    assert dataset.notes == ()
    assert len(dataset.graphs.edge_features) == len(dataset.graphs.indices)


def test_stored_split_with_skipped_graphs():
    labels = {"raw/graph-label": '\n0.0\n""\n1.0\n1.0\n0.0\n'}
    write_ogb(GRAPH_FILES | labels, compress=False)
    result = split(data="toy", clients=1, out="default")
    assert result.dataset.skipped == ("graph 0: no label", "graph 2: no label")
    assert result.dataset.classes == ("0", "1")
    assert [result.dataset.ids[index] for index in result.test] == ["3", "5"]
    assert [result.dataset.ids[index] for index in result.clients[0]] == ["1", "4"]
    redrawn = split(data="toy", clients=1, test_fraction=0.5, out="redrawn")
    assert "own split is replaced by --test-fraction 0.5" in " ".join(redrawn.notes)


def test_task_selection_by_name_or_number():
    write_ogb(GRAPH_FILES | {"raw/graph-label": "1,0\n0,\n0,1\n,1\n1,1\n0,0\n"})
    with pytest.raises(GraphwardError, match=r"2 tasks.*--label.*all: '1', '2'"):
        load_dataset("toy")
    assert inspect_data("toy").facts["Graphs"].startswith("6")
    write_ogb({"mapping/mol": "NR-AR,SR-p53,smiles,mol_id\n" + "0,0,CCO,x\n" * 6})
    for label in ("2", "sr-p53"):
        dataset = load_dataset("toy", label=label)
        assert dataset.graphs.labels.tolist() == [0, 1, 1, 1, 0]
        assert dataset.smiles == ("CCO",) * 5
    with pytest.raises(GraphwardError, match=r"no task 'x'.*'NR-AR', 'SR-p53'"):
        load_dataset("toy", label="x")


def test_label_file_with_bom_crlf_and_trailing_commas():
    write_ogb(GRAPH_FILES | {"raw/graph-label": "\ufeff1,\r\n0,\r\n\r\n0,\r\n1,\r\n1,\r\n0,"})
    assert load_dataset("toy").graphs.labels.tolist() == [1, 0, 0, 1, 1, 0]


def test_missing_label_file():
    write_ogb({key: text for key, text in GRAPH_FILES.items() if "label" not in key})
    with pytest.raises(GraphwardError, match="lacks graph-label"):
        load_dataset("toy")
    assert load_dataset("toy", labelled=False).graphs.labels.tolist() == [-1] * 6


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("raw/edge", "0,1\n", "edge.csv.gz has 1 rows, but toy has 7 edges"),
        ("raw/edge", "0,1\n" * 6 + "0,2\n", "edge.csv.gz, line 7: node ids"),
        ("raw/node-feat", "1,2\n", "node-feat.csv.gz has 1 rows"),
        ("raw/graph-label", "1\n0\n", "graph-label.csv.gz has 2 rows"),
        ("raw/num-node-list", "2\n99999999999\n", "line 2: counts must"),
        ("split/scaffold/test", "6\n", "line 1: indices must run from 0 to 5"),
        ("raw/triplet-type-list", "a,b,c\n", "heterogeneous"),
    ],
)
def test_inconsistent_files_are_named(key, text, message):
    with pytest.raises(GraphwardError, match=message):
        load_dataset(write_ogb(GRAPH_FILES | {key: text}))


@pytest.mark.parametrize("source", ["toy", "toy/raw", "toy/raw/edge.csv.gz"])
def test_node_level_directory(source):
    write_ogb(NODE_FILES)
    graph = inspect_data(source).data
    assert (len(graph), graph.edge_count) == (6, 3)
    assert graph.labels.tolist() == [0, 1, -1, 1, 0, 1]
    assert graph.features.toarray()[5].tolist() == [5.5, -1]
    assert [nodes.tolist() for nodes in graph.split] == [[0, 1], [3], [4, 5]]
    assert "Files that are not used: 'node_year.csv.gz'." in graph.notes


def test_load_graph_rejects_graph_set():
    write_ogb(GRAPH_FILES)
    with pytest.raises(GraphwardError, match="holds 6 graphs"):
        load_graph("toy/raw/edge.csv.gz")
