"""`predict` with a plain `state_dict`."""

from pathlib import Path

import numpy as np
import pytest

from graphward import GraphwardError, predict
from tests.models.adapters.support import MOLECULE_MODEL, SMILES, batch_molecules, save_module


def test_state_dict_predicts_with_and_without_labels():
    pytest.importorskip("torch_geometric")
    outputs = save_module(MOLECULE_MODEL, num_tasks=3)(batch_molecules()).detach()
    rows = [f"{text},{index % 2},{index // 3},{index // 5}" for index, text in enumerate(SMILES)]
    Path("labeled.csv").write_text("\n".join(["smiles,a,b,c", *rows]))
    Path("new.csv").write_text("\n".join(["smiles", *SMILES]))
    result = predict("weights.pt", data="labeled.csv", model=MOLECULE_MODEL, label="all")
    assert result.classes == ("a", "b", "c") and "roc_auc" in result.scores
    np.testing.assert_allclose(result.probabilities, outputs.sigmoid(), atol=1e-5)
    result = predict("weights.pt", data="new.csv", model=MOLECULE_MODEL, objective="regression")
    np.testing.assert_allclose(result.values, outputs, atol=1e-5)
    with pytest.raises(GraphwardError, match="Give --label, or --objective"):
        predict("weights.pt", data="new.csv", model=MOLECULE_MODEL)
    with pytest.raises(GraphwardError, match=r"--model FILE\.py:Name"):
        predict("weights.pt", data="new.csv")
