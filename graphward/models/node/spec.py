"""The spec of node classifiers. Does not import torch."""

from operator import not_
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from graphward.core.errors import GraphwardError
from graphward.core.plugins import Plugin
from graphward.core.text import format_names
from graphward.data.dataset import MAX_CLASSES
from graphward.data.graphs import MAX_NODE_COUNT
from graphward.data.nodes.graph import NodeGraph, Scaling, select_scaling
from graphward.data.nodes.schema import align_columns
from graphward.models.adapters.options import AdapterOptions
from graphward.models.shapes import (
    CUSTOM_WIDTH,
    MAX_DEPTH,
    MAX_HEADS,
    MAX_WIDTH,
    NODE_WIDTH,
    NodeLayerKind,
)
from graphward.models.spec import BaseSpec


class NodeSpec(BaseSpec):
    task: Literal["node"] = "node"
    layer: NodeLayerKind | Literal["custom"]
    width: int = Field(ge=1, le=MAX_WIDTH)
    depth: int = Field(default=2, ge=1, le=MAX_DEPTH)
    heads: int = Field(default=1, ge=1, le=MAX_HEADS)
    bias: bool = True
    features: int = Field(ge=1, le=MAX_NODE_COUNT)
    scaling: Scaling
    classes: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    feature_digest: str | None = Field(default=None, max_length=64, exclude_if=lambda v: not v)
    """The hash of the feature names, if the training data had any."""
    feature_names: tuple[str, ...] | None = Field(default=None, exclude_if=lambda v: not v)
    """The names hashed in `feature_digest`. Older model files hold only the digest."""
    custom: str | None = Field(default=None, pattern=r"^[\w.]{1,200}#\w{8}$", exclude_if=not_)
    """A custom class's name and a digest of its tensor shapes. Compared, and never imported.

    `width` and `depth` are then only offered to its constructor.
    """
    code_hash: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}$", exclude_if=not_)
    adapter: AdapterOptions | None = Field(default=None, exclude_if=lambda v: v is None)
    """How the class of a model that was trained elsewhere is built."""
    _code: Plugin | None = PrivateAttr(default=None)
    if not TYPE_CHECKING:
        parts: ClassVar[None] = None

    @property
    def name(self) -> str:
        """The name of the custom class, or else of the layer."""
        return (self.custom or self.layer).partition("#")[0]

    @property
    def code(self) -> Plugin | None:
        return self._code

    def with_code(self, code: Plugin | None) -> Self:
        """Return a copy that builds `code`. A recorded `code_hash` is kept for comparison."""
        spec = self.model_copy(update={"code_hash": self.code_hash or (code and code.code_hash)})
        spec._code = code
        return spec

    @property
    def input_dim(self) -> int:
        return self.features

    @property
    def profile_width(self) -> int:
        return self.features

    @model_validator(mode="after")
    def _validate_feature_names(self) -> Self:
        if self.feature_names and len(self.feature_names) != self.features:
            raise ValueError(f"feature_names must have {self.features} entries")
        return self

    @model_validator(mode="after")
    def _validate_custom(self) -> Self:
        if self.layer != "custom" and (self.custom or self.code_hash or self.adapter):
            raise ValueError(f"a {self.layer} model has no custom class")
        return self

    @classmethod
    def from_model(cls, model: str, **fields: object) -> NodeSpec:
        """Return a spec for `model`: a layer's name, or a class as "file.py:Name", which runs."""
        if model in NODE_WIDTH:
            return cls.model_validate(fields | {"layer": model})
        from graphward.models.adapters.node import resolve_node_spec  # imports torch

        return resolve_node_spec(cls.model_validate(fields | {"layer": "custom"}), model)

    @classmethod
    def from_graph(cls, graph: NodeGraph, layer: str = "gcn", **overrides: object) -> NodeSpec:
        """Return a spec for the features and classes of `graph`. `layer` may name a class."""
        if len(graph.classes) < 2:
            raise GraphwardError(f"{graph.name} needs labels of at least two classes.")
        defaults = {
            "width": NODE_WIDTH.get(layer, CUSTOM_WIDTH),
            "heads": 8 if layer == "gat" else 1,
            "bias": layer != "linear",
            "features": graph.features.shape[1],
            "scaling": select_scaling(graph.features),
            "classes": graph.classes,
            "feature_digest": graph.feature_digest,
            "feature_names": graph.feature_names,
        }
        defaults |= {k: v for k, v in overrides.items() if v is not None}
        return cls.from_model(layer, **defaults)

    def align_features(self, graph: NodeGraph) -> NodeGraph:
        """Return `graph` with this model's feature columns, matched by name if both have names."""
        # A stored digest verifies the names, so such a model does not match by position.
        if self.feature_names or not self.feature_digest:
            graph = align_columns(graph, self.feature_names)
        self.validate_compatibility(graph)
        return graph

    def validate_compatibility(self, graph: NodeGraph) -> None:
        """Raise `GraphwardError` unless `graph` has the model's feature columns, in order."""
        if graph.features.shape[1] != self.features:
            raise GraphwardError(
                f"The model takes {self.features:,} features, and {graph.name} has "
                f"{graph.features.shape[1]:,}."
            )
        if self.feature_digest and graph.feature_digest not in (None, self.feature_digest):
            raise GraphwardError(
                f"The features of {graph.name} are not those that the model was trained on: a "
                "column, or a value in a column of text, differs. "
                f"Its features are {format_names(graph.feature_names or ())}."
            )
