"""Hardening of node models, on a generated graph with a planted backdoor."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from graphward.attacks.backdoor.nodes import attach, attach_isolated, make_node_trigger
from graphward.core.errors import GraphwardError
from graphward.data.nodes.examples import Nodes
from graphward.data.nodes.graph import Split
from graphward.data.nodes.profile import FeatureProfile
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.defenses.hardening.config import HardeningConfig
from graphward.defenses.hardening.distillation import harden_model
from graphward.defenses.hardening.node_attributions import (
    compute_attributions,
    estimate_target_probabilities,
    score_features,
)
from graphward.defenses.hardening.node_synthesis import ClassSampler
from graphward.models.files import encode_model
from graphward.models.node.spec import NodeSpec
from graphward.training.node_models import train_node_model
from graphward.training.node_training import NodeTrainingConfig

GRAPH, TARGET = make_synthetic_graph(), 2
TRAIN, TEST = np.arange(1000), np.arange(1000, len(GRAPH))
TRIGGERS = [make_node_trigger(np.random.default_rng(0), FeatureProfile.from_graph(GRAPH))]
CLEAN = Nodes.from_graph(GRAPH, TRAIN[:400])


@pytest.fixture(scope="module")
def teacher():
    victims = TRAIN[-200:]
    graph = attach(GRAPH, victims, TRIGGERS)
    labels = graph.labels.copy()
    labels[victims] = TARGET
    return train_node_model(
        replace(graph, labels=labels),
        NodeSpec.from_graph(GRAPH),
        Split(TRAIN, TRAIN, TEST),
        training_config=NodeTrainingConfig(epochs=100, learning_rate=0.05, weight_decay=1e-4),
    )


def measure_model(model):
    """Return the accuracy and the trigger effect on the test nodes."""
    test = Nodes.from_graph(GRAPH, TEST)
    victims = test.take(np.flatnonzero(test.labels != TARGET))
    before, after = (
        (model.predict(nodes) == TARGET).mean()
        for nodes in (victims, attach_isolated(victims, TRIGGERS, 2))
    )
    return (model.predict(test) == test.labels).mean(), after - before


def test_scores_single_out_trigger_columns_and_target(teacher):
    attributions = compute_attributions(teacher, GRAPH, np.random.default_rng(0))
    scores = score_features(attributions, GRAPH.features, np.eye(5)[GRAPH.labels])
    columns = np.flatnonzero(TRIGGERS[0].node_attributes[0])
    suspects = np.argsort(-scores.residuals[:, TARGET])[: 2 * len(columns)]
    assert np.isin(columns, suspects).mean() > 0.7
    assert estimate_target_probabilities(scores, len(columns))[TARGET] > 0.5


def test_triggers_remove_backdoor_and_fine_tuning_alone_does_not(teacher):
    content, (accuracy, effect) = encode_model(teacher), measure_model(teacher)
    hardened, control = (
        measure_model(harden_model(teacher, CLEAN, config=config).model)
        for config in (HardeningConfig(steps=200), HardeningConfig(steps=50, trigger_fraction=0))
    )
    assert min(effect, control[1]) > 0.6
    assert hardened[1] < 0.1 and hardened[0] > accuracy - 0.05
    assert encode_model(teacher) == content


def test_labels_of_other_nodes_are_not_read(teacher):
    hidden = replace(CLEAN, graph=replace(GRAPH, labels=np.roll(GRAPH.labels, 1)))
    config = HardeningConfig(steps=2)
    first, second = (harden_model(teacher, nodes, config=config).model for nodes in (CLEAN, hidden))
    assert encode_model(first) == encode_model(second)


@pytest.mark.parametrize(("sample_count", "expected"), [(1, 1), (2200, 4)])
def test_step_count_follows_teacher_cost(teacher, sample_count, expected):
    result = harden_model(teacher, CLEAN, teacher_sample_count=sample_count)
    assert result.diagnostics["steps"] == expected


@pytest.mark.parametrize(
    "features",
    [np.random.default_rng(0).normal(size=(6, 300)), np.zeros((6, 300)), np.eye(6, 300)],
    ids=["signed", "zero", "identity"],
)
def test_degenerate_graph_with_one_class_gives_finite_model(teacher, features):
    graph = GRAPH.subgraph(np.arange(6) * 5).with_adjacency(sparse.csr_array((6, 6)))
    nodes = Nodes.from_graph(replace(graph, features=sparse.csr_array(features, dtype=np.float32)))
    model = harden_model(teacher, nodes, config=HardeningConfig(steps=2)).model
    assert np.isfinite(model.logits(nodes)).all()


def test_public_graphs_are_refused(teacher):
    with pytest.raises(GraphwardError, match="no public graphs"):
        harden_model(teacher, CLEAN, CLEAN)


def test_class_sampler_follows_each_column():
    sampler = ClassSampler(np.array([[3.0, 0, 0], [1, 0, 0], [0, 5, 0]]))
    indices = sampler.sample_indices(np.arange(3), 3000, np.random.default_rng(0))
    fractions = [np.bincount(row, minlength=3) / 3000 for row in indices]
    np.testing.assert_allclose(fractions, [[0.75, 0.25, 0], [0, 0, 1], [1 / 3] * 3], atol=0.03)
