"""Nettack and its two baselines. Each yields the next flip for a state that the caller updates."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np

from graphward.attacks.nettack.constraints import Constraints, DegreeTail, update_tail
from graphward.attacks.nettack.flips import FlipKind
from graphward.attacks.nettack.state import AttackState

PerturbMode = Literal["structure", "features", "both"]
type Edit = tuple[FlipKind, int, int]
type RngFactory = Callable[[], np.random.Generator]
_RELATIVE_TOLERANCE = 1e-12  # a smaller decrease of the margin is rounding error


def select_influencers(state: AttackState, count: int) -> list[int]:
    """Return up to `count` neighbors: those whose disconnection lowers the margin most."""
    neighbors = state.get_neighbors(state.target)
    order = state.compute_edge_margins(state.target)[neighbors].argsort(kind="stable")
    return neighbors[order[:count]].tolist()


def iter_greedy_flips(
    state: AttackState, nodes: Sequence[int], perturb: PerturbMode, constraints: Constraints | None
) -> Iterator[Edit]:
    """Yield the allowed flip at `nodes` with the lowest margin, while one lowers the margin."""
    edge_nodes = nodes if perturb != "features" else ()
    feature_nodes = nodes if perturb != "structure" else ()
    addable = {node: constraints.get_addable_mask(node) for node in feature_nodes if constraints}
    tail = constraints.tail if constraints else (0, 0.0)
    while True:
        best: Edit | None = None
        min_margin, next_tail = state.margin - _RELATIVE_TOLERANCE * abs(state.logits).max(), tail
        for node in feature_nodes:  # first, so that a feature wins a tie
            margins = state.compute_feature_margins(node)
            if constraints:
                margins[~(addable[node] | state.get_feature_mask(node))] = np.inf
            if margins[feature := int(margins.argmin())] < min_margin:
                best, min_margin = ("feature", node, feature), margins[feature]
        for node in edge_nodes:
            if result := _find_best_edge(state, node, min_margin, tail, constraints):
                other, min_margin, next_tail = result
                best = "edge", node, other
        if best is None:
            return
        tail = next_tail
        yield best


def _find_best_edge(
    state: AttackState, node: int, bound: float, tail: DegreeTail, constraints: Constraints | None
) -> tuple[int, float, DegreeTail] | None:
    # The constraint depends only on degrees, so each degree's best candidate is sufficient.
    for margin, other, is_neighbor in state.list_best_edges(node, bound):
        degrees = int(state.degrees[node]), int(state.degrees[other])
        next_tail = update_tail(tail, degrees, -1 if is_neighbor else 1)
        if not constraints or constraints.allows_degrees(next_tail):
            return other, margin, next_tail
    return None


def _iter_gradient_flips(state: AttackState, _: RngFactory) -> Iterator[Edit]:
    """FGSM: yield the target's edge with the most negative margin gradient, each at most once."""
    target = state.target
    excluded_mask = np.arange(len(state.graph)) == target
    while True:
        gradients = state.compute_edge_gradients()
        gradients[state.get_neighbors(target)] *= -1
        gradients[excluded_mask] = gradients[state.get_required_neighbors(target)] = np.inf
        if gradients[other := int(gradients.argmin())] >= 0:
            return
        excluded_mask[other] = True
        yield "edge", target, other


def _iter_random_flips(state: AttackState, create_rng: RngFactory) -> Iterator[Edit]:
    """Yield edges from the target to random nodes of other classes."""
    labels = state.graph.labels
    candidate_mask = (labels != state.label) & ~state.get_neighbor_mask(state.target)
    candidate_mask[state.target] = False
    if labels.max() >= 0:
        candidate_mask &= labels >= 0
    for other in create_rng().permutation(candidate_mask.nonzero()[0]):
        yield "edge", state.target, int(other)


BASELINES: dict[str, Callable[[AttackState, RngFactory], Iterator[Edit]]] = {
    "gradient": _iter_gradient_flips,
    "random": _iter_random_flips,
}
