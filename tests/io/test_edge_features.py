"""Edge features and target vectors in TU files, graph tables, and PyG and DGL graphs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphward import GraphwardError, inspect_data, load_dataset, to_dgl, to_pyg
from graphward.data.dataset import Dataset
from graphward.data.schema import GraphSchema
from tests.support import assert_same_graphs, make_random_graphs, write_tu

TU_FILES = {
    "A": "2, 3\n1, 2\n5, 4\n",
    "graph_indicator": "1\n1\n1\n2\n2\n",
    "graph_labels": "0\n1\n",
}


def test_tu_edge_labels_and_attributes():
    baseline = load_dataset(write_tu("baseline", TU_FILES))
    labeled = load_dataset(write_tu("toy", TU_FILES | {"edge_labels": "2\n0\n1\n"}))
    assert labeled.graphs.edge_features.tolist() == [[0], [0], [2], [2], [1], [1]]
    assert labeled.hash_content() == baseline.hash_content()
    assert labeled.graphs.fingerprint() == baseline.graphs.fingerprint()
    assert inspect_data("toy").facts["Edges have"] == "1 categorical feature(s)"
    both = load_dataset(write_tu("toy", {"edge_attributes": "0.5\n1.5\n2.5\n"}))
    assert both.graphs.edge_features[::2].tolist() == [
        [1.5, 1, 0, 0],
        [0.5, 0, 0, 1],
        [2.5, 0, 1, 0],
    ]
    schema, _ = GraphSchema.fit(labeled, labeled.graphs, "degrees")
    for dataset, message in [(baseline, "uses edge features"), (both, "takes 1 edge feature")]:
        with pytest.raises(GraphwardError, match=message):
            schema.align_dataset(dataset)


def test_tu_graph_attributes_are_regression_targets():
    directory = write_tu("toy", TU_FILES | {"graph_attributes": "0.5, 1\n2.5, -3\n"})
    assert load_dataset(directory).objective == "multiclass"
    dataset = load_dataset(directory, objective="regression")
    assert dataset.graphs.labels.tolist() == [[0.5, 1], [2.5, -3]]


def write_graph_tables(edge_rows):
    Path("tables").mkdir(exist_ok=True)
    Path("tables/edges.csv").write_text("\n".join(edge_rows))
    Path("tables/graphs.csv").write_text("graph_id,a,b,split\ng,1,0,train\nh,,1,test\n")
    return load_dataset("tables", label="all", split_column="split")


def test_graph_tables_have_edge_columns_targets_and_split():
    rows = ["graph_id,source,target,bond", "g,1,2,single", "g,,3,single", "g,2,3,Double"]
    dataset = write_graph_tables([*rows, "h,1,2,double"])
    assert_array_equal(dataset.graphs.labels, [[1, 0], [np.nan, 1]])
    assert dataset.test_mask.tolist() == [False, True]
    single, double, other_double = dataset.graphs.edge_features[::2, 0]
    assert single != double == other_double
    rows = ["graph_id,source,target,length,bond", "g,1,2,1.5,single", "h,1,2,2,double"]
    mixed = write_graph_tables(rows)
    assert mixed.edge_feature_names == ("length", "bond=double", "bond=single")
    assert mixed.graphs.edge_features[::2].tolist() == [[1.5, 0, 1], [2, 1, 0]]


@pytest.mark.parametrize("convert", [to_pyg, to_dgl])
@pytest.mark.parametrize(("objective", "dtype"), [("multilabel", "i8"), ("regression", "f4")])
def test_objects_round_trip(convert, objective, dtype):
    if convert is to_dgl:
        pytest.importorskip("dgl")
    graphs, rng = make_random_graphs(0), np.random.default_rng(0)
    labels = rng.random((len(graphs), 2), np.float32)
    labels = labels.round() if objective == "multilabel" else labels
    labels[0, 0] = np.nan
    edge_features = (4 * rng.random((len(graphs.indices), 2))).astype(dtype)
    graphs = replace(graphs, labels=labels, edge_features=edge_features)
    items = convert(Dataset(name="T", graphs=graphs, classes=("a", "b"), objective=objective))
    for source, names in [(items, ("a", "b")), (list(items), ("1", "2"))]:
        actual = load_dataset(source)
        assert (actual.objective, actual.classes) == (objective, names)
        assert actual.graphs.edge_features.dtype == dtype
        assert_same_graphs(actual.graphs, graphs)
