"""SD files and .smi files."""

import gzip
from pathlib import Path

import pytest
from rdkit import Chem

from graphward import GraphwardError, inspect_data, load_dataset, load_graph
from graphward.io.molecules import chemistry
from tests.support import assert_same_graphs

SMILES = ["CCO", "c1cc[nH]c1C", "CC(=N)c1ccncc1", "C[N+](=O)[O-]", "[Na+].CC(=O)[O-]", "ClC1CC1"]
LABELS = ["0", "1"] * 3
NAMES = ["ethanol", "2-methyl pyrrole", "an imine, 1,2 form", "nitromethane", "a salt", "m6"]


def write_file(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def make_records(*, with_hydrogens=False, v3000=False, kekulize=True, property_name="activity"):
    records = []
    for smiles, label, name in zip(SMILES, LABELS, NAMES, strict=True):
        molecule = Chem.MolFromSmiles(smiles)
        molecule = Chem.AddHs(molecule) if with_hydrogens else molecule
        molecule.SetProp("_Name", name)
        molecule.SetProp(property_name, label)
        molecule.SetProp("weight", f"{len(smiles) + 0.5}")
        records.append(Chem.SDWriter.GetText(molecule, kekulize=kekulize, force_v3000=v3000))
    return records


def load_reference():
    rows = "".join(f"{smiles},{label}\n" for smiles, label in zip(SMILES, LABELS, strict=True))
    return load_dataset(write_file("reference.csv", "smiles,label\n" + rows))


@pytest.mark.parametrize("options", [{}, {"with_hydrogens": True}, {"v3000": True}])
def test_sdf_matches_smiles_graphs_and_scaffolds(options):
    dataset = load_dataset(write_file("assay.sdf", "".join(make_records(**options))))
    assert_same_graphs(dataset.graphs, load_reference().graphs)
    assert (
        chemistry.compute_scaffold_ids(dataset.smiles).tolist()
        == chemistry.compute_scaffold_ids(SMILES).tolist()
    )
    assert (dataset.ids, dataset.classes) == (tuple(NAMES), ("0", "1"))
    assert dataset.notes == (
        "The classes are from the column 'activity'; --label names another.",
        "Properties that are not used: 'weight'.",
    )


@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("a.sdf", lambda text: text.replace("\n", "\r\n")),
        ("a.SDF", lambda text: "\ufeff\n" + text + "\n\n"),
        ("a.sd", lambda text: text.removesuffix("$$$$\n")),
        ("a.sdf", lambda text: text.replace("\n\n$$$$", "\n$$$$")),
        ("a.sdf", lambda text: text.replace("$$$$\n", "$$$$ \n\n")),
        ("a.sdf", lambda text: text.replace("m6", "\xb5M").encode("latin-1")),
        ("a.sdf.gz", lambda text: gzip.compress(text.encode())),
    ],
)
def test_sdf_whitespace_and_encoding_variants(name, transform):
    dataset = load_dataset(write_file(name, transform("".join(make_records()))), label="activity")
    assert_same_graphs(dataset.graphs, load_reference().graphs)
    assert (dataset.name, dataset.skipped, dataset.ids[:5]) == ("a", (), tuple(NAMES[:5]))


@pytest.mark.parametrize("v3000", [False, True])
def test_sdf_tagged_as_3d_with_no_coordinates(v3000):
    molecule = Chem.MolFromSmiles("CS(=O)(=O)N")
    molecule.AddConformer(Chem.Conformer(molecule.GetNumAtoms()))
    write_file("flat.sdf", Chem.SDWriter.GetText(molecule, force_v3000=v3000))
    graphs = load_dataset("flat.sdf", labelled=False).graphs
    assert graphs.node_labels.tolist() == [6, 16, 8, 8, 7]


def test_invalid_sdf_records_do_not_shift_labels():
    records = make_records(property_name="label")
    records[0] = "junk\n$$$$\n"
    records[2] = records[2].replace("<label>", "<other>")
    records[3] = records[3].replace("M  CHG", "M  XXX")
    dataset = load_dataset(write_file("assay.sdf", "".join(records)))
    assert dataset.graphs.sizes.tolist() == [6, 5, 4]
    assert dataset.graphs.labels.tolist() == [1, 0, 1]
    assert dataset.skipped[:2] == (
        "record 1 (junk): RDKit cannot read the connection table",
        f"record 3 ({NAMES[2]}): no label",
    )
    assert "record 4 (nitromethane): RDKit refuses" in dataset.skipped[2]
    assert len(load_dataset("assay.sdf", labelled=False).graphs) == 4


def test_sdf_label_property_selection():
    records = [
        record.replace("$$$$", f"> <toxic>\n{'yes' if index < 2 else 'no'}\n\n$$$$")
        for index, record in enumerate(make_records())
    ]
    write_file("assay.sdf", "".join(records))
    with pytest.raises(GraphwardError, match=r"'activity', 'toxic'. Name one with --label"):
        load_dataset("assay.sdf")
    assert load_dataset("assay.sdf", label="toxic").graphs.labels.tolist() == [1, 1, 0, 0, 0, 0]
    # A property that most records lack is not a candidate.
    write_file("assay.sdf", "".join([*records[1:3], *make_records()]))
    assert load_dataset("assay.sdf").columns["label"] == "activity"


def test_rejects_invalid_sdf_and_node_level():
    with pytest.raises(GraphwardError, match="not an SD file"):
        load_dataset(write_file("assay.sdf", "smiles,label\nCCO,1\n"))
    with pytest.raises(GraphwardError, match="holds molecules"):
        load_graph(write_file("assay.sdf", "".join(make_records())))


@pytest.mark.parametrize(
    ("header", "template", "has_names"),
    [
        ("", "{smiles} {label}", False),
        ("", "{smiles} |$;$| {label}", False),
        ("", "{smiles} {name} {label}", True),
        ("", "{smiles}\t{name}\t{label}", True),
        ("", "{name}\t{smiles}\t{label}", True),
        ("SMILES Name Class \n", "{smiles}  {name} {label} ", True),
        ("# A comment on these SMILES\n\n#smiles label name\n", "{smiles} {label} {name}", True),
        ("structure\tactive\n", "{smiles}\t{label}", False),
        ("smiles,label\n", "{smiles},{label}", False),
    ],
)
def test_smi_layouts(header, template, has_names):
    lines = [
        template.format(smiles=smiles, name=name, label=label)
        for smiles, name, label in zip(SMILES, NAMES, LABELS, strict=True)
    ]
    dataset = load_dataset(write_file("assay.smi", header + "\r\n".join(lines)))
    assert_same_graphs(dataset.graphs, load_reference().graphs)
    assert dataset.skipped == ()
    assert (dataset.ids == tuple(NAMES)) == has_names


@pytest.mark.parametrize("template", ["{smiles}", "{smiles} {name}", "{smiles}\t{name}"])
@pytest.mark.parametrize("count", [1, 2, 6])
def test_unlabeled_smi(template, count):
    lines = [template.format(smiles=s, name=n) for s, n in zip(SMILES, NAMES, strict=True)]
    write_file("screen.smi", "\n".join(lines[:count]))
    dataset = load_dataset("screen.smi", labelled=False)
    assert dataset.smiles == tuple(SMILES[:count])
    assert inspect_data("screen.smi").facts["Without a class"] == str(count)
    if "name" in template:
        assert dataset.ids == tuple(NAMES[:count])


def test_unlabeled_first_smi_row_is_reported():
    dataset = load_dataset(write_file("assay.smi", "CCO\nCCN 0\nCCC 1\nCCS 0\nCCF 1\n"))
    assert dataset.skipped == ("line 1: no label",)


def test_label_column_with_500_classes():
    rows = "".join(f"CCO,target {index % 500}\n" for index in range(1000))
    assert len(load_dataset(write_file("assay.csv", "smiles,label\n" + rows)).classes) == 500
