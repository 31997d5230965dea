"""Selects targets, attacks them with each method, and measures the surrogate's margins."""

import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from graphward.attacks.nettack.attack import Nettack
from graphward.attacks.nettack.flips import NettackTargetResult
from graphward.attacks.nettack.state import LARGE_NODE_COUNT
from graphward.attacks.nettack.surrogate import Surrogate
from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeId

_MAX_THREADS = 8  # each holds a copy of the surrogate's sums
type AttacksByMethod = Mapping[str, Sequence[NettackTargetResult]]
"""Each method's results, for the same targets in the same order."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    victim: str
    defense: str = "none"
    accuracy: float | None  # On the test nodes of the clean graph.
    edges_kept: float = 1.0
    margins: dict[str, np.ndarray]  # For "clean" and for each method, shaped (targets, seeds).

    def summarize(self) -> dict[str, Any]:
        methods = {
            method: {
                "correct": float((margins > 0).mean()),
                "correct_by_seed": (margins > 0).mean(axis=0).tolist(),
                "mean_margin": float(margins.mean()),
            }
            for method, margins in self.margins.items()
        }
        return {k: v for k, v in vars(self).items() if k != "margins"} | {"methods": methods}


def select_targets(surrogate: Surrogate, nodes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return correctly classified `nodes`: 1/4 by highest margin, 1/4 by lowest, 1/2 at random."""
    margins = surrogate.compute_margins(nodes)
    ranked = nodes[margins > 0][np.argsort(-margins[margins > 0], kind="stable")]
    if not len(ranked):
        raise GraphwardError("The surrogate classifies no test node correctly; set --targets.")
    if len(ranked) <= count:
        return ranked
    quarter = count // 4
    highest, middle, lowest = np.split(ranked, [quarter, len(ranked) - quarter])
    sample = make_rng(seed, "targets").choice(middle, count - 2 * quarter, replace=False)
    return np.concatenate([highest, lowest, sample])


def attack_targets(
    attacker: Nettack,
    budgets: Mapping[NodeId, int],
    methods: Mapping[str, Mapping[str, Any]],
    callback: Callback,
) -> tuple[AttacksByMethod, dict[str, float]]:
    """Return each method's results and seconds per target. `methods` has `attack`'s options."""
    # Trains the surrogate and loads the kernels, outside the timing.
    attacker.attack(next(iter(budgets)), budget=1, perturb=next(iter(methods.values()))["perturb"])
    attacks, seconds = {}, {}
    for name, options in methods.items():
        start_time = time.perf_counter()
        attacks[name] = _attack_each(attacker, budgets, options, callback, f"Attacking: {name}")
        seconds[name] = (time.perf_counter() - start_time) / len(budgets)
    return attacks, seconds


def _attack_each(
    attacker: Nettack,
    budgets: Mapping[NodeId, int],
    options: Mapping[str, Any],
    callback: Callback,
    stage: str,
) -> list[NettackTargetResult]:
    def attack_target(node: NodeId) -> NettackTargetResult:
        return attacker.attack(node, budget=budgets[node], **options)

    nodes = callback.track([*budgets], stage)
    # On a small graph a flip mostly holds the GIL, and partial knowledge trains a model per target.
    if len(attacker.graph) < LARGE_NODE_COUNT or options.get("knowledge", 1) < 1:
        return [*map(attack_target, nodes)]
    pool = ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREADS))
    try:
        results = pool.map(attack_target, budgets)
        return [next(results) for _ in nodes]
    finally:
        pool.shutdown(cancel_futures=True)


def evaluate_surrogate(attacker: Nettack, attacks: AttacksByMethod, replay: bool) -> Evaluation:
    """With `replay`, recompute margins on the whole graph, which the attacker did not observe."""
    split, accuracy, margins = attacker.graph.split, None, dict[str, np.ndarray]()
    get_margins = attacker.replay_flips if replay else attrgetter("clean_margin", "margin")
    for method, results in attacks.items():
        margins["clean"], margins[method] = np.hsplit(np.array([*map(get_margins, results)]), 2)
    if split and len(split.test):
        accuracy = float((attacker.surrogate.compute_margins(split.test) > 0).mean())
    return Evaluation(victim="surrogate", margins=margins, accuracy=accuracy)
