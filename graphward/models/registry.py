"""The spec class and the model of each level. Only `build_model` imports torch."""

from typing import TYPE_CHECKING, Any

from graphward.core.errors import GraphwardError
from graphward.models import memory
from graphward.models.image.spec import CnnSpec
from graphward.models.node.spec import NodeSpec
from graphward.models.spec import BaseSpec, ModelSpec

if TYPE_CHECKING:
    from graphward.models.base import Model

type Spec = ModelSpec | NodeSpec  # The spec of a model that a federation can train.
SPEC_CLASSES: dict[str, type[BaseSpec]] = {"graph": ModelSpec, "node": NodeSpec, "image": CnnSpec}


def build_model(spec: BaseSpec, seed: int = 0) -> Model:
    from graphward.models.adapters.custom import CustomClassifier
    from graphward.models.adapters.node import CustomNodeClassifier
    from graphward.models.graph.classifier import GraphClassifier
    from graphward.models.image.cnn import SmallCnn
    from graphward.models.node.classifier import NodeClassifier
    from graphward.models.voting import VotingClassifier

    if isinstance(spec, NodeSpec):
        if spec.layer == "custom":
            return CustomNodeClassifier(spec, seed)
        return NodeClassifier(spec, [seed])
    if isinstance(spec, CnnSpec):
        return SmallCnn(spec, seed)
    assert isinstance(spec, ModelSpec)
    model = (CustomClassifier if spec.layer == "custom" else GraphClassifier)(spec, seed)
    return VotingClassifier(spec, model) if spec.parts else model


def estimate_workload(
    shape: memory.ModelShape, train: Any, batch_size: int, test: Any
) -> memory.Workload:
    if train.level == "node":
        batch_nodes = train.rows[:batch_size]
        return memory.Workload(
            model_bytes=memory.FLOAT_BYTES * memory.count_node_parameters(shape),
            training_bytes=memory.estimate_node_training_bytes(shape, train.graph, batch_nodes),
            inference_bytes=memory.estimate_node_inference_bytes(shape, test.graph),
        )
    return memory.Workload(
        model_bytes=memory.FLOAT_BYTES * memory.count_graph_parameters(shape),
        training_bytes=memory.estimate_graph_training_bytes(shape, train, batch_size),
        inference_bytes=memory.estimate_graph_inference_bytes(shape, test),
    )


def require_node_spec(spec: BaseSpec, source: object) -> NodeSpec:
    """Return `spec`, or raise `GraphwardError` naming `source` unless it is a node model's."""
    if not isinstance(spec, NodeSpec):
        raise GraphwardError(
            f"{source} classifies whole {spec.task}s, and this needs a model of nodes, such as one "
            "from `graphward train`."
        )
    return spec
