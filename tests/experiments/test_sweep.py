"""Sweeps: the grid, shared twins, failures, resuming and the report."""

import json
import shutil
from pathlib import Path

import pytest

from graphward import GraphwardError, load_dataset, load_run, sweep
from graphward.experiments.sweep.cells import resolve_cells
from graphward.experiments.sweep.execution import RunTask, simulate_remotely, write_files
from graphward.experiments.sweep.grid import find_sweep_file, list_presets, plan_runs
from graphward.experiments.sweep.stored_runs import match_stored_runs
from tests.support import FIXTURES, ROOT, RecordingCallback, write_sweep_file


def test_remote_worker_receives_and_returns_twin():
    runs = plan_runs(write_sweep_file('attack = ["dba", "cba"]'), {})
    dba, cba = (RunTask(run.settings, run.inputs, "local", Path(), Path()) for run in runs)
    [(_, twin, files)] = simulate_remotely([dba], load_dataset("synthetic"), [{}])
    [(_, _, later)] = simulate_remotely([cba], load_dataset("synthetic"), [twin])
    assert files["twin.safetensors"] == later["twin.safetensors"] != later["model.safetensors"]
    write_files(Path("returned"), later)
    assert load_run("returned").settings.attack == "cba"


def test_only_equal_twins_are_shared():
    text = 'attack = ["dba", "cba"]\nstart_round = [1, 2]\nmalicious = [2, 3]\nseeds = [4, 9]'
    runs = plan_runs(write_sweep_file(text), {})
    assert (len({run.name for run in runs}), len({run.twin_name for run in runs})) == (16, 4)


def test_presets_and_example_are_valid():
    counts = {name: len(plan_runs(find_sweep_file(name), {})) for name in list_presets()}
    assert counts["paper-1"] == counts["paper-2"] == 3 * 3 * 2 * 10
    assert len(plan_runs(find_sweep_file("paper-4"), {"seeds": 3, "model": ["gcn"]})) == 4 * 2 * 3
    assert len(plan_runs(ROOT / "examples/sweep.toml", {})) == (8 + 6) * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('defense = ["none", "flam"]', r"\(defense = flam\): .*Did you mean 'flame'"),
        ("malicious = [2, 9]", "more attackers than clients"),
        ('[[study]]\ndefense = ["none", "trap.py:Trap"]', "names code to run"),
        ("attack = []", "no value for attack"),
        ("seeds = -1", "seeds is a count"),
        ("seeds = 20000\nmalicious = [2, 3]", "limit of 20,000"),
        ('runtime = "ray"', "decides runtime itself"),
        ("flame_noise = [0.01, 0.1]", "flame_noise applies to no cell of this sweep"),
        ('[[study]]\ndefense = "clip"\n[[study]]\nclip_noise = 0.1', "no cell of Study 2"),
        ('task = "node"\nfreeze_norms = [false, true]', "freeze_norms applies to no cell"),
        ('defense = "multi-krum"\nclients = [3, 4]', "No cell of this sweep can be trained"),
        ("seed = 1\nseeds = 2", "not both"),
        ("study = 3", r"under a line \[\[study\]\]"),
    ],
)
def test_invalid_grid_fails_before_training(text, message):
    with pytest.raises(GraphwardError, match=message):
        sweep(write_sweep_file(text), out="out")
    assert not Path("out").exists()


def test_version_1_sweep_reports_and_refuses_changed_data(monkeypatch):
    Path("old/runs").mkdir(parents=True)
    shutil.copy(FIXTURES / "sweep-v1.json", "old/sweep.json")
    (entry,) = json.loads(Path("old/sweep.json").read_text())["runs"]
    shutil.copytree(FIXTURES / "run-v1", f"old/runs/{entry['name']}")
    Path(f"old/runs/{entry['name']}/report.html").touch()
    assert sweep(write_sweep_file(""), out="old").summary["finished"] == 1
    monkeypatch.setattr("graphward.data.graphs.Graphs.fingerprint", lambda _: "other")
    with pytest.raises(GraphwardError, match="data has changed"):
        sweep(write_sweep_file(""), out="old")


def test_first_release_sweep_is_reused():
    def read_run_files():
        return {path: path.read_bytes() for path in Path("out").glob("runs/*/*")}

    shutil.copytree(FIXTURES / "first-release/sweep", "out")
    stored_files, callback = read_run_files(), RecordingCallback()
    result = sweep(FIXTURES / "first-release/grid.toml", out="out", callback=callback)
    assert callback.messages[-1].startswith("4 runs, of which 0 are left")
    assert (result.summary["finished"], read_run_files()) == (4, stored_files)


def resolve_grid(text, **overrides):
    return resolve_cells(plan_runs(write_sweep_file(text), overrides))


def test_inapplicable_setting_is_dropped_from_cell():
    runs, _ = resolve_grid("""flame_noise = [0.01, 0.1]
[[study]]
defense = ["none", "flame"]
[[study]]
attack = ["none", "dba", "cba"]
malicious = [0, 2]
""")
    assert [run.axes for run in runs] == [
        {"flame_noise": None, "defense": "none"},
        {"flame_noise": 0.01, "defense": "flame"},
        {"flame_noise": 0.1, "defense": "flame"},
        {"attack": "none", "malicious": None},
        {"attack": "dba", "malicious": 2},
        {"attack": "cba", "malicious": 2},
    ]
    assert runs[0].name == runs[4].name
    (run,), _ = resolve_grid('defense = "flame"\nflame_noise = [0.01, 0.1]', defense=["none"])
    assert (run.name, run.axes) == (runs[0].name, {})


def test_cell_with_too_few_clients_is_skipped():
    callback = RecordingCallback()
    file = write_sweep_file('seeds = 2\ntolerated = 0.4\ndefense = ["multi-krum", "none"]')
    result = sweep(file, out="out", rounds=1, callback=callback)
    assert (result.summary["runs"], result.summary["failures"]) == (2, {})
    (cell,) = json.loads(Path("out/sweep.json").read_text())["not_applicable"]
    assert (cell["study"], cell["axes"]) == ("grid", {"defense": "multi-krum"})
    assert "at least 7 clients" in cell["reason"]
    assert f"Not applicable: grid, defense multi-krum. {cell['reason']}" in callback.messages


@pytest.mark.parametrize("grid", ["", 'heads = 4\nmodel = ["gcn", "gat"]'])
def test_run_stored_with_inapplicable_setting_is_reused(grid):
    # The first release gave this name to the shared settings with `heads = 4`.
    directory = shutil.copytree(FIXTURES / "run-v1", Path("old/runs/3a65f92492c4-seed0"))
    path = directory / "settings.toml"
    path.write_text(path.read_text().replace("heads = 8", "heads = 4"))
    (directory / "report.html").touch()
    shutil.copy(FIXTURES / "sweep-v1.json", "old/sweep.json")
    callback = RecordingCallback()
    sweep(write_sweep_file(grid), out="old", dry_run=True, callback=callback)
    assert callback.messages[-1].startswith(
        "2 runs, of which 1 are" if grid else "1 runs, of which 0 are"
    )


def test_run_before_clip_statistics_counts_as_unclipped():
    (run,), _ = resolve_grid("")
    directory = shutil.copytree(FIXTURES / "run-v1", Path("runs", run.name))
    unclipped_runs, _ = resolve_grid("clip_statistics = false")
    assert match_stored_runs(Path("runs"), unclipped_runs)[0].name == run.name
    with (directory / "settings.toml").open("a") as file:
        file.write('[hashes]\ndata = "0"\n')
    assert match_stored_runs(Path("runs"), unclipped_runs)[0].name != run.name


def test_edited_defense_is_retrained_but_moved_defense_is_not():
    def run_sweep(path, callback):
        file = write_sweep_file('attack = "none"\nseeds = 2')
        return sweep(file, out="out", rounds=1, defense=f"{path}:Step", callback=callback).summary

    def read_models(directory):
        return {path.read_bytes() for path in Path("out", directory).glob("*/model.safetensors")}

    source = "class Step:\n    def aggregate(self, updates): return 1 * updates.deltas[0]"
    Path("step.py").write_text(source)
    run_sweep("step.py", None)
    original_models, callback = read_models("runs"), RecordingCallback()
    Path("moved.py").write_text(f"{source}  # a comment")
    run_sweep("moved.py", callback)
    assert "of which 0 are left" in callback.messages[0]

    Path("step.py").write_text(source.replace("1 *", "2 *"))
    assert run_sweep("step.py", callback)["finished"] == 2
    assert "The code of --defense Step has changed: 2 stored run(s)" in callback.messages[1]
    assert read_models("superseded") == original_models
    assert read_models("runs").isdisjoint(original_models)

    class EditAfterFirstRun(RecordingCallback):
        def on_message(self, text):
            if text.startswith("1 of 2"):
                Path("step.py").write_text(source.replace("1 *", "3 *"))

    Path("step.py").write_text(source)
    summary = run_sweep("step.py", EditAfterFirstRun())
    (failure,) = summary["failures"].values()
    assert (summary["finished"], "edited while the sweep was running" in failure) == (1, True)


def test_changed_unlabeled_data_of_a_hardened_run_is_refused():
    settings = {"harden": True, "harden_unlabeled": "synthetic"}
    (run,), _ = resolve_grid("", **settings)
    directory = shutil.copytree(FIXTURES / "run-v1", Path("old/runs", run.name))
    shutil.copy(FIXTURES / "sweep-v1.json", "old/sweep.json")
    path, digest = directory / "settings.toml", load_dataset("synthetic").hash_content()
    text = path.read_text() + '[hashes]\nharden_unlabeled = "{}"\n'
    path.write_text(text.format(digest))
    sweep("grid.toml", out="old", dry_run=True, **settings)
    path.write_text(text.format("0"))
    with pytest.raises(GraphwardError, match="data has changed"):
        sweep("grid.toml", out="old", dry_run=True, **settings)
