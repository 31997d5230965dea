"""What the PyG and DGL versions of the built-in models share: inputs, and all but the graph ops."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from graphward.data.graphs import Graphs
from graphward.models.spec import ModelSpec


def iter_graph_tensors(graphs: Graphs, spec: ModelSpec) -> Iterator[tuple[Tensor, Tensor, int]]:
    """Each graph's dense features, edge index and label. A GAT's self-loops are added here."""
    features, width = spec.features.encode(graphs), spec.features.width
    if features.ndim == 1:
        features = np.eye(width + 1, width, dtype=np.float32)[features]
    targets = np.repeat(np.arange(graphs.node_count), graphs.degrees)
    for (start, end), label in zip(pairwise(graphs.offsets), graphs.labels, strict=True):
        edges = slice(graphs.indptr[start], graphs.indptr[end])
        edge_index = np.stack([graphs.indices[edges], targets[edges]]) - start
        if spec.layer == "gat":
            edge_index = np.hstack([edge_index, np.tile(np.arange(end - start), (2, 1))])
        yield torch.tensor(features[start:end]), torch.from_numpy(edge_index), int(label)


def build_gin_mlp(width: int) -> nn.Module:
    inner, outer = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
    return nn.Sequential(inner, nn.BatchNorm1d(width), nn.ReLU(), outer)


class ReferenceClassifier(nn.Module):
    def __init__(
        self, spec: ModelSpec, build_convolution: Callable[[str, int, int], nn.Module]
    ) -> None:
        super().__init__()
        width, heads = spec.width, [spec.heads] * (spec.depth - 1) + [1]
        self.readout = spec.readout
        self.embedding = nn.Linear(spec.features.width, width)
        self.convolutions = nn.ModuleList(build_convolution(spec.layer, width, n) for n in heads)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in heads)
        self.activation = {"gat": nn.ELU, "sage": nn.Identity}.get(spec.layer, nn.ReLU)()
        self.head = nn.Sequential(
            nn.Linear(width, width // 2),
            nn.ReLU(),
            nn.Linear(width // 2, width // 4),
            nn.ReLU(),
            nn.Linear(width // 4, len(spec.classes)),
        )

    def embed_nodes(self, x: Tensor, convolve: Callable[[nn.Module, Tensor], Tensor]) -> Tensor:
        h = self.embedding(x)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            h = h + self.activation(norm(convolve(convolution, h)))
        return h


def build_custom_module(spec: ModelSpec) -> nn.Module:
    """A user's class, whose constructor names its sizes as those in examples/ do."""
    feature_count, class_count = spec.features.width, len(spec.classes)
    return spec.code.build(
        **dict.fromkeys(("in_features", "in_channels"), feature_count),
        **dict.fromkeys(("num_classes", "out_channels"), class_count),
    )
