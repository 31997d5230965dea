"""Conversions between a federation's schema and its model spec, for each task level."""

from collections.abc import Mapping
from typing import Any, Protocol

from graphward.core.errors import GraphwardError
from graphward.data.nodes.schema import NodeSchema
from graphward.data.schema import GraphSchema, Schema
from graphward.federation.config import RunConfig
from graphward.models.node.spec import NodeSpec
from graphward.models.shapes import (
    CUSTOM_WIDTH,
    DEFAULT_WIDTH,
    EDGE_FEATURE_LAYERS,
    GINE_DEFAULTS,
    NODE_WIDTH,
)
from graphward.models.spec import ModelSpec

_NODE_SCHEMA_FIELDS = {"scaling", "classes", "feature_names"}


class ModelSetup(Protocol):
    def get_defaults(self, model: str) -> dict[str, Any]:
        return {}

    def build_fields(
        self, settings: RunConfig, schema: Any, data_name: str, overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the `TrainingConfig` fields that carry `schema`. `overrides` apply to the spec."""

    def get_resolved_settings(self, spec: Any) -> dict[str, Any]:
        """Return the settings whose values `build_fields` derived from the data."""
        return {}

    def validate_examples(self, spec: Any, examples: Any) -> None:
        """Raise `GraphwardError` if `spec` cannot read `examples`, even after schema alignment."""
        return None

    def extract_schema(self, config: Any) -> Schema:
        """Return the schema that a server's `TrainingConfig` carries."""


def _get_schedule_fields(settings: RunConfig) -> dict[str, int]:
    return {"decay_rounds": settings.rounds} if settings.schedule == "cosine" else {}


class GraphModelSetup(ModelSetup):
    def get_defaults(self, model: str) -> dict[str, Any]:
        return dict(GINE_DEFAULTS) if model == "gine" else {}

    def build_fields(
        self, settings: RunConfig, schema: GraphSchema, data_name: str, overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        layer: Any = settings.model if settings.model in DEFAULT_WIDTH else "custom"
        # As in the paper: a mean cannot count triangles.
        needs_sum = data_name.upper() == "TRIANGLES" and layer in ("gcn", "gat")
        fields = {
            "layer": layer,
            "width": settings.width or DEFAULT_WIDTH.get(layer, CUSTOM_WIDTH),
            "depth": settings.depth,
            "heads": settings.heads if layer == "gat" else 1,
            "readout": settings.readout or ("sum" if needs_sum else "mean"),
            **overrides,
        }
        if overrides.get("parts") and schema.objective != "multiclass":
            raise GraphwardError(
                f"--defense {settings.defense} takes a vote among classes, and the objective of "
                f"{data_name} is {schema.objective}."
            )
        spec = ModelSpec.from_schema(schema, **fields)
        if layer == "custom":
            from graphward.models.adapters import custom  # imports torch

            spec = custom.resolve_custom_spec(spec, custom.load_code(settings.model))
        return {"model": spec, "mean_nodes": schema.mean_nodes} | _get_schedule_fields(settings)

    def get_resolved_settings(self, spec: ModelSpec) -> dict[str, Any]:
        return {"features": spec.features.kind, "width": spec.width, "readout": spec.readout}

    def extract_schema(self, config: Any) -> Schema:
        return config.model.build_schema(config.mean_nodes)


class NodeModelSetup(ModelSetup):
    def get_defaults(self, model: str) -> dict[str, Any]:
        if model in EDGE_FEATURE_LAYERS:
            raise GraphwardError(f"--model {model} needs a set of graphs; for nodes, use gin.")
        return {"width": NODE_WIDTH.get(model, CUSTOM_WIDTH)}

    def build_fields(
        self, settings: RunConfig, schema: NodeSchema, data_name: str, overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        fields = schema.model_dump(include={"feature_digest", *_NODE_SCHEMA_FIELDS})
        fields |= settings.model_dump(include={"width", "depth"}) | {
            "heads": settings.heads if settings.model == "gat" else 1,
            "features": schema.features.width,
        }
        spec = NodeSpec.from_model(settings.model, **(fields | dict(overrides)))
        return {"model": spec, "profile": schema.features} | _get_schedule_fields(settings)

    def validate_examples(self, spec: NodeSpec, examples: Any) -> None:
        spec.validate_compatibility(examples.graph)

    def extract_schema(self, config: Any) -> Schema:
        fields = config.model.model_dump(include=_NODE_SCHEMA_FIELDS)
        return NodeSchema(features=config.profile, **fields)
