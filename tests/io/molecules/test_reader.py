"""Tables of SMILES."""

import gzip
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

from graphward import GraphwardError, load_dataset
from graphward.io.molecules import chemistry
from tests.io.molecules.support import CSV_TEXT, CSV_WITH_SITES, ROWS, write_table
from tests.support import assert_same_graphs, get_edge_sets


def write_workbook(name="set.xlsx", **worksheets):
    workbook = pytest.importorskip("openpyxl").Workbook()
    for title, rows in worksheets.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
    workbook.save(name)
    return name


SMILES_TOKENS = [
    "C",
    "c1ccccc1",
    "N",
    "O",
    "(",
    ")",
    "=",
    "[H]",
    "[2H]",
    "Cl",
    ".",
    "[Na+]",
    "1",
    "*",
]


@given(st.lists(st.lists(st.sampled_from(SMILES_TOKENS), min_size=1, max_size=6).map("".join)))
def test_graphs_match_rdkit(smiles):
    graphs, errors = chemistry.convert_smiles(smiles)
    molecules = [Chem.MolFromSmiles(text) for text in smiles]
    assert set(errors) == {row for row, molecule in enumerate(molecules) if molecule is None}
    molecules = [molecule for molecule in molecules if molecule is not None]
    assert graphs.node_labels.tolist() == [
        a.GetAtomicNum() for m in molecules for a in m.GetAtoms()
    ]
    assert get_edge_sets(graphs) == [
        {tuple(sorted((b.GetBeginAtomIdx(), b.GetEndAtomIdx()))) for b in molecule.GetBonds()}
        for molecule in molecules
    ]
    assert_same_graphs(graphs, graphs.with_edges(*graphs.edges()))


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: text.replace(",", "\t").replace("\n", "\r"),
        lambda text: text.replace(",", "  "),
        lambda text: text.replace(",", " ,\xa0"),
        lambda text: '"' + text.replace(",", '", "').replace("\n", '"\n"')[:-1],
        lambda text: "Assay 7,,\nExported,today\n\n" + text.replace("\n", "\n,,\n"),
        lambda text: "# made by us, in May, 2020\n" + text + "# the end\n",
        lambda text: text.replace("\n", ",,\n"),
        lambda text: "," + text.replace("\n", "\n,"),
        lambda text: text.replace("m9,", "name,structure,toxic\nm9,").replace(
            "yes\nm13", "YES\nm13"
        ),
    ],
)
def test_csv_dialects(transform):
    expected, actual = (
        load_dataset(write_table(CSV_TEXT)),
        load_dataset(write_table(transform(CSV_TEXT), "other.txt")),
    )
    assert_same_graphs(actual.graphs, expected.graphs)
    assert actual.ids == expected.ids == tuple(row[0] for row in ROWS)
    assert (actual.classes, actual.skipped) == (("no", "yes"), ())
    assert actual.columns == {"SMILES": "structure", "label": "toxic", "id": "name"}


def test_workbook_gzip_and_headerless_files():
    expected = load_dataset(write_table(CSV_TEXT))
    rows = [(number, row[1], row[2] == "yes") for number, row in enumerate(ROWS)]
    worksheets = {
        "About": [("Our assay",)],
        "Data": [(), ("ID", "SMILES", "hit"), *rows, (99, "CC")],
    }
    from_workbook = load_dataset(write_workbook(**worksheets))
    assert (from_workbook.classes, from_workbook.ids[:2]) == (("FALSE", "TRUE"), ("0", "1"))
    assert from_workbook.skipped == ("line 51 (99): no label",)
    headerless = load_dataset(
        write_table("".join(f"{row[1]} {row[2]}\n" for row in ROWS), "set.smi")
    )
    assert headerless.ids[:2] == ("1", "2")
    compressed = load_dataset(write_table(gzip.compress(CSV_TEXT.encode()), "set.csv.gz"))
    assert compressed.name == "set"
    for dataset in (from_workbook, headerless, compressed):
        assert_same_graphs(dataset.graphs, expected.graphs)


def test_skipped_rows_and_unlabeled_mode():
    name = write_table(
        "smiles,y\nCCO,1\nC1CC,0\nCCN,NA\n\n,1\nCC O,0\nCC\u00e9,0\nN(C)(C)(C)C,0\nC,-1\n"
    )
    dataset = load_dataset(name)
    assert (dataset.ids, dataset.classes) == (("2", "10"), ("-1", "1"))
    assert [entry.split(":")[0] for entry in dataset.skipped] == [
        f"line {line}" for line in (3, 4, 6, 7, 8, 9)
    ]
    assert dataset.notes[0].startswith("6 row(s) were skipped: line 3: 'C1CC' is not a SMILES")
    assert load_dataset(name, labelled=False).graphs.labels.tolist() == [1, -1, 0]
    unlabeled = load_dataset(write_table("smiles\nCCO\nCC\n"), labelled=False)
    assert (unlabeled.graphs.labels.tolist(), unlabeled.classes) == ([-1, -1], ())


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CSV_WITH_SITES, {}, "could hold the classes: 'toxic', 'lab'. Name one with --label"),
        (CSV_TEXT, {"label": "toxik"}, "no column 'toxik' for --label. Did you mean 'toxic'"),
        ("smiles,pIC50,split\nCC,1.5,train\nCO,2.5,test\n", {}, "No column .* looks like classes"),
        ("a,b,y\nCCO,CCN,1\nCCC,CCO,0\n", {}, "could hold the SMILES: 'a', 'b'"),
        ("a,y\nfoo,1\nbar,0\n", {"smiles": "a"}, "no usable row. 2 row.*'foo' is not"),
        (
            "smiles,y\n" + "".join(f"CC,{n}.5\n" for n in range(30)),
            {"objective": "multiclass"},
            "measurements",
        ),
        ("smiles,y\nCC,1\nCC,0\nCC,l\n", {}, "line 4: this label is not a number"),
        ("smiles,y\nCC,1\nCC,0,5\nCC,1\n", {}, "line 3: this row has 3 cells"),
        (CSV_TEXT.replace("m5,", '"m5,'), {}, "line 7: a quote is never closed"),
        (CSV_TEXT.encode("utf-16"), {}, "save the file as UTF-8"),
        ("\n", {}, "is empty"),
    ],
)
def test_error_messages(text, options, message):
    with pytest.raises(GraphwardError, match=message):
        load_dataset(write_table(text), **options)


def test_missing_rdkit_error_has_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit.Chem", None)
    with pytest.raises(GraphwardError, match="pip install rdkit"):
        load_dataset(write_table(CSV_TEXT))


def test_size_limits():
    os.truncate(write_table(CSV_TEXT), 2**31)
    with pytest.raises(GraphwardError, match="the limit is 1 GiB"):
        load_dataset("set.csv")
    zeros = bytes(65 * 2**20)
    with zipfile.ZipFile("big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("big_A.txt", zeros)
    compressed = write_table(gzip.compress(zeros), "big.csv.gz")
    for name in ("big.zip", write_table(Path("big.zip").read_bytes(), "big.xlsx"), compressed):
        with pytest.raises(GraphwardError, match="more than 200 times its size"):
            load_dataset(name)
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = "far"
    workbook.save("far.xlsx")
    with pytest.raises(GraphwardError, match=r"used range of .* has 17,179,869,184 cells"):
        load_dataset("far.xlsx")


def test_bace_columns_are_inferred(real_data):
    if not (file := real_data.parent / "molecules/bace.csv").exists():
        pytest.skip("GRAPHWARD_DATA has no molecules/bace.csv")
    dataset = load_dataset(file)
    assert dataset.columns == {"SMILES": "mol", "label": "Class", "id": "CID"}
    assert np.bincount(dataset.graphs.labels).tolist() == [822, 691]
