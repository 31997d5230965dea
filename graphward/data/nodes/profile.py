"""Median statistics of a graph's feature rows, which disclose no single row."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy import sparse

from graphward.data.graphs import MAX_NODE_COUNT
from graphward.data.nodes.graph import NodeGraph

_MAX_DENSITY = 0.25  # a row with one value in every column would not be distinctive


class FeatureProfile(BaseModel):
    """Sent to every party, so that parties with the same seed generate the same triggers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    width: int = Field(ge=1, le=MAX_NODE_COUNT)
    filled: int = Field(ge=1, le=MAX_NODE_COUNT)  # the median number of nonzero features
    norm: float = Field(gt=0)  # the median L2 norm of a row

    @classmethod
    def from_graph(cls, graph: NodeGraph) -> Self:
        rows = graph.features
        norms = np.sqrt(rows.astype(float).power(2).sum(axis=1))
        return cls(
            width=rows.shape[1],
            filled=max(1, int(np.median(np.diff(rows.indptr)))),
            norm=float(np.median(norms[norms > 0])) if norms.any() else 1.0,
        )

    def sample_rows(self, count: int, rng: np.random.Generator) -> sparse.csr_array:
        """Return rows of the median norm and density, with equal values in random columns."""
        nonzero_count = max(1, min(self.filled, int(_MAX_DENSITY * self.width)))
        draws = rng.integers(0, self.width - nonzero_count + 1, (count, nonzero_count))
        columns = np.sort(draws) + range(nonzero_count)  # the offsets make them distinct
        values = np.full(columns.size, self.norm / nonzero_count**0.5, np.float32)
        indptr = np.arange(count + 1) * nonzero_count
        return sparse.csr_array((values, columns.ravel(), indptr), (count, self.width))
