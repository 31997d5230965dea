"""Runs a search, enforces its budget, and scores the discrete graph with the unmodified model."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graphward.attacks.prbcd.block import PairSampler
from graphward.attacks.prbcd.losses import LOSSES
from graphward.attacks.prbcd.search import SEARCHES, SearchProblem, sample_random_flips
from graphward.core.devices import limit_threads
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.pairs import decode_pairs, flip_edges
from graphward.models.adapters.node_relaxed import relax_model
from graphward.models.node.base import NodeModel

_DEFAULT_LOSSES = {"projected": "tanh-margin", "greedy": "masked"}
_DEFAULT_BLOCK_SIZE, _EDGE_TENSOR_BLOCK_SIZE, _MIN_PAIRS_PER_FLIP = 100_000, 20_000, 10


@dataclass(frozen=True, kw_only=True)
class GlobalAttack:
    """The pairs that one search flipped, and as many random pairs as its budget."""

    keys: np.ndarray
    random_keys: np.ndarray
    budget: int
    block_size: int
    seconds: float
    has_exact_gradients: bool

    def build_graphs(self, graph: NodeGraph) -> dict[str, NodeGraph]:
        """Return the clean, attacked and random graphs. Raise ValueError for invalid flips."""
        graphs = {"clean": graph}
        for name, keys in (("attacked", self.keys), ("random", self.random_keys)):
            low, high = decode_pairs(keys)
            if len(keys) > self.budget:
                raise ValueError(f"{len(keys)} {name} flips exceed the budget of {self.budget}.")
            is_valid = (low >= 0) & (low < high) & (high < len(graph))
            if not is_valid.all() or len(np.unique(keys)) < len(keys):
                raise ValueError(f"The {name} flips must be distinct pairs of different nodes.")
            graphs[name] = flip_edges(graph, keys)
        return graphs


def count_flips(graph: NodeGraph, fraction: float) -> int:
    """Return `fraction` of the undirected edges, rounded down. Raise GraphwardError for none."""
    if not (count := int(round(fraction * graph.edge_count, 6))):
        raise GraphwardError(
            f"A budget of {fraction:g} of the {graph.edge_count:,} edges of {graph.name} is less "
            "than one flip."
        )
    return count


@limit_threads()
def attack_graph(
    model: NodeModel,
    graph: NodeGraph,
    nodes: np.ndarray,
    budget: int,
    *,
    seed: int = 0,
    method: str = "projected",
    loss: str | None = None,
    epochs: int = 125,
    block_size: int | None = None,
    track: Callable[[Sequence[int]], Iterable[int]] = iter,
) -> GlobalAttack:
    """Search for at most `budget` edge flips that lower the accuracy of `model` on `nodes`.

    Raises:
        GraphwardError: `model` has no finite gradient with respect to the edges.
    """
    start_time, relaxed = time.perf_counter(), relax_model(model, graph)
    default_size = _EDGE_TENSOR_BLOCK_SIZE if relaxed.has_edge_tensors else _DEFAULT_BLOCK_SIZE
    problem = SearchProblem(
        model=relaxed,
        sampler=PairSampler(len(graph), nodes, make_rng(seed, "candidate pairs")),
        loss=LOSSES[loss or _DEFAULT_LOSSES[method]],
        budget=budget,
        block_size=block_size or max(default_size, _MIN_PAIRS_PER_FLIP * budget),
        epochs=epochs,
        track=track,
    )
    keys = SEARCHES[method](problem)
    control_sampler = PairSampler(len(graph), nodes, make_rng(seed, "random flips"))
    return GlobalAttack(
        keys=keys,
        random_keys=sample_random_flips(control_sampler, budget),
        budget=budget,
        block_size=problem.block_size,
        seconds=time.perf_counter() - start_time,
        has_exact_gradients=relaxed.is_exact,
    )


def measure_accuracy(model: NodeModel, graph: NodeGraph, nodes: np.ndarray) -> float:
    return float((model.predict(graph, nodes) == graph.labels[nodes]).mean())
