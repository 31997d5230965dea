"""The encoding of edge inputs, fitted on training data."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from graphward.core.errors import GraphwardError
from graphward.data.features import MAX_FEATURES, encode_multi_hot, fit_standardization
from graphward.data.graphs import Graphs
from graphward.data.ogb_features import BOND_SIZES

_MAX_CATEGORIES = 1000


class EdgeFeatureSchema(BaseModel):
    """One-hot categories for each integer column, or standardized continuous columns."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    values: tuple[tuple[int, ...], ...] = ()
    """For each categorical column, the value behind each of its one-hot columns, ascending."""
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    names: tuple[str, ...] | None = Field(default=None, exclude_if=lambda value: value is None)

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if bool(self.values) == bool(self.mean) or self.width > MAX_FEATURES:
            raise ValueError(f"give either values or mean, with 1 to {MAX_FEATURES:,} features")
        for values in self.values:
            if not values or list(values) != sorted(set(values)) or max(map(abs, values)) >= 2**63:
                raise ValueError("each column's values must ascend, and fit an int64")
        if len(self.scale) != len(self.mean) or min(self.scale, default=1) <= 0:
            raise ValueError("each mean needs a positive scale")
        if self.names is not None and len(self.names) != self.column_count:
            raise ValueError(f"names must have {self.column_count} entries")
        return self

    @classmethod
    def fit(cls, training: Graphs, names: tuple[str, ...] | None = None) -> Self | None:
        """Return None without edge features. Integers with too many values are continuous."""
        if (features := training.edge_features) is None:
            return None
        if training.has_ogb_features:
            return cls(values=tuple(tuple(range(size)) for size in BOND_SIZES))
        if not features.size or features.shape[1] > MAX_FEATURES:
            return None
        if features.dtype.kind != "f":
            values = [np.unique(column).tolist() for column in features.T]
            if sum(map(len, values)) <= _MAX_CATEGORIES:
                return cls(values=tuple(values), names=names)
        return cls(**fit_standardization(features), names=names)

    @property
    def is_categorical(self) -> bool:
        return bool(self.values)

    @property
    def column_count(self) -> int:
        return len(self.values or self.mean)

    @property
    def width(self) -> int:
        return sum(map(len, self.values)) or len(self.mean)

    def get_values(self, graphs: Graphs) -> np.ndarray:
        """Return `graphs.edge_features`, which must have `column_count` columns."""
        features = graphs.edge_features
        if features is None or features.shape[1] != self.column_count:
            actual = "none" if features is None else features.shape[1]
            raise GraphwardError(
                f"The model takes {self.column_count} edge feature(s); the data has {actual}."
            )
        return features

    def encode(self, graphs: Graphs) -> np.ndarray:
        """Return a float32 row of `width` values for each CSR entry."""
        if self.is_categorical:
            return encode_multi_hot(self.encode_columns(graphs), self.width)
        centered = self.get_values(graphs).astype(np.float32) - np.array(self.mean, np.float32)
        return centered / np.array(self.scale, np.float32)

    def encode_columns(self, graphs: Graphs) -> np.ndarray:
        """Return the int32 one-hot column of each categorical value; `width` if it is unknown."""
        features, offset = self.get_values(graphs), 0
        columns = np.empty(features.shape, np.int32)
        for index, values in enumerate(map(np.array, self.values)):
            positions = values.searchsorted(features[:, index]).clip(max=len(values) - 1)
            is_valid = values[positions] == features[:, index]
            columns[:, index] = np.where(is_valid, offset + positions, self.width)
            offset += len(values)
        return columns
