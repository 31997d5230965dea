"""Tables with several assays, continuous values or a split column."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphward import GraphwardError, inspect_data, load_dataset
from graphward.core.config import ColumnsConfig
from graphward.data.schema import GraphSchema
from tests.io.molecules.support import format_assay_table, write_table

NAN = np.nan
ASSAYS = 'id,smiles,a,"b, c",note,split\nm1,CC,1,,x,Train\nm2,CO,0,1,y,VAL\nm3,CN,NA,0,z,test\n'


@pytest.mark.parametrize("label", ["all", "ALL", 'a, "b, c"', ["a", "b, c"]])
def test_several_binary_columns_are_multilabel(label):
    dataset = load_dataset(write_table(ASSAYS + "m4,CF,,,z,test\n"), label=label)
    assert (dataset.objective, dataset.classes) == ("multilabel", ("a", "b, c"))
    assert dataset.graphs.labels.dtype == np.float32
    assert_array_equal(dataset.graphs.labels, [[1, NAN], [0, 1], [NAN, 0]])
    assert dataset.skipped == ("line 5 (m4): no label",)
    assert "objective is multilabel" in dataset.notes[1]
    assert dataset.take(np.array([2, 0])).graphs.smiles.tolist() == ["CN", "CC"]


def test_one_column_of_classes_stays_multiclass_unless_set():
    path = write_table(ASSAYS)
    assert load_dataset(path, label="b, c").graphs.labels.tolist() == [1, 0]
    for objective in ("multilabel", "regression"):
        dataset = load_dataset(path, label="a", objective=objective)
        assert (dataset.objective, dataset.graphs.labels.tolist()) == (objective, [[1], [0]])


def test_only_continuous_column_is_regression():
    rows = "".join(f"CC;{index},25\n" for index in range(30))
    dataset = load_dataset(write_table("smiles;log S\n" + rows))
    assert (dataset.objective, dataset.classes) == ("regression", ("log S",))
    assert_array_equal(dataset.graphs.labels[:, 0], np.arange(30) + 0.25)


@pytest.mark.parametrize(("no", "yes"), [("FALSE", "True"), ("inactive", "Active"), ("-1", "1.0")])
def test_binary_spellings(no, yes):
    dataset = load_dataset(write_table(f"smiles,a,b\nCC,{no},{yes}\nCO,{yes},\n"), label="all")
    assert_array_equal(dataset.graphs.labels, [[0, 1], [1, NAN]])


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        (">10", {}, "line 5: the column 'b' has '>10', a censored value"),
        ("\u2264 0.5", {"label": "b"}, "line 5: the column 'b' has .*a censored value"),
        ("5 uM", {}, "line 5: the column 'b' has '5 uM', which is not a number"),
        ('"1,234"', {}, "line 5: the column 'b' has '1,234', whose comma"),
        ("inf", {}, "line 5: the column 'b' has 'inf', whose magnitude"),
        ("2", {}, "line 5: the column 'b' has '2', and a multilabel target"),
        ("-1", {}, "line 5: the column 'b' has '-1', and a multilabel target"),
        ("1", {"objective": "multiclass"}, "takes one column"),
        ("1", {"objective": "ranking"}, "--objective is 'ranking'"),
        ("1", {"label": "a,A"}, "'a' of .* twice"),
        ("1", {"label": "a,c"}, "no column 'c' for --label"),
        ("1", {"label": None}, "give --label all"),
        ("1", {"split_column": "set"}, "line 4: the column 'set' has 'holdout'"),
    ],
)
def test_invalid_targets_name_row_and_column(cell, options, message):
    rows = f"CC,0,1,train\nCO,1,0,train\nCN,0,0,holdout\nCF,1,{cell},test\nCS,1,1,test\n"
    with pytest.raises(GraphwardError, match=message):
        load_dataset(write_table("smiles,a,b,set\n" + rows), **{"label": "all"} | options)


@pytest.mark.parametrize("cell", [">10", "(0.77)", "5 uM", "12%"])
def test_all_columns_include_malformed_measurements(cell):
    path = write_table(f"smiles,date,a,b\nCC,2020-01-02,0.5,{cell}\nCO,2021-03-04,1.5,{cell}\n")
    with pytest.raises(GraphwardError, match="line 2: the column 'b' has"):
        load_dataset(path, label="all")


def test_client_columns_align_by_name():
    dataset = load_dataset(write_table(format_assay_table()), label="a,b,c", features="ogb")
    schema, _ = GraphSchema.fit(dataset, dataset.graphs, "ogb")
    for text, expected in [
        ("smiles,C,private,a\nCC,1,1,0\nCO,,0,1\nCN,,1,\n", [[0, NAN, 1], [1, NAN, NAN]]),
        ("smiles,b\nCC,active\nCO,inactive\n", [[NAN, 1, NAN], [NAN, 0, NAN]]),
    ]:
        aligned = schema.align_dataset(load_dataset(write_table(text), label="all"))
        assert (aligned.classes, aligned.objective) == (schema.classes, "multilabel")
        assert_array_equal(aligned.select_examples(test=False).labels, expected)
        assert aligned.graphs.has_ogb_features
    for text, message in [
        ("smiles,d,e\nCC,1,0\nCO,0,1\n", "none of the federation's target columns"),
        ("smiles,a,b\nCC,1.5,2\nCO,0,3\n", "column 'a' of .* has the value 1.5"),
    ]:
        with pytest.raises(GraphwardError, match=message):
            schema.align_dataset(load_dataset(write_table(text), label="all"))


def test_cached_table_keeps_targets_and_split(monkeypatch):
    monkeypatch.setattr("graphward.io.cache.MIN_CONTENT_BYTES", 0)
    monkeypatch.setattr("graphward.io.cache.get_data_directories", lambda _: [Path("cache")])
    options = {"label": "all", "split_column": "split", "features": "ogb"}
    first, second = (load_dataset(write_table(ASSAYS), **options) for _ in range(2))
    assert first.hash_content() == second.hash_content()
    assert second.validation_mask.tolist() == [False, True, False]
    assert second.graphs.smiles.tolist() == ["CC", "CO", "CN"]
    assert_array_equal(first.graphs.edge_features, second.graphs.edge_features)


def test_inspection_shows_targets_and_split():
    inspection = inspect_data(write_table(ASSAYS), label="all", split_column="split")
    assert inspection.facts["Task"] == "multi-label graph classification"
    assert inspection.facts["Split"] == "1 train, 1 validation, 1 test"
    assert inspection.facts["Default --features"] == "ogb"
    assert inspection.targets["a"] == "2 values, 1 positive (50.0%)"


def test_default_settings_keep_the_stored_sweep_key():
    assert ColumnsConfig().columns == {"label": None, "smiles": None}
    settings = ColumnsConfig(label=["a", "b"], objective="Multi-label")
    assert settings.columns == {"label": "a,b", "smiles": None, "objective": "multilabel"}
