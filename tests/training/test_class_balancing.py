"""Training with `balance_classes`."""

from dataclasses import replace

import numpy as np

from graphward import load_dataset, simulate
from tests.plugin_support import LOCAL_SETTINGS
from tests.support import format_tu_files, write_tu


def test_balancing_corrects_majority_class_predictor():
    graphs = load_dataset("synthetic").graphs
    rare = graphs.take(np.flatnonzero((graphs.labels == 0) | (np.arange(len(graphs)) < 50)))
    tu_files = format_tu_files(replace(rare, node_attributes=np.ones((rare.node_count, 1))))
    settings = LOCAL_SETTINGS | {
        "data": write_tu("rare", tu_files),
        "attack": "none",
        "rounds": 14,
        "clients": 2,
    }
    settings |= {"learning_rate": 0.002}
    unweighted, weighted = (
        simulate(**settings).summary,
        simulate(**settings, balance_classes=True).summary,
    )
    assert unweighted["accuracy"] > 0.94
    assert any("predicts only one class" in note for note in unweighted["notes"])
    assert weighted["balanced_accuracy"] > unweighted["balanced_accuracy"] + 0.2
