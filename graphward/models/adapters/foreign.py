"""Graph models that were trained elsewhere, whose inputs must be exactly those of training."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from graphward.core.errors import GraphwardError
from graphward.core.plugins import Plugin
from graphward.core.rng import make_rng
from graphward.data.dataset import Dataset
from graphward.data.edge_features import EdgeFeatureSchema
from graphward.data.features import MAX_FEATURES, FeatureSchema
from graphward.data.schema import GraphSchema
from graphward.models.adapters import construction, weights
from graphward.models.adapters.custom import CustomClassifier, OutputShapeError, resolve_custom_spec
from graphward.models.adapters.inputs import get_sizes, make_sample_graphs
from graphward.models.adapters.options import AdapterOptions
from graphward.models.shapes import CUSTOM_WIDTH
from graphward.models.spec import ModelSpec

_MAX_DEGREE_WIDTHS = 8
type NodeEncoding = tuple[FeatureSchema, tuple[int, ...]]
"""A spec's features, and its `appended_labels`."""


def wrap_foreign_module(
    state: weights.State, source: object, code: Plugin, schema: GraphSchema, dataset: Dataset | None
) -> CustomClassifier:
    """Return the class `code` with the weights `state`, in the first encoding that they accept."""
    encodings = list(_iter_node_encodings(schema.features, dataset, state))
    sizes = get_sizes(_build_spec(schema, dataset, encodings[0], {}))
    arguments = weights.infer_arguments(code, sizes, state, source)

    def require_fit(arguments: dict[str, int]) -> None:
        with construction.seed_torch(make_rng(0, "weights")):
            shapes = weights.get_shapes(construction.build_module(code, sizes, arguments))
        weights.require_shapes(shapes, state, source, code.name)

    require_fit(arguments)
    errors, unused_names = [], []
    for encoding in encodings:
        try:
            spec = resolve_custom_spec(_build_spec(schema, dataset, encoding, arguments), code)
            weights.load_state((model := CustomClassifier(spec)).inner, state, source)
        except OutputShapeError:
            raise
        except GraphwardError as error:
            errors.append(error)
            continue
        if (name := _find_skipped_parameter(model.eval())) is None:
            return model
        unused_names.append(name)
    if unused_names:
        raise GraphwardError(
            f"The tensor {unused_names[0]!r} in {source} is for features that the data lacks with "
            f"--features {schema.features.kind}; molecules may need --features ogb."
        )
    roles = construction.get_parameter_roles(code).items()
    data_sizes = {n: sizes[r] for n, r in roles if r in ("features", "edges") and r in sizes}
    try:  # a tensor's name says more than the failure of a matrix product
        require_fit(arguments | data_sizes)
    except GraphwardError as error:
        values = ", ".join(f"{name}={value}" for name, value in data_sizes.items())
        raise GraphwardError(
            f"{error} The data has {values} with --features {schema.features.kind}."
        ) from None
    raise errors[0]


def _build_spec(
    schema: GraphSchema, dataset: Dataset | None, encoding: NodeEncoding, arguments: dict[str, int]
) -> ModelSpec:
    edges = schema.edge_features
    if edges and edges.is_categorical and edges.column_count == 1:
        values = edges.get_values(dataset.graphs) if dataset else np.array(edges.values)
        edges = EdgeFeatureSchema(
            values=(_get_range(values) or edges.values[0],), names=edges.names
        )
    return ModelSpec.from_schema(
        schema,
        "custom",
        width=CUSTOM_WIDTH,
        depth=4,
        readout="mean",
        features=encoding[0],
        edge_features=edges,
        target_mean=(),  # regression outputs are in the user's units
        target_scale=(),
        adapter=AdapterOptions(arguments=tuple(arguments.items()), appended_labels=encoding[1]),
    )


def _get_range(values: Any) -> tuple[int, ...]:
    """Return the values that PyG's TUDataset has one-hot columns for; () if they are too many."""
    value_range = range(int(np.min(values)), int(np.max(values)) + 1)
    return tuple(value_range) if len(value_range) <= MAX_FEATURES else ()


def _iter_node_encodings(
    features: FeatureSchema, dataset: Dataset | None, state: weights.State
) -> Iterator[NodeEncoding]:
    """Yield the conventional unscaled encodings of the data. Their widths tell them apart."""
    labels, attributes = None, None
    if dataset:
        labels, attributes = dataset.graphs.node_labels, dataset.graphs.node_attributes
    if features.kind == "ogb":
        yield features, ()
        return
    if features.kind == "degrees":  # PyG's OneHotDegree, whose maximum only the weights record
        sizes = [size for tensor in state.values() if tensor.dim() == 2 for size in tensor.shape]
        widths = dict.fromkeys([features.width, *(s for s in sizes if 0 < s <= MAX_FEATURES)])
        for width in list(widths)[:_MAX_DEGREE_WIDTHS]:
            yield FeatureSchema(kind="degrees", values=tuple(range(width))), ()
        return
    if features.kind == "labels":
        values = features.values if labels is None else tuple(np.unique(labels).tolist())
        candidates = [_get_range(values), values]  # the second is that of `to_pyg`
        if attributes is not None and labels is not None and attributes.shape[1] > 1:
            columns = np.arange(attributes.shape[1])
            if np.array_equal(attributes, labels[:, None] == columns):  # the user's one-hot rows
                candidates = [tuple(columns.tolist())]
        for candidate in filter(None, dict.fromkeys(candidates)):
            yield features.model_copy(update={"values": candidate}), ()
        if dataset is None or attributes is None or dataset.graphs.has_ogb_features:
            return
        features = FeatureSchema.fit("attributes", dataset.graphs)
        features = features.with_source(dataset, dataset.graphs)
    identity = {"mean": (0.0,) * features.width, "scale": (1.0,) * features.width}
    yield (features := features.model_copy(update=identity)), ()
    if labels is not None:  # TUDataset(use_node_attr=True)
        yield features.model_copy(update={"integers": None}), _get_range(labels)


def _find_skipped_parameter(model: CustomClassifier) -> str | None:
    """Return a parameter that the module skips because its feature columns are absent."""
    parameters = {name: p for name, p in model.inner.named_parameters() if p.requires_grad}
    with torch.enable_grad():
        outputs = model(model.collate(make_sample_graphs(model.spec)))
        if not outputs.requires_grad:
            return None
        gradients = torch.autograd.grad(outputs.sum(), [*parameters.values()], allow_unused=True)
    for name, gradient in zip(parameters, gradients, strict=True):
        layer = model.inner.get_submodule(name.rpartition(".")[0])
        lacks_edges = model.input_format.edges is None and re.search("edge|bond", name)
        lacks_columns = model.input_format.nodes == "column" and isinstance(layer, nn.Embedding)
        if gradient is None and (lacks_edges or lacks_columns):
            return name
    return None
