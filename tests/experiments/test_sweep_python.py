"""Sweeps with no file: keywords, flags, objects, callbacks, data frames and the report."""

import json
import re
import shutil
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import networkx as nx
import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from graphward import GraphwardError, Run, load_dataset, sweep, sweep_report
from graphward.cli.main import app
from graphward.experiments.sweep.axes import normalize_axes
from graphward.experiments.sweep.cells import resolve_cells
from graphward.experiments.sweep.grid import name_default_directory, plan_runs
from graphward.experiments.sweep.results import load_studies
from graphward.experiments.sweep.tables import build_tables, tabulate_cells, write_conclusion
from tests.reporting.support import read_scalars
from tests.support import QUICK_SETTINGS, write_sweep_file

SETTINGS = QUICK_SETTINGS | {"subset": 200, "rounds": 2}
DATA_NAME = "<b>$x_1$ & co"
STEP_SOURCE = "class Step:\n    def aggregate(self, updates): return 1 * updates.deltas[4]\n"


class LastClient:
    def aggregate(self, updates):
        return updates.deltas[-1]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Return a sweep of data in memory and of a class, and its round events."""
    events, data = [], replace(load_dataset("synthetic"), name=DATA_NAME)
    with pytest.MonkeyPatch.context() as patch, chdir(tmp_path_factory.mktemp("swept")):
        patch.setattr(Run, "render_report", lambda _: "")
        result = sweep(
            **SETTINGS | {"data": data},
            attack=("dba", "cba"),
            defense=[LastClient, "none"],
            seeds=range(3),
            workers=1,
            tensorboard=True,
            callback=events.append,
        )
    assert result.summary["failures"] == {}
    return result, events


def test_data_frames_are_tidy_and_typed(swept):
    result, _ = swept
    runs, cells = result.to_dataframe(), result.to_dataframe("cells")
    assert (len(runs), set(runs.data)) == (12, {DATA_NAME})
    assert list(runs.defense.cat.categories) == ["LastClient", "none"]
    assert list(map(str, runs.dtypes[["seed", "accuracy"]])) == ["Int64", "float64"]
    expected = runs.groupby(["attack", "defense"]).trigger_effect.agg(["mean", "sem"])
    actual = cells[cells.metric == "trigger_effect"]
    np.testing.assert_allclose(actual["mean"], expected["mean"])
    np.testing.assert_allclose(actual.margin, expected["sem"] * stats.t.ppf(0.975, 2), atol=1e-12)
    assert len(result.to_dataframe("rounds")) == 12 * 2 * 2


def test_comparisons_are_paired_and_corrected(swept):
    result, _ = swept
    family = result.to_dataframe("comparisons")
    assert set(family.comparison_count) == {len(family)} == {4 + 2 * 4}
    stored = result.summary["studies"][0]["comparisons"]
    assert [entry["low"] for entry in stored] == list(family.low)
    effects = result.to_dataframe().pivot(index="seed", columns=["attack", "defense"])
    for row in result.compare("attacker_weight", "defense", LastClient).itertuples():
        assert (row.value, row.baseline, row.settled) == ("none", "LastClient", True)
    for row in result.compare("trigger_effect", "defense").itertuples():
        columns = effects.trigger_effect[row.attack]
        differences = columns["LastClient"] - columns["none"]
        deviation = max(differences.std(), 1 / effects.attack_graphs[row.attack].min(axis=None))
        expected = stats.t.interval(1 - 0.05 / 2, 2, differences.mean(), deviation / 3**0.5)
        assert (row.low, row.high) == pytest.approx(expected)
    with pytest.raises(GraphwardError, match=r"no metric 'acuracy'\. Did you mean 'accuracy'"):
        result.compare("acuracy")
    with pytest.raises(GraphwardError, match="no baseline 'flame'"):
        result.compare(axis="defense", baseline="flame")


def test_every_run_reports_its_rounds_even_with_a_shared_twin(swept):
    result, events = swept
    actual = {
        (e.axes["attack"], e.axes["defense"], e.seed, e.federation, e.round): e.scores["accuracy"]
        for e in events
    }
    rounds = result.to_dataframe("rounds")
    expected = rounds.set_index(["attack", "defense", "seed", "federation", "round"]).accuracy
    assert (actual, len(events)) == (expected.to_dict(), len(expected))
    run = result.studies[0].cells[-1].runs[-1]
    directory = result.path / f"tensorboard/attack=cba,defense=none,{run.path.name}/twin"
    scalars = read_scalars(directory, "scores/accuracy")
    assert list(scalars.values()) == pytest.approx(run.rounds["twin_accuracy"])


def test_report_opens_with_its_conclusion_and_links_cells_to_runs(swept):
    result, _ = swept
    page = result.report.read_text()
    assert page.index(result.summary["studies"][0]["conclusion"][0]) < page.index("<table")
    targets = set(re.findall(r'href="([^"]+)"', page))
    anchors = {target for target in targets if target.startswith("#")}
    assert len(anchors) == 4 and all(f'id="{anchor[1:]}"' in page for anchor in anchors)
    assert {result.path / t for t in targets - anchors} == set(result.path.glob("runs/*/*.html"))


def test_every_format_has_captions_and_escapes_the_users_text(swept):
    result, caption = swept[0], "95% t interval over 3 seeds"
    (latex,) = (path.read_text() for path in result.path.glob("*.tex"))
    for table in re.split(r"\\begin\{(?:table|figure)\}", latex)[1:]:
        assert "3 seeds" in table and r"\$x\_1\$ \& co" in table
        assert r"$\pm$" not in table or caption.replace("%", r"\%") in table
    assert any(caption in line for line in result.format_output().lines)
    run_html = result.studies[0].cells[0].runs[0]._repr_html_()
    assert "<table>" in run_html and "<img" in run_html
    for html in (result.report.read_text(), result._repr_html_()):
        assert caption in html and "&lt;b&gt;$x_1$ &amp; co" in html and DATA_NAME not in html


def test_missing_seed_is_left_out_of_its_pairs_and_stated(swept):
    directory = shutil.copytree(swept[0].path, Path("copy"))
    names = [entry["name"] for entry in json.loads(Path("copy/sweep.json").read_text())["runs"]]
    (directory / "runs" / names[0] / "report.html").unlink()
    result = sweep_report(directory)
    frame = result.compare("accuracy", "defense")
    assert dict(zip(frame.attack, frame.seeds, strict=True)) == {"dba": 2, "cba": 3}
    page = result.report.read_text()
    assert "1 run(s) failed or are unfinished" in page and "over 2 to 3 seeds" in page
    assert "0&nbsp;(unfinished)" in page


def test_tables_show_hardening_and_censored_lifetimes(swept):
    (study,) = load_studies(swept[0].path)
    outcomes = ("halved", 4), ("censored", None), ("no_backdoor", None)
    for run, (status, rounds) in zip(study.cells[0].runs, outcomes, strict=True):
        run.summary["before_hardening"] = run.summary | {"trigger_effect": 2.0}
        run.summary["hardening"] = {"performance_cost": 0.01, "seconds": 3.0}
        run.summary["lifetime"] = {"status": status, "observed_rounds": 10}
        run.summary["backdoor_lifetime"] = rounds
    tables = build_tables(study)
    assert tables["lifetime"].rows[1][1:] == ["7.0 ± 38.1", "1 of 3", "1 of 3", "1 of 3"]
    assert "over 2 seeds" in tables["lifetime"].caption
    assert tables["hardening"].rows[1][3::2] == ["2.00 ± 0.00", "0.01 ± 0.00"]
    assert {"Before hardening", "Lifetime, at least"} < set(tabulate_cells(study).rows[0])
    assert any("lower than on the model before hardening" in x for x in write_conclusion(study))


def test_default_directory_continues_only_the_same_study():
    def get_name(**overrides):
        return name_default_directory(plan_runs(None, SETTINGS | overrides))

    name = get_name(defense=["none", "flame"], seeds=2)
    assert re.fullmatch(r"synthetic-by-defense-[0-9a-f]{6}", name)
    assert get_name(defense=["ward", "none", "flame"], seeds=10) == name
    assert get_name(defense=["none", "flame"], rounds=9) != name
    data = load_dataset("synthetic")
    other = replace(data, graphs=data.graphs.take(np.arange(300)))
    assert get_name(data=data) == get_name(data=replace(data)) != get_name(data=other)


def test_list_of_graphs_is_one_data_set_and_list_of_data_sets_is_an_axis():
    graphs = [nx.path_graph(3), nx.cycle_graph(3)]
    pairs = list(zip(graphs, (0, 1), strict=True))
    arrays = np.eye(3), np.eye(3), np.arange(3)
    for data in (graphs, pairs, (graphs, [0, 1]), (graphs, ["a", "b"]), graphs[0], arrays):
        assert normalize_axes({"data": data}) == ({"data": ["data"]}, {"data": data})
    values, objects = normalize_axes({"data": [pairs, "MUTAG", (graphs, [0, 1])]})
    assert (sorted(values["data"]), objects["data"]) == (["MUTAG", "data", "data-2"], pairs)
    assert normalize_axes({"data": {"a": graphs[0], "b": graphs[1]}})[0] == {"data": ["a", "b"]}
    values, _ = normalize_axes({"poison_rate": np.array([0.1, 0.2]), "label": ("a", "b")})
    assert values == {"poison_rate": [0.1, 0.2], "label": ("a", "b")}


def test_flags_become_axes(monkeypatch):
    calls = []
    monkeypatch.setattr("graphward.sweep", lambda file, **values: calls.append((file, values)))
    Path("a,b.csv").touch()
    flags = [
        "--data",
        "a,b.csv",
        "--label",
        "x,y",
        "--attack",
        "dba,cba",
        "--twin",
        "--no-twin",
        "--seeds",
        "10",
    ]
    flags += ["--defense", "none, f.py:D(a=1, b=(2, 3))", "--defense", "flame"]
    assert CliRunner().invoke(app, ["sweep", *flags]).exit_code == 0
    ((file, values),) = calls
    expected = {"data": ["a,b.csv"], "label": ["x,y"], "attack": ["dba", "cba"], "seeds": 10}
    expected |= {"twin": [True, False], "defense": ["none", "f.py:D(a=1, b=(2, 3))", "flame"]}
    assert (file, {name: values[name] for name in expected}) == (None, expected)


def test_file_runs_only_the_classes_that_code_allows():
    Path("project").mkdir()
    Path("project/step.py").write_text(f"open('imported', 'w').close()\n{STEP_SOURCE}")
    file = write_sweep_file('[[study]]\ndefense = ["none", "step.py:Step"]')
    file = file.rename("project/grid.toml")
    for code in ((), "project/step.py:Other", "step.py:Step"):
        with pytest.raises(GraphwardError, match=r"names code.*--code /\S+/project/step.py:Step$"):
            sweep(file, code=code, dry_run=True)
    with pytest.raises(GraphwardError, match="Other has no effect"):
        sweep(file, code=["project/step.py:Step", "project/step.py:Other"], dry_run=True)
    assert not Path("imported").exists()
    sweep(file, code="project/step.py:Step", dry_run=True)
    assert Path("imported").exists()


def test_redefined_notebook_class_is_not_served_from_earlier_runs(monkeypatch):
    def get_run_name(source):
        monkeypatch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
        exec(source, vars(module))
        (run,), _ = resolve_cells(plan_runs(None, SETTINGS | {"defense": module.Step}))
        return run.name

    name = get_run_name(STEP_SOURCE)
    assert get_run_name(STEP_SOURCE) == name != get_run_name(STEP_SOURCE.replace("1 *", "2 *"))


def test_error_in_round_callback_stops_the_sweep_and_keeps_the_run(monkeypatch):
    monkeypatch.setattr(Run, "render_report", lambda _: "")
    with pytest.raises(ZeroDivisionError):
        sweep(**SETTINGS, attack="none", seeds=3, workers=1, out="out", callback=lambda _: 1 / 0)
    assert len(list(Path("out").glob("runs/*/report.html"))) == 1
