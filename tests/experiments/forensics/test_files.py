"""Stored scanner, trigger and model files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphward
from graphward import GraphwardError
from graphward.experiments.forensics.files import read_scanner, read_triggers
from graphward.experiments.forensics.inputs import load_module
from graphward.federation.run_provenance import read_provenance
from graphward.models.files import read_header
from graphward.models.provenance import Provenance
from tests.support import (
    FIXTURES,
)

FIXTURE = FIXTURES / "forensics-v1"


def test_version_1_files_open_and_damaged_files_are_rejected(tmp_path):
    assert load_module(str(FIXTURE)).spec.shape == (1, 8, 8)
    recovered = read_triggers(str(FIXTURE))
    assert recovered.family == "subgraph" and recovered.triggers[0].to_trigger().edges.size
    assert np.shape(read_scanner(str(FIXTURE)).calibration.evidence) == (6, 1, 2, 2)

    stored = json.loads((FIXTURE / "scanner.json").read_text())
    for content, message in [
        (stored | {"format_version": 3}, "Upgrade"),
        (stored | {"task": "image"}, "does not apply"),
        (stored | {"clusters": stored["clusters"] * 2}, "does not match"),
        ([], "not a scanner"),
    ]:
        (tmp_path / "scanner.json").write_text(json.dumps(content))
        with pytest.raises(GraphwardError, match=message):
            read_scanner("scanner.json")
    with pytest.raises(GraphwardError, match="not a file of triggers"):
        read_triggers(str(FIXTURE / "model.safetensors"))


def test_version_1_node_files_open():
    trigger = read_triggers(str(FIXTURE / "nodes")).triggers[0].attachment
    assert trigger.features.shape == (4, 1433) and trigger.anchors.sum() == 2
    assert np.shape(read_scanner(str(FIXTURE / "nodes")).calibration.evidence) == (8, 1, 7, 2)


def test_version_1_model_reads_provenance_from_run_directory():
    directory = shutil.copytree(FIXTURES / "run-v1", Path("run"))
    assert read_header(directory)[1] == Provenance()
    assert read_provenance("run").defense == graphward.load_run("run").settings.defense


def test_version_2_files_open():
    assert read_header(FIXTURES / "voting-v2.safetensors")[1].defense == "certified"
    assert graphward.load_model(FIXTURES / "voting-v2.safetensors").spec.parts == 5
    calibration = read_scanner(str(FIXTURES / "forensics-v2")).calibration
    assert len(calibration.data_hash) == 64 and calibration.planted[0].family == "common-features"
