from pathlib import Path

import numpy as np
import pytest

from graphward import GraphwardError, NodeGraph, train


def test_class_names_are_escaped():
    names = ["=1+1", "<script>"]
    graph = NodeGraph.from_arrays(np.eye(20, k=2), None, names * 10)
    result = train(data=graph, epochs=1)
    assert "<script>" not in result.report.read_text()
    assert ",=1+1" not in (result.path / "predictions.csv").read_text()


def test_failed_job_leaves_no_directory():
    with pytest.raises(GraphwardError, match="diverged"):
        train(out="run", learning_rate=1e30, epochs=20)
    assert not Path("run").exists()
