from dataclasses import replace

import numpy as np
import pytest

from graphward import GraphwardError
from graphward.data.features import FeatureSchema, attributes_reveal_class, select_feature_kind
from tests.support import make_random_graphs


def test_attributes_use_training_statistics():
    training, test = make_random_graphs(0), make_random_graphs(1)
    schema = FeatureSchema.fit("attributes", training)
    mean, deviation = training.node_attributes.mean(0), training.node_attributes.std(0)
    expected = (test.node_attributes - mean) / deviation
    np.testing.assert_allclose(schema.encode(test), expected, atol=1e-5)


def test_constant_attribute_stays_finite():
    graphs = make_random_graphs(0)
    graphs.node_attributes[:, 0] = 0.1
    assert np.abs(FeatureSchema.fit("attributes", graphs).encode(graphs)[:, 0]).max() < 1e-6


def test_unknown_labels_and_degrees_are_encoded():
    graphs = make_random_graphs(0)
    codes = FeatureSchema(kind="labels", values=(2, 4)).encode(graphs)
    assert codes.tolist() == [{2: 0, 4: 1}.get(label, 2) for label in graphs.node_labels]
    codes = FeatureSchema(kind="degrees", values=(0, 1)).encode(graphs)
    assert codes.tolist() == (graphs.degrees > 0).tolist()


def test_leaking_attribute_is_not_default():
    graphs = replace(make_random_graphs(0, count=40), node_labels=None)
    assert select_feature_kind(graphs) == "attributes"
    graphs.node_attributes[:, 1] = 0
    graphs.node_attributes[graphs.offsets[:-1], 1] = 3 * graphs.labels
    assert attributes_reveal_class(graphs)
    assert select_feature_kind(graphs) == "degrees"
    with pytest.raises(GraphwardError, match="no node labels"):
        FeatureSchema.fit("labels", graphs)
