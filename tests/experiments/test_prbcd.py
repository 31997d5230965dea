"""`graphward prbcd` from its flags to its run directory."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import graphward
from graphward import GraphwardError, prbcd
from graphward.attacks.prbcd.harness import measure_accuracy
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.data.partitioning.nodes import make_random_split
from tests.experiments.forensics.support import run_cli
from tests.support import to_scipy

_BASE = make_synthetic_graph(300, 600, features=60, classes=3)
GRAPH = replace(_BASE, ids=np.arange(300) * 2 + 7, split=make_random_split(_BASE, 0))
QUICK_SETTINGS = {"data": GRAPH, "epochs": 15, "block_size": 3000, "seeds": 1}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return graphward.train(data=GRAPH, epochs=60, out=tmp_path_factory.mktemp("prbcd") / "run")


@pytest.mark.parametrize(
    ("method", "loss"), [("projected", "probability-margin"), ("greedy", "masked")]
)
def test_attack_beats_control_and_summary_matches_saved_flips(trained, method, loss):
    result = prbcd(**QUICK_SETTINGS | {"seeds": 2}, model=trained, method=method, loss=loss)
    summary, model = result.summary, graphward.load_model(trained.path)
    assert summary["clean_accuracy"] == trained.summary["accuracy"]
    assert summary["attacked_accuracy"] < summary["random_accuracy"] - 0.03
    assert summary["flip_budget"] == GRAPH.edge_count * 5 // 100
    with (result.path / "flips.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["seed"] == "1"]
    assert 0 < len(rows) <= summary["flip_budget"]
    adjacency = GRAPH.adjacency().toarray()
    for row in rows:
        node, other = GRAPH.find([row["node"], row["other"]])
        assert row["added"] == str(not adjacency[node, other])
        adjacency[node, other] = adjacency[other, node] = 1 - adjacency[node, other]
    np.testing.assert_array_equal(result.perturbed(1).adjacency().toarray(), adjacency)
    accuracy = measure_accuracy(model, GRAPH.with_adjacency(adjacency), GRAPH.split.test)
    assert summary["attacked_accuracy_by_seed"][1] == accuracy
    assert "95% t interval over 2 seeds" in result.report.read_text()
    with pytest.raises(GraphwardError, match="seed must be one of"):
        result.perturbed(2)


def test_poisoning_retrains_each_victim_and_filter_is_reported_first(trained):
    options = {"evaluate": "poisoning", "defense": "jaccard", "jaccard_threshold": 0.15}
    result = prbcd(**QUICK_SETTINGS | {"data": to_scipy(GRAPH)}, model=trained, **options)
    undefended, defended = result.summary["checks"]
    assert undefended["clean_accuracy"] != trained.summary["accuracy"]
    assert undefended["attacked_accuracy"] < undefended["clean_accuracy"]
    assert result.summary["defense"] == "jaccard" and defended != undefended | {
        "defense": "jaccard"
    }
    assert result.summary["attacked_accuracy"] == defended["attacked_accuracy"]
    assert abs(result.perturbed()[0] - GRAPH.adjacency()).sum() == 2 * len(result.flips[0])


def test_command_is_reproduced_from_its_settings(capsys):
    assert run_cli("graphward prbcd --epochs 3 --block-size 2000 --seeds 1 --out first") == 0
    assert "As many random flips leave" in capsys.readouterr().out
    repeated = prbcd("first/settings.toml")
    assert (repeated.path / "flips.csv").read_text() == Path("first/flips.csv").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 20}, "budget"),
        ({"budget": 1e-4}, "less than one flip"),
        ({"block_size": 10}, "must exceed the budget"),
        ({"rank": 3}, "--rank needs --defense low-rank"),
        ({"model": "gat", "code": "net.py:Net"}, "--code needs a model file"),
        ({"model": "absent"}, "absent"),
    ],
)
def test_invalid_settings_are_rejected_before_any_output(settings, message):
    with pytest.raises(GraphwardError, match=message):
        prbcd(**QUICK_SETTINGS | settings, out="out")
    assert not Path("out").exists()
