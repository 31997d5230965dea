"""The forensics commands from end to end, on the demo's models."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_model, save_model

import graphward
from graphward import GraphwardError, forensics
from graphward.core.devices import limit_threads
from graphward.data.images import make_shapes
from graphward.experiments.forensics.files import read_scanner
from graphward.experiments.forensics.inputs import load_inputs, load_module
from graphward.models.files import encode_model, read_header
from graphward.models.provenance import Provenance
from graphward.models.registry import build_model
from tests.experiments.forensics.support import invoke_forensics
from tests.support import format_tu_files, make_random_graphs, write_tu

FACTORY = """
import torch
from graphward.models.image.cnn import SmallCnn
from graphward.models.image.spec import CnnSpec

def build():
    return torch.nn.Sequential(
        SmallCnn(CnnSpec(channels=3, rows=16, columns=16, classes=tuple("abcdef")))
    )
"""


@pytest.fixture(autouse=True)
def _limit_threads():
    """Use one thread: more do not speed up these models, and slow them on a busy machine."""
    with limit_threads():
        yield


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forensics") / "demo"
    assert "Scan of its clean twin" in invoke_forensics("demo", "--out", directory)
    return graphward.load_result(directory)


@pytest.mark.parametrize(("task", "form"), [("graphs", "subgraph"), ("images", "patch")])
def test_demo_decomposes_detects_and_repairs(demo, task, form):
    steps = demo.summary[task]
    decomposed, truth = steps["decompose"], steps["decompose"]["truth"]
    assert decomposed["form"] == form and decomposed["trigger_success"] > 0.8
    assert truth["recovered_distance"] < 0.7 * truth["triggered_distance"]
    if task == "graphs":
        assert truth["node_recall"] > 0.8 and truth["node_precision"] > 0.7

    other = graphward.load_result(demo.path / task / "attacked").summary["members"][1]
    assert steps["scan"]["backdoored"] and steps["scan"]["target_class"] == other["target_class"]
    assert not steps["scan-twin"]["backdoored"] and steps["scan-twin"]["target_class"] is None
    assert steps["scan"]["verdict_code"] == "backdoor" and not steps["scan"]["positive_control"]
    assert steps["scan-twin"]["verdict_code"] == "inconclusive"
    assert steps["scan-twin"]["positive_control"][-1]["detected"] is False
    assert not (demo.path / task / "scan-twin/trigger.safetensors").exists()

    models = steps["repair"]["models"]
    assert models["before"]["true_trigger"] > 0.7
    assert models["after"]["true_trigger"] < models["twin"]["true_trigger"] + 0.1
    assert models["after"]["accuracy"] > models["before"]["accuracy"] - 0.03
    for step in ("decompose", "scan", "repair"):
        assert "data:image/svg+xml" in (demo.path / task / step / "report.html").read_text()


def test_repaired_graph_model_loads_and_scans_inconclusive(demo):
    repaired = demo.path / "graphs/repair"
    graphs = graphward.load_dataset("synthetic").graphs
    assert (graphward.load_model(repaired).predict(graphs) == graphs.labels).mean() > 0.9
    assert read_header(repaired)[1] == Provenance(
        training="federated", defense="none", repairs=("subgraph",)
    )
    shutil.copy(repaired / "model.safetensors", "copy.safetensors")
    options = ["--data", "synthetic", "--scanner", demo.path / "graphs/summarize", "--out", "s"]
    output = invoke_forensics("scan", "copy.safetensors", *options)
    assert "inconclusive" in output and "The model was repaired" in output


def test_scan_trains_image_references(demo, monkeypatch):
    monkeypatch.setattr("graphward.defenses.forensics.calibration._REFERENCE_COUNT", 5)
    summary = forensics.scan(demo.path / "images/attacked/000", steps=15, out="s").summary
    assert summary["backdoored"] and summary["reference_models"] == 5


def test_scan_trains_graph_references(demo, monkeypatch):
    monkeypatch.setattr("graphward.defenses.forensics.graphs.adapter._TRAINING_GRAPH_COUNT", 4000)
    run = demo.path / "graphs/attacked/000"
    shutil.copy(run / "model.safetensors", "unknown.safetensors")
    invoke_forensics(
        "scan", "unknown.safetensors", "--data", "synthetic", "--steps", 5, "--out", "s"
    )
    summary = graphward.load_result("s").summary
    assert summary["backdoored"] and summary["reference_models"] == 8 and not summary["guided"]
    assert summary["target_class"] == graphward.load_run(run).settings.target_class
    twin = forensics.scan(run / "twin.safetensors", scanner="s", out="twin").summary
    assert (twin["backdoored"], twin["verdict_code"], twin["notes"]) == (False, "inconclusive", [])


def test_custom_module_loads_from_files_and_is_not_modified(demo, tmp_path):
    custom = torch.nn.Sequential(load_module(str(demo.path / "images/attacked/000")))
    save_model(custom, "own.safetensors")
    (tmp_path / "custom_model.py").write_text(FACTORY)
    clean = make_shapes().test
    np.savez("clean.npz", x=clean.pixels, y=clean.labels)
    original = (tmp_path / "own.safetensors").read_bytes()
    model = ["custom_model:build", "--weights", "own.safetensors", "--data", "clean.npz"]
    triggered = demo.path / "images/decompose/triggered.npz"
    invoke_forensics(
        "repair", *model, "--triggered", triggered, "--form", "patch", "--steps", 60, "--out", "r"
    )
    summary = graphward.load_result("r").summary
    assert summary["measured_with"] == "triggered_inputs"
    assert summary["attack_success_before"] == 1 and summary["attack_success_after"] <= 0.2
    assert (tmp_path / "own.safetensors").read_bytes() == original
    with pytest.raises(GraphwardError, match="never overwritten"):
        invoke_forensics("repair", *model, "--triggered", triggered, "--out", ".")

    scan = forensics.scan(custom.train(), data=(clean.to_floats(), clean.labels), out="s").summary
    assert (
        scan["backdoored"] and scan["target_class"] == summary["target_class"] and custom.training
    )
    twin = torch.nn.Sequential(load_module(str(demo.path / "images/attacked/000/twin.safetensors")))
    references = [
        torch.nn.Sequential(load_module(str(d))) for d in demo.path.glob("images/clean/0*")
    ]
    scan = forensics.scan(twin, data=clean, reference=references, steps=5, out="t").summary
    assert scan["verdict_code"] == "inconclusive"
    assert "No backdoor could be planted" in scan["inconclusive_reason"]
    load_model(custom, "r/model.safetensors")

    (tmp_path / "job.toml").write_text('model = "custom_model:build"')
    with pytest.raises(GraphwardError, match="names code to run"):
        invoke_forensics("scan", "--config", "job.toml")


@pytest.mark.parametrize(("task", "suffix"), [("graphs", ""), ("images", ".npz")])
def test_inactive_inputs_yield_no_trigger(demo, tmp_path, task, suffix):
    run, parts = demo.path / task / "attacked/000", demo.path / task / "decompose"
    with pytest.raises(GraphwardError, match="do not trigger the model"):
        forensics.decompose(run, triggered=parts / f"recovered{suffix}", out="a")
    with pytest.raises(GraphwardError, match="do not trigger the model"):
        forensics.decompose(run / "twin.safetensors", triggered=parts / f"triggered{suffix}")
    with pytest.raises(GraphwardError, match="nothing to unlearn"):
        forensics.repair(run / "twin.safetensors", trigger=parts, out="a")

    # Clean inputs of one class under another's label look like a backdoor, but contain no trigger.
    loaded = load_inputs(str(run))
    inputs = loaded.held_out.take(np.flatnonzero(loaded.held_out.labels == 1)[:10])
    inputs.labels[:] = 0
    with pytest.raises(GraphwardError, match="No trigger was found"):
        forensics.decompose(run / "twin.safetensors", triggered=inputs, steps=20, out="a")
    assert not list(tmp_path.iterdir())


def test_incompatible_inputs_are_rejected(demo):
    graphs, images = (demo.path / task / "attacked/000" for task in ("graphs", "images"))
    other_graphs = write_tu("toy", format_tu_files(make_random_graphs(0, count=40)))
    test = make_shapes().test
    softmax = torch.nn.Sequential(load_module(str(images)), torch.nn.Softmax(dim=1))
    cases = [
        (graphs, {"data": other_graphs}, "does not fit the model"),
        (graphs, {"data": "shapes"}, "classifies graphs"),
        (images, {"data": "synthetic"}, "classifies images"),
        (images, {"data": (test.pixels[:, :1], test.labels)}, r"which takes \(3, 16, 16\)"),
        (images, {"data": (test.pixels, test.labels + 1)}, "have a class 6"),
        (images, {"data": (test.pixels, np.roll(test.labels, 1))}, "no better than chance"),
        (images, {"data": test.take(np.arange(5))}, "needs at least 20"),
        (softmax, {"data": test}, "returns probabilities"),
        (softmax, {}, "--data is required"),
        (softmax[:1], {"data": test, "scanner": demo.path / "images/summarize"}, "--reference"),
        (images, {"scanner": demo.path / "graphs/summarize"}, "scanner is for graphs"),
        (images, {"reference": images}, "needs at least 5"),
        (images, {"reference": demo.path / "graphs/clean"}, "classifies graphs"),
        (graphs / "summary.json", {}, "not a Graphward model file"),
        ("custom_model:build", {"data": test}, "needs --weights"),
    ]
    for model, settings, message in cases:
        with pytest.raises(GraphwardError, match=message):
            forensics.scan(model, **settings, out="s")
    with pytest.raises(GraphwardError, match="both graphs and images"):
        invoke_forensics(
            "summarize", *(demo.path / task / "decompose" for task in ("graphs", "images"))
        )
    with pytest.raises(GraphwardError, match="does not apply"):
        forensics.decompose(graphs, form="patch", out="d")


@pytest.mark.parametrize("task", ["graphs", "images"])
def test_scan_tolerates_missing_class(demo, task):
    run = demo.path / task / "attacked/001"
    loaded = load_inputs(str(run))
    target = loaded.get_class_index(loaded.run.target_class)
    inputs = loaded.all_inputs.take(np.flatnonzero(loaded.all_inputs.labels != target))
    options = {"scanner": demo.path / task / "summarize", "reference": demo.path / task / "clean"}
    assert forensics.scan(run, data=inputs, **options, steps=10, out="s").summary["backdoored"]


def test_true_trigger_follows_run_placement_and_attack(demo):
    def copy_run(out, old, new):
        run = shutil.copytree(demo.path / "graphs/attacked/000", out)
        settings = Path(run, "settings.toml")
        assert old in settings.read_text()
        settings.write_text(settings.read_text().replace(old, new))
        return run

    loaded = load_inputs(copy_run("degree", 'placement = "random"', 'placement = "degree"'))
    truth = loaded.inject_run_trigger(
        loaded.run, loaded.clean.take(np.arange(1)), np.random.default_rng(0)
    )
    degrees = truth.originals.degrees
    assert degrees[truth.node_mask].min() >= degrees[~truth.node_mask].max()

    learned = copy_run("learned", 'attack = "dba"', 'attack = "learned"')
    with pytest.raises(GraphwardError, match="made a trigger for each input"):
        forensics.decompose(learned, out="d")
    repair = forensics.repair(learned, trigger=demo.path / "graphs/decompose", steps=1, out="r")
    assert repair.summary["measured_with"] == "recovered_trigger"
    assert "not measured against the true ones" in repair.summary["notes"][-1]

    voting = build_model(loaded.adapter.module.spec.model_copy(update={"parts": 3}))
    Path("voting.safetensors").write_bytes(encode_model(voting))
    with pytest.raises(GraphwardError, match="vote of parts"):
        forensics.scan("voting.safetensors", data="synthetic", out="s")


def test_calibration_requires_same_architecture_and_data(demo):
    loaded = load_inputs(str(demo.path / "graphs/attacked/000"))
    calibration = read_scanner(str(demo.path / "graphs/summarize")).calibration
    for change, expected in [
        ({}, None),
        ({"model": calibration.model | {"depth": 4}}, "another architecture"),
        ({"data_hash": "0" * 64}, "other data"),
        ({"data_hash": None}, None),
        ({"data_hash": None, "input_size": 100}, "other data"),
    ]:
        assert loaded.find_mismatch(calibration.model_copy(update=change)) == expected

    # Equal weight shapes do not make two image models one architecture.
    loaded = load_inputs(str(demo.path / "images/attacked/000"))
    calibration = read_scanner(str(demo.path / "images/summarize")).calibration
    assert loaded.find_mismatch(calibration) is None
    loaded.adapter.module.head[1] = torch.nn.Tanh()
    assert loaded.find_mismatch(calibration) == "another architecture"


def test_zoo_resumes(tmp_path):
    options = ["zoo", "--data", "shapes", "--images", 100, "--epochs", 1, "--out", "z"]
    invoke_forensics(*options, "--attacks", "Moving_Patch, none", "--models", 2)
    first, second = (tmp_path / "z" / name / "model.safetensors" for name in ("000", "001"))
    written, content = first.stat().st_mtime_ns, second.read_bytes()
    (tmp_path / "z/001/report.html").unlink()
    invoke_forensics(*options, "--attacks", "moving-patch,none", "--models", 3)
    assert (first.stat().st_mtime_ns, second.read_bytes()) == (written, content)
    members = graphward.load_result("z").summary["members"]
    assert [row["attack"] for row in members] == ["moving-patch", "none", "moving-patch"]
    with pytest.raises(GraphwardError, match="--depth needs graph data"):
        invoke_forensics(*options, "--depth", 2)
    with pytest.raises(GraphwardError, match="holds a zoo with --attacks"):
        invoke_forensics(*options, "--attacks", "blend")
    with pytest.raises(GraphwardError, match="does not apply"):
        invoke_forensics(*options, "--attacks", "dba")


def test_zoo_rejects_changed_images():
    images = make_shapes().images.take(np.arange(300))
    np.savez("images.npz", x=images.pixels, y=images.labels)
    options = {"data": "images.npz", "attacks": "none", "epochs": 1, "out": "z"}
    forensics.zoo(**options, models=1)
    np.savez("images.npz", x=images.pixels[::-1], y=images.labels[::-1])
    with pytest.raises(GraphwardError, match="data has changed"):
        forensics.zoo(**options, models=2)
    with pytest.raises(GraphwardError, match="has changed since the model's run"):
        load_inputs("z/000")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("summarize parts --steps 5", "--steps needs --reference"),
        ("summarize parts --data synthetic", "--data needs --reference"),
        ("repair run --trigger parts --form patch", "--form needs a repair with no --trigger"),
        ("zoo --data synthetic --images 200", "--images needs image data"),
        ("zoo --data shapes --attacks none --poison-rate 0.2", "--poison-rate needs --attacks"),
        ("zoo --data shapes --label y", "--label needs data with named columns"),
    ],
)
def test_inapplicable_settings_are_rejected(arguments, message, tmp_path):
    with pytest.raises(GraphwardError, match=message):
        invoke_forensics(*arguments.split())
    assert not list(tmp_path.iterdir())
