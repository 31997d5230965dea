"""The CPU engine against the thread runtime's training."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from graphward.core.executor import start_worker_pool
from graphward.models.flat import FlatModel
from graphward.training.batched.segmented import SegmentedEngine
from graphward.training.batched.segmented_group import ReplicaGroup
from graphward.training.local_training import get_loss_weights, iter_batch_indices
from graphward.training.passes import run_pass
from graphward.training.trainer import freeze_norm_statistics
from tests.training.batched.segmented_support import get_arrays, make_passes

TOLERANCE = 1e-4  # of each array's largest magnitude, as docs/simulation.md states
MODELS = [
    {"layer": "gcn"},
    {"layer": "gcn", "features": "attributes", "readout": "sum", "objective": "regression"},
    {"layer": "gcn", "features": "degrees", "parts": 3},
    {"layer": "gat", "readout": "max"},
    {"layer": "gat", "features": "attributes", "objective": "multilabel"},
    {"layer": "sage", "features": "degrees", "readout": "mean-sum"},
    {"layer": "sage", "features": "attributes"},
    {"layer": "gin"},
    {"layer": "gine"},
    {"layer": "gine", "edges": "categorical", "objective": "multilabel"},
    {"layer": "gine", "edges": "continuous", "features": "attributes"},
    {"layer": "gine", "edges": "categorical", "features": "ogb", "readout": "mean-sum"},
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda m: "-".join(map(str, m.values())))


def train_batch(passes, thread_count=1):
    with start_worker_pool(thread_count) as workers:
        return SegmentedEngine("cpu", workers).train(passes)


def assert_close(actual, expected, name):
    tolerance = TOLERANCE * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=name)


def compute_reference_step(training_pass):
    """Return the first step's outputs and gradient from one float64 model with the torch ops."""
    config, examples, rng = training_pass.config, training_pass.examples, training_pass.rng
    module = FlatModel(config.model).load(training_pass.weights).module.double().train()
    indices = next(iter_batch_indices(len(examples), config, rng))
    weights = get_loss_weights(config, examples.labels)
    with freeze_norm_statistics(module), module.use_rng(rng):
        if not training_pass.freezes_norms:
            module.train()
        batch = module.collate(examples.take(indices))
        if isinstance(getattr(batch, "features", None), torch.Tensor):
            batch = replace(batch, features=batch.features.double())
        outputs = module(batch)
    weights = None if weights is None else torch.from_numpy(weights)
    loss = config.model.objective.compute_loss(outputs, batch.labels, weights)
    gradients = torch.autograd.grad(loss, list(module.parameters()))
    return outputs.numpy(force=True), torch.cat([g.flatten() for g in gradients]).numpy()


@each_model
def test_outputs_and_gradients_match_float64_reference(model):
    outputs, gradients = ReplicaGroup(make_passes(**model)).compute_gradients()
    expected_outputs, expected_gradients = zip(
        *map(compute_reference_step, make_passes(**model)), strict=True
    )
    assert_close(outputs, np.concatenate(expected_outputs), "outputs")
    for actual, expected in zip(gradients, expected_gradients, strict=True):
        assert_close(actual, expected, "gradient")


@each_model
def test_weights_statistics_and_optimizer_state_match_threads(model):
    results = train_batch(make_passes(**model))
    for result, training_pass in zip(results, make_passes(**model), strict=True):
        expected, actual = get_arrays(run_pass(training_pass)), get_arrays(result)
        assert actual.keys() == expected.keys()
        for name, array in expected.items():
            assert actual[name].shape == array.shape and actual[name].dtype == array.dtype
            assert_close(actual[name], array, name)
        start = training_pass.weights["parameters"]
        change = expected["parameters"] - start
        assert np.abs(actual["parameters"] - start - change).max() < 1e-3 * np.abs(change).max()


@each_model
def test_replica_is_independent_of_batch_and_thread_count(model):
    together, divided = train_batch(make_passes(**model)), train_batch(make_passes(**model), 2)
    for index, training_pass in enumerate(make_passes(**model)):
        alone = get_arrays(train_batch([training_pass])[0])
        for results in (together, divided):
            for name, array in get_arrays(results[index]).items():
                if name != "loss":
                    np.testing.assert_array_equal(array, alone[name], err_msg=name)


@pytest.mark.parametrize("layer", ["gcn", "gat", "sage", "gin", "gine"])
def test_nan_stays_in_its_replica(layer):
    passes, expected = make_passes(layer), train_batch(make_passes(layer))
    passes[1].weights["parameters"][:] = np.nan
    results = train_batch(passes)
    assert np.isnan(results[1].loss) and not results[1].is_state_finite
    for index in (0, 2, 3):
        assert results[index].is_state_finite
        np.testing.assert_equal(get_arrays(results[index]), get_arrays(expected[index]))


def test_passes_are_not_modified():
    passes = make_passes()
    train_batch(passes)
    for actual, expected in zip(passes, make_passes(), strict=True):
        np.testing.assert_equal(dict(actual.weights), dict(expected.weights))
        np.testing.assert_equal(actual.optimizer_state, expected.optimizer_state)


def test_client_with_one_node_keeps_its_statistics():
    passes = make_passes()
    graphs = passes[1].examples
    single = type(graphs).from_edges(
        np.array([1]), *np.zeros((2, 0), int), graphs.labels[:1], graphs.node_labels[:1]
    )
    passes[1] = replace(passes[1], examples=single)
    result = train_batch(passes)[1]
    assert result.is_state_finite
    np.testing.assert_array_equal(result.weights["running_var"], passes[1].weights["running_var"])
