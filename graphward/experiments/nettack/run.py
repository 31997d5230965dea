"""`graphward nettack`: attack each target separately, and evaluate the flips on victims."""

import io
from dataclasses import replace
from math import inf
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING

import numpy as np

from graphward.attacks.nettack.attack import MAX_DEFAULT_BUDGET, Nettack, get_editable_source
from graphward.attacks.nettack.evaluation import attack_targets, evaluate_surrogate, select_targets
from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.experiment import experiment
from graphward.core.results import open_job_directory, write_csv
from graphward.core.rng import make_rng
from graphward.core.storage import write_atomically
from graphward.data.nodes.graph import NodeGraph, NodeId
from graphward.data.partitioning.nodes import get_default_split, make_random_split
from graphward.experiments.nettack.config import BASELINES, SURROGATE_FILE, NettackConfig
from graphward.experiments.nettack.report import NettackResult
from graphward.experiments.nettack.summary import list_target_rows, summarize_run, write_tables
from graphward.models.node.spec import NodeSpec
from graphward.tasks.node_graphs import load_job_graph

if TYPE_CHECKING:  # these import torch, which the search does not need
    from graphward.attacks.nettack.victims import Victim
    from graphward.models.node.base import NodeModel

_LARGE_NODE_COUNT = 200_000  # a map costs its square, and each retraining takes a minute


@experiment(NettackConfig)
def nettack(settings: NettackConfig, callback: Callback) -> NettackResult:
    """Run Nettack and its baselines, evaluate their flips, and write a run directory.

    Args:
        overrides: The settings of `graphward nettack`. `data` may also be any graph that
            `Nettack` accepts, and `surrogate` an array.

    Raises:
        GraphwardError: A setting or a file is invalid, or a target is not a node of the graph.
    """
    if settings.device != "cpu":  # the attack itself does not import torch
        from graphward.core.devices import require_device

        require_device(settings.device)
    source, weights, model = settings.get_source("data"), settings.get_source("surrogate"), None
    settings, full_graph = load_job_graph(settings.with_source_name("surrogate", SURROGATE_FILE))
    weights = _load_weights(weights) if isinstance(weights, str) else weights
    if settings.model:
        from graphward.models.node.loading import load_node_file

        model = load_node_file(settings.model, settings.code, full_graph).to(settings.device)
        full_graph = model.spec.align_features(full_graph)
    graph, settings = _resolve_config(full_graph, settings)
    attacker = Nettack(graph, weights, seed=settings.seed)
    perturb = attacker.resolve_perturb_mode(settings.perturb)
    settings = settings.model_copy(update={"perturb": perturb})
    victims = _build_victims(settings, graph, model) if settings.evaluate != "none" else []
    seeds = make_rng(settings.seed, "victims").integers(2**62, size=settings.retrainings).tolist()
    common = settings.model_dump(include={"perturb", "constraints", "knowledge"})
    common["stop_at_flip"] = settings.stop_at_flip or settings.is_map
    methods = {"nettack": common | {"influencers": settings.influencers}}
    methods |= {name: common | BASELINES[name] for name in settings.get_list("baselines")}

    with open_job_directory(settings, {"data": full_graph.hash_content()}) as directory:
        budgets = _select_target_budgets(attacker, settings)
        attacks, seconds = attack_targets(attacker, budgets, methods, callback)
        evaluations = [evaluate_surrogate(attacker, attacks, replay=settings.knowledge < 1)]
        evaluations += [victim.evaluate(graph, attacks, seeds, callback) for victim in victims]
        results = attacks["nettack"]
        np.save(buffer := io.BytesIO(), attacker.surrogate.weights)
        write_atomically(directory / SURROGATE_FILE, buffer.getvalue())
        write_csv(directory / "targets.csv", target_rows := list_target_rows(graph, results))
        write_tables(directory, attacks, evaluations)
        summary = summarize_run(settings, full_graph, attacker, results, evaluations, seconds)
        summary["notes"] += dict.fromkeys(note for v in victims for note in v.list_notes(graph))
        source = get_editable_source(source, full_graph)
        by_id = {result.target: replace(result, source=source) for result in results}
        run = NettackResult(by_id, evaluations, target_rows, path=directory, summary=summary)
        return run.save()


def _load_weights(path: str) -> np.ndarray:
    """Memory-map `path`, so that a wrong shape is rejected unread. Pickles are never loaded."""
    try:
        return np.lib.format.open_memmap(Path(path).expanduser(), mode="r")
    except OSError as error:
        raise GraphwardError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError, OverflowError, TokenError:
        raise GraphwardError(
            f"{path} is not an .npy file of numbers, or is damaged; save W with numpy.save."
        ) from None


def _resolve_config(graph: NodeGraph, settings: NettackConfig) -> tuple[NodeGraph, NettackConfig]:
    target_ids, node_count = _find_target_ids(graph, settings), len(graph)
    # A model from `graphward train` is evaluated on the split that it was trained on.
    split = get_default_split(graph, settings.seed) if settings.model else None
    graph = replace(graph, split=split)
    if settings.largest_component:
        component = graph.largest_component()
        if not (outside := sorted(set(target_ids).difference(component.ids.tolist()))):
            graph = component
        elif "largest_component" in settings.model_fields_set:
            verb = "is" if graph.degrees[graph.find(outside[0])] else "is isolated, and so"
            raise GraphwardError(
                f"Node {outside[0]!r} {verb} outside the largest component of {graph.name}; use "
                "--no-largest-component to attack it."
            )
    if (is_large := len(graph) > _LARGE_NODE_COUNT) and settings.is_map:
        raise GraphwardError(
            f"A map is limited to {_LARGE_NODE_COUNT:,} nodes, and {graph.name} has "
            f"{len(graph):,}. List some --targets, or sample more of them with --target-count."
        )
    has_custom_victim = settings.model or settings.code
    has_victims = has_custom_victim or settings.victims or settings.get_list("defense")
    if not (evaluate := settings.evaluate):
        needs_retraining = "deepwalk" in settings.get_list("victims")
        is_evasion = (settings.model or settings.is_map) and not needs_retraining
        is_skipped = (settings.is_map or is_large) and not has_victims
        evaluate = "none" if is_skipped else "evasion" if is_evasion else "poisoning"
    if not graph.split and not (settings.surrogate and settings.targets and evaluate == "none"):
        graph = replace(graph, split=make_random_split(graph, settings.seed))
    resolved = {
        "evaluate": evaluate,
        "victims": settings.victims or (None if has_custom_victim or evaluate == "none" else "gcn"),
        "baselines": settings.baselines or ("none" if settings.is_map else "gradient,random"),
        "largest_component": len(graph) < node_count,
    }
    return graph, settings.model_copy(update=resolved)


def _find_target_ids(graph: NodeGraph, settings: NettackConfig) -> list[NodeId]:
    rows = graph.find(settings.list_target_ids(graph.has_text_ids))
    return list(dict.fromkeys(graph.ids[rows].tolist()))


def _select_target_budgets(attacker: Nettack, settings: NettackConfig) -> dict[NodeId, int]:
    graph, seed = attacker.graph, settings.seed
    if settings.targets:
        targets = graph.ids.tolist() if settings.is_map else _find_target_ids(graph, settings)
    else:
        assert graph.split is not None
        nodes, count = graph.split.test, settings.target_count
        targets = graph.ids[select_targets(attacker.surrogate, nodes, count, seed)].tolist()
    if settings.budget is not None:
        return dict.fromkeys(targets, settings.budget)
    # A map may include hubs, since it costs the square of the node count anyway.
    limit = inf if settings.is_map else MAX_DEFAULT_BUDGET
    return {target: attacker.get_default_budget(target, limit) for target in targets}


def _build_victims(
    settings: NettackConfig, graph: NodeGraph, model: NodeModel | None
) -> list[Victim]:
    from graphward.attacks.nettack.victims import Victim

    victims, defended = [], []
    retrain, scaling = settings.evaluate == "poisoning", settings.scaling
    if model:
        model.spec.validate_compatibility(graph)
        if model.spec.classes != graph.classes:
            raise GraphwardError(f"{settings.model} has other classes than {graph.name}.")
        victims.append(Victim("model", model.spec, retrain, model))
    elif settings.code:
        victims.append(
            Victim("model", NodeSpec.from_graph(graph, settings.code, scaling=scaling), retrain)
        )
    for name in settings.get_list("victims"):
        spec = None if name == "deepwalk" else NodeSpec.from_graph(graph, name, scaling=scaling)
        victims.append(Victim(name, spec, retrain))
    for name, edge_filter in settings.build_filters(graph).items():
        defended += [replace(v, defense=name, preprocess=edge_filter.filter_edges) for v in victims]
    return [replace(victim, device=settings.device) for victim in victims + defended]
