"""Writing and reading model files."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from graphward import GraphwardError, load_model
from graphward.models import files
from graphward.models.graph.classifier import GraphClassifier
from graphward.models.image.spec import CnnSpec
from graphward.models.registry import build_model
from tests.models.support import GRAPH, GRAPH_LAYERS, GRAPHS, NODE_LAYERS, make_node_model
from tests.support import make_spec


def assert_round_trip(model):
    Path("model").write_bytes(files.encode_model(model))
    loaded = load_model("model")
    assert loaded.spec == model.spec
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    return loaded


@pytest.mark.parametrize("layer", GRAPH_LAYERS)
def test_graph_model_round_trip(layer):
    model = GraphClassifier(make_spec(GRAPHS, layer, "attributes"), seed=5)
    model(model.collate(GRAPHS))  # updates the running statistics
    assert_round_trip(model)


@pytest.mark.parametrize("layer", NODE_LAYERS)
def test_node_model_round_trip(layer):
    model = make_node_model(layer)
    np.testing.assert_array_equal(assert_round_trip(model).logits(GRAPH), model.logits(GRAPH))


def test_image_model_round_trip():
    assert_round_trip(build_model(CnnSpec(channels=1, rows=8, columns=8, classes=("a", "b")), 5))
    with pytest.raises(GraphwardError, match="classifies whole images"):
        files.load_node_model("model")


def test_ensemble_is_rejected():
    with pytest.raises(GraphwardError, match="ensemble of 2 members"):
        files.encode_model(make_node_model("gcn", (0, 1)))


def test_invalid_files_are_rejected():
    model = GraphClassifier(make_spec(GRAPHS))
    save_file({"x": np.zeros(1)}, "headerless")
    torch.save(model.state_dict(), "pickled")
    Path("truncated").write_bytes(files.encode_model(model)[:-9])
    del model.head[-1]
    Path("incomplete").write_bytes(files.encode_model(model))
    for name in ("headerless", "pickled", "truncated", "incomplete"):
        with pytest.raises(GraphwardError, match="not a Graphward model"):
            load_model(name)


def test_newer_format_is_rejected(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT_VERSION", 99)
        Path("newer").write_bytes(files.encode_model(GraphClassifier(make_spec(GRAPHS))))
    with pytest.raises(GraphwardError, match="format version 99"):
        load_model("newer")
