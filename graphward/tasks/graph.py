"""Graph-level prediction: an example is one graph of a set."""

from collections.abc import Mapping
from typing import Any

from graphward.core.errors import GraphwardError
from graphward.data.dataset import Dataset
from graphward.data.features import FeatureSchema, select_feature_kind
from graphward.data.partitioning.graphs import partition_graphs
from graphward.data.partitioning.options import PartitionOptions
from graphward.data.partitioning.partition import Partition
from graphward.data.schema import GraphSchema, Schema
from graphward.io.molecules.chemistry import add_ogb_features, compute_scaffold_ids
from graphward.tasks.base import Task


class GraphTask(Task):
    level = "graph"
    schema_class = GraphSchema
    inapplicable_settings = frozenset({"test_nodes"})
    unreported_settings = frozenset({"task", "test_nodes"})
    has_validation_set = supports_batching = True
    min_clean_deviation = 0.1
    no_candidate_message = (
        "The trigger fits no graph of {classes} that an attacker holds. "
        "Lower --trigger-size, or change the split."
    )

    def validate_settings(self, values: Mapping[str, Any], dataset: Dataset) -> None:
        if values.get("split") == "louvain":
            raise GraphwardError(
                f"--split louvain divides one graph, and {dataset.name} is a set of graphs."
            )

    def prepare_features(self, dataset: Dataset, features: str, *, reads_edges: bool) -> Dataset:
        is_default = features == "auto" and dataset.prefers_ogb_features(reads_edges=reads_edges)
        if is_default or features == "ogb":
            return add_ogb_features(dataset)
        if not reads_edges or dataset.graphs.edge_features is not None:
            return dataset
        hint = "; --features ogb gives molecules their bonds" if dataset.smiles else ""
        return dataset.with_notes(f"The model has no edge features to read{hint}.")

    def fit_schema(self, dataset: Dataset, features: Any) -> tuple[Schema, list[str]]:
        return GraphSchema.fit(dataset, dataset.graphs, features)

    def count_features(self, dataset: Dataset, features: Any) -> int:
        kind = select_feature_kind(dataset.graphs) if features == "auto" else features
        return FeatureSchema.fit(kind, dataset.graphs).width

    def partition(self, dataset: Dataset, options: PartitionOptions) -> Partition:
        return partition_graphs(dataset, options, compute_scaffold_ids)

    def count_graphs(self, dataset: Dataset) -> int:
        return len(dataset.graphs)
