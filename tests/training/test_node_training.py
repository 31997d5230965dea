"""Full-batch training of node classifiers."""

import numpy as np
import pytest

from graphward import load_graph
from graphward.models.node.spec import NodeSpec
from graphward.training.node_training import NodeTrainingConfig, train_node_classifier
from tests.models.support import GRAPH, NODE_LAYERS, SPLIT, make_node_spec


@pytest.mark.parametrize("layer", NODE_LAYERS)
def test_ensemble_matches_separate_models(layer):
    training_config = NodeTrainingConfig(dropout=0, epochs=20)
    ensemble = train_node_classifier(
        GRAPH, make_node_spec(layer), SPLIT, seeds=(3, 4), training_config=training_config
    )
    for index, seed in enumerate(ensemble.seeds):
        expected = train_node_classifier(
            GRAPH, make_node_spec(layer), SPLIT, seeds=[seed], training_config=training_config
        ).logits(GRAPH)
        np.testing.assert_allclose(ensemble.logits(GRAPH)[index], expected, atol=1e-3)
        np.testing.assert_allclose(ensemble.get_member(index).logits(GRAPH), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "min_accuracy"), [("Cora", 0.8), ("Citeseer", 0.68), ("Pubmed", 0.77)]
)
def test_gcn_accuracy_on_planetoid(real_graphs, name, min_accuracy):
    graph = load_graph(name)
    models = train_node_classifier(graph, NodeSpec.from_graph(graph), graph.split, seeds=(0, 1))
    predicted = models.predict(graph, graph.split.test)
    assert (predicted == graph.labels[graph.split.test]).mean() > min_accuracy
