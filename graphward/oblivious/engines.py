"""Multiplication of shared rows by a secret adjacency matrix: the upload, and the protocol.

The dense engine uploads the masked matrix. The sparse engine treats its nonzeros as an edge list.
The prefix sums of the differences of consecutive node rows, permuted into source order, give every
entry its source's row. In destination order, the prefix sums at the segment ends differ by each
node's total.

Those three permutations determine the graph. Each is a shuffle, composed of one secret factor for
each server, followed by a public offset permutation that the owner computes. The dealer knows the
factors, so it must never see an offset.
"""

from functools import lru_cache

import numpy as np
from numba import njit
from numpy import ndarray
from scipy import sparse

from graphward.data.graphs import compute_offsets
from graphward.oblivious.fss.parties import Party
from graphward.oblivious.fss.randomness import SeededMatrix, derive_permutation
from graphward.oblivious.layout import Arrays, GraphLayout

_STAGES = ("spread", "cross", "collect")  # stored array names, and derivation labels
type Seeds = tuple[bytes, ...]


def count_required_entries(adjacency: sparse.csr_array, capacity: int) -> int:
    """Count both directions of each edge, and of an edge to a dummy for each isolated node."""
    return int(adjacency.nnz + 2 * (capacity - np.count_nonzero(np.diff(adjacency.indptr))) + 1)


def get_adjacency_mask(graph: GraphLayout, seeds: Seeds) -> SeededMatrix:
    return SeededMatrix(seeds, "adjacency", (graph.nodes, graph.nodes), np.uint32)


def mask_structure(adjacency: sparse.csr_array, graph: GraphLayout, seeds: Seeds) -> Arrays:
    sources, targets = adjacency.nonzero()
    if graph.engine == "dense":
        masked = get_adjacency_mask(graph, seeds)[:]
        masked[sources, targets] += 1
        return {"adjacency": masked}
    dummy, size = graph.nodes, graph.entries
    isolated = np.flatnonzero(np.bincount(sources, minlength=dummy) == 0)
    padding, count = np.full(size - len(sources) - len(isolated), dummy), len(isolated)
    sources = np.concatenate([sources, isolated, padding])
    targets = np.concatenate([targets, padding[:count], isolated, padding[count:]])
    starts = compute_offsets(np.bincount(sources))  # equal by source and by destination

    is_interior = np.ones(size, bool)
    is_interior[starts[:-1]] = False
    scatter = _invert_permutation(np.concatenate([starts[:-1], np.flatnonzero(is_interior)]))
    transpose = np.argsort(targets[np.argsort(sources, kind="stable")], kind="stable")
    first, second = (_derive_factors(seed, size) for seed in seeds)
    offsets = (
        _invert_permutation(first[0][second[0]])[scatter],
        transpose[_invert_permutation(second[1][first[1]])],
        _invert_permutation(first[2][second[2]])[starts[1:-1] - 1],
    )
    return {stage: order.astype(np.uint32) for stage, order in zip(_STAGES, offsets, strict=True)}


def sum_neighbors(party: Party, rows: ndarray, offsets: Arrays, size: int, seeds: Seeds) -> ndarray:
    """Return shares of A @ rows, in four messages of `size` rows and one of nodes + 1 rows.

    Message i has the fresh `pad_i`. The two local pads, which are never sent, prevent the dealer's
    corrections from revealing the second server's factors.
    """
    node_count, width = rows.shape
    node_shape, edge_shape = (node_count + 1, width), (size, width)
    pad_1 = party.draw_private_pad(1, node_shape, np.uint32)
    pad_2, local_pad_1, pad_3, pad_4, pad_5, local_pad_2 = (
        party.reserve_private_pad(holder, edge_shape, np.uint32) for holder in (0, 1, 0, 1, 0, 1)
    )
    first, second = _derive_factors(seeds[0], size), _derive_factors(seeds[-1], size)

    # Each step rebinds `edges`, so that at most three arrays of `size` rows are in memory.
    def compute_scatter_correction() -> ndarray:
        edges = _permute_and_pad(_extend_rows(pad_1, size), first[0], pad_2())
        edges = _permute_and_pad(edges, second[0], local_pad_1())
        return np.negative(edges, out=edges)

    def compute_gather_correction() -> ndarray:
        edges = _permute_and_pad(pad_3(), second[1], pad_4())
        edges = compute_prefix_sums(edges, first[1])
        edges = _permute_and_pad(edges, first[2], pad_5())
        edges = _permute_and_pad(edges, second[2], local_pad_2())
        return np.negative(edges, out=edges)

    edges = party.deal_value(0, edge_shape, np.uint32, compute_scatter_correction)
    gathered = party.deal_value(0, edge_shape, np.uint32, compute_gather_correction)
    if party.index is None:
        return np.zeros_like(rows)

    peer, zero = party.peer, np.zeros((1, width), np.uint32)  # type: ignore[attr-defined]
    scatter, transpose, gather = (offsets[stage] for stage in _STAGES)
    differences = np.diff(rows, axis=0, prepend=zero, append=zero)
    if party.index == 0:
        totals = gathered[gather]
        del gathered
        edges = compute_prefix_sums(edges, scatter)
        peer.send_array(_permute_and_pad(edges, transpose, pad_3()))
        differences += peer.receive_array(node_shape, np.uint32)
        edges = _extend_rows(differences, size)
        peer.send_array(_permute_and_pad(edges, first[0], pad_2()))
        del edges
        edges = compute_prefix_sums(peer.receive_array(edge_shape, np.uint32), first[1])
        peer.send_array(_permute_and_pad(edges, first[2], pad_5()))
    else:
        peer.send_array(differences + pad_1)
        peer_share = peer.receive_array(edge_shape, np.uint32)
        edges = peer.receive_array(edge_shape, np.uint32).take(second[0], axis=0)
        edges += local_pad_1()
        edges = compute_prefix_sums(edges, scatter)
        edges = _permute_and_pad(edges, transpose, peer_share)
        del peer_share
        peer.send_array(_permute_and_pad(edges, second[1], pad_4()))
        del edges
        totals = peer.receive_array(edge_shape, np.uint32)[second[2][gather]]
        totals += local_pad_2()[gather]
    return np.diff(totals, axis=0, prepend=zero)


@lru_cache(maxsize=2)
def _derive_factors(seed: bytes, size: int) -> tuple[ndarray, ...]:
    return tuple(derive_permutation(seed, stage, size).astype(np.uint32) for stage in _STAGES)


def _invert_permutation(order: ndarray) -> ndarray:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


def _extend_rows(rows: ndarray, size: int) -> ndarray:
    return np.pad(rows, ((0, size - len(rows)), (0, 0)))


def _permute_and_pad(rows: ndarray, order: ndarray, pad: ndarray) -> ndarray:
    permuted = rows.take(order, axis=0)
    permuted += pad
    return permuted


def compute_prefix_sums(rows: ndarray, order: ndarray) -> ndarray:
    """Return the cumulative sum of rows[order]."""
    permuted = rows.take(order, axis=0)
    _accumulate_rows(permuted.reshape(-1), rows.shape[1])
    return permuted


@njit(cache=True, nogil=True, no_cfunc_wrapper=True)
def _accumulate_rows(values: ndarray, width: int) -> None:
    previous, current = values[:-width], values[width:]
    for index in range(len(current)):
        current[index] += previous[index]
