"""Planetoid and npz files."""

import collections
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from graphward import GraphwardError, load_graph, train
from graphward.io.nodes.planetoid import load_pickled_data
from tests.support import ROOT

FEATURES = np.arange(1, 22, dtype=np.float32).reshape(7, 3)
ONE_HOT = np.eye(2, dtype=np.int32)[[0, 1, 0, 1, 1, 0, 1]]


def write_planetoid(directory="toy", protocol=2, **changes):
    """Seven nodes: the test nodes are 6 and 4, in that order, and 5 has no row."""
    parts = {
        "y": ONE_HOT[:2],
        "allx": sparse.csr_matrix(FEATURES[:4]),
        "ally": ONE_HOT[:4],
        "tx": sparse.csr_matrix(FEATURES[[6, 4]]),
        "ty": np.asfortranarray(ONE_HOT[[6, 4]]),
        "graph": collections.defaultdict(list, {0: [1, 1, 0], 1: [0], 5: [6], 6: [5]}),
        "test.index": b"6\n4\n",
    }
    Path(directory).mkdir(exist_ok=True)
    for part, value in (parts | changes).items():
        content = value if isinstance(value, bytes) else pickle.dumps(value, protocol)
        Path(directory, f"ind.toy.{part}").write_bytes(content)
    return directory


def write_npz(path="toy.npz", **changes):
    adjacency, rows = sparse.csr_array(np.eye(7, k=1) * 2), sparse.csr_array(FEATURES)
    arrays = {
        f"{name}_{part}": getattr(matrix, part)
        for name, matrix in (("adj", adjacency), ("attr", rows))
        for part in ("data", "indices", "indptr", "shape")
    }
    arrays = arrays | {"labels": ONE_HOT.argmax(axis=1)} | changes
    np.savez(path, **{name: value for name, value in arrays.items() if value is not None})
    return path


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("source", ["toy", "toy/ind.toy", "toy/ind.toy.graph", "toy/Toy"])
def test_planetoid_rows_map_to_nodes(protocol, source):
    write_planetoid(protocol=protocol, **{"test.index": b"\xef\xbb\xbfnode\r\n6\r\n\r\n4"})
    graph = load_graph(source)
    np.testing.assert_array_equal(graph.features.toarray(), FEATURES * (np.arange(7) != 5)[:, None])
    assert graph.labels.tolist() == [0, 1, 0, 1, 1, -1, 1]
    assert [nodes.tolist() for nodes in graph.split] == [[0, 1], [2, 3], [4, 6]]
    assert (graph.edge_count, len(graph.notes)) == (2, 2)


class MaliciousPayload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_pickled_code_is_not_executed():
    with pytest.raises(GraphwardError, match="which is not data"):
        load_graph(write_planetoid(graph=MaliciousPayload()))
    with pytest.raises(GraphwardError, match="other than numbers"):
        load_graph(write_planetoid(ally=np.array([None])))
    with pytest.raises(GraphwardError, match="damaged"):
        load_graph(write_npz(labels=np.array([MaliciousPayload()] * 7)))
    assert load_graph(write_npz(class_names=np.array([MaliciousPayload()] * 2))).classes == (
        "0",
        "1",
    )
    assert not Path("executed").exists()


@given(st.integers(0, 10**6), st.integers(0, 255))
def test_corrupt_pickle_is_read_or_rejected(offset, byte):
    content = bytearray(pickle.dumps(sparse.csr_matrix(FEATURES), 2))
    content[offset % len(content)] = byte
    try:
        actual = load_pickled_data("file", bytes(content))
    except GraphwardError as error:
        assert "damaged" in str(error)
    else:
        assert not sparse.issparse(actual) or actual.indices.max() < actual.shape[1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: write_planetoid(**{"test.index": b"6\n6\n"}), "line 2: this node is listed twice"),
        (lambda: write_planetoid(**{"test.index": b"6\n1\n"}), "line 2: expected a node from 4"),
        (lambda: write_planetoid(**{"test.index": b"6\n"}), "lists 1 nodes"),
        (lambda: write_planetoid(graph={6: [70]}), "are inconsistent"),
        (lambda: write_planetoid(graph={10**12: []}), "the limit is"),
        (lambda: write_planetoid(ty=ONE_HOT), "are inconsistent"),
        (lambda: write_npz(adj_indptr=None), "holds no graph"),
        (lambda: write_npz(adj_indices=np.full(6, 99)), "damaged"),
        (lambda: write_npz(attr_data=np.full(21, np.nan)), "only finite values"),
        (lambda: write_npz(labels=np.arange(3)), "labels of shape"),
        (lambda: write_npz(labels=np.full(7, 0.5)), "whole numbers"),
        (lambda: ROOT / "README.md", "in no format that is read"),
        (lambda: "Coar", "Did you mean 'Cora'"),
        (lambda: "nowhere/toy.npz", "no file or directory"),
    ],
)
def test_invalid_file_error(source, message):
    with pytest.raises(GraphwardError, match=message):
        load_graph(source())


def test_npz_changes_are_noted():
    graph = load_graph(write_npz(attr_indptr=None, class_names=np.array(["no\n", "yes"])))
    assert (graph.edge_count, graph.has_features, graph.classes) == (6, False, ("no", "yes"))
    assert graph.notes == (
        "Edges were made undirected.",
        "Edge weights were left out.",
        "Arrays that are left out: 'attr_data', 'attr_indices', 'attr_shape'.",
    )


@pytest.mark.parametrize(
    ("name", "counts", "accuracy"),
    [
        ("Cora", (2708, 5278, 1433, 7), 0.81),
        ("citeseer", (3327, 4552, 3703, 6), 0.70),
        ("Pubmed", (19717, 44324, 500, 3), 0.79),
        ("Cora-ML", (2995, 8158, 2879, 7), None),
        ("PolBlogs", (1490, 16715, 1490, 2), None),
        ("npz/cora.npz", (2708, 5278, 1433, 7), None),
        ("npz/citeseer.npz", (3312, 4536, 3703, 6), None),
    ],
)
def test_public_graphs(real_graphs, name, counts, accuracy):
    graph = load_graph(real_graphs / name if "/" in name else name)
    assert (len(graph), graph.edge_count, graph.features.shape[1], len(graph.classes)) == counts
    if accuracy:
        assert train(data=graph).summary["accuracy"] == pytest.approx(accuracy, abs=0.02)
