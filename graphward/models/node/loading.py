"""Opening a node model's file, whether or not Graphward wrote it."""

from pathlib import Path
from typing import cast

from graphward.core.errors import GraphwardError
from graphward.core.plugins import is_code_reference
from graphward.data.nodes.examples import NodeDataset
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.schema import NodeSchema
from graphward.models import files
from graphward.models.node.base import NodeModel
from graphward.models.registry import require_node_spec


def load_node_file(path: files.Source, code: str | None, graph: NodeGraph) -> NodeModel:
    """Load a model file, or a plain `state_dict` with the features and classes of `graph`.

    Raises:
        GraphwardError: The file is invalid or not a node model's, or the class `code` is missing,
            unnecessary or does not fit the weights.
    """
    if is_code_reference(str(path)) and not Path(path).exists():
        raise GraphwardError(f"The model must be a file of weights; pass {path} as --code.")
    if code and files.is_foreign_file(path):
        if len(graph.classes) < 2:
            raise GraphwardError(f"{path} names no classes, so {graph.name} needs labels.")
        dataset = NodeDataset.from_graph(graph)
        model = files.load_foreign_model(path, code, NodeSchema.fit(dataset), dataset)
        return cast(NodeModel, model)
    try:
        spec = require_node_spec(files.read_model(path)[0], path)
    except GraphwardError as error:
        if not files.is_foreign_file(path):
            raise
        raise GraphwardError(
            f"{error} If it is a state_dict, name its class with --code FILE.py:Name."
        ) from None
    if spec.custom and not code:
        raise GraphwardError(
            f"{path} is a model of the class {spec.name}, and holds no code. Name the class with "
            f"--code FILE.py:{spec.name}."
        )
    if code and not spec.custom:
        raise GraphwardError(f"--code does not apply: {path} is a built-in {spec.layer} model.")
    return cast(NodeModel, files.load_model(path, code))
