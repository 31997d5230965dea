"""The array layouts of npz files."""

import numpy as np
import pytest
from scipy import sparse

from graphward import GraphwardError, load_graph

EDGES = np.array([[0, 1], [1, 2], [2, 3], [0, 3], [3, 4]])
ADJACENCY = sparse.coo_array((np.ones(5), EDGES.T), (6, 6))
FEATURES = np.arange(12, dtype=np.float16).reshape(6, 2)
LABELS = np.array([0, 1, 0, 1, 1, 0])
MASKS = np.arange(6) // 2 == np.arange(3)[:, None]


def load_arrays(label=None, /, **arrays):
    np.savez("graph.npz", **arrays)
    return load_graph("graph.npz", label=label)


def assert_has_edges(graph):
    np.testing.assert_array_equal(graph.adjacency().toarray(), (ADJACENCY + ADJACENCY.T).toarray())


@pytest.mark.parametrize("matrix_format", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("container", [sparse.coo_array, sparse.coo_matrix])
def test_scipy_save_npz(matrix_format, container):
    sparse.save_npz("graph.npz", container(ADJACENCY * 2).asformat(matrix_format))
    graph = load_graph("graph.npz")
    assert_has_edges(graph)
    assert graph.notes == ("Edges were made undirected.", "Edge weights were left out.")


@pytest.mark.parametrize(
    "arrays",
    [
        {"edge_index": EDGES.T, "x": FEATURES, "y": LABELS[:, None]},
        {"edge_index": EDGES, "X": FEATURES, "Y": np.eye(2)[LABELS]},
        {"edges": EDGES, "node_features": FEATURES, "node_labels": LABELS},
        {"edges": np.c_[EDGES, [0.5] * 5], "features": FEATURES, "target": LABELS},
        {"adj": ADJACENCY.toarray(), "features": FEATURES, "labels": np.array(["a", "b"])[LABELS]},
        {"src": EDGES[:, 0], "dst": EDGES[:, 1], "feat": FEATURES, "label": LABELS},
        {"source": EDGES[:, 0], "target": EDGES[:, 1], "attr_matrix": FEATURES, "y": LABELS},
    ],
)
def test_named_array_layouts(arrays):
    graph = load_arrays(**arrays, edge_time=np.arange(5))
    assert_has_edges(graph)
    np.testing.assert_array_equal(graph.features.toarray(), FEATURES)
    np.testing.assert_array_equal(graph.labels, LABELS)
    assert "Arrays that are left out: 'edge_time'." in graph.notes


@pytest.mark.parametrize(
    "split_arrays",
    [
        dict(zip(("train_mask", "val_mask", "test_mask"), MASKS, strict=True)),
        {
            f"{name}_masks": np.stack([mask, ~mask])
            for name, mask in zip(("train", "val", "test"), MASKS, strict=True)
        },
        {"idx_train": [0, 1], "idx_val": [2, 3], "idx_test": [4, 5]},
    ],
)
def test_split_arrays(split_arrays):
    graph = load_arrays(edges=EDGES, labels=LABELS, **split_arrays)
    assert [indices.tolist() for indices in graph.split] == [[0, 1], [2, 3], [4, 5]]


def test_label_selects_array():
    graph = load_arrays("party", edges=EDGES, y=LABELS, party=1 - LABELS)
    assert (graph.labels.tolist(), graph.columns) == ((1 - LABELS).tolist(), {"label": "party"})
    assert load_graph("graph.npz", label="none").classes == ()


def test_sparse_ids_do_not_allocate_absent_nodes():
    graph = load_arrays(edges=[[5, 10**12], [5, 7], [7, 9]])
    assert (graph.ids.tolist(), graph.edge_count) == ([5, 7, 9, 10**12], 3)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"adj": ADJACENCY.tocsr(), "y": LABELS}, "'adj' .* holds pickled Python objects"),
        ({"edges": EDGES + 2, "x": FEATURES}, "names node 6, but the arrays have 6 nodes"),
        ({"edges": EDGES - 1}, "integers from 0"),
        ({"edges": EDGES + 0.5}, "integers from 0"),
        ({"edge_index": np.ones((4, 5))}, r"shape \(4, 5\)"),
        ({"edges": EDGES, "num_nodes": 10**11}, "the limit is"),
        ({"a_b": EDGES, "c": LABELS}, "holds no graph.* Its arrays are 'a_b', 'c'"),
        (
            {"format": "csc", "shape": [2, 2], "data": [1], "indices": [9], "indptr": [0, 1, 1]},
            "damaged",
        ),
    ],
)
def test_rejects_invalid_archives(arrays, message):
    with pytest.raises(GraphwardError, match=message):
        load_arrays(**arrays)
