"""`graphward extract` and `train-policy`, against in-process victims."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from graphward.attacks.extraction.attacker_view import sample_pool
from graphward.attacks.extraction.policy import Policy
from graphward.attacks.extraction.registry import BUDGETED_SELECTORS
from graphward.core.errors import GraphwardError
from graphward.data.nodes.graph import NodeGraph
from graphward.experiments.extraction.policy_training import load_policy, train_policy
from graphward.experiments.extraction.run import extract
from graphward.io.sources import load_graph
from graphward.models.files import load_node_model
from tests.experiments.extraction_support import (
    GRAPH,
    LOOPBACK,
    read_table,
    train_victim,
)
from tests.support import FIXTURES


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    return train_victim(tmp_path_factory.mktemp("victim"))


def test_all_selectors_run_and_summary_matches_files():
    result = extract(data=GRAPH, selector="cega", budget=16, seeds=2, out="run")
    summary = result.summary
    assert list(summary["curves"]) == [
        "cega",
        *(n for n in BUDGETED_SELECTORS if n != "cega"),
        "whole-pool",
    ]
    assert [point["queries"] for point in summary["curves"]["gpa"]] == [2, 4, 8, 12, 16]
    assert summary["curves"]["whole-pool"][0]["queries"] == summary["pool"] == 75
    assert (summary["queries"], summary["queries_std"]) == (16, 0)
    scores = read_table(result, "scores.csv")
    final = [row for row in scores if (row["selector"], row["queries"]) == ("cega", "16")]
    for name in ("fidelity", "accuracy", "f1"):
        values = [float(row[name]) for row in final]
        assert summary[name] == pytest.approx(np.mean(values))
        assert summary[f"{name}_std"] == pytest.approx(np.std(values, ddof=1))

    test_nodes = np.setdiff1d(GRAPH.ids, sample_pool(300, 75, 0))
    surrogate_labels, victim_labels = (
        load_node_model(result.path / f"{name}.safetensors").predict(GRAPH, test_nodes)
        for name in ("model", "victim")
    )
    assert float(final[0]["fidelity"]) == np.mean(surrogate_labels == victim_labels)
    assert float(final[0]["accuracy"]) == np.mean(surrogate_labels == GRAPH.labels[test_nodes])
    assert len(read_table(result, "queries.csv")) == 2 * 16 * len(BUDGETED_SELECTORS)
    assert all(name in result.report.read_text() for name in BUDGETED_SELECTORS)


def test_output_noise_lowers_fidelity_and_utility(victim):
    exact, noisy = (
        extract(data=GRAPH, model=victim, answers="probabilities", noise=noise, compare="none")
        for noise in (0, 20)
    )
    assert exact.summary["victim"]["probability_error"] == 0
    assert noisy.summary["victim"]["changed_labels"] > 0.5
    assert noisy.summary["fidelity"] < exact.summary["fidelity"] - 0.2


def test_true_labels_are_optional_and_matched_by_name(victim):
    default = extract(data=GRAPH, model=victim, compare="none").summary
    reordered = replace(GRAPH, classes=GRAPH.classes[::-1], labels=2 - GRAPH.labels, name="<b>x")
    result = extract(data=reordered, model=victim, compare="none")
    assert result.summary["accuracy"] == default["accuracy"]
    assert "<b>x" not in result.report.read_text()
    unlabeled = NodeGraph.from_arrays(GRAPH.adjacency(), GRAPH.features)
    summary = extract(data=unlabeled, model=victim, compare="none").summary
    assert (summary["fidelity"], summary["accuracy"]) == (default["fidelity"], None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 76}, "exceeds the pool of 75"),
        ({"budget": 0}, "--budget cannot be 0"),
        ({"pool": 0.001}, "selects 0 of the 300"),
        ({"selector": "cege"}, "Did you mean 'cega'"),
        ({"compare": ["age", "randon"]}, "Did you mean 'random'"),
        ({"selector": "gpa", "policy": "nowhere"}, "Cannot read nowhere"),
        ({"policy": "file"}, "needs --selector gpa"),
        ({"server": LOOPBACK}, "needs --credentials"),
        ({"server": LOOPBACK, "credentials": "k", "noise": 1}, "decides its own answers"),
        ({"server": LOOPBACK, "oblivious": LOOPBACK}, "one victim"),
        ({"test_queries": 5}, "needs --server or --oblivious"),
    ],
)
def test_invalid_settings_leave_no_directory(settings, message):
    with pytest.raises(GraphwardError, match=message):
        extract(data=GRAPH, out="run", **settings)
    assert not Path("run").exists()


def test_trained_policy_is_saved_and_loaded(victim):
    result = train_policy(data="synthetic", updates=1, budget=2, out="policy")
    policy, graphs = load_policy("policy")
    assert graphs == ["synthetic"]
    assert not torch.equal(policy.first, Policy(0).first)
    assert result.summary["graphs"][0]["random"]["episodes"] == 10
    gpa = {"data": GRAPH, "model": victim, "selector": "gpa", "budget": 8, "compare": "none"}
    custom, built_in = extract(**gpa, policy="policy"), extract(**gpa)
    assert read_table(custom, "queries.csv") != read_table(built_in, "queries.csv")
    assert "true labels of synthetic" in custom.summary["notes"][0]
    with pytest.raises(GraphwardError, match="not a policy"):
        extract(**gpa, policy=victim)


def test_built_in_and_version_1_policies_load():
    shutil.copy(FIXTURES / "policy-v1.safetensors", "file")
    assert load_policy("file")[1] == load_policy()[1] == ["Citeseer", "Pubmed"]


def test_default_attack_fidelity_on_cora(real_graphs):
    curve = extract(data=load_graph("Cora"), seeds=10, compare="none").summary["curves"]["variance"]
    fidelity = {point["queries"]: point["fidelity"] for point in curve}
    assert fidelity[140] >= 0.85
    assert fidelity[35] >= 0.804
