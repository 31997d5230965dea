"""The terminal output and the report of runs on assays and on regression values."""

from pathlib import Path

import pytest

from graphward import load_run, simulate, sweep
from graphward.cli.progress import TerminalCallback
from graphward.federation.result import Run
from graphward.reporting.metrics import format_metric
from tests.federation.support import ASSAY_SETTINGS, write_assay_table


def test_multilabel_report_has_tasks_baseline_and_molecules(capsys):
    path = Path(write_assay_table())
    path.write_text(path.read_text().replace("long", "<b>$long", 1))
    settings = ASSAY_SETTINGS | {
        "label": "oxygen,<b>$long",
        "attack": "cba",
        "malicious": 1,
        "local_baseline": True,
    }
    run = load_run(simulate(data=path, **settings, callback=TerminalCallback()))
    assert f"ROC-AUC {run.rounds['roc_auc'][0]:.2f}, validation " in capsys.readouterr().err
    summary_table, task_table, _ = run.format_output().tables
    assert {"ROC-AUC", "Selected round", "Trigger validity"} <= {row[0] for row in summary_table}
    assert task_table[2][:2] == ["<b>$long", f"{run.summary['tasks'][1]['roc_auc']:.3f}"]
    page = run.report.read_text()
    for text in ("multi-label classification", "&lt;b&gt;$long", "Y alone", "free valence"):
        assert text in page
    assert "<b>" not in page
    assert "Accuracy" not in page


def test_sweep_reports_regression_metrics(monkeypatch):
    monkeypatch.setattr(Run, "render_report", lambda _: "")
    Path("grid.toml").write_text("seeds = 2\nlocal_baseline = true\nattack = 'none'\n")
    result = sweep("grid.toml", data=write_assay_table(), label="value", **ASSAY_SETTINGS)
    (cell,) = result.summary["studies"][0]["cells"]
    values = [run.summary["rmse"] for run in result.studies[0].cells[0].runs]
    assert cell["rmse"]["mean"] == pytest.approx(sum(values) / 2)
    assert cell["federation_gain"]["mean"] == pytest.approx(
        cell["alone_rmse"]["mean"] - cell["rmse"]["mean"]
    )
    columns = (result.path / "runs.csv").read_text().partition("\n")[0].split(",")
    assert {"rmse", "r2", "selected_round"} <= set(columns)
    assert "accuracy" not in columns
    assert "RMSE alone" in result.report.read_text()
    assert result.format_output().tables[0][0][1] == "RMSE"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [("rmse", 2.5e-7, "2.5e-07"), ("twin_mae", 1.5, "1.500"), ("r2", 1e-7, "0.000")],
)
def test_metric_with_units_keeps_significant_digits(name, value, expected):
    assert format_metric(name, value) == expected
