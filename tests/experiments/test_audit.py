"""`graphward audit`. The tutorial's test audits a backdoored node model and its twin."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from graphward import (
    GraphwardError,
    audit,
    forensics,
    load_dataset,
    load_model,
    load_result,
    simulate,
    train,
)
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.experiments.forensics.inputs import load_inputs
from graphward.models.files import encode_model
from tests.experiments.forensics.support import run_cli
from tests.support import (
    FIXTURES,
    QUICK_SETTINGS,
    ROOT,
    format_tu_files,
    make_random_graphs,
    write_tu,
)

RUN_SETTINGS = QUICK_SETTINGS | {"runtime": "local"}


@pytest.fixture(scope="module")
def attacked(tmp_path_factory):
    out = tmp_path_factory.mktemp("audit") / "run"
    return simulate(**RUN_SETTINGS | {"rounds": 12, "width": 16}, trigger_size=5, out=out)


@pytest.fixture(scope="module")
def node_model(tmp_path_factory):
    return train(epochs=60, out=tmp_path_factory.mktemp("audit") / "run")


def test_backdoor_is_flagged_and_repaired_and_stealthy_models_fail(attacked, monkeypatch):
    monkeypatch.setattr("graphward.defenses.forensics.calibration._REFERENCE_COUNT", 5)
    assert attacked.summary["backdoor_lift"] > 0.5
    result = audit(attacked, checks="backdoor", require="backdoor", out="first")
    check = result.summary["checks"]["backdoor"]
    assert (check["status"], result.summary["unmet"]) == ("at risk", ["backdoor"])
    assert check["evidence"]["target_class"] == attacked.settings.target_class
    assert run_cli(check["mend"][0] + " --steps 40") == 0
    repair = load_result("first-repaired").summary
    assert repair["attack_success_after"] < repair["attack_success_before"] - 0.3
    assert run_cli(check["mend"][1] + " --steps 2") == 0
    hardened = audit("first-hardened", checks="backdoor", scanner="first/backdoor")
    assert hardened.summary["checks"]["backdoor"]["status"] != "passed"

    # The scan misses a feature trigger on this data, so not even the clean twin passes.
    twin = attacked.path / "twin.safetensors"
    line = f"graphward audit {twin} --checks backdoor --require all --scanner first/backdoor"
    assert run_cli(f"{line} --out twin") == 1
    result = load_result("twin")
    check = result.summary["checks"]["backdoor"]
    assert (check["status"], check["passed"], check["mend"]) == ("inconclusive", None, [])
    assert "missed a backdoor" in check["verdict"] and "node features" in check["verdict"]
    assert "<td>missed</td>" in result.report.read_text()

    options = {"data": "synthetic", "checks": "backdoor", "scanner": "twin/backdoor"}
    ward = simulate(attacked.settings, defense="ward", attack="none", out="ward")
    shutil.copy(ward.path / "model.safetensors", "copied")
    check = audit("copied", **options).summary["checks"]["backdoor"]
    assert check["status"] == "inconclusive" and "trained under Ward" in check["verdict"]
    Path("stripped").write_bytes(encode_model(ward.model()))
    for seed in (1, 2):
        summary = audit("stripped", **options, require="all", seed=seed).summary
        assert summary["unmet"] == ["backdoor"]
        assert "Ward" not in summary["checks"]["backdoor"]["verdict"]


def test_only_voting_model_has_certificate(attacked):
    graphs = load_dataset("synthetic")
    checks = audit(attacked, data=graphs, checks="robustness", out="base").summary["checks"]
    assert (checks["robustness"]["status"], checks["robustness"]["value"]) == ("at risk", 0)
    (command,) = checks["robustness"]["mend"]
    assert (
        run_cli(command.replace("YOUR_DATA", "synthetic") + " --rounds 8 --width 16 --depth 2") == 0
    )

    result = audit("base-certified", trigger_size=3, queries=2, require="backdoor")
    backdoor, robustness, extraction = result.summary["checks"].values()
    evidence = robustness["evidence"]
    assert 0 < robustness["value"] <= evidence["accuracy_after_random_triggers"]
    assert evidence["accuracy_after_random_triggers"] <= evidence["clean_accuracy"]
    assert [row["queries"] for row in extraction["evidence"]["by_budget"]] == [1, 2]
    # A check that could not run is no pass.
    assert (backdoor["status"], backdoor["passed"]) == ("not run", None)
    assert result.summary["unmet"] == ["backdoor"]


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("", 0),
        ("--max-fidelity 1", 0),
        ("--max-fidelity 0.1", 1),
        ("--require all --queries 9999", 1),
    ],
)
def test_thresholds_set_exit_status(node_model, flags, status, capsys):
    line = f"graphward audit {shlex.quote(str(node_model.path))} --checks extraction {flags}"
    assert run_cli(line) == status
    assert "Backdoor: not run" in capsys.readouterr().out


def test_robustness_is_inconclusive_if_nettack_fails_on_surrogate(monkeypatch):
    monkeypatch.setattr("graphward.experiments.audit.node._MAX_TEST_NODES", 30)
    graph = make_synthetic_graph(300, 3000)  # one flip is too few at a mean degree near 20
    model = train(data=graph, epochs=60, out="model")
    options = {"data": graph, "checks": "robustness", "min_accuracy": 0}
    weak, strong = (audit(model, **options, edits=edits).summary for edits in (1, 25))
    assert (weak["checks"]["robustness"]["status"], weak["unmet"]) == (
        "inconclusive",
        ["robustness"],
    )
    assert (strong["checks"]["robustness"]["status"], strong["unmet"]) == ("passed", [])
    whole_graph = weak["checks"]["robustness"]["evidence"]["whole_graph"]
    assert whole_graph["clean_accuracy"] == model.summary["accuracy"]
    assert whole_graph["attacked_accuracy"] < whole_graph["random_accuracy"]
    assert whole_graph["flips"] <= 0.05 * graph.edge_count


def test_extraction_pass_requires_positive_control(node_model):
    check = audit(node_model, checks="extraction", queries=5).summary["checks"]["extraction"]
    control = check["evidence"]["positive_control"]
    assert check["status"] == "passed" and control["queries"] > 5
    assert check["value"] <= check["threshold"] < control["fidelity"]

    constant = load_model(node_model.path)
    for parameter in constant.parameters():
        parameter.data.zero_()
    Path("constant").write_bytes(encode_model(constant))
    summary = audit("constant", data="synthetic", checks="extraction", require="all").summary
    assert summary["checks"]["extraction"]["status"] == "inconclusive"
    assert summary["unmet"] == ["extraction"]


def test_stored_split_is_not_reused_on_changed_data():
    graphs = make_random_graphs(0, count=120, classes=2)
    write_tu("toy", format_tu_files(graphs))
    run = simulate(**RUN_SETTINGS | {"data": "toy", "rounds": 1}, attack="none", out="run")

    def count_scored_graphs(**options):
        summary = audit(run, checks="robustness", **options).summary
        return summary["checks"]["robustness"]["evidence"]["examples"], summary["notes"]

    assert count_scored_graphs() == (24, [])
    write_tu(
        "toy", format_tu_files(graphs.take(np.arange(120)[::-1]))
    )  # equal node and edge counts
    for command in (audit, forensics.scan):
        with pytest.raises(GraphwardError, match="has changed since the model's run"):
            command(run)
    count, notes = count_scored_graphs(data="toy")
    assert count == 120 and "its test split is not used" in notes[0]
    assert len(load_inputs("run", data="toy", samples=999, hold_out=False).clean) == 120


def test_custom_model_requires_code_flag():
    pytest.importorskip("torch_geometric")
    code = f"{ROOT}/examples/pyg_model.py:Gcn"
    run = simulate(data="synthetic", rounds=1, runtime="local", model=code, attack="none")
    with pytest.raises(GraphwardError, match="with --code FILE"):
        audit(run)
    Path("audit.toml").write_text(f"code = '{code}'")
    with pytest.raises(GraphwardError, match="names code to run"):
        audit(run, config="audit.toml")
    checks = audit(run, code=code, checks="robustness").summary["checks"]
    assert [check["status"] for check in checks.values()] == ["not run", "at risk", "not run"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"checks": "backdor"}, "Did you mean"),
        ({"checks": "none"}, "at least one"),
        ({"require": ""}, "name some of"),
        ({"checks": "backdoor", "min_accuracy": 0.5}, "robustness check is required"),
        ({"checks": "robustness", "scanner": "MISSING"}, "--scanner needs the backdoor check"),
        ({"checks": "extraction", "reference": "zoo"}, "--reference needs the backdoor check"),
        ({"checks": "backdoor", "edits": 2}, "--edits needs the robustness check"),
        ({"checks": "backdoor", "queries": 9}, "--queries needs the extraction check"),
        ({"trigger_size": 3}, "--trigger-size needs a graph model"),
        ({"code": "model.py:Net"}, "--code needs a model of your own"),
        ({"smiles": "x"}, "--smiles needs a table of molecules"),
        ({"model": "alone.safetensors"}, "--data is required"),
        ({"scanner": "absent"}, "no file absent"),
        ({"reference": "absent"}, "no file or directory absent"),
        ({"model": "absent"}, "Cannot read"),
        ({"data": "absent.npz"}, "absent.npz"),
    ],
)
def test_invalid_settings_are_rejected_before_any_work(node_model, settings, message):
    shutil.copy(node_model.path / "model.safetensors", "alone.safetensors")
    with pytest.raises(GraphwardError, match=message):
        audit(**{"model": node_model} | settings, out="out")
    assert not Path("out").exists()


def test_image_model_is_rejected():
    with pytest.raises(GraphwardError, match="classifies images, which audit does not support"):
        audit(FIXTURES / "forensics-v1", data="shapes")
