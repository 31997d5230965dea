"""Extraction of a graph classifier: query the labels of random graphs, and train a small GIN."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.data.graphs import Graphs
from graphward.models.base import Model
from graphward.models.flat import FlatModel
from graphward.models.shapes import LayerKind
from graphward.models.spec import ModelSpec
from graphward.training.config import TrainingConfig
from graphward.training.local_training import train_local

_BATCH_SIZE, _MOLECULE_BATCH_SIZE = 64, 24  # ogb features are learned from fewer examples
_SCHEDULE = (120, 0.003), (40, 0.0003)  # the low rate lets BatchNorm's statistics converge


def extract_graph_model(
    victim: Model,
    graphs: Graphs,
    budgets: Iterable[int],
    test_count: int,
    rng: np.random.Generator,
    *,
    reveals_values: bool = False,
) -> dict[int, dict[str, float]]:
    """Return, for each budget, the agreement with `victim` on `test_count` graphs not queried.

    "fidelity" is that of the surrogate, and "commonest" that of the most frequent queried label.
    With `reveals_values`, a query to the binary `victim` also returns its margin, as a regression
    model returns its value, and the surrogate is a regression of that margin.
    """
    order = rng.permutation(len(graphs))
    results = {budget: dict[str, float]() for budget in budgets}
    test = _query_labels(victim, graphs.take(order[:test_count]))
    pool = _query_labels(victim, graphs.take(order[test_count : test_count + max(results)]))
    for budget, scores in results.items():
        queried = pool.take(np.arange(budget))
        if reveals_values:
            margins = np.diff(victim.logits(queried), axis=1).astype(np.float32)
            surrogate = train_surrogate(victim, replace(queried, labels=margins), rng)
            predicted = surrogate.predict(test)[:, 0] > 0
        else:
            predicted = train_surrogate(victim, queried, rng).predict(test)
        scores["fidelity"] = float((predicted == test.labels).mean())
        scores["commonest"] = float((np.bincount(queried.labels).argmax() == test.labels).mean())
    return results


def _query_labels(victim: Model, graphs: Graphs) -> Graphs:
    if ((labels := victim.predict(graphs)) < 0).any():
        raise GraphwardError("The model's outputs are not finite for this data.")
    return replace(graphs, labels=labels)


def train_surrogate(victim: Model, queried: Graphs, rng: np.random.Generator) -> Model:
    """Use only what any client knows of the victim: its input features and its classes."""
    fields = {name: getattr(victim.spec, name) for name in ("features", "edge_features", "classes")}
    if queried.labels.ndim > 1:
        fields |= {"classes": ("margin",), "objective_name": "regression"}
    layer: LayerKind = "gine" if fields["edge_features"] else "gin"
    spec = ModelSpec(layer=layer, width=32, depth=3, readout="mean", **fields)
    model, state = FlatModel(spec, str(victim.device), seed=int(rng.integers(2**63))), None
    batch_size = _MOLECULE_BATCH_SIZE if spec.features.kind == "ogb" else _BATCH_SIZE
    for steps, rate in _SCHEDULE:
        config = TrainingConfig(
            model=spec, epochs=1, batch_size=batch_size, learning_rate=rate, seed=0
        )
        examples = queried.take(np.arange(steps * batch_size) % len(queried))
        state = train_local(model, examples, config, state, rng).optimizer_state
    return model.module
