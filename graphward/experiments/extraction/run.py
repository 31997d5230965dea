"""`graphward extract`: train a surrogate of a node classifier from queries, and score it."""

from pathlib import Path

from threadpoolctl import threadpool_limits

from graphward.attacks.extraction.registry import load_selector
from graphward.attacks.extraction.trial import Trial
from graphward.core.callbacks import Callback
from graphward.core.devices import limit_threads, require_device
from graphward.core.errors import GraphwardError
from graphward.core.experiment import experiment
from graphward.core.results import open_job_directory, write_csv
from graphward.core.storage import require_empty_directory, write_atomically
from graphward.data.nodes.graph import NodeGraph
from graphward.experiments.extraction.config import ExtractConfig
from graphward.experiments.extraction.policy_training import load_policy
from graphward.experiments.extraction.report import ExtractionResult
from graphward.experiments.extraction.summary import summarize_trials
from graphward.experiments.extraction.victims import open_backend
from graphward.models.files import MODEL_FILE, encode_model
from graphward.models.node.loading import load_node_file
from graphward.models.provenance import Provenance
from graphward.tasks.node_graphs import load_job_graph
from graphward.training.node_victims import describe_training

_QUERIES_PER_CLASS = 20


@experiment(ExtractConfig)
def extract(settings: ExtractConfig, callback: Callback) -> ExtractionResult:
    """Run a model extraction attack, and write a run directory.

    Args:
        overrides: The settings of `graphward extract`. `data` may also be a graph object.

    Raises:
        GraphwardError: A setting or a file is invalid, or a live victim refuses a query.
    """
    require_device(settings.device)
    if settings.out:
        require_empty_directory(Path(settings.out).expanduser())
    settings, graph = load_job_graph(settings)
    data_hash = graph.hash_content()
    if model := load_node_file(settings.model, settings.code, graph) if settings.model else None:
        graph = model.to(settings.device).spec.align_features(graph)
    pool_size, notes = _get_pool_size(settings, graph), list(graph.notes)
    policy, policy_graphs = load_policy(settings.policy) if settings.uses_policy else (None, [])
    if graph.name.casefold() in map(str.casefold, policy_graphs):
        notes.append(f"GPA's policy was trained on the true labels of {graph.name}.")
    selectors = {name: load_selector(name, policy) for name in settings.list_selectors()}
    seeds, trials = range(settings.seed, settings.seed + settings.seeds), []
    backend_context = open_backend(settings, graph, model, seeds)
    with limit_threads(), threadpool_limits(1), backend_context as backend:
        budget = settings.budget or min(_QUERIES_PER_CLASS * len(backend.classes), pool_size)
        settings = settings.model_copy(update={"budget": budget})
        for seed in seeds:
            trials.append(trial := Trial(graph, seed, pool_size, settings.test_queries))
            trial.run(backend.get_victim(seed), selectors, settings.surrogate, budget)
            if len(seeds) > 1:
                callback.on_message(f"Seed {seed} is done ({len(trials)} of {len(seeds)}).")
    if backend.trained_model:
        notes += describe_training(graph, backend.trained_model.spec)
    summary = summarize_trials(settings, backend, trials, notes)
    # Created last, so that an interrupted attack can be rerun with the same --out.
    with open_job_directory(settings, {"data": data_hash}) as directory:
        content = encode_model(trials[0].surrogate, Provenance(training="extracted"))
        write_atomically(directory / MODEL_FILE, content)
        if backend.trained_model:
            content = encode_model(backend.trained_model, Provenance(training="centralized"))
            write_atomically(directory / "victim.safetensors", content)
        write_csv(directory / "queries.csv", (row for trial in trials for row in trial.query_rows))
        write_csv(directory / "scores.csv", (row for trial in trials for row in trial.score_rows))
        return ExtractionResult(path=directory, summary=summary).save()


def _get_pool_size(settings: ExtractConfig, graph: NodeGraph) -> int:
    size = round(settings.pool * len(graph))
    if not 0 < size < len(graph):
        raise GraphwardError(
            f"--pool {settings.pool:g} selects {size:,} of the {len(graph):,} nodes of "
            f"{graph.name}; it must select at least one, and leave at least one for scoring."
        )
    if (settings.budget or 0) > size:
        raise GraphwardError(
            f"--budget {settings.budget:,} exceeds the pool of {size:,} nodes that the attacker "
            "may query; lower --budget or raise --pool."
        )
    if settings.test_queries > (limit := len(graph) - size):
        raise GraphwardError(f"--test-queries may be at most {limit:,}, the nodes not in the pool.")
    return size
