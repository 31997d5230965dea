"""`graphward predict`."""

from pathlib import Path

import numpy as np
import pytest

from graphward import GraphwardError, load_dataset, load_graph, load_model, predict, simulate, train
from graphward.models.files import encode_model
from graphward.models.image.spec import CnnSpec
from graphward.models.registry import build_model
from tests.support import QUICK_SETTINGS


def test_graph_predictions_match_model():
    run = simulate(**QUICK_SETTINGS, attack="none")
    result = predict(run.path / "model.safetensors", data="synthetic")
    graphs = load_dataset("synthetic").graphs
    np.testing.assert_array_equal(result.probabilities.argmax(axis=1), run.model().predict(graphs))
    assert result.scores["accuracy"] == (run.model().predict(graphs) == graphs.labels).mean()


def test_node_predictions_match_model():
    run_directory = train(epochs=5).path
    expected = load_model(run_directory).probabilities(load_graph("synthetic"))
    np.testing.assert_allclose(predict(run_directory, data="synthetic").probabilities, expected)
    with pytest.raises(GraphwardError, match="takes 300 features"):
        predict(run_directory, data=(np.eye(3), np.ones((3, 2))))


def test_other_features_of_equal_count_are_rejected():
    for directory, column in (("old", "city"), ("new", "birthplace")):
        Path(directory).mkdir()
        edges = "".join(f"n{n},n{(n + 2) % 20}\n" for n in range(20))
        nodes = "".join(f"n{n},{'Rome' if n % 3 else 'Oslo'},{n % 2}\n" for n in range(20))
        Path(directory, "edges.csv").write_text(f"source,target\n{edges}")
        Path(directory, "nodes.csv").write_text(f"id,{column},label\n{nodes}")
    model = train(data="old", epochs=1).path
    assert len(predict(model, data="old").predicted) == 20
    with pytest.raises(GraphwardError, match=r"city.*birthplace|birthplace.*city"):
        predict(model, data="new")


def test_image_model_is_rejected():
    spec = CnnSpec(channels=1, rows=8, columns=8, classes=("a", "b"))
    Path("cnn").write_bytes(encode_model(build_model(spec)))
    with pytest.raises(GraphwardError, match="cnn classifies images"):
        predict("cnn", data="synthetic")
