"""Runs the commands of docs/molecules.md, and checks the results that the page states."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch
from typer.testing import CliRunner

from graphward import load_dataset, load_model, load_result
from graphward.cli.main import app
from tests.support import ROOT

pytestmark = pytest.mark.integration


def test_assay_table_from_federation_to_export(real_data):
    page = (ROOT / "docs/molecules.md").read_text()
    Path("tox21.csv").symlink_to(real_data.parent / "molecules/tox21.csv")
    Path("tox21.toml").write_text(re.search(r"file=tox21.toml\n(.*?)```", page, re.DOTALL)[1])
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", " ")
    for line in script.splitlines():
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output

    clean, attacked, defended, audit = (
        load_result(f"runs/{name}").summary for name in ("clean", "attacked", "defended", "audit")
    )
    assert clean["objective"] == "multilabel" and len(clean["tasks"]) == 12
    assert attacked["verdict_code"] == "backdoor" and attacked["trigger_validity"] == 1
    assert defended["trigger_effect"] < attacked["trigger_effect"]
    assert audit["checks"].keys() == {"backdoor", "robustness", "extraction"}
    assert audit["checks"]["backdoor"]["status"] != "passed"

    exported = runpy.run_path("exported/model.py")
    graphs = load_dataset("tox21.csv", label="all", features="ogb").graphs.take(np.arange(20))
    batch = Batch.from_data_list([exported["featurize_smiles"](text) for text in graphs.smiles])
    with torch.no_grad():
        actual = exported["load_model"]()(batch)
    np.testing.assert_allclose(actual, load_model("runs/defended").logits(graphs), atol=1e-4)
