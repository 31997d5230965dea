"""The Nettack attacker, which enforces the budget and converts between node ids and rows."""

from bisect import bisect_left
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from math import ceil
from numbers import Integral
from typing import Any, Literal, get_args
from zlib import crc32

from graphward.attacks.nettack import methods
from graphward.attacks.nettack.constraints import Constraints
from graphward.attacks.nettack.flips import NettackTargetResult, StopReason
from graphward.attacks.nettack.methods import PerturbMode
from graphward.attacks.nettack.state import AttackState
from graphward.attacks.nettack.surrogate import Surrogate, train_surrogate, validate_weights
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph, NodeId
from graphward.data.partitioning.nodes import get_default_split
from graphward.io.sources import load_graph

Method = Literal["nettack", "gradient", "random"]
# Each flip rescores every node, so the default budget costs the square of a hub's degree.
MAX_DEFAULT_BUDGET = 5000


class Nettack:
    """Targeted attacks on the nodes of one graph. The graph itself is never modified.

    Args:
        graph: Anything that `load_graph` accepts, such as (adjacency, features, labels).
        surrogate: The linear surrogate's weights, shaped (features, classes). By default they
            are trained on the graph's split, or on a random split.
        seed: Seeds the split, the surrogate's training and the random baseline.

    Raises:
        GraphwardError: `graph` cannot be loaded, or `surrogate` has another shape or a value
            that is not finite.
    """

    def __init__(self, graph: Any, surrogate: Any = None, *, seed: int = 0) -> None:
        self.graph, self._seed = load_graph(graph), seed
        self._source = get_editable_source(graph, self.graph)
        self._weights = None if surrogate is None else validate_weights(surrogate, self.graph)
        self._split = get_default_split(self.graph, seed) if surrogate is None else None
        self._constraints = Constraints(self.graph)

    @cached_property
    def surrogate(self) -> Surrogate:
        """The attacker's linear model. It is trained on first use if no weights were passed."""
        if self._split:
            return Surrogate(self.graph, train_surrogate(self.graph, self._split, self._seed))
        assert self._weights is not None
        return Surrogate(self.graph, self._weights)

    def attack(
        self,
        target: NodeId,
        *,
        budget: int | None = None,
        perturb: PerturbMode | None = None,
        influencers: int = 0,
        method: Method = "nettack",
        constraints: bool = True,
        knowledge: float = 1.0,
        stop_at_flip: bool = False,
    ) -> NettackTargetResult:
        """Search for the flips that lower the margin of `target`, starting from the clean graph.

        Args:
            target: The id of the node to attack.
            budget: The maximum number of flips; by default the target's degree + 2.
            perturb: "structure", "features" or "both"; by default both if features are binary.
            influencers: If positive, edit this many neighbors and never the target.
            method: "nettack", or a baseline: "gradient" or "random". The baselines flip the
                target's edges without constraints.
            constraints: Preserve the degree distribution and the feature co-occurrence.
            knowledge: The fraction of nodes, nearest to the target first, that the attacker
                observes and trains its surrogate on.
            stop_at_flip: Stop as soon as the surrogate misclassifies the target.

        Raises:
            GraphwardError: `target` is not a node id, an argument is out of range, or the
                default budget exceeds 5,000.
        """
        _validate_options(budget, influencers, method, knowledge)
        row = int(self.graph.find([target])[0])
        target = self.graph.ids.item(row)
        budget = self.get_default_budget(target) if budget is None else int(budget)
        perturb = self.resolve_perturb_mode(perturb)
        attacker = self._restrict_knowledge(row, knowledge) if knowledge < 1 else self
        if attacker is None:
            return replace(self.attack(target, budget=0), budget=budget, stopped="no labels seen")
        ids, label = attacker.graph.ids, int(self.graph.labels[row])
        if label < 0 and attacker is not self:
            label = AttackState(self.surrogate, row, label).label
        state = AttackState(attacker.surrogate, int(ids.searchsorted(target)), label)
        nodes = methods.select_influencers(state, influencers) if influencers else [state.target]
        if baseline := methods.BASELINES.get(method):
            key = crc32(target.encode()) if isinstance(target, str) else target
            edits = baseline(state, partial(make_rng, self._seed, "random edges", key))
        else:
            active_constraints = attacker._constraints if constraints else None
            edits = methods.iter_greedy_flips(state, nodes, perturb, active_constraints)

        edits = islice(edits, budget)
        while not (stop_at_flip and state.margin <= 0) and (edit := next(edits, None)):
            state.apply_flip(*edit)
        stopped: StopReason = "no flip helps" if nodes else "no neighbours"
        if stop_at_flip and state.margin <= 0:
            stopped = "misclassified"
        elif len(state.flips) == budget:
            stopped = "budget spent"
        return NettackTargetResult(
            target=target,
            label=state.label,
            budget=budget,
            clean_margin=state.clean_margin,
            flips=tuple(flip.convert_nodes(ids.item) for flip in state.flips),
            stopped=stopped,
            influencers=tuple(ids[nodes].tolist()) if influencers else (),
            source=self._source,
            feature_names=self.graph.feature_names,
        )

    def get_default_budget(self, target: NodeId, limit: float = MAX_DEFAULT_BUDGET) -> int:
        """Return the degree of `target` + 2. Raise GraphwardError if that exceeds `limit`."""
        degree = len(self.graph.get_neighbors(int(self.graph.find([target])[0])))
        if (budget := degree + 2) > limit:
            raise GraphwardError(
                f"Node {target!r} has degree {degree:,}, so its default budget is {budget:,} "
                f"flips; the limit is {limit:,}. Each flip scores all {len(self.graph):,} nodes. "
                f"Set --budget, to {budget} to run it in full."
            )
        return budget

    def replay_flips(self, attack: NettackTargetResult) -> tuple[float, float]:
        """Return the margins before and after `attack` on the whole graph, for any `knowledge`."""
        find_row = partial(bisect_left, self.graph.ids)
        state = AttackState(self.surrogate, find_row(attack.target), attack.label)
        for flip in attack.flips:
            state.apply_flip(*flip.convert_nodes(find_row)[:3])
        return state.clean_margin, state.margin

    def resolve_perturb_mode(self, perturb: PerturbMode | None) -> PerturbMode:
        """Validate `perturb`. None means "both" if features are binary, and else "structure"."""
        if perturb is None:
            return "structure" if self.feature_flip_error else "both"
        _require_choice("perturb", perturb, PerturbMode)
        if perturb != "structure" and self.feature_flip_error:
            raise GraphwardError(f"{self.feature_flip_error} Use --perturb structure.")
        return perturb

    @cached_property
    def feature_flip_error(self) -> str | None:
        """The reason why features cannot be flipped, or None if they can."""
        if not self.graph.has_features:
            return f"There are no features to flip in {self.graph.name}."
        if (self.graph.features.data != 1).any():
            return f"Only binary features can be flipped, and {self.graph.name}'s are real-valued."
        return None

    def _restrict_knowledge(self, row: int, fraction: float) -> Nettack | None:
        """Return an attacker on the visible subgraph, or None if that has no training node."""
        subgraph = get_visible_subgraph(replace(self.graph, split=self._split), row, fraction)
        if subgraph.split and not len(subgraph.split.train):
            return None
        return Nettack(subgraph, self._weights, seed=self._seed)


def get_visible_subgraph(graph: NodeGraph, target: int, fraction: float) -> NodeGraph:
    from scipy.sparse.csgraph import breadth_first_order

    nearest = breadth_first_order(graph.adjacency(), target, return_predecessors=False)
    count = max(ceil(fraction * len(graph)), len(graph.get_neighbors(target)) + 1)
    return graph.subgraph(nearest[:count])


def get_editable_source(source: Any, graph: NodeGraph) -> Any:
    """Return the object that `perturbed` copies: a DGL, PyG or SciPy `source`, or else `graph`."""
    is_object = hasattr(source, "shape") or hasattr(source, "num_edges")
    return source if is_object or isinstance(source, tuple) else graph


def _validate_options(budget: Any, influencers: Any, method: str, knowledge: float) -> None:
    for name, value in {"budget": budget or 0, "influencers": influencers}.items():
        if not isinstance(value, Integral) or not 0 <= int(value) < 2**62:
            raise GraphwardError(f"{name} must be a non-negative integer, not {value!r}.")
    _require_choice("method", method, Method)
    if influencers and method in methods.BASELINES:
        raise GraphwardError(f"influencers must be 0: method {method!r} is a direct attack.")
    if not 0 < knowledge <= 1:
        raise GraphwardError(f"knowledge must be a fraction in (0, 1], not {knowledge!r}.")


def _require_choice(name: str, value: str, literal: Any) -> None:
    if value not in (choices := get_args(literal)):
        raise GraphwardError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
