"""The summary.json and the CSV files of a Nettack run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from graphward.attacks.nettack.attack import Nettack
from graphward.attacks.nettack.evaluation import AttacksByMethod, Evaluation
from graphward.attacks.nettack.flips import NettackTargetResult, compute_net_flips
from graphward.core.results import write_csv
from graphward.data.nodes.graph import NodeGraph, NodeId
from graphward.defenses.preprocessing.registry import EDGE_FILTERS
from graphward.experiments.nettack.config import NettackConfig
from graphward.tasks.node_graphs import GraphSummary, describe_graph

_FLIP_COLUMNS = ("kind", "node", "other", "margin")
_MAX_EXAMPLE_SIZE = 16
type Results = Sequence[NettackTargetResult]


class NettackSummary(TypedDict):
    job: str
    data: GraphSummary
    perturb: str
    influencers: int
    knowledge: float
    evaluate: str
    is_map: bool
    targets: list[NodeId]
    victim: str
    defense: str
    clean_correct: float
    still_correct: float
    seconds_per_target: float
    flips_per_target: float
    edits_to_flip: dict[str, int]
    checks: list[dict[str, Any]]
    example: dict[str, Any] | None
    notes: list[str]


def summarize_run(
    settings: NettackConfig,
    full_graph: NodeGraph,
    attacker: Nettack,
    results: Results,
    evaluations: Sequence[Evaluation],
    seconds: Mapping[str, float],
) -> NettackSummary:
    checks = [evaluation.summarize() for evaluation in evaluations]
    # The first victim under the first defense, or else the first victim, or else the surrogate.
    primary = next((check for check in checks if check["defense"] in EDGE_FILTERS), checks[:2][-1])
    edits = sorted(count for result in results if (count := result.edits_to_flip) is not None)
    return {
        "job": settings.job,
        "data": describe_graph(attacker.graph),
        "perturb": str(settings.perturb),
        "influencers": settings.influencers,
        "knowledge": settings.knowledge,
        "evaluate": str(settings.evaluate),
        "is_map": settings.is_map,
        "targets": [result.target for result in results],
        "victim": primary["victim"],
        "defense": primary["defense"],
        "clean_correct": primary["methods"]["clean"]["correct"],
        "still_correct": primary["methods"]["nettack"]["correct"],
        "seconds_per_target": seconds["nettack"],
        "flips_per_target": sum(len(result.flips) for result in results) / len(results),
        "edits_to_flip": {**Counter(map(str, edits)), "never": len(results) - len(edits)},
        "checks": checks,
        "example": _select_example(attacker.graph, results),
        "notes": [*full_graph.notes, *_iter_notes(settings, len(full_graph), attacker, results)],
    }


def list_target_rows(graph: NodeGraph, results: Results) -> list[dict[str, Any]]:
    degrees = graph.degrees[graph.find([result.target for result in results])]
    return [
        {
            "target": result.target,
            "class": graph.classes[result.label] if graph.classes else result.label,
            "degree": degree,
            "budget": result.budget,
            "flips": len(result.flips),
            "edits_to_flip": result.edits_to_flip,
            "margin_before": result.clean_margin,
            "margin_after": result.margin,
            "stopped": result.stopped,
        }
        for result, degree in zip(results, degrees.tolist(), strict=True)
    ]


def write_tables(directory: Path, attacks: AttacksByMethod, evaluations: list[Evaluation]) -> None:
    for index, (method, results) in enumerate(attacks.items()):  # baselines follow Nettack
        rows = (
            {"target": result.target, "step": step} | {key: flip[key] for key in _FLIP_COLUMNS}
            for result in results
            for step, flip in enumerate(result.get_flip_records(), 1)
        )
        file_name = f"flips-{method}.csv" if index else "flips.csv"
        write_csv(directory / file_name, rows, ["target", "step", *_FLIP_COLUMNS])
    margin_rows = (
        {"victim": entry.victim, "defense": entry.defense, "method": method}
        | {"target": attacks["nettack"][index].target, "retraining": seed, "margin": float(margin)}
        for entry in evaluations
        for method, margins in entry.margins.items()
        for (index, seed), margin in np.ndenumerate(margins)
    )
    write_csv(directory / "margins.csv", margin_rows)


def _select_example(graph: NodeGraph, results: Results) -> dict[str, Any] | None:
    """Return a neighborhood to plot, preferably of a successful attack with about five flips."""
    result = min(results, key=lambda r: (not r.flips, not r.edits_to_flip, abs(len(r.flips) - 5)))
    if not (flips := result.flips[:_MAX_EXAMPLE_SIZE]):
        return None
    changed_edges = compute_net_flips(flips, "edge")
    neighbors = graph.get_neighbors(int(graph.find(result.target)))
    endpoints = graph.find([result.target, *(flip.node for flip in flips), *changed_edges.ravel()])
    subgraph = graph.subgraph(np.concatenate([endpoints, neighbors[:_MAX_EXAMPLE_SIZE]]))
    edges = subgraph.ids[np.transpose(subgraph.adjacency().nonzero())]
    return {
        "target": result.target,
        "label": result.label,
        "clean_margin": result.clean_margin,
        "nodes": np.column_stack([subgraph.ids, subgraph.labels]).tolist(),
        "edges": edges[edges[:, 0] < edges[:, 1]].tolist(),
        "changed_edges": changed_edges.tolist(),
        "flips": result.get_flip_records()[:_MAX_EXAMPLE_SIZE],
        "is_whole": max(len(result.flips), len(neighbors)) <= _MAX_EXAMPLE_SIZE,
    }


def _iter_notes(
    settings: NettackConfig, full_node_count: int, attacker: Nettack, results: Results
) -> Iterator[str]:
    if len(graph := attacker.graph) < full_node_count:
        yield f"The largest component was used: {len(graph):,} of {full_node_count:,} nodes."
    elif settings.targets and not settings.is_map:
        yield f"The whole graph was used: {len(graph):,} nodes."
    if attacker.feature_flip_error:
        yield f"{attacker.feature_flip_error} Only edges were flipped."
    if settings.evaluate == "none":
        yield "Only the attacker's own surrogate was checked; --evaluate tries other models."
    if not settings.targets and len(results) < settings.target_count:
        yield f"The surrogate classifies only {len(results):,} test node(s) correctly."
    labels = graph.labels[graph.find([result.target for result in results])]
    stops = Counter(result.stopped for result in results)
    misclassified_count = sum(result.edits_to_flip == 0 for result in results)
    counts = {
        "were misclassified by the surrogate before any flip": misclassified_count,
        "have no label, so the surrogate's prediction is used": (labels < 0).sum(),
        f"have fewer than {settings.influencers} neighbours, so all of them were influencers": sum(
            0 < len(result.influencers) < settings.influencers for result in results
        ),
        "are isolated, so no neighbour could influence them": stops["no neighbours"],
        "were not attacked, since the attacker saw no training node": stops["no labels seen"],
        "kept some budget, since no allowed flip lowered the margin": stops["no flip helps"],
    }
    yield from (f"{count:,} target(s) {text}." for text, count in counts.items() if count)
