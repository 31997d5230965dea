"""The schema of a federation of node classifiers, and the alignment of feature columns."""

from dataclasses import replace
from typing import ClassVar, Literal, Self, cast

import numpy as np
from pydantic import Field
from scipy import sparse

from graphward.core.errors import GraphwardError
from graphward.data.dataset import Dataset
from graphward.data.feature_names import ABSENT, describe_positional_match, match_columns
from graphward.data.nodes.examples import NodeDataset
from graphward.data.nodes.graph import NodeGraph, Scaling, select_scaling
from graphward.data.nodes.profile import FeatureProfile
from graphward.data.schema import Schema


class NodeSchema(Schema):
    level: ClassVar[str] = "node"

    task: Literal["node"] = "node"
    features: FeatureProfile
    scaling: Scaling
    feature_digest: str | None = Field(default=None, max_length=64)
    feature_names: tuple[str, ...] | None = Field(default=None, exclude_if=lambda value: not value)

    @classmethod
    def fit(cls, dataset: NodeDataset) -> Self:
        if len(dataset.classes) < 2:
            raise GraphwardError(
                f"{dataset.name} is one graph, and its nodes need labels of at least two classes. "
                "If it is meant as many graphs, its edge and node tables need a column graph_id."
            )
        graph = dataset.graph
        return cls(
            classes=dataset.classes,
            synthetic=dataset.synthetic,
            features=FeatureProfile.from_graph(graph),
            scaling=select_scaling(graph.features),
            feature_digest=graph.feature_digest,
            feature_names=graph.feature_names,
        )

    def align_features(self, dataset: Dataset, owner: str = "federation") -> Dataset:
        if not self.feature_names:
            return dataset
        dataset = cast(NodeDataset, dataset)
        graph = align_columns(replace(dataset.graph, notes=dataset.notes), self.feature_names)
        return replace(dataset, graphs=replace(dataset.graphs, graph=graph), notes=graph.notes)


def align_columns(graph: NodeGraph, names: tuple[str, ...] | None) -> NodeGraph:
    """Return `graph` with the feature columns `names`, and notes on what was assumed.

    If `names` or `graph.feature_names` is None, the columns keep their positions.
    """
    if graph.feature_names == names:
        return graph
    if not names or not graph.feature_names:
        notes = describe_positional_match(names, graph.feature_names, graph.name)
        return replace(graph, notes=tuple(dict.fromkeys([*graph.notes, *notes])))
    indices, notes = match_columns(names, graph.feature_names, graph.name, has_categories=True)
    present = np.flatnonzero(indices != ABSENT)
    entries = np.ones(len(present), np.float32), (indices[present], present)
    selection = sparse.csr_array(entries, (len(graph.feature_names), len(names)))
    features = (graph.features @ selection).sorted_indices()
    return replace(graph, features=features, feature_names=names, notes=(*graph.notes, *notes))
