"""The base class of model specs, and the spec of graph classifiers. Does not import torch."""

from operator import not_
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PrivateAttr, model_validator

from graphward.core.plugins import Plugin
from graphward.data.dataset import MAX_CLASSES
from graphward.data.edge_features import EdgeFeatureSchema
from graphward.data.features import FeatureSchema
from graphward.data.schema import GraphSchema
from graphward.data.targets import ObjectiveName
from graphward.models.adapters.options import AdapterOptions
from graphward.models.shapes import (
    EDGE_FEATURE_LAYERS,
    MAX_DEPTH,
    MAX_HEADS,
    MAX_WIDTH,
    MIN_WIDTH,
    LayerKind,
    Readout,
)
from graphward.tasks.objectives import Objective, make_objective

MAX_PARTS = 256


class BaseSpec(BaseModel):
    """A model's description without its weights.

    It is stored in model files and sent to clients, so it holds data and never code. Subclasses
    declare all fields, because their order is part of file headers and checkpoint fingerprints.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    if TYPE_CHECKING:
        task: str = ""
        classes: tuple[str, ...]
        custom: str | None = None
        parts: int | None = None
        objective_name: ObjectiveName = "multiclass"

    @property
    def objective(self) -> Objective:
        return make_objective(self.objective_name, len(self.classes))

    @property
    def profile_width(self) -> int | None:
        """The width of the `FeatureProfile` that federated training requires, or None."""
        return None

    @property
    def code(self) -> Plugin | None:
        return None

    def with_code(self, code: Plugin | None) -> Self:
        return self

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        width, heads = getattr(self, "width", 1), getattr(self, "heads", 1)
        if width % heads:
            raise ValueError(f"{heads} heads do not divide a width of {width}")
        return self

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # Not a class attribute, because pydantic warns about a field that shadows one.
            return "multiclass" if name == "objective_name" else super().__getattr__(name)


class ModelSpec(BaseSpec):
    task: Literal["graph"] = "graph"
    layer: LayerKind | Literal["custom"]
    width: int = Field(ge=MIN_WIDTH, le=MAX_WIDTH)
    depth: int = Field(ge=1, le=MAX_DEPTH)
    heads: int = Field(default=1, ge=1, le=MAX_HEADS)
    readout: Readout
    features: FeatureSchema
    classes: tuple[str, ...] = Field(min_length=1, max_length=MAX_CLASSES)
    """The class names, or the names of the target columns."""
    custom: str | None = Field(default=None, pattern=r"^[\w.]{1,200}#\w{8}$", exclude_if=not_)
    """A custom class's name and a digest of its tensor shapes. Compared, and never imported."""
    code_hash: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}$", exclude_if=not_)
    """The hash of the custom class that was trained. Older files have none."""
    parts: int | None = Field(default=None, ge=2, le=MAX_PARTS, exclude_if=lambda v: v is None)
    """If set, the number of separately classified parts of each graph, which vote."""
    objective_name: ObjectiveName = Field(
        default="multiclass", exclude_if=lambda v: v == "multiclass"
    )
    target_mean: tuple[FiniteFloat, ...] = Field(default=(), exclude_if=not_)
    """For regression, a prediction is `target_mean + target_scale * output`."""
    target_scale: tuple[FiniteFloat, ...] = Field(default=(), exclude_if=not_)
    edge_features: EdgeFeatureSchema | None = Field(default=None, exclude_if=lambda v: v is None)
    """Set only if the model reads edge features."""
    adapter: AdapterOptions | None = Field(default=None, exclude_if=lambda v: v is None)
    """How the class of a model that was trained elsewhere is built and fed."""
    _code: Plugin | None = PrivateAttr(default=None)

    @classmethod
    def from_schema(cls, schema: GraphSchema, layer: str, **fields: Any) -> Self:
        """Return a spec with the inputs and outputs of `schema`, which `fields` may override."""
        reads_edges = layer in EDGE_FEATURE_LAYERS or layer == "custom"
        defaults = schema.model_dump(include={"classes", "target_mean", "target_scale"}) | {
            "layer": layer,
            "features": schema.features,
            "edge_features": schema.edge_features if reads_edges else None,
            "objective_name": schema.objective,
        }
        return cls.model_validate(defaults | fields)

    def build_schema(self, mean_nodes: float = 1) -> GraphSchema:
        """Return the schema to which data must be aligned for this model."""
        names = "features", "edge_features", "classes", "target_mean", "target_scale"
        fields = {name: getattr(self, name) for name in names}
        return GraphSchema(**fields, objective=self.objective_name, mean_nodes=mean_nodes)

    @model_validator(mode="after")
    def _validate_outputs(self) -> Self:
        if self.objective_name == "multiclass" and len(self.classes) < 2:
            raise ValueError("classes must have at least 2 items")
        if self.parts and self.objective_name != "multiclass":
            raise ValueError(f"parts vote for a class, and the objective is {self.objective_name}")
        lengths = {len(self.target_mean), len(self.target_scale)}
        if lengths not in ({0}, {len(self.classes)}) or min(self.target_scale, default=1) <= 0:
            raise ValueError("each target column needs a target_mean and a positive target_scale")
        return self

    @property
    def objective(self) -> Objective:
        statistics = self.target_mean, self.target_scale
        return make_objective(self.objective_name, len(self.classes), *statistics)

    @property
    def input_dim(self) -> int:
        return self.features.width

    @property
    def edge_input_dim(self) -> int:
        """Without edge features, a layer that reads them gets one column of zeros."""
        return self.edge_features.width if self.edge_features else 1

    @property
    def code(self) -> Plugin | None:
        return self._code

    def with_code(self, code: Plugin | None) -> Self:
        """Return a copy that builds `code`. A recorded `code_hash` is kept for comparison."""
        spec = self.model_copy(update={"code_hash": self.code_hash or (code and code.code_hash)})
        spec._code = code
        return spec
