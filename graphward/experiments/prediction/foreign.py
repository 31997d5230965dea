"""Opening a plain `state_dict` for `predict`, whose data may have no labels."""

from typing import Any, get_args

from graphward.core.errors import GraphwardError
from graphward.data.dataset import Dataset, OneGraphError
from graphward.data.edge_features import EdgeFeatureSchema
from graphward.data.features import FeatureKind, FeatureSchema, select_feature_kind
from graphward.data.ogb_features import add_ogb_features
from graphward.data.schema import GraphSchema
from graphward.io.sources import load_dataset, load_graph
from graphward.models.files import Source, load_foreign_model
from graphward.models.node.loading import load_node_file


def load_foreign_predictor(
    file: Source, code: Any, source: Any, columns: dict[str, Any], features: str, objective: str
) -> Any:
    """Return the model in `file`. Labels in `source` name its outputs; otherwise indices do."""
    from graphward.models.adapters.custom import OutputShapeError  # imports torch

    if code is None:
        raise GraphwardError(
            f"{file} is not a Graphward model file. If it is a state_dict, name its class with "
            "--model FILE.py:Name."
        )
    if features not in (choices := ("auto", *get_args(FeatureKind))):
        raise GraphwardError(f"--features is {features!r}; expected one of {', '.join(choices)}.")
    try:
        dataset = load_dataset(source, **columns, labelled=False, objective=objective)
    except OneGraphError:
        if features != "auto" or objective not in ("auto", "multiclass"):
            raise GraphwardError("--features and --objective do not apply to nodes.") from None
        return load_node_file(file, code, load_graph(source, label=columns["label"]))
    kind: Any = features
    if features == "auto":
        kind = "ogb" if dataset.smiles is not None else select_feature_kind(dataset.graphs)
    dataset = add_ogb_features(dataset) if kind == "ogb" else dataset

    def load(objective: Any, classes: tuple[str, ...]) -> Any:
        graphs = dataset.graphs
        schema = GraphSchema(
            features=FeatureSchema.fit(kind, graphs).with_source(dataset, graphs),
            edge_features=EdgeFeatureSchema.fit(graphs, dataset.edge_feature_names),
            classes=classes,
            objective=objective,
            mean_nodes=1,
        )
        return load_foreign_model(file, code, schema, dataset)

    if _has_output_names(dataset, columns["label"]):
        return load(dataset.objective, dataset.classes)
    if objective == "auto":
        raise GraphwardError(
            f"{file} does not say what its outputs mean. Give --label, or --objective multiclass, "
            "multilabel or regression."
        )
    try:
        return load(objective, _name_outputs(objective, 1))
    except OutputShapeError as error:
        if not error.output_dim:
            raise
        return load(objective, _name_outputs(objective, error.output_dim))


def _has_output_names(dataset: Dataset, label: str | None) -> bool:
    """A column that the reader selected by itself may be unrelated to the model."""
    is_selected = label is not None or "label" not in dataset.columns
    return is_selected and len(dataset.classes) > (dataset.objective == "multiclass")


def _name_outputs(objective: str, count: int) -> tuple[str, ...]:
    if objective == "multiclass":
        return tuple(map(str, range(max(count, 2))))
    return tuple(f"output_{index}" for index in range(count))
