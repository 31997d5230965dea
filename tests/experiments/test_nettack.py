"""`graphward nettack` from its flags to its run directory."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from typer.testing import CliRunner

import graphward
from graphward import GraphwardError
from graphward.attacks.nettack.attack import Nettack
from graphward.attacks.nettack.surrogate import compute_margins
from graphward.cli.main import app
from graphward.core.rng import make_rng
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.data.partitioning.nodes import make_random_split
from graphward.experiments.nettack.report import format_accuracy_table
from graphward.experiments.nettack.run import nettack
from graphward.io.objects import as_node_graph
from graphward.models.node.spec import NodeSpec
from graphward.training.node_training import train_node_classifier
from tests.support import FIXTURES, to_scipy

_BASE = make_synthetic_graph(200, 600, features=60, classes=3)
_ADJACENCY = _BASE.adjacency().toarray()
_ADJACENCY[:2] = _ADJACENCY[:, :2] = 0  # so that ids and rows differ in the largest component
GRAPH = _BASE.with_adjacency(_ADJACENCY)
WEIGHTS = np.random.default_rng(0).normal(size=(60, 3))
QUICK_SETTINGS = {"data": GRAPH, "surrogate": WEIGHTS, "evaluate": "none", "targets": [5, 17]}


def read_table(result, name):
    with (result.path / name).open(newline="") as file:
        return list(csv.DictReader(file))


def test_command_reports_original_node_ids(tmp_path):
    adjacency = GRAPH.adjacency()
    arrays = {
        f"adj_{name}": getattr(adjacency, name) for name in ("data", "indices", "indptr", "shape")
    }
    np.savez("graph.npz", **arrays, attr_matrix=GRAPH.features.toarray(), labels=GRAPH.labels)
    np.save("W.npy", WEIGHTS)
    flags = "--data graph.npz --surrogate W.npy --perturb structure --evaluate none --out run"
    invocation = CliRunner().invoke(app, ["nettack", *flags.split(), "--targets", " 5, 17,5,"])
    assert invocation.exit_code == 0, invocation.exception
    result, attacker = graphward.load_result("run"), Nettack(GRAPH.largest_component(), WEIGHTS)
    expected = ["target,step,kind,node,other,margin"] + [
        f"{target},{step},edge,{target},{flip.other},{flip.margin}"
        for target in (5, 17)
        for step, flip in enumerate(attacker.attack(target, perturb="structure").flips, 1)
    ]
    assert (tmp_path / "run/flips.csv").read_text().splitlines() == expected
    assert f"edge 5-{expected[1].split(',')[4]}" in invocation.output
    assert result.summary["seconds_per_target"] > 0
    repeated = nettack(result.path / "settings.toml")
    assert read_table(repeated, "flips.csv") == read_table(result, "flips.csv")


def test_poisoning_retrains_on_each_perturbed_graph():
    result = nettack(data=GRAPH, target_count=4, retrainings=2, baselines="none", seed=3)
    assert result.summary["still_correct"] < result.summary["clean_correct"]
    graph, target = GRAPH.largest_component(), result.summary["targets"][0]
    attacked, rows = result.attacks[target].perturbed(graph), graph.ids.searchsorted([target])
    seeds = make_rng(3, "victims").integers(2**62, size=2).tolist()
    spec = NodeSpec.from_graph(graph, scaling="none")
    models = train_node_classifier(attacked, spec, make_random_split(graph, 3), seeds=seeds)
    recorded = [
        float(row["margin"])
        for row in read_table(result, "margins.csv")
        if (row["victim"], row["method"], row["target"]) == ("gcn", "nettack", str(target))
    ]
    expected = compute_margins(models.probabilities(attacked, rows)[:, 0], GRAPH.labels[target])
    np.testing.assert_allclose(recorded, expected, atol=1e-4)
    assert result.report.read_text().count("data:image/svg+xml") == 3


def test_evasion_uses_stored_model_with_and_without_defenses():
    trained = graphward.train(data=GRAPH)
    result = nettack(
        data=to_scipy(GRAPH), model=trained.path, targets=17, defense="Jaccard,low_rank"
    )
    checks = [(check["victim"], check["defense"]) for check in result.summary["checks"][1:]]
    assert checks == [("model", "none"), ("model", "jaccard"), ("model", "low-rank")]
    assert (result.summary["evaluate"], result.summary["defense"]) == ("evasion", "jaccard")
    after = as_node_graph(result.perturbed(17))
    expected = compute_margins(
        graphward.load_model(trained.path).probabilities(after, [17]), GRAPH.labels[17]
    )
    actual = {
        (row["victim"], row["defense"], row["method"]): float(row["margin"])
        for row in read_table(result, "margins.csv")
    }
    assert actual["model", "none", "nettack"] == pytest.approx(expected[0], abs=1e-5)
    assert actual["model", "low-rank", "nettack"] != actual["model", "none", "nettack"]


def test_seed_determines_targets_and_flips():
    first, second, other = (
        nettack(evaluate="none", baselines="random", target_count=8, seed=seed)
        for seed in (0, 0, 1)
    )
    for name in ("flips.csv", "flips-random.csv", "targets.csv"):
        assert read_table(first, name) == read_table(second, name) != read_table(other, name)
    assert first.summary["data"]["synthetic"] and first.summary["clean_correct"] == 1


def test_map_reports_edits_to_flip():
    result = nettack(data=GRAPH, targets="ALL", largest_component=False)
    rows = read_table(result, "targets.csv")
    assert [int(row["target"]) for row in rows] == list(range(200))
    weights = np.load(result.path / "surrogate.npy")
    for row in rows[::9]:
        node = int(row["target"])
        before, after = (
            compute_margins(Nettack(graph, weights).surrogate.compute_logits(), GRAPH.labels)[node]
            for graph in (GRAPH, result.perturbed(node))
        )
        assert row["edits_to_flip"] == (row["flips"] if after <= 0 else "")
        assert (row["edits_to_flip"] == "0") == (before <= 0)
    assert sum(result.summary["edits_to_flip"].values()) == 200


def test_zero_budget_matches_clean_control():
    result = nettack(
        **QUICK_SETTINGS | {"evaluate": "poisoning"}, budget=0, victims="deepwalk", retrainings=1
    )
    assert read_table(result, "flips.csv") == []
    assert result.summary["still_correct"] == result.summary["clean_correct"]


def test_target_outside_largest_component_uses_full_graph():
    result = nettack(**QUICK_SETTINGS | {"targets": "0,17"})
    assert result.summary["data"]["nodes"] == 200
    assert result.attacks[0] == Nettack(GRAPH, WEIGHTS).attack(0)


def test_version_1_run_loads_and_repeats():
    stored = graphward.load_result(FIXTURES / "nettack-v1")
    repeated = nettack(stored.path / "settings.toml")
    assert format_accuracy_table(stored.summary)[0] == format_accuracy_table(repeated.summary)[0]
    assert stored.summary["targets"] == repeated.summary["targets"] == [900]


def test_user_text_is_escaped():
    graph = replace(GRAPH, name="<script>", classes=("=1+1", "<b>", "=2+2"))
    result = nettack(
        **QUICK_SETTINGS | {"data": graph, "targets": np.array([3, 4])}, influencers=50
    )
    assert "<script>" not in (page := result.report.read_text()) and "<b>" not in page
    assert read_table(result, "targets.csv")[0]["class"] == "'=1+1"
    assert any("fewer than 50 neighbours" in note for note in result.summary["notes"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": 0, "largest_component": True}, "isolated.*--no-largest-component"),
        ({"targets": 200}, "no node 200"),
        ({"targets": "3-5"}, "no node 3-5"),
        ({"targets": []}, "node ids"),
        ({"surrogate": WEIGHTS.T}, "60 by 3.*Transpose"),
        ({"surrogate": WEIGHTS * np.nan}, "finite"),
        ({"surrogate": "absent.npy"}, "Cannot read absent.npy"),
        ({"surrogate": "pickled.npy"}, "not an .npy file of numbers"),
        ({"defense": "jaccard"}, "needs --evaluate"),
        ({"baselines": "randm"}, "try 'random'"),
        ({"evaluate": "evasion", "victims": "deepwalk"}, "use --evaluate poisoning"),
        ({"data": replace(GRAPH, has_features=False), "perturb": "both"}, "no features"),
    ],
)
def test_invalid_settings_leave_no_directory(tmp_path, options, message):
    np.save("pickled.npy", np.array([{}]))
    with pytest.raises(GraphwardError, match=message):
        nettack(**QUICK_SETTINGS | options, out="run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "note"),
    [("PolBlogs", "no features"), ("Cora-ML", "real-valued"), ("Citeseer", "self-loop")],
)
def test_attack_succeeds_on_real_graphs(real_graphs, name, note):
    result = nettack(data=name, evaluate="none", baselines="none")
    assert result.summary["clean_correct"] == 1 and result.summary["still_correct"] <= 0.2
    assert note in " ".join(result.summary["notes"])


def test_hub_requires_explicit_budget(tmp_path):
    leaves = np.arange(1, 20_001)
    adjacency = sparse.coo_array((np.ones(len(leaves)), (0 * leaves, leaves)), (20_001, 20_001))
    labels = np.arange(20_001) % 2
    star = {"data": (adjacency + adjacency.T, np.eye(2)[labels], labels), "surrogate": np.eye(2)}
    message = "degree 20,000, so its default budget is 20,002 flips; the limit is 5,000.*--budget"
    with pytest.raises(GraphwardError, match=message):
        nettack(**star, targets=[5, 0], evaluate="none", out="run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(GraphwardError, match=message):
        Nettack(*star.values()).attack(0)
    result = nettack(**star, targets=[0], budget=3, evaluate="none", out="run")
    assert result.attacks[0].budget == 3 and result.attacks[0].margin <= 0


def test_threaded_attacks_equal_sequential_attacks(monkeypatch):
    expected = nettack(**QUICK_SETTINGS, baselines="none").attacks
    monkeypatch.setattr("graphward.attacks.nettack.evaluation.LARGE_NODE_COUNT", 0)
    actual = nettack(**QUICK_SETTINGS, baselines="none").attacks
    assert [*actual.items()] == [*expected.items()]
