"""Training passes of unequal clients, for every kind of model."""

from dataclasses import replace

import numpy as np

from graphward.data.edge_features import EdgeFeatureSchema
from graphward.data.graphs import Graphs
from graphward.io.molecules.chemistry import convert_molecules
from graphward.models.flat import FlatModel
from graphward.models.spec import ModelSpec
from graphward.training.config import TrainingConfig
from graphward.training.passes import TrainingPass
from tests.support import make_random_graphs, make_spec

CLIENT_SIZES = 23, 5, 12, 9
_SMILES = "CCO", "CC=O", "c1ccccc1O", "C/C=C/C", "C[C@H](N)C(=O)[O-]", "[Na+].[Cl-]", "CCCCCCC"


def make_graphs(features, edges, objective):
    rng, count = np.random.default_rng(0), sum(CLIENT_SIZES)
    if features == "ogb":
        graphs = convert_molecules(_SMILES, "ogb").take(rng.integers(len(_SMILES), size=count))
    else:
        graphs = make_random_graphs(0, count, smallest=3)
        stop = graphs.offsets[CLIENT_SIZES[0]]  # only this client's nodes merge
        graphs.node_labels[:stop] = 1 + (graphs.node_labels[:stop] == 5)
        sources, targets = graphs.edges()
        values = {
            "categorical": rng.integers(2, size=(len(sources), 2)),
            "continuous": rng.random((len(sources), 2), np.float32),
        }
        arrays = graphs.labels, graphs.node_labels, graphs.node_attributes, values.get(edges)
        graphs = Graphs.from_edges(graphs.sizes, sources, targets, *arrays)
    labels = rng.integers(3, size=count)
    if objective != "multiclass":
        labels = rng.integers(2, size=(count, 3)).astype(np.float32)
        labels[rng.random(labels.shape) < 0.3] = np.nan
    return replace(graphs, labels=labels)


def make_passes(
    layer="gcn", features="labels", readout="mean", edges=None, objective="multiclass", parts=None
):
    """Return passes that differ in data, weights, step count and every option of a pass."""
    graphs = make_graphs(features, edges, objective)
    fields = {"objective_name": objective, "parts": parts}
    fields |= {"edge_features": EdgeFeatureSchema.fit(graphs)} if edges else {}
    if objective == "regression":
        fields |= {"target_mean": (0.5, 0, 1), "target_scale": (1, 2, 0.5)}
    spec = ModelSpec(**dict(make_spec(graphs, layer, features, readout)) | fields)
    config = TrainingConfig(model=spec, epochs=1, batch_size=8, learning_rate=0.01, seed=0)
    changes = {}, {"epochs": 2, "weight_decay": 0.1}, {"learning_rate": 0.003}, {"batch_size": 5}
    passes, start = [], 0
    for index, size in enumerate(CLIENT_SIZES):
        weights = FlatModel(spec, seed=index).get_weights()
        rng, shape = np.random.default_rng(index), weights["parameters"].shape
        # From zero moments, Adam would turn the rounding error of a zero gradient into a full step.
        state = {
            "mean": rng.normal(0, 0.01, shape).astype(np.float32),
            "square": np.full(shape, 1e-4, np.float32),
            "steps": np.array(3.0 * index, np.float32),
        }
        entry = TrainingPass(
            examples=graphs.take(np.arange(start, start := start + size)),
            config=config.model_copy(update={"balance_classes": index == 0, **changes[index]}),
            weights=weights,
            optimizer_state=state,
            rng=np.random.default_rng(index),
            proximal_mu=0.5 * (index == 0),
            frozen_mask=rng.random(shape) < 0.3 if index == 2 else None,
            freezes_norms=index == 3,
        )
        passes.append(entry)
    return passes


def get_arrays(result):
    return {**result.weights, **result.optimizer_state, "loss": np.array(result.loss)}
