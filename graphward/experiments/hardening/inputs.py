"""The clean data of `graphward harden`, aligned to the model and split in two."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.data.dataset import Dataset, get_unlabeled_mask
from graphward.data.examples import Examples
from graphward.data.nodes.examples import NodeDataset
from graphward.data.nodes.profile import FeatureProfile
from graphward.data.nodes.schema import NodeSchema
from graphward.data.partitioning.indices import hold_out
from graphward.data.schema import Schema
from graphward.defenses.forensics.graphs.adapter import align_to_model
from graphward.experiments.forensics.levels.graph import load_model_dataset
from graphward.io.sources import load_graph, require_node_objective

_MIN_EXAMPLE_COUNT = 10


class CleanData(NamedTuple):
    source: Dataset  # As it was read, which is how a run hashes it.
    aligned: Dataset
    test_indices: np.ndarray | None  # The source's own test split.
    unlabeled_schema: Schema | None  # None if the level takes no unlabeled graphs.


def load_graph_data(source: Any, spec: Any, columns: Mapping[str, Any]) -> CleanData:
    dataset = load_model_dataset(source, spec, columns)
    aligned = align_to_model(dataset, spec)
    test_indices = None if aligned.test_mask is None else np.flatnonzero(aligned.test_mask)
    return CleanData(dataset, aligned, test_indices, spec.build_schema())


def load_node_data(source: Any, spec: Any, columns: Mapping[str, Any]) -> CleanData:
    require_node_objective(columns.get("objective", "auto"))
    graph = load_graph(source, label=columns["label"])
    # The graph may lack some of the model's classes, so labels are matched by name.
    schema = NodeSchema(
        features=FeatureProfile.from_graph(graph), classes=spec.classes, scaling=spec.scaling
    )
    aligned = schema.align_dataset(NodeDataset.from_graph(spec.align_features(graph)), "model")
    test_indices = graph.split.test if graph.split and len(graph.split.test) else None
    return CleanData(NodeDataset.from_graph(graph), aligned, test_indices, None)


def split_examples(
    dataset: Dataset, test_indices: np.ndarray | None, fraction: float, rng: np.random.Generator
) -> tuple[Examples, Examples]:
    """Return the labeled examples to train on and those to test on.

    Raises:
        GraphwardError: Either set is too small.
    """
    labels = dataset.graphs.labels
    labeled = np.flatnonzero(~get_unlabeled_mask(labels))
    if test_indices is None:
        strata = labels[labeled] if labels.ndim == 1 else np.zeros(len(labeled))
        test_indices = labeled[hold_out(strata, fraction, rng)[1]]
    train, test = np.setdiff1d(labeled, test_indices), np.intersect1d(labeled, test_indices)
    if len(train) < _MIN_EXAMPLE_COUNT or not len(test):
        raise GraphwardError(
            f"{dataset.name} gives {len(train):,} labelled {dataset.level}(s) to harden with and "
            f"{len(test):,} to test on; at least {_MIN_EXAMPLE_COUNT} and 1 are needed."
        )
    return dataset.graphs.take(train), dataset.graphs.take(test)
