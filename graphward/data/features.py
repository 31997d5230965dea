"""The encoding of node inputs, fitted on training data."""

from math import prod
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from graphward.core.errors import GraphwardError
from graphward.data.dataset import Dataset, require_count
from graphward.data.graphs import Graphs, compute_offsets
from graphward.data.ogb_features import ATOM_SIZES, clip_categories

FeatureKind = Literal["labels", "attributes", "degrees", "ogb"]
MAX_DEGREE, MAX_FEATURES = 255, 100_000
MAX_EXACT_INTEGER = 2**24  # in float32
_ATOM_OFFSETS = compute_offsets(np.array(ATOM_SIZES))[:-1]


class IntegerFeatures(BaseModel):
    """The integers that the training data had as node features, for a model that embeds them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    shape: tuple[()] | tuple[int]  # per node
    minimum: tuple[int, ...]
    maximum: tuple[int, ...]

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if not len(self.minimum) == len(self.maximum) == prod(self.shape):
            raise ValueError("each column needs a minimum and a maximum")
        if any(abs(bound) > MAX_EXACT_INTEGER for bound in self.minimum + self.maximum):
            raise ValueError(f"minimum and maximum must be within {MAX_EXACT_INTEGER:,} of 0")
        return self


class FeatureSchema(BaseModel):
    """One-hot node labels, one-hot degrees, standardized attributes or multi-hot atoms."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: FeatureKind
    values: tuple[int, ...] = ()  # The label or degree behind each one-hot column, ascending.
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    names: tuple[str, ...] | None = Field(default=None, exclude_if=lambda value: value is None)
    """The name of each attribute, or of the one column of labels, if the data had names."""
    integers: IntegerFeatures | None = Field(default=None, exclude_if=lambda value: value is None)

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        """Validate what the kernels assume, since a schema may come from a file or a server."""
        if not 1 <= self.width <= MAX_FEATURES:
            raise ValueError(f"there must be from 1 to {MAX_FEATURES:,} features")
        is_too_large = any(abs(value) > 2**53 for value in self.values)
        if is_too_large or list(self.values) != sorted(set(self.values)):
            raise ValueError("values must ascend, and fit a float")
        if len(self.scale) != len(self.mean) or min(self.scale, default=1) <= 0:
            raise ValueError("each mean needs a positive scale")
        column_count = {"attributes": self.width, "ogb": len(ATOM_SIZES)}.get(self.kind, 1)
        if self.names is not None and len(self.names) != column_count:
            raise ValueError(f"names must have {column_count} entries")
        if self.integers and len(self.integers.minimum) != column_count:
            raise ValueError(f"integers must describe {column_count} column(s)")
        return self

    @classmethod
    def fit(cls, kind: FeatureKind, training: Graphs) -> Self:
        if kind == "ogb":
            maximum = tuple(size - 1 for size in ATOM_SIZES)
            shape, minimum = (len(maximum),), (0,) * len(maximum)
            integers = IntegerFeatures(shape=shape, minimum=minimum, maximum=maximum)
            return cls(kind=kind, integers=integers)
        column = _get_node_values(kind, training)
        width = len(np.unique(column)) if kind == "labels" else column[0].size
        require_count("The data", width, f"node {kind}", MAX_FEATURES)
        if kind == "labels":
            return cls(kind=kind, values=np.unique(column).tolist())
        if kind == "degrees":
            return cls(kind=kind, values=tuple(range(min(column.max(), MAX_DEGREE) + 1)))
        return cls(kind=kind, **fit_standardization(column))

    def with_source(self, dataset: Dataset, training: Graphs) -> Self:
        """Return a copy with the column names of `dataset` and the integer range of `training`."""
        if self.kind == "ogb":
            return self
        integers = None
        is_integer = self.kind != "degrees" and dataset.integer_shape is not None
        if is_integer and (values := training.node_attributes) is not None:
            # Labels are the integers themselves only if they came from that one column.
            is_source = self.kind == "attributes" or np.array_equal(
                values.ravel(), _get_node_values("labels", training)
            )
            if is_source and np.abs(values).max() <= MAX_EXACT_INTEGER:
                integers = IntegerFeatures(
                    shape=dataset.integer_shape,  # type: ignore[arg-type]
                    minimum=values.min(axis=0).tolist(),
                    maximum=values.max(axis=0).tolist(),
                )
        names = get_column_names(self.kind, dataset)
        return self.model_copy(update={"names": names, "integers": integers})

    @property
    def width(self) -> int:
        if self.kind == "ogb":
            return sum(ATOM_SIZES)
        return len(self.mean) if self.kind == "attributes" else len(self.values)

    def encode(self, graphs: Graphs) -> np.ndarray:
        """Return a row for each node for attributes and ogb, and otherwise its one-hot index.

        An unknown label gets index `width`, which means all zeros. Degrees are computed from
        the current edges, so an injected trigger changes them as it would in deployment.
        """
        if self.kind == "ogb":
            return encode_multi_hot(self.encode_columns(graphs), self.width)
        column = _get_node_values(self.kind, graphs)
        if self.kind == "degrees":
            return np.minimum(column, self.width - 1).astype(np.int32)
        if self.kind == "labels":
            values = np.array(self.values)
            indices = np.searchsorted(values, column).clip(max=self.width - 1)
            return np.where(values[indices] == column, indices, self.width).astype(np.int32)
        if column.shape[1] != self.width:
            raise GraphwardError(
                f"The model takes {self.width} node attributes; the data has {column.shape[1]}."
            )
        centered = column.astype(np.float32, copy=False) - np.array(self.mean, np.float32)
        return centered / np.array(self.scale, np.float32)

    def encode_columns(self, graphs: Graphs) -> np.ndarray:
        """Return the nine int32 multi-hot columns of each atom. Requires the kind "ogb".

        A negative value, which masks an atom, gets `width`.
        """
        values = _get_node_values(self.kind, graphs)
        columns = (clip_categories(values, ATOM_SIZES) + _ATOM_OFFSETS).astype(np.int32)
        columns[values < 0] = self.width
        return columns

    def encode_integers(self, graphs: Graphs) -> np.ndarray:
        """Return the int64 node features as the source had them. Requires `self.integers`.

        Fractions, which only generated triggers and probes have, are rounded into the training
        range, so that they are valid indices of an embedding.
        """
        if self.kind == "ogb":
            return clip_categories(_get_node_values(self.kind, graphs), ATOM_SIZES)
        assert self.integers is not None
        values = _get_node_values(self.kind, graphs).reshape(graphs.node_count, -1)
        rounded = np.rint(values)
        clipped = rounded.clip(self.integers.minimum, self.integers.maximum)
        is_exact = (rounded == values).all(axis=1, keepdims=True)
        integers = np.where(is_exact, rounded, clipped).astype(np.int64)
        return integers.reshape(graphs.node_count, *self.integers.shape)


def fit_standardization(values: np.ndarray) -> dict[str, Any]:
    """Return the `mean` and `scale` of each column. A constant column has the scale 1."""
    scale = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0, dtype=np.float64), 1.0)
    return {"mean": values.mean(axis=0, dtype=np.float64).tolist(), "scale": scale.tolist()}


def encode_multi_hot(columns: np.ndarray, width: int) -> np.ndarray:
    """Return float32 rows with ones at each row of `columns`, except where that is `width`."""
    encoded = np.zeros((len(columns), width), np.float32)
    is_valid = columns < width
    encoded[is_valid.nonzero()[0], columns[is_valid]] = 1
    return encoded


def get_column_names(kind: FeatureKind, dataset: Dataset) -> tuple[str, ...] | None:
    if kind == "labels" and dataset.node_label_name:
        return (dataset.node_label_name,)
    return dataset.attribute_names if kind == "attributes" else None


def _get_node_values(kind: FeatureKind, graphs: Graphs) -> np.ndarray:
    if kind == "degrees":
        return graphs.degrees
    if kind == "ogb" and graphs.attribute_count != len(ATOM_SIZES):
        raise GraphwardError("The model takes ogb features, and the graphs do not have them.")
    column = graphs.node_labels if kind == "labels" else graphs.node_attributes
    if column is None:
        raise GraphwardError(f"The data has no node {kind}; use --features degrees.")
    return column


def attributes_reveal_class(graphs: Graphs) -> bool:
    """Return whether an attribute's sum over a graph determines its class, as in TRIANGLES."""
    if graphs.node_attributes is None or len(graphs) < 20 or graphs.labels.ndim > 1:
        return False
    class_count = len(np.unique(graphs.labels))
    for sums in np.add.reduceat(graphs.node_attributes, graphs.offsets[:-1]).T:
        values, group = np.unique(sums, return_inverse=True)
        pairs = np.unique(group * (graphs.labels.max() + 1) + graphs.labels)
        if len(values) == len(pairs) == class_count:
            return True
    return False


def select_feature_kind(training: Graphs) -> FeatureKind:
    if training.has_ogb_features:
        return "ogb"
    if training.node_labels is not None:
        return "labels"
    if training.node_attributes is None or attributes_reveal_class(training):
        return "degrees"
    return "attributes"
