"""Mini-batch training of a GCN, which attacks use on a large graph."""

import numpy as np
import torch

from graphward.data.partitioning.nodes import make_random_split
from graphward.models.node.spec import NodeSpec
from graphward.training import node_victims
from graphward.training.node_training import NodeTrainingConfig, train_node_classifier
from tests.models.adapters.node_support import GRAPH


def test_one_batch_without_dropout_equals_full_batch_training(monkeypatch):
    spec, split = NodeSpec.from_graph(GRAPH), make_random_split(GRAPH, 0)
    split = split._replace(validation=np.zeros(0, np.int64))
    options = {"seeds": [3], "training_config": NodeTrainingConfig(epochs=10, dropout=0)}
    assert not node_victims.describe_training(GRAPH, spec)
    monkeypatch.setattr(node_victims, "MIN_BATCHED_NODES", len(GRAPH))
    assert node_victims.describe_training(GRAPH, spec)
    assert not node_victims.describe_training(GRAPH, spec.model_copy(update={"features": 300}))
    actual = node_victims.train_victim(GRAPH, spec, split, **options)
    expected = train_node_classifier(GRAPH, spec, split, **options)
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=1e-4)
