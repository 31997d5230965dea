"""The assignment of a data set's examples to the test set and the clients."""

from dataclasses import dataclass, field, replace

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.dataset import Dataset
from graphward.data.examples import Examples
from graphward.data.partitioning import indices
from graphward.data.partitioning.options import PartitionOptions, resolve_non_iid_share
from graphward.data.schema import Schema


@dataclass(frozen=True)
class Partition:
    """`test`, `validation` and each entry of `clients` are indices into `dataset.graphs`."""

    dataset: Dataset
    schema: Schema
    test: np.ndarray
    clients: list[np.ndarray]
    notes: list[str]
    client_names: list[str] | None = None
    """With --client-column, each client's site."""
    validation: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def get_server_dataset(self) -> Dataset:
        """Return the test examples, followed by the validation examples if there are any."""
        if not len(self.validation):
            return self.dataset.get_test_shard(self.test)
        dataset = self.dataset.take(np.append(self.test, self.validation))
        test_mask = np.arange(len(dataset.graphs)) < len(self.test)
        return replace(dataset, test_mask=test_mask, validation_mask=~test_mask)

    def get_client_dataset(self, client_id: int) -> Dataset:
        return self.dataset.get_client_shard(self.clients[client_id], self.test)

    def get_client_examples(self, client_id: int) -> Examples:
        return self.get_client_dataset(client_id).select_examples(test=False)


def partition_indices(
    dataset: Dataset, labels: np.ndarray, groups: np.ndarray | None, options: PartitionOptions
) -> list[np.ndarray]:
    rng, count, hint = make_rng(options.seed, "split"), options.clients, "use fewer --clients"
    if groups is not None:
        shards = indices.split_groups(groups, count, rng)
    elif options.split == "iid":
        shards = indices.split_iid(labels, count, rng)
    elif options.split == "non-iid":
        fraction = resolve_non_iid_share(options.non_iid_share, len(dataset.classes))
        shards = indices.split_non_iid(labels, count, rng, fraction=fraction)
    else:
        shards = indices.split_dirichlet(labels, count, rng, alpha=options.dirichlet_alpha)
        hint += " or a larger --dirichlet-alpha"
    for client_id, shard in enumerate(shards):
        if not (labels[shard] >= 0).any():
            raise GraphwardError(
                f"Client {client_id} is left without data when {(labels >= 0).sum():,} training "
                f"{dataset.level}s are split ({options.split}) among {count:,} clients; {hint}."
            )
    return shards
