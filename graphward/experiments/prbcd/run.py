"""`graphward prbcd`: flip a fraction of a graph's edges to lower a model's test accuracy."""

from functools import partial

from graphward.attacks.nettack.attack import get_editable_source
from graphward.attacks.prbcd.harness import count_flips
from graphward.attacks.prbcd.trial import TrialRunner
from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.experiment import experiment
from graphward.core.results import open_job_directory, write_csv
from graphward.data.nodes.graph import NodeGraph
from graphward.data.partitioning.nodes import get_default_split
from graphward.experiments.prbcd.config import PrbcdConfig
from graphward.experiments.prbcd.report import PrbcdResult
from graphward.experiments.prbcd.summary import iter_flip_rows, list_id_pairs, summarize_trials
from graphward.models.node.base import NodeModel
from graphward.models.node.loading import load_node_file
from graphward.models.node.spec import NodeSpec
from graphward.models.shapes import NODE_WIDTH
from graphward.tasks.node_graphs import load_job_graph


@experiment(PrbcdConfig)
def prbcd(settings: PrbcdConfig, callback: Callback) -> PrbcdResult:
    """Attack a node classifier's test accuracy with edge flips, and write a run directory.

    Args:
        overrides: The settings of `graphward prbcd`. `data` may also be any object that
            `load_graph` accepts.

    Raises:
        GraphwardError: A setting or a file is invalid, the graph has no test node, or the model
            has no gradient with respect to its edges.
    """
    source = settings.get_source("data")
    settings, loaded_graph = load_job_graph(settings)
    spec, model = _load_victim(settings, loaded_graph)
    graph = spec.align_features(loaded_graph)
    if not len((split := get_default_split(graph, settings.seed)).test):
        raise GraphwardError(f"The split of {graph.name} has no labelled test node to attack.")
    budget = count_flips(graph, settings.budget)
    if settings.block_size and settings.block_size <= budget:
        raise GraphwardError(
            f"--block-size {settings.block_size:,} must exceed the budget of {budget:,} flips."
        )
    filters = settings.build_filters(graph)
    runner = TrialRunner(
        graph=graph,
        split=split,
        spec=spec,
        pretrained=model,
        retrain=settings.evaluate == "poisoning",
        defenses={name: edge_filter.filter_edges for name, edge_filter in filters.items()},
    )
    options = settings.model_dump(include={"method", "loss", "epochs", "block_size"})
    with open_job_directory(settings, {"data": loaded_graph.hash_content()}) as directory:
        trials = []
        for seed in range(settings.seed, settings.seed + settings.seeds):
            track = partial(callback.track, description=f"Attacking: seed {seed}")
            trials.append(runner.run_trial(seed, budget, track=track, **options))
        flips = {trial.seed: trial.attack.keys for trial in trials}
        random_flips = {trial.seed: trial.attack.random_keys for trial in trials}
        for name, keys in (("flips.csv", flips), ("flips-random.csv", random_flips)):
            write_csv(
                directory / name, iter_flip_rows(graph, keys), ["seed", "node", "other", "added"]
            )
        return PrbcdResult(
            {seed: list_id_pairs(graph, keys) for seed, keys in flips.items()},
            get_editable_source(source, loaded_graph),
            path=directory,
            summary=summarize_trials(settings, runner, trials),
        ).save()


def _load_victim(settings: PrbcdConfig, graph: NodeGraph) -> tuple[NodeSpec, NodeModel | None]:
    if not settings.model or settings.model in NODE_WIDTH:
        return NodeSpec.from_graph(graph, settings.code or settings.model or "gcn"), None
    model = load_node_file(settings.model, settings.code, graph)
    if model.spec.classes != graph.classes:
        raise GraphwardError(f"{settings.model} has other classes than {graph.name}.")
    return model.spec, model
