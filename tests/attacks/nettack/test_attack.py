"""Nettack against its authors' reference results, and against brute force."""

import tracemalloc
from dataclasses import replace
from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from graphward import GraphwardError
from graphward.attacks.nettack.attack import Nettack, get_visible_subgraph
from graphward.attacks.nettack.constraints import Constraints
from graphward.attacks.nettack.evaluation import select_targets
from graphward.attacks.nettack.flips import Flip, compute_net_flips
from graphward.attacks.nettack.state import AttackState
from graphward.attacks.nettack.surrogate import compute_margins
from graphward.data.nodes.graph import Split
from graphward.data.nodes.synthetic import make_synthetic_graph

SEEDS = st.integers(0, 2**32)
HUB_GRAPH = make_synthetic_graph(200, 900, features=30, classes=8)  # node 0 has a high degree


def make_dense_inputs(seed, node_count=9, density=0.3, feature_count=7):
    """Return dense arrays and weights. Isolated nodes and empty feature rows are common."""
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((node_count, node_count)) < density, 1)
    features = (rng.random((node_count, feature_count)) < 0.3) * 1.0
    return (
        (upper | upper.T) * 1.0,
        features,
        np.arange(node_count) % 3,
        rng.normal(size=(feature_count, 3)),
    )


def compute_dense_logits(adjacency, features, weights):
    with_loops = adjacency + (torch.eye if torch.is_tensor(adjacency) else np.eye)(len(adjacency))
    scales = with_loops.sum(1) ** -0.5
    normalized = scales[:, None] * with_loops * scales
    return normalized @ normalized @ features @ weights


def compute_dense_margin(adjacency, features, weights, target, label):
    logits = compute_dense_logits(adjacency, features, weights)[target]
    return logits[label] - np.delete(logits, label).max()


def apply_dense_flip(adjacency, features, kind, node, other):
    adjacency, features = adjacency.copy(), features.copy()
    if kind == "edge":
        adjacency[node, other] = adjacency[other, node] = 1 - adjacency[node, other]
    else:
        features[node, other] = 1 - features[node, other]
    return adjacency, features


def compute_degree_statistic(before, after):
    def compute_likelihood(degrees):
        tail = degrees[degrees >= 2]
        if not len(tail):
            return 0
        alpha = 1 + len(tail) / np.log(tail / 1.5).sum()
        return (np.log(alpha) + alpha * np.log(2) - (alpha + 1) * np.log(tail)).sum()

    first, second = before.sum(1), after.sum(1)
    return 2 * (
        compute_likelihood(first)
        + compute_likelihood(second)
        - compute_likelihood(np.r_[first, second])
    )


def compute_cooccurrence_slack(features):
    cooccurs = (features.T @ features > 0) & ~np.eye(features.shape[1], dtype=bool)
    weights = features / (cooccurs.sum(0) + 1e-8)
    # Sums such as 1/3 + 1/3 + 1/3 against 1 can tie exactly, so return the slack and not a mask.
    return weights @ cooccurs - weights.sum(1, keepdims=True) / 2


@pytest.fixture(scope="module")
def attacker():
    graph = make_synthetic_graph(300, 700, features=60, classes=3)
    return Nettack(graph, seed=1)


@pytest.mark.parametrize(
    ("mode", "perturb"), [("struct", "structure"), ("both", "both"), ("feat", "features")]
)
def test_cora_matches_reference_implementation(real_data, mode, perturb):
    path = real_data.parent.parent / "oracles" / "nettack_cora.npz"
    if not path.exists():
        pytest.skip("there is no oracles/nettack_cora.npz beside GRAPHWARD_DATA")
    with np.load(path) as file:
        oracle = dict(file)
    adjacency, features = (
        sparse.csr_array((np.ones(len(indices)), indices, oracle[f"{name}_indptr"]), shape)
        for name, shape in (("adj", None), ("attr", tuple(oracle["attr_shape"])))
        for indices in [oracle[f"{name}_indices"]]
    )
    attacker = Nettack((adjacency, features, oracle["labels"]), oracle["W"])
    assert len(oracle["targets"]) == 20
    for index, target in enumerate(oracle["targets"]):
        attack = attacker.attack(target, perturb=perturb)
        assert attack.budget == oracle["budgets"][index]
        # There the authors' code reverts and repeats one flip until the budget is spent.
        steps = 48 if (mode, target) == ("feat", 929) else attack.budget
        rows = slice(oracle["offsets"][index], oracle["offsets"][index] + steps)
        flips = [[int(flip.kind == "feature"), flip.node, flip.other] for flip in attack.flips]
        assert flips == oracle[f"{mode}_flips"][rows].tolist()
        actual = [attack.clean_margin, *(flip.margin for flip in attack.flips)]
        expected = [oracle["clean_margin"][index], *oracle[f"{mode}_margin"][rows]]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


@given(SEEDS, st.sampled_from([0.1, 0.3, 0.9]))
def test_incremental_scores_match_brute_force(seed, density):
    adjacency, features, labels, weights = make_dense_inputs(seed, density=density)
    surrogate, rng = (
        Nettack((adjacency, features, labels), weights).surrogate,
        np.random.default_rng(seed),
    )
    np.testing.assert_allclose(
        surrogate.compute_logits(), compute_dense_logits(adjacency, features, weights), atol=1e-12
    )
    state = AttackState(surrogate, 0, 0)
    for kind in ("edge", "feature", "edge", "edge"):
        logits = compute_dense_logits(adjacency, features, weights)[0]
        np.testing.assert_allclose(state.logits, logits, atol=1e-12)
        runner_up = 1 + state.logits[1:].argmax()
        for node in range(4):
            others = [other for other in range(1, 9) if other != node]
            edited = [
                apply_dense_flip(adjacency, features, "edge", node, other) for other in others
            ]
            expected = [compute_dense_margin(*arrays, weights, 0, 0) for arrays in edited]
            np.testing.assert_allclose(
                state.compute_edge_margins(node)[others], expected, atol=1e-12
            )
            edited = [
                apply_dense_flip(adjacency, features, "feature", node, column)
                for column in range(7)
            ]
            after = np.array([compute_dense_logits(*arrays, weights)[0] for arrays in edited])
            differences = after[:, 0] - after[:, runner_up]
            np.testing.assert_allclose(state.compute_feature_margins(node), differences, atol=1e-12)
        node, other = rng.choice(7, 2, replace=False).tolist()
        state.apply_flip(kind, node, other)
        adjacency, features = apply_dense_flip(adjacency, features, kind, node, other)


@given(SEEDS, st.sampled_from([0, 2]), st.booleans())
def test_each_edge_flip_is_optimal_under_constraints(seed, influencers, constraints):
    adjacency, features, labels, weights = make_dense_inputs(seed, node_count=24, density=0.15)
    clean, attacker = adjacency, Nettack((adjacency, features, labels), weights)
    attack = attacker.attack(
        0, budget=4, perturb="structure", influencers=influencers, constraints=constraints
    )

    def iter_allowed_flips():
        for node, other in product(attack.influencers if influencers else [0], range(1, 24)):
            after, _ = apply_dense_flip(adjacency, features, "edge", node, other)
            is_unnoticeable = not constraints or compute_degree_statistic(clean, after) < 0.004
            if node != other and is_unnoticeable and after[[node, other]].any(axis=1).all():
                yield (node, other), compute_dense_margin(after, features, weights, 0, 0)

    for flip in attack.flips:
        options = dict(iter_allowed_flips())
        assert flip.margin == pytest.approx(options[flip.node, flip.other], abs=1e-12)
        assert flip.margin == pytest.approx(min(options.values()), abs=1e-12)
        assert flip.added == (not adjacency[flip.node, flip.other])
        adjacency, _ = apply_dense_flip(adjacency, features, *flip[:3])
    if len(attack.flips) < 4:
        assert all(margin > attack.margin - 1e-9 for _, margin in iter_allowed_flips())


@given(SEEDS)
def test_cooccurrence_constraint_matches_dense_formula(seed):
    adjacency, features, labels, weights = make_dense_inputs(seed, feature_count=14)
    attacker, slack = (
        Nettack((adjacency, features, labels), weights),
        compute_cooccurrence_slack(features),
    )
    for node in range(9):
        actual = Constraints(attacker.graph).get_addable_mask(node)
        is_decided = abs(slack[node]) > 1e-7
        np.testing.assert_array_equal(actual[is_decided], slack[node, is_decided] > 0)
        attack = attacker.attack(node, perturb="features", budget=6)
        assert all(slack[node, flip.other] > -1e-7 for flip in attack.flips if flip.added)


@given(SEEDS)
def test_gradient_matches_autograd(seed):
    adjacency, features, labels, weights = make_dense_inputs(seed)
    state = AttackState(Nettack((adjacency, features, labels), weights).surrogate, 0, 0)
    variable = torch.tensor(adjacency, requires_grad=True)
    logits = compute_dense_logits(variable, torch.tensor(features), torch.tensor(weights))[0]
    (logits[0] - logits[1 + state.logits[1:].argmax()]).backward()
    expected = (variable.grad + variable.grad.T)[0, 1:]
    np.testing.assert_allclose(state.compute_edge_gradients()[1:], expected, atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"perturb": "features"},
        {"influencers": 5},
        {"method": "gradient"},
        {"method": "random"},
        {"knowledge": 0.3},
    ],
    ids=str,
)
def test_method_contract(attacker, options):
    graph, weights, decreases = attacker.graph, attacker.surrogate.weights, []
    before = graph.adjacency(), graph.features.copy()
    for target in (20, 31, 102):
        attack = attacker.attack(target, **options)
        assert 0 < len(attack.flips) <= attack.budget == graph.degrees[target] + 2
        assert attack == attacker.attack(target, **options)  # an attack leaves no state behind
        after = attack.perturbed()
        changes = (after.adjacency() != before[0]).nnz // 2 + (after.features != before[1]).nnz
        assert changes == len(attack.flips) and after.degrees.min() > 0
        arrays = after.adjacency().toarray().astype(float), after.features.toarray()
        margin = compute_dense_margin(*arrays, weights, target, graph.labels[target])
        assert attacker.replay_flips(attack)[1] == pytest.approx(margin)
        assert "knowledge" in options or attack.margin == pytest.approx(margin)
        decreases.append(attacker.replay_flips(attack)[0] - margin)
    assert np.mean(decreases) > 0
    assert (graph.adjacency() != before[0]).nnz == (graph.features != before[1]).nnz == 0


def test_random_baseline_is_seeded_and_connects_other_classes(attacker):
    attack = attacker.attack(20, method="random", budget=30)
    assert all(
        flip.added and attacker.graph.labels[flip.other] != attack.label for flip in attack.flips
    )
    again, other = (
        Nettack(attacker.graph, attacker.surrogate.weights, seed=seed) for seed in (1, 2)
    )
    assert attack == again.attack(20, method="random", budget=30)
    assert attack != other.attack(20, method="random", budget=30)


def test_influencers_are_most_influential_neighbors(attacker):
    adjacency, features = (
        attacker.graph.adjacency().toarray().astype(float),
        attacker.graph.features.toarray(),
    )
    margins_without = {
        node: compute_dense_margin(
            *apply_dense_flip(adjacency, features, "edge", 1, node),
            attacker.surrogate.weights,
            1,
            1,
        )
        for node in attacker.graph.get_neighbors(1)
    }
    attack = attacker.attack(1, influencers=3)
    assert list(attack.influencers) == sorted(margins_without, key=margins_without.get)[:3]
    assert {flip.node for flip in attack.flips} <= set(attack.influencers)
    assert all(flip.other != 1 for flip in attack.flips if flip.kind == "edge")


def test_influencers_exceed_degree(attacker):
    target = int(np.flatnonzero(attacker.graph.degrees == 2)[0])
    attack = attacker.attack(target, influencers=5)
    assert set(attack.influencers) == set(attacker.graph.get_neighbors(target))
    assert attack.margin < attack.clean_margin


def test_isolated_target_allows_only_direct_attack():
    adjacency, features, _, weights = make_dense_inputs(3, node_count=30)
    adjacency[0] = adjacency[:, 0] = 0
    attacker = Nettack((adjacency, features), weights)
    direct = attacker.attack(0, perturb="structure", constraints=False)
    assert direct.budget == 2 and direct.margin < direct.clean_margin
    indirect = attacker.attack(0, influencers=5)
    assert (indirect.flips, indirect.stopped) == ((), "no neighbours")


@pytest.mark.parametrize(("scale", "message"), [(None, "no features"), (0.5, "real-valued")])
def test_non_binary_features_are_not_flipped(scale, message):
    adjacency, features, labels, weights = make_dense_inputs(4, node_count=30, feature_count=30)
    attacker = Nettack((adjacency, scale and features * scale, labels), weights)
    attack = attacker.attack(0)
    assert {flip.kind for flip in attack.flips} == {"edge"}
    values = features * scale if scale else np.eye(30)
    assert attack.margin == pytest.approx(
        compute_dense_margin(attack.perturbed()[0], values, weights, 0, 0)
    )
    for perturb in ("features", "both"):
        with pytest.raises(GraphwardError, match=message):
            attacker.attack(0, perturb=perturb)


@pytest.mark.parametrize(
    "convert",
    [lambda a: a + np.eye(len(a)), np.triu, lambda a: a * 2.5, sparse.coo_matrix],
    ids=["self-loops", "directed", "weighted", "sparse"],
)
def test_adjacency_is_reduced_to_simple_graph(convert):
    adjacency, features, labels, weights = make_dense_inputs(5, node_count=30)
    expected = Nettack((adjacency, features, labels), weights).attack(0)
    assert (
        Nettack((convert(adjacency), sparse.csr_array(features), labels), weights).attack(0)
        == expected
    )


def test_stop_at_flip_skips_misclassified_target(attacker):
    target = int(
        compute_margins(attacker.surrogate.compute_logits(), attacker.graph.labels).argmin()
    )
    attack = attacker.attack(target, stop_at_flip=True)
    assert (attack.flips, attack.edits_to_flip, attack.stopped) == ((), 0, "misclassified")
    assert attacker.attack(target).margin < attack.clean_margin < 0


def test_zero_budget_changes_nothing(attacker):
    attack = attacker.attack(20, budget=0)
    assert attack.flips == () and attack.margin == attack.clean_margin
    np.testing.assert_array_equal(attack.perturbed().indices, attacker.graph.indices)


def test_unlabeled_target_uses_predicted_class():
    adjacency, features, _, weights = make_dense_inputs(6, node_count=30)
    attack = Nettack((adjacency, features), weights).attack(4)
    assert attack.label == compute_dense_logits(adjacency, features, weights)[4].argmax()
    assert attack.margin < 0 < attack.clean_margin


def test_reverted_flip_cancels():
    flips = [Flip("edge", *edge, True, 0) for edge in ((1, 2), (1, 3), (2, 1))]
    assert compute_net_flips(flips, "edge").tolist() == [[1, 3]]


def test_limited_knowledge_ignores_hidden_nodes(attacker):
    graph, visible = attacker.graph, get_visible_subgraph(attacker.graph, 20, 0.2).ids
    assert len(visible) == 60 and set(graph.get_neighbors(20)) < set(visible)
    features = graph.features.toarray()
    hidden = np.setdiff1d(np.arange(300), visible)
    features[hidden] = 1 - features[hidden]
    changed = Nettack((graph.adjacency(), features, graph.labels), seed=1)
    attack = attacker.attack(20, knowledge=0.2)
    assert attack == changed.attack(20, knowledge=0.2)
    assert {flip.other for flip in attack.flips if flip.kind == "edge"} <= set(visible)


def test_no_visible_labels_means_no_flips(attacker):
    hidden = np.setdiff1d(np.arange(300), get_visible_subgraph(attacker.graph, 20, 0.02).ids)
    graph = replace(attacker.graph, split=Split(hidden, hidden[:0], hidden[:0]))
    attack = Nettack(graph).attack(20, knowledge=0.02)
    assert (attack.flips, attack.stopped) == ((), "no labels seen")


def test_target_selection_includes_extreme_margins(attacker):
    values = compute_margins(attacker.surrogate.compute_logits(), attacker.graph.labels)
    targets, correct_margins = (
        select_targets(attacker.surrogate, np.arange(300), 40, 0),
        np.sort(values[values > 0]),
    )
    assert len(set(targets)) == 40 and values[targets].min() > 0
    np.testing.assert_array_equal(
        np.sort(values[targets[:20]]), np.r_[correct_margins[:10], correct_margins[-10:]]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": 300}, "no node 300"),
        ({"target": -1}, "no node -1"),
        ({"budget": 1.5}, "non-negative integer"),
        ({"perturb": "edges"}, "one of structure"),
        ({"knowledge": 0}, "fraction"),
        ({"method": "random", "influencers": 2}, "direct attack"),
    ],
)
def test_invalid_arguments_raise(attacker, options, message):
    with pytest.raises(GraphwardError, match=message):
        attacker.attack(**{"target": 1} | options)


def test_memory_is_linear_in_node_count(attacker):
    attacker.attack(20)  # excludes compilation from the measurement
    graph = make_synthetic_graph(50_000, 150_000)
    tracemalloc.start()
    attack = Nettack(graph, np.random.default_rng(0).normal(size=(300, 5))).attack(40_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert attack.flips and peak < 600 * len(graph)


@given(SEEDS, st.sampled_from([0, 5]))
def test_pruned_search_and_hub_updates_match_exhaustive_scores(seed, node):
    graph, rng = HUB_GRAPH, np.random.default_rng(seed)
    surrogate = Nettack(graph, rng.normal(size=(30, 8))).surrogate
    assert graph.degrees[0] > 20
    exact, shifted = AttackState(surrogate, 0, 0), AttackState(surrogate, 0, 0)
    for _ in range(6):
        margins, is_neighbor = exact.compute_edge_margins(node), exact.get_neighbor_mask(node)
        margins[exact.get_required_neighbors(node)] = np.inf
        expected = {}
        for other in margins.argsort(kind="stable")[: (margins < exact.margin).sum()]:
            group = exact.degrees[other], is_neighbor[other]
            expected.setdefault(group, (margins[other], other, is_neighbor[other]))
        assert exact.list_best_edges(node, exact.margin) == [*expected.values()]
        exact.apply_flip("edge", node, other := int(margins.argmin()))
        with patch("graphward.attacks.nettack.state.LARGE_NODE_COUNT", 0):
            shifted.apply_flip("edge", node, other)
        actual, expected = (state.compute_edge_gradients() for state in (shifted, exact))
        np.testing.assert_allclose(actual, expected, atol=1e-12)
