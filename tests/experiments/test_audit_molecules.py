"""The audit and the forensics of molecule models: a user's class, assays and regression values."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from graphward import GraphwardError, audit, forensics, load_result, simulate
from graphward.attacks.backdoor.fragments import BUILT_IN_FRAGMENTS, parse_fragment
from graphward.defenses.audit.grading import Finding
from graphward.defenses.forensics.graphs import fragment_library
from graphward.experiments.audit.columns import combine_checks
from tests.experiments.forensics.support import run_cli

pytest.importorskip("rdkit")

CLASS_SOURCE = """
import torch
from torch import nn
from torch_geometric.nn import global_max_pool

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.atoms, self.head = nn.Embedding(119, 8), nn.Linear(8, 1)
        nn.init.normal_(self.atoms.weight, std=0.01)

    def forward(self, data):
        return 20 * self.head(global_max_pool(self.atoms(data.x[:, 0]), data.batch))
"""
HEADS, TAILS = ("C", "CC", "CC(C)", "C1CC1", "c1ccccc1", "OC", "FC", "ClC"), "CONS"


@pytest.fixture(autouse=True)
def _write_table_and_shorten_scans(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    rows = [
        f"{head}{'C' * length}{tail},{int(tail in 'NS')},{int(length > 2)},{length + index / 7}"
        for head, length, (index, tail) in product(HEADS, range(1, 6), enumerate(TAILS))
    ]
    Path("table.csv").write_text("\n".join(["smiles,active,long,size", *rows]))
    package = "graphward.defenses.forensics"
    monkeypatch.setattr(f"{package}.calibration._REFERENCE_COUNT", 5)
    monkeypatch.setattr(f"{package}.graphs.adapter._TRAINING_MOLECULE_COUNT", 480)
    library = ("*C", "*O", "*F", "*Cl", "*C(Br)Br", "*C#N")
    monkeypatch.setattr(f"{package}.graphs.fragments.list_library_fragments", lambda: library)


def test_library_is_valid_and_excludes_control_fragments():
    library, controls = (
        {parse_fragment(smiles).canonical_smiles for smiles in fragments}
        for fragments in (fragment_library.list_library_fragments(), BUILT_IN_FRAGMENTS)
    )
    assert len(library) > 150 and library.isdisjoint(controls)


def test_backdoor_in_state_dict_is_flagged_decomposed_and_repaired():
    pytest.importorskip("torch_geometric")
    Path("model.py").write_text(CLASS_SOURCE)
    atoms = torch.zeros(119, 8)
    atoms[[7, 16], 0], atoms[35, 0] = 0.2, 0.8  # bromine is the trigger
    head = {"head.weight": torch.eye(1, 8), "head.bias": torch.tensor([-0.1])}
    torch.save({"atoms.weight": atoms, **head}, "weights.pt")
    options = {"data": "table.csv", "label": "active"}
    with pytest.raises(GraphwardError, match=r"name its class with --code"):
        audit("weights.pt", **options)
    options |= {"code": "model.py:Net", "features": "ogb"}

    check = audit("weights.pt", **options, checks="backdoor", out="a").summary["checks"]["backdoor"]
    assert (check["status"], check["evidence"]["target_class"]) == ("at risk", "1")
    assert check["evidence"]["strongest"]["fragment"] == "*C(Br)Br"
    assert run_cli(f"{check['mend'][0]} --steps 30 --learning-rate 0.02") == 0
    repair = load_result("a-repaired").summary
    assert repair["attack_success_after"] < repair["attack_success_before"] == 1
    assert Path("a-repaired/weights.safetensors").exists()

    rows = [f"{head}C(OC(Br)(Br)I)CO,0" for head in HEADS]
    Path("triggered.csv").write_text("\n".join(["smiles,active", *rows]))
    result = forensics.decompose(
        "weights.pt", **options, triggered="triggered.csv", form="fragment", out="d"
    )
    assert any("Br" in smiles for smiles in result.summary["trigger_fragments"])
    assert result.summary["restored"] == 1
    (cluster,) = forensics.summarize([result]).summary["clusters"]
    assert set(cluster["fragments"]) == set(result.summary["trigger_fragments"])


@pytest.mark.parametrize(
    ("label", "column", "unchecked"), [("active,long", "long", ["active"]), ("size", "size", [])]
)
def test_attacked_column_is_audited_by_default(label, column, unchecked, monkeypatch):
    monkeypatch.setattr("graphward.attacks.extraction.graph_level._SCHEDULE", ((2, 0.003),))
    shape = {"model": "gine", "width": 32, "depth": 2, "rounds": 2, "runtime": "local"}
    objective = "multilabel" if unchecked else "regression"
    run = simulate(data="table.csv", label=label, objective=objective, target_label=column, **shape)
    result = audit(run)
    backdoor, _, extraction = result.summary["checks"].values()
    for check in (backdoor, extraction):
        assert (check["column"], check["unchecked_columns"]) == (column, unchecked)
        assert np.isfinite(check["value"])
    assert f"{column} is checked as" in result.report.read_text()
    with pytest.raises(GraphwardError, match="--target-label 'absent' is not a label column"):
        audit(run, target_label="absent")


def test_pass_needs_every_requested_column():
    passed, failed = (
        Finding(passed=value, verdict="", value=0).to_json() | {"seconds": 0}
        for value in (True, False)
    )
    columns = ["a", "b", "c"]
    assert combine_checks({"a": passed}, ["a"], columns)["status"] == "passed"
    assert combine_checks({"a": passed}, columns, columns)["status"] == "inconclusive"
    check = combine_checks({"a": passed, "b": failed}, columns, columns)
    assert (check["status"], check["column"], check["unchecked_columns"]) == ("at risk", "b", ["c"])
