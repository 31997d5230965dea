"""Train, validation and test splits of one graph, and its partition among clients."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from numpy import ndarray

from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.dataset import UNLABELED
from graphward.data.nodes.examples import NodeDataset
from graphward.data.nodes.graph import NodeGraph, Split
from graphward.data.nodes.schema import NodeSchema
from graphward.data.partitioning.indices import hold_out
from graphward.data.partitioning.options import PartitionOptions
from graphward.data.partitioning.partition import Partition, partition_indices


def partition_nodes(dataset: NodeDataset, options: PartitionOptions) -> Partition:
    graph, labels, schema = dataset.graph, dataset.graph.labels.copy(), NodeSchema.fit(dataset)
    labeled = np.flatnonzero(labels != UNLABELED)
    if graph.split and options.test_nodes == "public":
        test = np.intersect1d(graph.split.test, labeled)
    else:
        rng = make_rng(options.seed, "test")
        test = labeled[hold_out(labels[labeled], options.test_fraction, rng)[1]]
    if not len(test):
        raise GraphwardError(
            f"{len(labeled)} labelled nodes leave none to test on; raise --test-fraction or add "
            "data."
        )
    labels[test], groups = UNLABELED, None
    if options.split == "louvain":
        from graphward.data.partitioning import communities  # imports numba

        groups = communities.find_louvain_communities(graph, make_rng(options.seed, "louvain"))
        max_size = ceil(len(graph) / options.clients)
        groups = communities.split_large_communities(max_size, groups, graph)
    clients = partition_indices(dataset, labels, groups, options)
    owners, notes = np.empty(len(graph), np.int64), [*dataset.notes]
    for client_id, rows in enumerate(clients):
        owners[rows] = client_id
    if cut_size := int((np.repeat(owners, graph.degrees) != owners[graph.indices]).sum()) // 2:
        notes.append(
            f"{cut_size:,} of {graph.edge_count:,} edges join two clients, so no client trains on "
            "them."
        )
    return Partition(dataset, schema, test, clients, notes)


def make_random_split(graph: NodeGraph, seed: int, fraction: float = 0.1) -> Split:
    """Use `fraction` of each class for training, as much for validation, and the rest to test."""
    if not graph.classes:
        raise GraphwardError(
            f"{graph.name} has no labelled nodes to train on. For an edge table, put a table with "
            "the columns id and label beside it, named like it with nodes in place of edges."
        )
    rng = make_rng(seed, "node split")
    class_splits = []
    for label in np.unique(graph.labels[graph.labels >= 0]):
        members = rng.permutation(np.flatnonzero(graph.labels == label))
        count = max(1, round(fraction * len(members)))
        class_splits.append(np.split(members, [count, 2 * count]))
    split = [np.sort(np.concatenate(chunks)) for chunks in zip(*class_splits, strict=True)]
    if len(class_splits) < 2 or not all(map(len, split)):
        raise GraphwardError(
            f"{graph.name} has too few labelled nodes to train on: it needs two classes, and "
            "three nodes in one of them."
        )
    return Split(*split)


def get_default_split(graph: NodeGraph, seed: int) -> Split:
    return graph.split or make_random_split(graph, seed)


def make_split(masks: Sequence[ndarray | None], labels: ndarray) -> tuple[Split | None, list[str]]:
    """Return the split that a source defines, and notes on what was assumed or left out.

    `masks` are boolean train, validation and test masks over the nodes, or None if absent. An
    absent train or test mask is taken to be the labeled nodes in no other mask.
    """
    if all(mask is None for mask in masks):
        return None, []
    labeled_mask, notes = labels >= 0, []
    empty_mask = np.zeros_like(labeled_mask)
    train, validation, test = (empty_mask if mask is None else mask for mask in masks)
    if unlabeled_count := int(((train | validation | test) & ~labeled_mask).sum()):
        notes.append(f"{unlabeled_count:,} node(s) of the split have no class and are left out.")
    if masks[0] is None and masks[2] is not None:
        train = ~(validation | test)
        notes.append("The split names no train nodes, so all other labelled nodes train.")
    elif masks[2] is None:
        test = ~(train | validation)
        notes.append("The split names no test nodes, so all other labelled nodes are tested.")
    split = Split(*(np.flatnonzero(mask & labeled_mask) for mask in (train, validation, test)))
    if not len(split.train):
        return None, ["The data's split is not used: it has no labelled train node."]
    if not len(split.validation):
        notes.append("The split has no validation nodes.")
    if overlap_count := int((test & (train | validation) & labeled_mask).sum()):
        notes.append(
            f"{overlap_count:,} test node(s) are also train or validation nodes, "
            "which inflates test accuracy."
        )
    return split, notes
