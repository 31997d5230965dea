"""Time Nettack against DeepRobust, with the same graph, weights, targets and budgets.

Needs `deeprobust`, `torch_geometric` and `gensim`, installed outside the project's environment.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock

import numpy as np
import torch
from scipy import sparse

from graphward.attacks.nettack.attack import Nettack
from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph
from graphward.data.partitioning.nodes import make_random_split
from graphward.io.sources import load_graph
from graphward.models.node.spec import NodeSpec
from graphward.training.node_training import train_node_classifier

# Only DeepRobust's other methods use these, and they have no wheels for a current torch.
sys.modules["torch_scatter"] = sys.modules["torch_sparse"] = Mock()


def time_call(job: Callable[[], Any]) -> tuple[float, Any]:
    start_time = time.perf_counter()
    result = job()
    return time.perf_counter() - start_time, result


def time_attacks(graph: NodeGraph, target_count: int, influencers: int, perturb: Any) -> None:
    from deeprobust.graph.targeted_attack import Nettack as PeerNettack

    weights = Nettack(graph).surrogate.weights
    arrays = sparse.csr_matrix(graph.adjacency()), sparse.csr_matrix(graph.features), graph.labels
    first, second = torch.tensor(weights), torch.eye(weights.shape[1]).double()
    surrogate = SimpleNamespace(
        gc1=SimpleNamespace(weight=first),
        gc2=SimpleNamespace(weight=second),
        nfeat=weights.shape[0],
        nclass=weights.shape[1],
        hidden_sizes=[16],
    )

    def run_peer(target: int, budget: int) -> list[tuple[int, ...]]:
        attack = PeerNettack(surrogate, len(graph), attack_features=perturb == "both")
        adjacency, features, labels = arrays
        attack.attack(
            features, adjacency, labels, target, budget, not influencers, influencers, verbose=False
        )
        steps = zip(attack.structure_perturbations, attack.feature_perturbations, strict=True)
        return [tuple(map(int, edge or feature)) for edge, feature in steps]

    def run_attacker(attacker: Nettack, target: int) -> list[tuple[int, ...]]:
        attack = attacker.attack(target, perturb=perturb, influencers=influencers)
        attack.perturbed()  # DeepRobust's time includes its attacked matrices too
        return [(flip.node, flip.other) for flip in attack.flips]

    def run_new_attacker(target: int) -> list[tuple[int, ...]]:
        return run_attacker(Nettack(arrays, weights), target)

    # With fewer neighbors, DeepRobust adds non-adjacent influencers, which takes longer.
    eligible = np.flatnonzero((graph.degrees >= influencers) & (graph.labels >= 0))
    warmup_target, *targets = (
        make_rng(0, "timed targets").choice(eligible, target_count + 1, replace=False).tolist()
    )
    cached_attacker = Nettack(arrays, weights)
    # Both implementations compile their kernels on the first call.
    run_peer(warmup_target, 1)
    run_attacker(cached_attacker, warmup_target)
    rows = []
    for target in targets:
        peer_time, peer_flips = time_call(partial(run_peer, target, graph.degrees[target] + 2))
        cached_time, flips = time_call(partial(run_attacker, cached_attacker, target))
        uncached_time, _ = time_call(partial(run_new_attacker, target))
        rows.append((peer_time, cached_time, uncached_time, peer_flips == flips))
    peer_time, cached_time, uncached_time, match_rate = np.mean(rows, axis=0)
    print(
        f"DeepRobust {peer_time:.2f} s, "
        f"Graphward {1e3 * cached_time:.1f} ms ({peer_time / cached_time:.0f}x), with a new object "
        f"for each target {1e3 * uncached_time:.1f} ms ({peer_time / uncached_time:.0f}x); "
        f"the same flips for {match_rate * target_count:.0f} of {target_count} targets"
    )


def time_retraining(graph: NodeGraph) -> None:
    from deeprobust.graph.defense import GCN

    split, spec = make_random_split(graph, 0), NodeSpec.from_graph(graph)
    arrays = sparse.csr_matrix(graph.features), sparse.csr_matrix(graph.adjacency()), graph.labels
    peer = GCN(spec.features, 16, len(spec.classes), device="cpu")
    # DeepRobust validates after every epoch, and Graphward after every tenth; neither does here.
    training_split = split._replace(validation=split.validation[:0])
    seconds = min(
        time_call(lambda: peer.fit(*arrays, split.train, train_iters=200))[0] for _ in range(2)
    )
    print(f"DeepRobust: {seconds:.3f} s for a GCN")
    for seeds in (range(1), range(10)):
        job = partial(train_node_classifier, graph, spec, training_split, seeds=seeds)
        duration = min(time_call(job)[0] for _ in range(2)) / len(seeds)
        print(f"Graphward, {len(seeds)} at once: {duration:.3f} s each ({seconds / duration:.0f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="Cora")
    parser.add_argument("--targets", type=int, default=10)
    parser.add_argument("--influencers", type=int, default=0)
    parser.add_argument("--perturb", choices=["structure", "both"], default="both")
    parser.add_argument("--retraining", action="store_true", help="time a GCN's training instead")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    graph = load_graph(options.data).largest_component()
    if options.retraining:
        time_retraining(graph)
    else:
        time_attacks(graph, options.targets, options.influencers, options.perturb)


if __name__ == "__main__":
    main()
