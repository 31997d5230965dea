"""Node classification: an example is one node of a single graph."""

from collections.abc import Mapping
from typing import Any

from graphward.core.applicability import format_option
from graphward.core.errors import GraphwardError
from graphward.data.dataset import Dataset
from graphward.data.nodes.examples import NodeDataset
from graphward.data.nodes.schema import NodeSchema
from graphward.data.partitioning.nodes import partition_nodes
from graphward.data.partitioning.options import PartitionOptions
from graphward.data.partitioning.partition import Partition
from graphward.data.schema import Schema
from graphward.tasks.base import Task

MAX_TRIGGER_NODE_COUNT = 1000
# The decay falls with the number of nonzero features. At the maximum throughout, the model of a
# large graph shrinks until it predicts one class.
_MAX_WEIGHT_DECAY, _DECAY_TIMES_NONZERO_COUNT = 3e-4, 15


class NodeTask(Task):
    level = "node"
    schema_class = NodeSchema
    inapplicable_settings = frozenset(
        {"features", "subset", "client_column", "readout", "placement", "harden_unlabeled"}
        | {"clip_statistics", "freeze_norms"}  # built-in node models have no BatchNorm
    )
    min_depth_with_width = 2
    test_set_context = " in the whole graph,"
    min_clean_deviation = 0.05
    no_candidate_message = "No attacker holds a training node of {classes}; change the split."

    def validate_settings(self, values: Mapping[str, Any], dataset: NodeDataset) -> None:
        size = values.get("trigger_size", 2)
        reasons = {
            "split": values.get("split") == "scaffold" and "it has no molecules",
            "trigger_features": values.get("trigger_features") is False
            and "a trigger's nodes are new, and need features",
            "trigger_size": size < 1 and "it is a count of new nodes, such as 3",
            "test_nodes": values.get("test_nodes") == "public"
            and not _has_public_split(dataset)
            and "it has no predefined split",
        }
        for name, reason in reasons.items():
            if reason:
                option = format_option(name, values[name])
                raise GraphwardError(
                    f"{option} does not apply to the nodes of {dataset.name}: {reason}."
                )
        if size * values["local_triggers"] > MAX_TRIGGER_NODE_COUNT:
            raise GraphwardError(
                f"The triggers may have up to {MAX_TRIGGER_NODE_COUNT:,} nodes together."
            )

    def get_defaults(self, values: Mapping[str, Any], dataset: NodeDataset) -> dict[str, Any]:
        is_public = _has_public_split(dataset) and "test_fraction" not in values
        weight_decay = _DECAY_TIMES_NONZERO_COUNT / (1 + dataset.graph.features.nnz)
        return {
            "split": "louvain",
            "depth": 2,
            "batch_size": 1_000_000,  # smaller batches would each cover most of the graph again
            "learning_rate": 0.05,
            "trigger_size": 3,
            "trigger_features": True,
            "weight_decay": min(_MAX_WEIGHT_DECAY, weight_decay),
            "test_nodes": "public" if is_public else "random",
        }

    def fit_schema(self, dataset: NodeDataset, features: Any) -> tuple[Schema, list[str]]:
        return NodeSchema.fit(dataset), []

    def count_features(self, dataset: NodeDataset, features: Any) -> int:
        return dataset.graphs.attribute_count

    def partition(self, dataset: NodeDataset, options: PartitionOptions) -> Partition:
        return partition_nodes(dataset, options)

    def count_graphs(self, dataset: Dataset) -> int:
        return 1


def _has_public_split(dataset: NodeDataset) -> bool:
    return dataset.graph.split is not None and len(dataset.graph.split.test) > 0
