"""The input and the output of an aggregation rule."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

ModelArrays = Mapping[str, np.ndarray]
_CHUNK_COLUMN_COUNT = 4096


@dataclass(frozen=True, kw_only=True, eq=False)
class Updates:
    """One round's changes to the trainable parameters, one finite row per client.

    Attributes:
        round: The round number, from 1.
        clients: The client id of each row. An id is the same in every round.
        deltas: The parameter changes, shaped (clients, parameters).
        start: The global parameters that the clients started from.
        buffer_norms: The norm of each client's change of the buffers, such as BatchNorm statistics.
        client_metrics: Each client's unverified "loss" and "num-examples", if positive.
        sampled_clients: The clients that were asked to train, with or without a valid reply. None
            means every client of the federation.
    """

    round: int
    clients: Sequence[int]
    deltas: np.ndarray
    start: np.ndarray
    buffer_norms: np.ndarray | None = None
    client_metrics: Sequence[Mapping[str, float]] = ()
    sampled_clients: Collection[int] | None = None

    def __len__(self) -> int:
        return len(self.clients)

    def was_sampled(self, client_id: int) -> bool:
        """Return whether a client was asked to train, so that its absence is a failure."""
        return self.sampled_clients is None or client_id in self.sampled_clients

    def norms(self) -> np.ndarray:
        """Return the Euclidean norm of each row of `deltas`."""
        return np.sqrt(np.einsum("ij,ij->i", self.deltas, self.deltas, dtype=np.float64))


@dataclass(frozen=True, kw_only=True, eq=False)
class Aggregate:
    """The new model is the old one plus `weights @ deltas` plus `noise`.

    Attributes:
        weights: One for each client. They are non-negative and sum to at most 1, so that no
            BatchNorm variance becomes negative.
        noise: Added to the parameters, and not to the buffers.
        buffer_weights: For the buffers. The default is `weights` with outliers clipped.
        is_weighted: False if `noise` is the whole delta. Buffers then take the clients' median.
        postprocess: Applied last to the new model's arrays, buffers included.
        bounded_claims: For "loss" and "num-examples", the clients whose value was clipped.
    """

    weights: np.ndarray
    noise: np.ndarray | None = None
    buffer_weights: np.ndarray | None = None
    is_weighted: bool = True
    postprocess: Callable[[ModelArrays], ModelArrays] | None = None
    bounded_claims: Mapping[str, list[int]] = field(default_factory=dict)

    @classmethod
    def from_unweighted_delta(cls, delta: np.ndarray, updates: Updates) -> Aggregate:
        noise = delta.astype(np.float64)
        return cls(weights=np.zeros(len(updates)), noise=noise, is_weighted=False)

    @classmethod
    def from_delta(
        cls, delta: np.ndarray, updates: Updates, exact_weights: np.ndarray | None = None
    ) -> Aggregate:
        """Report `exact_weights`, or else fitted ones, if they reproduce `delta` to within 1%."""
        if delta.shape != updates.start.shape or not np.isfinite(delta).all():
            raise ValueError(f"the result must be {len(updates.start):,} finite numbers")
        rows, delta = updates.deltas.astype(np.float64), delta.astype(np.float64)

        def reproduces_delta(weights: np.ndarray) -> bool:
            return bool(np.linalg.norm(delta - weights @ rows) <= 0.01 * np.linalg.norm(delta))

        weights = exact_weights
        if weights is None or not reproduces_delta(weights):
            weights = np.linalg.lstsq(rows @ rows.T, rows @ delta)[0].round(4).clip(0)
            weights /= max(1, weights.sum())
            if not reproduces_delta(weights):
                return cls.from_unweighted_delta(delta, updates)
        return cls(weights=weights, noise=delta - weights @ rows)

    def validate(self, updates: Updates) -> None:
        for weights in (self.weights, self.buffer_weights):
            if weights is not None and not (
                weights.shape == (len(updates),) and weights.min() >= 0 and weights.sum() <= 1.0001
            ):
                raise ValueError("each client needs a weight of 0 or more, summing to at most 1")
        if self.noise is not None and not np.isfinite(updates.start + self.noise).all():
            raise ValueError("the noise is not finite")


def compute_inner_products(rows: np.ndarray, shift: np.ndarray | None = None) -> np.ndarray:
    products = np.zeros((len(rows), len(rows)))
    for first in range(0, rows.shape[1], _CHUNK_COLUMN_COUNT):
        columns = slice(first, first + _CHUNK_COLUMN_COUNT)
        block = rows[:, columns].astype(np.float64)
        if shift is not None:
            block += shift[columns]
        products += block @ block.T
    return products


def compute_squared_distances(rows: np.ndarray) -> np.ndarray:
    products = compute_inner_products(rows)
    squares = np.diag(products)
    return (squares + squares[:, None] - 2 * products).clip(0)


def compute_cosine_similarities(rows: np.ndarray, shift: np.ndarray | None = None) -> np.ndarray:
    """Return the pairwise cosines of `rows + shift`. A zero row has a cosine of 0 with all."""
    products = compute_inner_products(rows, shift)
    norms = np.sqrt(np.diag(products))
    norms[norms == 0] = 1
    return (products / np.outer(norms, norms)).clip(-1, 1)
