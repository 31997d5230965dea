"""Passes that differ in every setting, and their expected results from the thread runtime."""

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from graphward.data.edge_features import EdgeFeatureSchema
from graphward.data.ogb_features import BOND_SIZES
from graphward.models.flat import FlatModel
from graphward.models.registry import build_model
from graphward.training.batched.base import LogitsRequest
from graphward.training.batched.padded.engine import PaddedEngine
from graphward.training.config import TrainingConfig
from graphward.training.local_training import train_local
from graphward.training.passes import PassResult, TrainingPass
from graphward.training.trainer import freeze_norm_statistics
from tests.support import make_random_graphs, make_spec

# Layer, readout, node features, edge features and objective.
CASES = {
    "gcn": ("gcn", "mean", "labels", None, "multiclass"),
    "gat": ("gat", "max", "attributes", None, "multilabel"),
    "sage": ("sage", "sum", "degrees", None, "regression"),
    "gin": ("gin", "mean-sum", "ogb", None, "multiclass"),
    "gine": ("gine", "mean-sum", "attributes", "continuous", "regression"),
    "gine-ogb": ("gine", "max", "ogb", "categorical", "multilabel"),
    "gine-no-edge-features": ("gine", "mean", "labels", None, "multiclass"),
}


def make_inputs(case, seed, count, largest=14, **shape):
    """The two directions of an edge have different features, and some labels are missing."""
    layer, readout, features, edge_kind, objective = CASES[case]
    graphs, rng = make_random_graphs(seed, count, largest=largest), np.random.default_rng(seed)
    entry_count, fields = len(graphs.indices), {"objective_name": objective}
    if features == "ogb":
        graphs = replace(graphs, node_attributes=rng.integers(0, 2, (graphs.node_count, 9)))
    if edge_kind:
        values = rng.random((entry_count, len(BOND_SIZES)), np.float32)
        values = (values > 0.5).astype(int) if edge_kind == "categorical" else values
        graphs = replace(graphs, edge_features=values)
        fields["edge_features"] = EdgeFeatureSchema.fit(graphs)
    if objective != "multiclass":
        labels = rng.choice(np.array([0, 1, np.nan], np.float32), (count, 3))
        graphs = replace(graphs, labels=labels)
    if objective == "regression":
        fields |= {"target_mean": (seed, 0.5, 1), "target_scale": (2, 1, 0.5)}
    # The statistics of attributes differ between seeds; one-hot widths must not.
    is_one_hot = features in ("labels", "degrees")
    schema_graphs = make_random_graphs(0, 6) if is_one_hot else graphs
    spec = make_spec(schema_graphs, layer, features, readout, **shape)
    return graphs, spec.model_copy(update=fields)


def make_pass(case, seed, count, *, largest=14, shape=None, training=None, **fields):
    graphs, spec = make_inputs(case, seed, count, largest, **shape or {})
    defaults = {"epochs": 1, "batch_size": 4, "learning_rate": 1e-3, "seed": seed}
    weights, rng = FlatModel(spec, seed=seed).get_weights(), np.random.default_rng(seed)
    for vector in weights.values():  # so that a misplaced bias or statistic changes the result
        vector += rng.uniform(0, 0.1, len(vector))
    config = TrainingConfig(model=spec, **defaults | (training or {}))
    fields = {"optimizer_state": None} | fields
    return TrainingPass(examples=graphs, config=config, weights=weights, rng=rng, **fields)


def make_passes(case, *, scale=1, learning_rate=1e-3, **shape):
    """Return clients of unequal size. `scale` multiplies their graph counts and batch sizes."""

    def make_client(seed, count, batch_size, training, **fields):
        training |= {"batch_size": batch_size * scale, "learning_rate": learning_rate * seed}
        return make_pass(case, seed, count * scale, shape=shape, training=training, **fields)

    frozen = make_client(3, 5, 3, {"class_shares": (0.2, 0.3, 0.5)}, freezes_norms=True)
    frozen_mask = np.arange(len(frozen.weights["parameters"])) % 3 == 0
    return [
        make_client(1, 3, 8, {"balance_classes": True}),
        make_client(2, 7, 4, {"epochs": 2, "weight_decay": 0.1}, proximal_mu=2.0),
        replace(frozen, frozen_mask=frozen_mask),
    ]


def reseed_passes(passes, seed=0):
    return [replace(entry, rng=np.random.default_rng(seed)) for entry in passes]


def build_float64_model(spec, weights):
    with patch("graphward.models.flat.build_model", lambda *args: build_model(*args).double()):
        model = FlatModel(spec).load(weights)

    def cast_features(module, args):
        features, ops = args
        return features.double() if torch.is_tensor(features) else features, ops

    getattr(model.module, "voter", model.module).embedding.register_forward_pre_hook(cast_features)
    return model


def run_float64_pass(entry):
    """`run_pass` in float64."""
    model = build_float64_model(entry.config.model, entry.weights)
    options = entry.optimizer_state, entry.rng, entry.proximal_mu, entry.frozen_mask
    with freeze_norm_statistics(model.module) if entry.freezes_norms else nullcontext():
        result = train_local(model, entry.examples, entry.config, *options)
    return PassResult(model.get_weights(), result.optimizer_state, result.loss, True)


def make_engine(device="cpu", **options):
    return PaddedEngine(device, None, **options)


def to_arrays(result):
    state = {name: torch.as_tensor(x).cpu().numpy() for name, x in result.optimizer_state.items()}
    return dict(result.weights) | state | {"loss": np.array(result.loss)}


def assert_close(actual, expected, tolerance, name=""):
    assert actual.shape == expected.shape, name
    error, norm = np.linalg.norm(actual - expected), np.linalg.norm(expected)
    assert error <= tolerance * norm, f"{name} has the relative error {error / norm:.2g}"


def assert_results_close(actual_results, expected_results, tolerance):
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert actual.is_state_finite
        actual_arrays = to_arrays(actual)
        for name, array in to_arrays(expected).items():
            assert_close(actual_arrays[name], array, tolerance, name)


def assert_engine_matches_threads(engine, passes, tolerance, round_count=2):
    """Compare weights, statistics, optimizer state and loss; "mean" holds the gradients."""
    actual_passes = expected_passes = passes
    for seed in range(round_count):
        actual = engine.train(reseed_passes(actual_passes, seed))
        expected = list(map(run_float64_pass, reseed_passes(expected_passes, seed)))
        assert_results_close(actual, expected, tolerance)
        actual_passes, expected_passes = (
            [
                replace(entry, weights=result.weights, optimizer_state=result.optimizer_state)
                for entry, result in zip(passes, results, strict=True)
            ]
            for results in (actual, expected)
        )


def assert_logits_match_threads(engine, passes, tolerance):
    requests = [
        LogitsRequest(p.config.model, p.weights, [p.examples, p.examples.take(np.array([2, 0]))])
        for p in passes
    ]
    for request, outputs in zip(requests, engine.compute_logits(requests), strict=True):
        module = build_float64_model(request.spec, request.weights).module
        for graphs, actual in zip(request.graph_sets, outputs, strict=True):
            assert_close(actual, module.logits(graphs), tolerance, "logits")


def assert_nan_is_isolated(engine, passes):
    clean = engine.train(reseed_passes(passes))
    parameters = passes[1].weights["parameters"].copy()
    parameters[: len(parameters) // 2] = np.nan
    diverged = replace(passes[1], weights=passes[1].weights | {"parameters": parameters})
    first, result, last = engine.train(reseed_passes([passes[0], diverged, passes[2]]))
    assert np.isnan(result.loss) and not result.is_state_finite
    assert_results_close([first, last], clean[::2], 0)
    # The buffers of the diverged replica are reused.
    assert_results_close(engine.train(reseed_passes(passes)), clean, 0)
