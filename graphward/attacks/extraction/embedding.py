"""A low-dimensional node embedding, in which nodes with similar GNN inputs are close."""

from functools import lru_cache

import numpy as np
from scipy import linalg

from graphward.attacks.extraction.attacker_view import AttackerView
from graphward.core.rng import make_rng

_VICTIM_HOPS, _SMOOTHING_HOPS = 2, 4
_OVERSAMPLING, _POWER_ITERATIONS = 8, 3
_MIN_DIMENSIONS, _DIMENSIONS_PER_CLASS = 24, 3
_KERNEL_GAMMA = 1.5


@lru_cache(maxsize=1)  # the selectors and the surrogates of one seed share it
def embed_nodes(view: AttackerView) -> np.ndarray:
    """Return unit rows: smoothed principal components of the pool's features after two hops.

    Subspace iteration finds the components without forming Â²X, which is dense.
    """
    features, pool = view.pool_features, view.pool
    mean = features.mean(axis=0)

    def propagate_pool(pool_values: np.ndarray) -> np.ndarray:
        values = np.zeros((len(view.graph), pool_values.shape[1]))
        values[pool] = pool_values
        return view.propagate(values, _VICTIM_HOPS)

    mass = propagate_pool(np.ones((len(pool), 1)))

    def project(basis: np.ndarray) -> np.ndarray:
        return propagate_pool(features @ basis - mean @ basis) / mass

    dimensions = max(_MIN_DIMENSIONS, _DIMENSIONS_PER_CLASS * view.class_count)
    basis = make_rng(0, "subspace").standard_normal((len(mean), dimensions + _OVERSAMPLING))
    for _ in range(_POWER_ITERATIONS):
        adjoint = view.propagate(project(basis) / mass, _VICTIM_HOPS)[pool]
        basis = linalg.qr(features.T @ adjoint - np.outer(mean, adjoint.sum(0)), mode="economic")[0]
    points = project(basis)
    components = np.linalg.eigh(points.T @ points)[1][:, ::-1][:, :dimensions]
    points = view.propagate(points @ components, _SMOOTHING_HOPS)
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)


def compute_similarity(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the Gaussian kernel matrix between two sets of embedded nodes."""
    return np.exp(_KERNEL_GAMMA * (left @ right.T - 1))
