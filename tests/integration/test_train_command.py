import csv
from pathlib import Path

import pytest

from graphward import GraphwardError, load_graph, load_model, load_result, train
from tests.support import run_command

pytestmark = pytest.mark.integration


def test_saved_model_reproduces_predictions():
    process = run_command("train", out="run", epochs=60)
    assert process.returncode == 0, process.stderr
    summary = load_result("run").summary
    assert summary["accuracy"] > 0.8 > 0.3 > summary["majority_accuracy"]
    with Path("run/predictions.csv").open() as file:
        predicted = [int(row["predicted"]) for row in csv.DictReader(file)]
    assert load_model("run").predict(load_graph("synthetic")).tolist() == predicted
    rerun = train("run/settings.toml")
    assert (rerun.path / "model.safetensors").read_bytes() == Path(
        "run/model.safetensors"
    ).read_bytes()
    with pytest.raises(GraphwardError, match="never overwritten"):
        train(out="run")
