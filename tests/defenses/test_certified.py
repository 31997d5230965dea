from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphward import GraphwardError, forensics, load_model, predict, simulate
from graphward.attacks.backdoor.triggers import Trigger, apply_triggers
from graphward.defenses.certified import compute_certified_accuracy, compute_certified_sizes
from graphward.federation.setup import build_federation
from graphward.models.registry import build_model
from graphward.models.voting import MASKED, copy_features, split_graphs
from tests.support import QUICK_SETTINGS, ROOT, get_edge_sets, make_random_graphs, make_spec

PARTS = 7


GRAPHS = make_random_graphs(0, count=8, smallest=5, largest=8)


def make_sensitive_model(features, layer="gcn"):
    """Untrained, but centered so that a small edit to a part often changes its vote."""
    spec = make_spec(GRAPHS, layer, features).model_copy(update={"parts": PARTS})
    model = build_model(spec, seed=1).eval()
    with torch.no_grad():
        model.voter.head[-1].bias -= model.voter(model.collate(GRAPHS).parts).quantile(0.3, dim=0)
    return model


def iter_triggered_graphs(graph, size, features):
    """`graph` under every choice of `size` nodes, of edges among them and of two features each."""
    node_indices = np.array(list(combinations(range(graph.node_count), size)))
    pairs, copies = list(combinations(range(size), 2)), graph.take(np.zeros(len(node_indices), int))
    for edges, values in product(
        product((False, True), repeat=len(pairs)),
        map(np.array, product((1, 4), repeat=size if features != "degrees" else 0)),
    ):
        trigger = Trigger(
            size=size,
            edges=np.array(pairs, int).reshape(-1, 2)[list(edges)],
            node_labels=values if features == "labels" else None,
            node_attributes=(values[:, None] - 2) * 9.0 if features == "attributes" else None,
        )
        yield apply_triggers(
            copies, node_indices + copies.offsets[:-1, None], [trigger], [trigger.edges[None]]
        )


@pytest.mark.parametrize(
    ("features", "layer"), [("labels", "gcn"), ("attributes", "sage"), ("degrees", "gin")]
)
def test_certified_size_bounds_exhaustive_search(features, layer):
    model = make_sensitive_model(features, layer)
    votes, outcomes = model.count_votes(GRAPHS), set()
    for (index, clean_votes), size in product(enumerate(votes), (1, 2, 3)):
        triggers = iter_triggered_graphs(GRAPHS.take(np.array([index])), size, features)
        attacked = np.concatenate([model.count_votes(graphs) for graphs in triggers])
        assert (clean_votes - attacked).clip(0).sum(axis=1).max() <= size - (features == "degrees")
        certified = size <= compute_certified_sizes(votes)[index]
        outcomes.add(
            (bool(certified), bool((attacked.argmax(axis=1) != clean_votes.argmax()).any()))
        )
    assert (True, True) not in outcomes
    # Control: some graphs are certified, and the search flips some of the others.
    assert {(True, False), (False, True)} <= outcomes


@given(st.lists(st.integers(0, 3), min_size=2, max_size=6))
def test_certified_size_is_tight(ballots):
    votes = np.bincount(ballots, minlength=4)
    min_changes = min(
        sum(np.not_equal(others, ballots))
        for others in product(range(4), repeat=len(ballots))
        if np.bincount(others).argmax() != votes.argmax()
    )
    assert compute_certified_sizes(votes[None]) == min_changes - 1


def test_certified_accuracy_counts_only_correct_predictions():
    votes = np.array([[7, 0], [2, 5], [0, 7], [0, 0]])
    assert compute_certified_accuracy(votes, np.array([0, 1, 0, 0]), 4).tolist() == [
        0.5,
        0.5,
        0.25,
        0.25,
        0,
    ]


@given(st.integers(0, 1000), st.integers(2, 9))
def test_each_edge_and_feature_is_in_one_part(seed, count):
    graph = make_random_graphs(seed, count=1)
    parts, source_nodes = split_graphs(graph, np.arange(count)[None], count)
    assert sorted(edge for edges in get_edge_sets(parts) for edge in edges) == sorted(
        get_edge_sets(graph)[0]
    )
    assert sorted(source_nodes[source_nodes != MASKED]) == list(range(graph.node_count))


@pytest.mark.parametrize("features", ["labels", "attributes", "degrees"])
def test_node_deduplication_preserves_logits(features):
    model = make_sensitive_model(features, "gat")
    parts, source_nodes = split_graphs(GRAPHS, np.tile(np.arange(PARTS), (len(GRAPHS), 1)), PARTS)
    expected = model.voter.logits(copy_features(parts, source_nodes, GRAPHS, model.spec.features))
    shared = model.voter.compute_batch_logits(model.collate(GRAPHS).parts)
    np.testing.assert_allclose(shared, expected, atol=1e-5)


def test_infinite_attribute_changes_at_most_one_vote():
    model, attributes = make_sensitive_model("attributes"), GRAPHS.node_attributes.copy()
    attributes[0] = np.inf
    lost = model.count_votes(GRAPHS) - model.count_votes(
        replace(GRAPHS, node_attributes=attributes)
    )
    assert lost.clip(0).sum() <= 1


@pytest.mark.parametrize("model", ["gcn", f"{ROOT}/examples/pyg_model.py:Gcn"])
def test_run_certificate_holds_for_run_trigger(model):
    code = None if model == "gcn" else pytest.importorskip("torch_geometric") and model
    overrides = {"defense": "certified", "parts": 9, "trigger_size": 2, "trigger_features": True}
    training = {k: v for k, v in QUICK_SETTINGS.items() if not code or k not in ("width", "depth")}
    run = simulate(**training | overrides, model=model, runtime="local", twin=not code)
    certificate, loaded = run.summary["certificate"], load_model(run.path, code)
    curve, setup = certificate["accuracy_by_size"], build_federation(run.settings)
    assert curve[0] == run.rounds["accuracy"][-1]
    assert curve == sorted(curve, reverse=True) and curve[-1] == 0
    assert run.summary["certified_accuracy"] == curve[certificate["trigger_nodes"]] > 0
    assert "Certified accuracy" in run.report.read_text()

    originals = setup.evaluation_sets.clean.take(setup.evaluation_sets.untriggered)
    is_certified = (
        compute_certified_sizes(loaded.count_votes(originals)) >= certificate["trigger_nodes"]
    )
    is_unchanged = loaded.predict(setup.evaluation_sets.triggered["attack"]) == loaded.predict(
        originals
    )
    assert is_certified.any() and is_unchanged[is_certified].all()

    ballots = predict(run.path, data="synthetic", model=code).probabilities * 9
    np.testing.assert_allclose(ballots, ballots.round(), atol=1e-4)
    if not code:
        with pytest.raises(GraphwardError, match="vote of parts"):
            forensics.scan(run.path)
