"""The public parameters: sizes, options and mask ids. The protocol leaks nothing else.

Field names and their order are part of the wire format, and of the stored state.
"""

import secrets
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from graphward.core.errors import GraphwardError
from graphward.oblivious import limits
from graphward.oblivious.limits import MAX_DENSE_NODES, MAX_VALUES, SCALE_COLUMNS

Id = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
FeatureDigest = Annotated[str | None, Field(max_length=64, exclude_if=lambda value: not value)]
"""A hash of the feature columns' names in order, if they have names."""
Flag = Annotated[bool, Field(exclude_if=lambda value: not value)]
"""An option that is omitted when false, as in the state that earlier versions stored."""
type Shapes = dict[str, tuple[tuple[int, ...], type]]
type Arrays = dict[str, np.ndarray]
type Groups = dict[str, Arrays]
NULL_ID = "0" * 32


def generate_id() -> str:
    return secrets.token_hex(16)


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def from_options(cls, **options: object) -> Self:
        """Validate a user's options for a layout, or raise GraphwardError."""
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            field = f"{first['loc'][0]} is {first['input']!r}, and " if first["loc"] else ""
            raise GraphwardError(f"Cannot publish: {field}{reason}.") from None


class GraphLayout(Message):
    nodes: int = Field(ge=1, le=limits.MAX_CAPACITY)  # The capacity, including unused nodes.
    features: int = Field(ge=1)
    feature_digest: FeatureDigest = None
    scaling: Literal["rows", "none"]
    engine: limits.Engine
    entries: int = Field(ge=0, le=limits.MAX_ENTRIES)
    """The length of the sparse engine's padded edge list."""
    batch: int = Field(ge=1, le=limits.MAX_BATCH)  # The number of records in each update.
    log: int = Field(ge=1, le=limits.MAX_LOG)  # The number of updates between rebuilds.
    range: int = Field(ge=limits.DEFAULT_RANGE, le=limits.MAX_BITS)
    narrow_features: Flag = False
    """Whether the features are masked modulo 2^32, which requires a `normalized` model."""
    has_ids: Flag = False  # Whether nodes are addressed through the index of `node_ids`.
    feature_masks: Id = NULL_ID
    structure_masks: Id = NULL_ID
    dealer: Id = NULL_ID

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if self.nodes * max(self.features, 2 * self.batch * self.log) > MAX_VALUES:
            raise ValueError(f"capacity * max(features, 2 * batch * log) exceeds {MAX_VALUES:,}")
        if self.engine == "dense" and self.nodes > MAX_DENSE_NODES:
            raise ValueError(f"the dense engine takes up to {MAX_DENSE_NODES:,} nodes; use sparse")
        if self.engine == "sparse" and self.entries <= self.nodes:
            raise ValueError(f"entries ({self.entries:,}) must exceed capacity ({self.nodes:,})")
        if self.narrow_features and self.scaling != "rows":
            raise ValueError(f"narrow_features requires the scaling 'rows', not {self.scaling!r}")
        return self

    @property
    def feature_ring(self) -> type:
        return np.uint32 if self.narrow_features else np.uint64

    @property
    def id_buckets(self) -> int:
        return -(-self.nodes // limits.ID_BUCKET_LOAD)

    @property
    def shift(self) -> int:
        """The bits by which a graph with a wider range, and so its logits, are scaled down."""
        return self.range - limits.DEFAULT_RANGE

    def strip_names(self) -> Self:
        return self.model_copy(update={"feature_digest": None, "has_ids": False})

    def get_rebuild_shapes(self) -> dict[str, Shapes]:
        structure: Shapes = {"adjacency": ((self.nodes, self.nodes), np.uint32)}
        if self.engine == "sparse":
            lengths = {"spread": self.entries, "cross": self.entries, "collect": self.nodes}
            structure = {name: ((length,), np.uint32) for name, length in lengths.items()}
        ids: Shapes = {
            "columns": (
                (limits.ID_BUCKET_SLOTS * limits.ID_ENTRY_WORDS, self.id_buckets),
                np.uint32,
            ),
            "salt": ((limits.ID_SALT_WORDS,), np.uint32),
            "key": ((32,), np.uint8),
        }
        return {"structure": structure} | ({"ids": ids} if self.has_ids else {})

    def get_shapes(self) -> dict[str, Shapes]:
        return self.get_rebuild_shapes() | {
            "features": {"features": ((self.nodes, self.features), self.feature_ring)},
            "nodes": {"scales": ((self.nodes, SCALE_COLUMNS), np.uint64)},
        }

    def get_update_shapes(self) -> dict[str, Shapes]:
        page_words = limits.ID_SALT_WORDS + self.batch * limits.ID_ENTRY_WORDS
        page: Shapes = {"page": ((page_words,), np.uint32)}
        return {"batch": self.get_batch_shapes()} | ({"id_page": page} if self.has_ids else {})

    def get_batch_shapes(self) -> Shapes:
        """Return the shapes of two DPF keys and a share of a feature delta for each record."""
        key_count, levels = 2 * self.batch, (self.nodes - 1).bit_length()
        return {
            "roots": ((key_count, 2), np.uint64),
            "words": ((levels, key_count, 2), np.uint64),
            "last": ((key_count, 1 + SCALE_COLUMNS), np.uint64),
            "features": ((self.batch, self.features), np.uint64),
        }


class ModelLayout(Message):
    features: int = Field(ge=1, le=MAX_VALUES // 1024)
    feature_digest: FeatureDigest = None
    scaling: Literal["rows", "none"]
    hidden: int = Field(ge=1, le=1024)
    classes: tuple[str, ...] = Field(min_length=2, max_length=1000)
    labels_only: bool = False
    gain: int = Field(default=limits.DEFAULT_GAIN, ge=0, le=limits.MAX_BITS)
    normalized: Flag = False  # Whether `encoding.normalize_units` was applied.
    masks: Id = NULL_ID
    dealer: Id = NULL_ID

    @property
    def output_count(self) -> int:
        """The first logit is subtracted from the others, which does not change the softmax."""
        return len(self.classes) - 1

    @property
    def unit_shift(self) -> int:
        """The bits by which F W0 is shifted left to reach the default fractional bits."""
        return limits.UNIT_BITS if self.normalized else 0

    @property
    def row_width(self) -> int:
        """The length of a node's result row, whose first column is whether the node exists."""
        return 1 + (1 if self.labels_only else self.output_count)

    def get_shapes(self) -> Shapes:
        return {
            "first": ((self.features, self.hidden), np.uint64),
            "first_bias": ((limits.BIAS_DIGITS, self.hidden), np.uint32),
            "second": ((self.hidden, self.output_count), np.uint64),
            "second_bias": ((1, self.output_count), np.uint64),
        }


def get_logit_scale(graph: GraphLayout, model: ModelLayout) -> float:
    return 2.0 ** (graph.shift + model.gain - limits.DEFAULT_GAIN - limits.ACTIVATION_BITS)


class Plan(Message):
    """The description of one epoch's computation, which is all that the dealer receives."""

    nonce: Id
    graph: GraphLayout
    model: ModelLayout
    batches: tuple[Id, ...] = Field(max_length=limits.MAX_LOG)
    """The mask ids of the logged updates. The epoch applies the last; the first epoch has none."""

    @classmethod
    def from_layouts(
        cls, nonce: str, graph: GraphLayout, model: ModelLayout, batches: tuple[str, ...]
    ) -> Self:
        empty_names = {"classes": ("",) * len(model.classes), "feature_digest": None}
        model = model.model_copy(update=empty_names)
        return cls(nonce=nonce, graph=graph.strip_names(), model=model, batches=batches)
