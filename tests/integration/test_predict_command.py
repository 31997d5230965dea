"""`graphward predict` as a process."""

import csv
import io
from pathlib import Path

import pytest

from graphward import predict, simulate
from tests.support import QUICK_SETTINGS, run_command

pytestmark = pytest.mark.integration
MOLECULES = [
    ("CCO", "Inactive"),
    ("CCCO", "Inactive"),
    ("CCN", "=active"),
    ("NCCN", "=active"),
] * 20


def test_predictions_keep_ids_and_report_invalid_rows():
    pytest.importorskip("rdkit")
    Path("train.csv").write_text("smiles,effect\n" + "".join(f"{a},{b}\n" for a, b in MOLECULES))
    overrides = {"data": "train.csv", "attack": "none", "clients": 1, "rounds": 40}
    run = simulate(**QUICK_SETTINGS | overrides)
    Path("new.csv").write_text("id;SMILES\nm1;CCCCO\nm2;not one\nm3;NCCCN\nm4;CC(Br)O\n")
    process = run_command("predict", run.path, data="new.csv")
    assert process.returncode == 0, process.stderr
    rows = list(csv.DictReader(io.StringIO(process.stdout)))
    actual = [(row["id"], row["predicted"]) for row in rows[:2]]
    assert actual == [("m1", "Inactive"), ("m3", "'=active")]
    assert "line 3" in process.stderr
    assert "1 node(s) have a label that the model does not know" in process.stderr
    assert predict(run.path, data="train.csv", label="effect").scores["roc_auc"] == 1
    process = run_command("predict", run.path, data="new.csv", out="new.csv")
    assert "never overwritten" in process.stderr
