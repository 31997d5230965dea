"""`graphward predict` with a model of assays or of regression values."""

from pathlib import Path

import numpy as np
import pytest

from graphward import GraphwardError, predict, simulate
from graphward.federation.result import Run
from tests.federation.support import ASSAY_SETTINGS, write_assay_table


@pytest.fixture(autouse=True)
def _disable_reports(monkeypatch):
    monkeypatch.setattr(Run, "render_report", lambda _: "")


def train_and_write_test_rows(label):
    run = simulate(data=write_assay_table(), label=label, attack="none", **ASSAY_SETTINGS)
    header, *rows = Path("assays.csv").read_text().splitlines()
    Path("test.csv").write_text("\n".join([header, *(r for r in rows if r.endswith("test"))]))
    return run


def predict_text(run, text, **options):
    Path("new.csv").write_text(text)
    return predict(run, data="new.csv", **options)


def test_regression_predicts_in_original_units():
    run = train_and_write_test_rows("value")
    result = predict(run, data="test.csv")
    assert result.scores["rmse"] == pytest.approx(run.summary["rmse"], rel=1e-4)
    assert result.probabilities is None
    assert np.abs(result.values - 1055).max() < 200
    assert list(next(result.iter_rows())) == ["id", "predicted_value"]
    assert not predict_text(run, "smiles\nCCO\n").scores
    other_column = "smiles,weight\nCCO,46.1\nCCN,45.1\n"
    assert not predict_text(run, other_column).scores
    assert predict_text(run, other_column, label="weight").scores["mae"] > 500
    censored = "smiles,value\nCCO,>10\nCCN,3\n"
    assert "censored" in predict_text(run, censored).notes[-1]
    with pytest.raises(GraphwardError, match="'value' has '>10'"):
        predict_text(run, censored, label="value")


def test_multilabel_predicts_each_assay_and_scores_those_present():
    run = train_and_write_test_rows("oxygen,long")
    result = predict(run, data="test.csv")
    assert result.scores["roc_auc"] == pytest.approx(run.summary["roc_auc"])
    assert list(next(result.iter_rows())) == ["id", "p_oxygen", "p_long"]
    assert result.predicted == (result.probabilities > 0.5).tolist()
    partial = predict_text(run, "smiles,weight,long\nCCO,46.1,0\nCCCCCCCCN,129.2,1\nCC,30.1,\n")
    assert partial.probabilities.shape == (3, 2)
    assert list(partial.task_scores) == ["long"]
