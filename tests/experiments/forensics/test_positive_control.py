"""The scan's positive control, its cache, and the provenance in model files."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import graphward
from graphward import forensics
from graphward.core.callbacks import Callback
from graphward.data.nodes.graph import NodeGraph
from graphward.defenses.forensics import positive_control
from graphward.defenses.forensics.adapter import BackdooredModel, BackdoorFamily
from graphward.defenses.forensics.graphs import adapter as graph_adapter
from graphward.defenses.forensics.graphs.batch_norm import compute_batch_norm_score
from graphward.defenses.forensics.nodes.adapter import NodeAdapter
from graphward.experiments.forensics.files import read_scanner
from graphward.experiments.forensics.inputs import load_inputs
from graphward.experiments.forensics.levels.base import ForensicsInputs
from graphward.models.files import encode_model, read_header
from graphward.models.provenance import Provenance
from tests.support import (
    QUICK_SETTINGS,
)


def make_separable_graph(node_count: int = 900) -> NodeGraph:
    """Return a graph in which each of 6 classes has its own 100 features and no edge to another."""
    class_count, feature_count, rng = 6, 600, np.random.default_rng(0)
    nodes = np.arange(node_count)
    labels = nodes % class_count
    columns = rng.integers(feature_count // class_count, size=(node_count, 8)) * class_count
    features = np.zeros((node_count, feature_count), np.float32)
    features[nodes[:, None], columns + labels[:, None]] = 1
    sources = nodes.repeat(2)
    targets = rng.integers(node_count // class_count, size=len(sources)) * class_count
    edges = np.ones(len(sources)), (sources, targets + labels[sources])
    return NodeGraph.from_arrays(sparse.csr_array(edges, (node_count,) * 2), features, labels)


GRAPH = make_separable_graph()


class MessageRecorder(Callback):
    def __init__(self):
        self.messages = []

    def on_message(self, text):
        self.messages.append(text)


@pytest.fixture(scope="module", autouse=True)
def _shorten_scans():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(positive_control, "_MIN_TRIALS", 1)  # one for each family
        patch.setattr("graphward.defenses.forensics.calibration._REFERENCE_COUNT", 5)
        patch.setattr(ForensicsInputs, "plot_injection", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("control") / "run"
    return graphward.simulate(data=GRAPH, rounds=40, runtime="local", out=out)


@pytest.fixture(scope="module")
def clean_scan(run):
    twin = run.path / "twin.safetensors"
    return forensics.scan(twin, data=GRAPH, steps=3, out=run.path.parent / "scan")


@pytest.fixture
def scan_twin(run, clean_scan):
    """Return a function that scans the twin, and gives its summary and its control count."""

    def scan(**options):
        callback, options = MessageRecorder(), {"data": GRAPH, "scanner": clean_scan} | options
        result = forensics.scan(run.twin(), **options, callback=callback)
        return result.summary, sum("injecting" in message for message in callback.messages)

    return scan


def test_clean_model_passes_if_all_controls_are_detected(run, clean_scan):
    trials = clean_scan.summary["positive_control"]
    assert clean_scan.summary["verdict_code"] == "no_backdoor"
    assert len({trial["family"] for trial in trials}) == 3
    assert all(trial["detected"] and trial["trigger_effect"] >= 0.3 for trial in trials)
    options = {"data": GRAPH, "checks": "backdoor", "require": "all", "scanner": clean_scan.path}
    for name, status, unmet in (("twin", "passed", []), ("model", "at risk", ["backdoor"])):
        summary = graphward.audit(run.path / f"{name}.safetensors", **options).summary
        assert (summary["checks"]["backdoor"]["status"], summary["unmet"]) == (status, unmet)


def test_control_cache_depends_on_sample_count(clean_scan, scan_twin):
    summary, trained_count = scan_twin()
    assert trained_count == 0
    assert summary["positive_control"] == clean_scan.summary["positive_control"]
    assert scan_twin(samples=50)[1] > 0


def test_none_keyword_is_treated_as_omitted(run, clean_scan, scan_twin):
    summary, trained_count = scan_twin(samples=None, seed=None, steps=None, reference=None)
    assert (summary["clean_inputs"], trained_count) == (clean_scan.summary["clean_inputs"], 0)
    Path("scan.toml").write_text("samples = 50")
    options = {"data": GRAPH, "scanner": clean_scan, "samples": None}
    assert forensics.scan(run.model(), "scan.toml", **options).summary["clean_inputs"] == 50


def test_control_uses_scan_threshold_and_stops_at_first_miss(scan_twin, monkeypatch):
    monkeypatch.setattr("graphward.defenses.forensics.detection._MIN_THRESHOLD", 100)
    summary, _ = scan_twin()
    assert (summary["verdict_code"], summary["backdoored"]) == ("inconclusive", False)
    assert [trial["detected"] for trial in summary["positive_control"]] == [False]
    assert "common features" in summary["inconclusive_reason"]


def test_flag_for_wrong_class_is_not_detection(clean_scan, scan_twin):
    stored = json.loads((clean_scan.path / "scanner.json").read_text())
    first = stored["calibration"]["planted"][0]
    first["evidence"][0][first["target"] - 1] = [1, 1000]
    Path("scanner.json").write_text(json.dumps(stored))
    assert scan_twin(scanner="scanner.json")[0]["verdict_code"] == "inconclusive"


def test_ineffective_backdoor_is_not_control(scan_twin, monkeypatch):
    def list_weak_family(adapter):
        model = BackdooredModel(adapter, trigger_effect=0.29)
        return [BackdoorFamily("weak", "a weak trigger", lambda *_: model)]

    monkeypatch.setattr(NodeAdapter, "list_backdoor_families", list_weak_family)
    summary, _ = scan_twin()
    assert summary["verdict_code"] == "inconclusive"
    assert "untested against a weak trigger" in summary["inconclusive_reason"]


def test_scanner_without_hash_recomputes_control(clean_scan, scan_twin):
    stored = json.loads((clean_scan.path / "scanner.json").read_text())
    del stored["calibration"]["data_hash"], stored["calibration"]["planted"]
    Path("scanner.json").write_text(json.dumps(stored | {"format_version": 1}))
    summary, trained_count = scan_twin(scanner="scanner.json", out="scan")
    assert (summary["threshold"], trained_count) == (clean_scan.summary["threshold"], 3)
    assert "records no hash" in summary["notes"][-1]
    assert read_scanner("scan").calibration.planted == []


def test_provenance_withholds_pass_but_never_clears_flag(run, clean_scan):
    repaired = Provenance(training="centralized").with_repair("attached")
    for model, expected in ((run.twin(), "inconclusive"), (run.model(), "backdoor")):
        Path("model").write_bytes(encode_model(model, repaired))
        summary = forensics.scan("model", data=GRAPH, scanner=clean_scan).summary
        assert summary["verdict_code"] == expected


def test_provenance_records_defense_but_not_attack(run):
    expected = Provenance(training="federated", defense="none")
    assert read_header(run.path) == read_header(run.path / "twin.safetensors")
    assert read_header(run.path)[1] == expected
    assert Provenance.from_federation("/home/me/rules.py:Clip(key='x')").defense == "Clip"


def test_graph_control_backdoors_work_without_batch_norm_evidence(monkeypatch):
    monkeypatch.setattr("graphward.defenses.forensics.graphs.adapter._TRAINING_GRAPH_COUNT", 6000)
    run = graphward.simulate(**QUICK_SETTINGS | {"rounds": 1}, attack="none", runtime="local")
    loaded, backdoors = load_inputs(str(run.path)), []
    make_backdoor = graph_adapter.Backdoor
    monkeypatch.setattr(
        graph_adapter,
        "Backdoor",
        lambda **kw: backdoors.append(make_backdoor(**kw)) or backdoors[-1],
    )

    def measure_score(family):
        rng = np.random.default_rng(0)
        model = family.train(loaded.all_inputs, 0, rng)
        assert model.trigger_effect >= positive_control.MIN_TRIGGER_EFFECT
        graphs = loaded.all_inputs
        return compute_batch_norm_score(
            model.adapter.module, graphs, backdoors[-1].trigger_candidates(graphs, rng)
        )

    families = {family.name: family for family in loaded.adapter.list_backdoor_families()}
    stealthy = [measure_score(families[n]) for n in ("large-features", "frozen-norms")]
    monkeypatch.setattr(type(loaded.adapter), "recalibrate_statistics", lambda *_: None)
    assert measure_score(families["large-features"]) > 5 * max(stealthy)
