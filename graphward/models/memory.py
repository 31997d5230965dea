"""The sizes of a model's weights and activations, computed without allocating them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphward.data.graphs import Graphs
from graphward.data.nodes.graph import NodeGraph
from graphward.models.image.spec import CnnSpec
from graphward.models.node.spec import NodeSpec
from graphward.models.shapes import get_head_widths
from graphward.models.spec import ModelSpec

FLOAT_BYTES = 4
# For each layer kind: its weight matrices, and the rows per node that its backward pass retains.
_GRAPH_MATRIX_COUNTS = {"gcn": 1, "gat": 1, "sage": 3, "gin": 2, "gine": 2, "custom": 1}
_GRAPH_RETAINED_ROWS = {"gcn": 2, "gat": 3, "sage": 4, "gin": 4, "gine": 5, "custom": 4}
_NODE_MATRIX_COUNTS = {"gcn": 1, "linear": 1, "gat": 1, "sage": 2, "gin": 1, "cln": 4, "custom": 1}
_NODE_RETAINED_ROWS = {"gcn": 3, "linear": 2, "gat": 6, "sage": 4, "gin": 4, "cln": 7, "custom": 4}
_TEMPORARY_ROWS = 4  # per node, in the layer that is being computed
_INFERENCE_BATCH_NODES = 4096
_CNN_FLOATS_PER_PIXEL_CHANNEL = 32  # over a batch, for each channel of the first convolution


@dataclass(frozen=True, kw_only=True)
class ModelShape:
    layer: str
    width: int
    depth: int
    feature_count: int
    class_count: int


@dataclass(frozen=True, kw_only=True)
class Workload:
    model_bytes: int
    training_bytes: int
    inference_bytes: int


def get_model_shape(spec: ModelSpec | NodeSpec) -> ModelShape:
    fields = spec.model_dump(include={"layer", "width", "depth"})
    return ModelShape(**fields, feature_count=spec.input_dim, class_count=spec.objective.output_dim)


def count_graph_parameters(shape: ModelShape) -> int:
    """Biases and BatchNorm's vectors are approximated."""
    width, matrix_count = shape.width, _GRAPH_MATRIX_COUNTS[shape.layer]
    head_shapes = pairwise([*get_head_widths(shape.layer, width), shape.class_count])
    affine_count = sum((m + 1) * n for m, n in [(shape.feature_count, width), *head_shapes])
    return affine_count + shape.depth * (matrix_count * (width + 1) + 4) * width


def count_node_parameters(shape: ModelShape) -> int:
    """Biases are approximated."""
    width, matrix_count = shape.width, _NODE_MATRIX_COUNTS[shape.layer]
    inputs = shape.feature_count + (shape.depth - 1) * width
    if shape.layer == "gin":
        return (inputs + (shape.depth - 1) * width + shape.class_count) * width
    if shape.layer == "cln":
        return (matrix_count * inputs + shape.feature_count + shape.class_count) * width
    widths = [shape.feature_count, *[width] * (shape.depth - 1), shape.class_count]
    return matrix_count * sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))


def count_cnn_floats(spec: CnnSpec) -> tuple[int, int]:
    import torch

    from graphward.models.image.cnn import SmallCnn

    with torch.device("meta"):
        parameter_count = sum(tensor.numel() for tensor in SmallCnn(spec).parameters())
    return parameter_count, _CNN_FLOATS_PER_PIXEL_CHANNEL * spec.rows * spec.columns * spec.width


def estimate_graph_training_bytes(shape: ModelShape, graphs: Graphs, batch_size: int) -> int:
    """Assume a batch with the largest graph, and count merged rows once per node."""
    row_count = shape.depth * _GRAPH_RETAINED_ROWS[shape.layer] + _TEMPORARY_ROWS
    return _estimate_batch_bytes(shape, graphs, batch_size * graphs.sizes.mean(), row_count)


def estimate_graph_inference_bytes(shape: ModelShape, graphs: Graphs) -> int:
    return _estimate_batch_bytes(shape, graphs, _INFERENCE_BATCH_NODES, _TEMPORARY_ROWS)


def _estimate_batch_bytes(
    shape: ModelShape, graphs: Graphs, typical_node_count: float, rows_per_node: int
) -> int:
    node_count = min(graphs.node_count, typical_node_count + graphs.sizes.max())
    if shape.layer == "custom":  # PyG's layers hold a message for each edge
        rows_per_node += round(2 * graphs.degrees.mean())
    return int(FLOAT_BYTES * node_count * rows_per_node * shape.width)


def estimate_node_training_bytes(shape: ModelShape, graph: NodeGraph, nodes: np.ndarray) -> int:
    if shape.layer == "custom":
        return 2 * estimate_node_inference_bytes(shape, graph)  # always on the whole graph
    node_counts = _count_neighborhoods(graph, nodes, shape.depth)
    hidden_rows = _NODE_RETAINED_ROWS[shape.layer] * sum(node_counts[1:-1])
    temporary_rows = (_TEMPORARY_ROWS - 2) * node_counts[-1]
    logits = _TEMPORARY_ROWS * node_counts[1] * shape.class_count
    return FLOAT_BYTES * ((hidden_rows + temporary_rows) * _get_hidden_width(shape) + logits)


def estimate_node_inference_bytes(shape: ModelShape, graph: NodeGraph) -> int:
    """Return the estimate for one ensemble member, which retains each layer's output."""
    row_count = shape.depth - 2 + _NODE_RETAINED_ROWS[shape.layer]
    floats_per_node = row_count * _get_hidden_width(shape) + _TEMPORARY_ROWS * shape.class_count
    if shape.layer == "custom":  # dense features, and a message for each edge
        floats_per_node += shape.feature_count + round(2 * graph.degrees.mean()) * shape.width
    return FLOAT_BYTES * len(graph) * floats_per_node


def _get_hidden_width(shape: ModelShape) -> int:
    return shape.width if shape.depth > 1 or shape.layer in ("gin", "cln") else shape.class_count


def _count_neighborhoods(graph: NodeGraph, nodes: np.ndarray, depth: int) -> list[int]:
    reached_mask, adjacency = np.zeros(len(graph), bool), graph.adjacency()
    reached_mask[nodes] = True
    counts = [int(reached_mask.sum())]
    for _ in range(depth):
        if len(counts) < 2 or counts[-1] > counts[-2]:
            reached_mask |= adjacency @ reached_mask > 0
        counts.append(int(reached_mask.sum()))
    return counts
