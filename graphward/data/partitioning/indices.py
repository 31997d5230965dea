"""Test splits and client partitions of an array of labels. All results are indices into it."""

from collections.abc import Callable
from heapq import heapreplace

import numpy as np
from numpy.random import Generator


def hold_out(labels: np.ndarray, fraction: float, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return stratified (training, test) indices. Every class keeps one training example."""
    is_test = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        is_test[members[: min(round(fraction * len(members)), len(members) - 1)]] = True
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def hold_out_groups(
    labels: np.ndarray, groups: np.ndarray, fraction: float, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Hold out whole groups in random order, except any that exceeds a class's `fraction`."""
    totals = np.bincount(labels)
    capacity = np.minimum(np.round(fraction * totals), np.maximum(totals - 1, 0))
    members, is_test = _list_members(groups), np.zeros(len(labels), bool)
    for group in rng.permutation(len(members)):
        counts = np.bincount(labels[members[group]], minlength=len(capacity))
        if (counts <= capacity).all():
            capacity -= counts
            is_test[members[group]] = True
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def split_groups(groups: np.ndarray, client_count: int, rng: Generator) -> list[np.ndarray]:
    """Assign whole groups, the largest first, each to the client with the fewest examples."""
    members = _list_members(groups)
    loads = [(0, slot) for slot in range(client_count)]
    owners, client_ids = np.empty(len(groups), np.int64), rng.permutation(client_count)
    for group in sorted(rng.permutation(len(members)), key=lambda index: -len(members[index])):
        load, slot = loads[0]
        owners[members[group]] = client_ids[slot]
        heapreplace(loads, (load + len(members[group]), slot))
    return group_indices(owners, client_count)


def group_indices(values: np.ndarray, min_count: int) -> list[np.ndarray]:
    end_offsets = np.cumsum(np.bincount(values, minlength=min_count))
    return np.split(np.argsort(values, kind="stable"), end_offsets[:-1])


def _list_members(groups: np.ndarray) -> list[np.ndarray]:
    return group_indices(np.unique(groups, return_inverse=True)[1], 0)


def split_iid(labels: np.ndarray, client_count: int, rng: Generator) -> list[np.ndarray]:
    return list(map(np.sort, np.array_split(rng.permutation(len(labels)), client_count)))


def split_non_iid(
    labels: np.ndarray, client_count: int, rng: Generator, *, fraction: float
) -> list[np.ndarray]:
    """Give `fraction` of each class to one group of clients, and the rest to others (Xu et al.).

    Clients and classes are assigned to groups round-robin, so either may outnumber the other.
    """
    group_count = min(client_count, int(labels.max()) + 1)

    def get_proportions(label: int) -> np.ndarray:
        in_group = np.arange(client_count) % group_count == label % group_count
        if in_group.all():
            return in_group / client_count
        return np.where(in_group, fraction / in_group.sum(), (1 - fraction) / (~in_group).sum())

    return _split_classes(labels, client_count, get_proportions, rng)


def split_dirichlet(
    labels: np.ndarray, client_count: int, rng: Generator, *, alpha: float
) -> list[np.ndarray]:
    """Divide each class in proportions drawn from Dirichlet(`alpha`)."""
    alphas = np.full(client_count, alpha)
    return _split_classes(labels, client_count, lambda _: rng.dirichlet(alphas), rng)


def _split_classes(
    labels: np.ndarray, count: int, get_proportions: Callable[[int], np.ndarray], rng: Generator
) -> list[np.ndarray]:
    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        quantiles = (np.arange(len(members)) + rng.random()) / len(members)
        owners[members] = np.cumsum(get_proportions(label))[:-1].searchsorted(quantiles, "right")
    return group_indices(owners, count)
