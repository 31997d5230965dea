"""The summary.json and the CSV rows of a PR-BCD run."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from graphward.attacks.prbcd.trial import Trial, TrialRunner
from graphward.data.nodes.graph import NodeGraph
from graphward.data.nodes.pairs import decode_pairs, list_edge_keys
from graphward.experiments.prbcd.config import PrbcdConfig
from graphward.reporting.intervals import SeedStatistics
from graphward.tasks.node_graphs import describe_graph
from graphward.training.node_victims import describe_training

GRAPH_NAMES = {"clean": "No attack", "attacked": "Attacked", "random": "Random flips"}
_DEGREE_BOUNDS = (0, 1, 2, 3, 5, 9, 17, 33, 2**31)


def summarize_trials(
    settings: PrbcdConfig, runner: TrialRunner, trials: Sequence[Trial]
) -> dict[str, Any]:
    """The top-level accuracies are those under the first defense, if there is one."""
    graph, test, attack = runner.graph, runner.split.test, trials[0].attack
    checks = [_summarize_defense(name, trials) for name in trials[0].correct_masks]
    primary = checks[:2][-1]
    keys = np.concatenate([trial.attack.keys for trial in trials])
    removed_count = int(np.isin(keys, list_edge_keys(graph)).sum())
    notes = [*graph.notes]
    if runner.retrain or not runner.pretrained:
        notes += describe_training(graph, runner.spec)
    if not attack.has_exact_gradients:
        notes.append(
            f"An edge of weight 0 changes the outputs of {runner.spec.name}, so the gradients are "
            "approximate and the attack may be weaker. The accuracies are exact."
        )
    return {
        "job": settings.job,
        "data": describe_graph(graph),
        "victim": runner.spec.name,
        **settings.model_dump(include={"method", "evaluate", "budget", "seeds"}),
        "flip_budget": attack.budget,
        "block_size": attack.block_size,
        "test_nodes": len(test),
        **primary,
        "added_edges": (len(keys) - removed_count) / len(trials),
        "removed_edges": removed_count / len(trials),
        "seconds_per_attack": float(np.mean([trial.attack.seconds for trial in trials])),
        "checks": checks,
        "by_degree": list(_iter_degree_groups(graph.degrees[test], primary["defense"], trials)),
        "notes": notes,
    }


def _summarize_defense(defense: str, trials: Sequence[Trial]) -> dict[str, Any]:
    check: dict[str, Any] = {"defense": defense}
    for name in GRAPH_NAMES:
        values = [float(trial.correct_masks[defense][name].mean()) for trial in trials]
        statistics, key = SeedStatistics.from_values(values), f"{name}_accuracy"
        assert statistics is not None
        check |= {key: statistics.mean, f"{key}_by_seed": values}
        check |= {f"{key}_std": statistics.deviation, f"{key}_margin": statistics.margin}
    return check


def _iter_degree_groups(
    degrees: np.ndarray, defense: str, trials: Sequence[Trial]
) -> Iterator[dict[str, Any]]:
    for low, high in pairwise(_DEGREE_BOUNDS):
        if (mask := (degrees >= low) & (degrees < high)).any():
            group = {"min_degree": int(degrees[mask].min()), "max_degree": int(degrees[mask].max())}
            yield (
                group
                | {"nodes": int(mask.sum())}
                | {
                    name: float(
                        np.mean([trial.correct_masks[defense][name][mask] for trial in trials])
                    )
                    for name in GRAPH_NAMES
                }
            )


def list_id_pairs(graph: NodeGraph, keys: np.ndarray) -> np.ndarray:
    return graph.ids[np.column_stack(decode_pairs(keys))]


def iter_flip_rows(graph: NodeGraph, flips: Mapping[int, np.ndarray]) -> Iterator[dict[str, Any]]:
    edge_keys = list_edge_keys(graph)
    for seed, keys in flips.items():
        pairs, added_flags = (
            list_id_pairs(graph, keys).tolist(),
            np.isin(keys, edge_keys, invert=True),
        )
        for (node, other), added in zip(pairs, added_flags.tolist(), strict=True):
            yield {"seed": seed, "node": node, "other": other, "added": added}
