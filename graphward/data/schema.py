"""The classes and features that all parties to a federation share."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from graphward.core.errors import GraphwardError, require_format
from graphward.core.text import format_names
from graphward.data.dataset import UNLABELED, Dataset, ObjectiveName
from graphward.data.edge_features import EdgeFeatureSchema
from graphward.data.feature_names import describe_positional_match, match_columns
from graphward.data.features import (
    FeatureKind,
    FeatureSchema,
    attributes_reveal_class,
    get_column_names,
    select_feature_kind,
)
from graphward.data.graphs import Graphs
from graphward.data.labels import get_label_key
from graphward.data.ogb_features import add_ogb_features
from graphward.data.targets import align_targets, validate_training_targets

FORMAT_VERSION = 1
SCHEMA_FILE = "schema.json"


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    level: ClassVar[str]

    format_version: int = FORMAT_VERSION
    classes: tuple[str, ...] = Field(min_length=1)
    """The class names, or the names of the target columns."""
    synthetic: bool = False
    objective: ObjectiveName = Field(
        default="multiclass", exclude_if=lambda value: value == "multiclass"
    )
    target_mean: tuple[float, ...] = Field(default=(), exclude_if=lambda value: not value)
    """For regression, each column's mean over the training rows."""
    target_scale: tuple[float, ...] = Field(default=(), exclude_if=lambda value: not value)

    @field_validator("target_mean", "target_scale", mode="before")
    @classmethod
    def _replace_none(cls, value: Any) -> Any:
        return () if value is None else value

    @model_validator(mode="after")
    def _validate_targets(self) -> Self:
        if self.objective == "multiclass" and len(self.classes) < 2:
            raise ValueError("classes must have at least 2 items")
        lengths = {len(self.target_mean), len(self.target_scale)}
        if lengths not in ({0}, {len(self.classes)}) or min(self.target_scale, default=1) <= 0:
            raise ValueError("each target column needs a target_mean and a positive target_scale")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            schema = cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise GraphwardError(f"Cannot read {path}: {error.strerror}.") from None
        except ValidationError as error:
            detail = error.errors()[0]
            field = ".".join(map(str, detail["loc"])) or "the file"
            raise GraphwardError(f"{path} is not a schema; {field}: {detail['msg']}.") from None
        except UnicodeDecodeError:
            raise GraphwardError(f"{path} is not UTF-8 text.") from None
        require_format(schema.format_version, FORMAT_VERSION, path)
        return schema

    def align_dataset(self, dataset: Dataset, owner: str = "federation") -> Dataset:
        """Return `dataset` in this schema's classes and features. Messages name the `owner`."""
        if self.objective != "multiclass":
            dataset = align_targets(dataset, self.classes, self.objective, owner)
            return self.align_features(dataset, owner)
        if dataset.objective != "multiclass":
            raise GraphwardError(
                f"The {owner}'s objective is multiclass, and {dataset.name} was read as "
                f"{dataset.objective} with the column(s) {format_names(dataset.classes)}. Name "
                "its column of classes with --label."
            )
        keys = [get_label_key(name) for name in self.classes]
        for name in dataset.classes:
            if get_label_key(name) not in keys:
                raise GraphwardError(
                    f"{dataset.name} has a class {name!r} that the {owner} lacks; "
                    f"its classes are {', '.join(self.classes[:20])}."
                )
        new_labels = [*(keys.index(get_label_key(name)) for name in dataset.classes), UNLABELED]
        graphs = replace(dataset.graphs, labels=np.array(new_labels)[dataset.graphs.labels])
        synthetic = self.synthetic or dataset.synthetic
        relabeled = replace(dataset, graphs=graphs, classes=self.classes, synthetic=synthetic)
        return self.align_features(relabeled, owner)

    def align_features(self, dataset: Dataset, owner: str = "federation") -> Dataset:
        """Return `dataset` with its feature columns in this schema's order, matched by name."""
        raise NotImplementedError


class GraphSchema(Schema):
    level: ClassVar[str] = "graph"

    features: FeatureSchema
    mean_nodes: float = Field(gt=0)
    """The mean node count of a graph, to which trigger sizes are relative."""
    edge_features: EdgeFeatureSchema | None = Field(
        default=None, exclude_if=lambda value: value is None
    )

    @classmethod
    def fit(
        cls, dataset: Dataset, training: Graphs, features: FeatureKind | Literal["auto"]
    ) -> tuple[Self, list[str]]:
        """Return the schema with its features fitted on `training`, and notes for the user."""
        if dataset.objective != "multiclass":
            validate_training_targets(dataset, training.labels)
        elif len(dataset.classes) < 2:
            column = f" (the column {name!r})" if (name := dataset.columns.get("label")) else ""
            raise GraphwardError(
                f"Cannot train: every graph of {dataset.name} has the same class{column}."
            )
        statistics: dict[str, Any] = {}
        if dataset.objective == "regression":
            values = training.labels.astype(np.float64)
            statistics["target_mean"] = np.nanmean(values, axis=0).tolist()
            statistics["target_scale"] = np.nanstd(values, axis=0).tolist()
        kind = select_feature_kind(training) if features == "auto" else features
        schema = cls(
            features=FeatureSchema.fit(kind, training).with_source(dataset, training),
            classes=dataset.classes,
            mean_nodes=dataset.graphs.node_count / len(dataset.graphs),
            synthetic=dataset.synthetic,
            objective=dataset.objective,
            edge_features=EdgeFeatureSchema.fit(training, dataset.edge_feature_names),
            **statistics,
        )
        if kind in ("labels", "ogb") or not attributes_reveal_class(training):
            return schema, []
        result = "accuracy is inflated" if kind == "attributes" else "degrees are used instead"
        return schema, [f"A node attribute's sum over a graph determines its class, so {result}."]

    def align_features(self, dataset: Dataset, owner: str = "federation") -> Dataset:
        kind, expected = self.features.kind, self.features.names
        if kind == "ogb":
            return add_ogb_features(dataset)
        dataset = self._align_edge_features(dataset, owner)
        graphs, actual = dataset.graphs, get_column_names(kind, dataset)
        if kind != "degrees" and getattr(graphs, f"node_{kind}") is None:
            # A renamed column of integer labels is read as an attribute.
            hint = f" It needs the column(s) {format_names(expected)}." if expected else ""
            if hint and dataset.attribute_names:
                hint += f" Its attributes are {format_names(dataset.attribute_names)}."
            raise GraphwardError(
                f"The {owner} uses node {kind}, and {dataset.name} has none.{hint}"
            )
        notes: list[str] = []
        if expected and actual:
            indices, notes = match_columns(expected, actual, dataset.name)
            if kind == "attributes" and graphs.node_attributes is not None:
                graphs = replace(graphs, node_attributes=graphs.node_attributes.take(indices, 1))
                dataset = replace(dataset, graphs=graphs, attribute_names=expected)
        elif kind == "attributes":
            notes = describe_positional_match(expected, actual, dataset.name)
        encoded = self.features.encode(graphs)
        if kind == "labels" and (unknown_count := int((encoded == self.features.width).sum())):
            if unknown_count == graphs.node_count:
                raise GraphwardError(f"No node label of {dataset.name} is known to the {owner}.")
            notes.append(f"{unknown_count:,} node(s) have a label that the model does not know.")
        return dataset.with_notes(*notes)

    def _align_edge_features(self, dataset: Dataset, owner: str) -> Dataset:
        if (schema := self.edge_features) is None:
            return dataset
        if (features := dataset.graphs.edge_features) is None:
            raise GraphwardError(f"The {owner} uses edge features, and {dataset.name} has none.")
        notes: list[str] = []
        if schema.names and dataset.edge_feature_names:
            indices, notes = match_columns(
                schema.names, dataset.edge_feature_names, dataset.name, has_categories=True
            )
            padded = np.pad(features, ((0, 0), (0, 1)))  # for an absent category
            graphs = replace(dataset.graphs, edge_features=padded.take(indices, 1))
            dataset = replace(dataset, graphs=graphs, edge_feature_names=schema.names)
        schema.get_values(dataset.graphs)  # validates the column count
        if schema.is_categorical:
            is_unknown = (schema.encode_columns(dataset.graphs) == schema.width).any(axis=1)
            if count := (int(is_unknown.sum()) + 1) // 2:
                notes.append(f"{count:,} edge(s) have a category that the model does not know.")
        return dataset.with_notes(*notes)
