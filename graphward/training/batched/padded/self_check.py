"""Checking the Triton kernels against the reference ops, on the GPU that will run them.

Triton compiles on the user's machine, where it needs a C compiler and a GPU that it supports.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch

from graphward.data.graphs import Graphs
from graphward.models.flat import FlatModel
from graphward.models.spec import ModelSpec
from graphward.training.batched.base import LogitsRequest, ReplicaEngine
from graphward.training.batched.padded.backends import (
    REFERENCE_BACKEND,
    Backend,
    load_triton_backend,
)
from graphward.training.config import TrainingConfig
from graphward.training.passes import TrainingPass

_GRAPH_COUNT = 16
_EPOCHS = 3  # an eager step, a capture and a replay
_TOLERANCE = 0.02
_UPDATE_TOLERANCE = 0.2  # Adam takes a full step on a gradient that is only rounding error


def select_backend(
    create_engine: Callable[[Backend], ReplicaEngine], spec: ModelSpec, graphs: Graphs
) -> Backend:
    """Return the Triton backend if it reproduces the reference on `graphs`, and else warn."""
    spec = spec.model_copy(update={"parts": None})
    graphs = graphs.take(np.arange(min(len(graphs), _GRAPH_COUNT)))
    expected = _compute_results(create_engine(REFERENCE_BACKEND), spec, graphs)
    try:
        backend = load_triton_backend()
        for name, actual in _compute_results(create_engine(backend), spec, graphs).items():
            error, norm = map(np.linalg.norm, (actual - expected[name], expected[name]))
            if not error <= (_UPDATE_TOLERANCE if name == "update" else _TOLERANCE) * norm:
                raise ArithmeticError(f"{name} differs by {error:.3g}, and has the norm {norm:.3g}")
    except Exception as failure:  # Triton raises many types, from its compiler and subprocesses
        message = f"The Triton kernels failed their check ({failure!r}); slower torch ops are used."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return REFERENCE_BACKEND
    return backend


def _compute_results(
    engine: ReplicaEngine, spec: ModelSpec, graphs: Graphs
) -> dict[str, np.ndarray]:
    weights = FlatModel(spec).get_weights()
    config = TrainingConfig(
        model=spec, epochs=_EPOCHS, batch_size=_GRAPH_COUNT, learning_rate=1e-6, seed=0
    )
    passes = [
        TrainingPass(
            examples=graphs,
            config=config,
            weights=weights,
            optimizer_state=None,
            rng=np.random.default_rng(0),
            freezes_norms=freezes_norms,
        )
        for freezes_norms in (False, True)
    ]
    results = engine.train(passes)
    arrays = {name: np.stack([r.weights[name] for r in results]) for name in weights}
    arrays["update"] = arrays.pop("parameters") - weights["parameters"]
    means = [torch.as_tensor(result.optimizer_state["mean"]) for result in results]
    logits = engine.compute_logits([LogitsRequest(spec, weights, [graphs])])[0][0]
    return arrays | {"gradient": torch.stack(means).numpy(force=True), "logits": logits}
