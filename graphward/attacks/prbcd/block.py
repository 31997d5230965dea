"""The block: the candidate pairs that one step optimizes, and its projection onto the budget."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from graphward.data.nodes.pairs import encode_pairs

_BISECTION_TOLERANCE = 1e-6


class Block(NamedTuple):
    keys: ndarray  # Distinct and ascending.
    amounts: ndarray  # The probability of flipping each pair, in float32.

    def select_top(self, count: int) -> Block:
        """Return the pairs with the `count` largest amounts, of those that are positive."""
        indices = np.flatnonzero(self.amounts > 0)
        if (excess := len(indices) - count) > 0:
            indices = np.sort(indices[self.amounts[indices].argpartition(excess - 1)[excess:]])
        return Block(self.keys[indices], self.amounts[indices])


EMPTY_BLOCK = Block(np.zeros(0, np.int64), np.zeros(0, np.float32))


@dataclass(frozen=True)
class PairSampler:
    """Draws pairs, half of them uniformly and half with one endpoint among `nodes`."""

    node_count: int
    nodes: ndarray
    rng: np.random.Generator

    def sample_keys(self, count: int) -> ndarray:
        """Return `count` keys, which may repeat."""
        first = self.rng.integers(self.node_count, size=count)
        first[::2] = self.rng.choice(self.nodes, len(first[::2]))
        second = self.rng.integers(self.node_count - 1, size=count)
        return encode_pairs(first, second + (second >= first))

    def fill_block(self, block: Block, size: int) -> Block:
        """Add random pairs at amount 0, up to `size` pairs; all pairs if there are no more."""
        if self.node_count * (self.node_count - 1) // 2 <= size:
            keys = encode_pairs(*np.triu_indices(self.node_count, 1))
        else:
            keys = np.sort(np.concatenate([block.keys, self.sample_keys(size - len(block.keys))]))
            keys = keys[np.diff(keys, prepend=-1) > 0]
        amounts = np.zeros(len(keys), np.float32)
        amounts[keys.searchsorted(block.keys)] = block.amounts
        return Block(keys, amounts)


def project_onto_budget(values: ndarray, budget: int) -> ndarray:
    """Return the nearest vector in [0, 1] whose sum is at most `budget`: clip(values - shift)."""
    active = values[values > 0]
    if active.clip(max=1).sum() <= budget:
        return values.clip(0, 1)
    low, high = 0.0, float(active.max())
    while high - low > _BISECTION_TOLERANCE * max(1, high):
        shift = (low + high) / 2
        if (active - shift).clip(0, 1).sum() > budget:
            low, active = shift, active[active > shift]
        else:
            high = shift
    return (values - high).clip(0, 1)
