"""The victim's three back ends: in-process, the prediction service and the oblivious servers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from graphward.attacks.extraction.trial import Victim
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data.nodes.graph import NodeGraph
from graphward.data.partitioning.nodes import get_default_split
from graphward.defenses.output_perturbation import compute_finite_logits, compute_utility_loss
from graphward.experiments.extraction.config import ExtractConfig
from graphward.io.downloads import get_data_directories
from graphward.models.node.base import NodeModel
from graphward.models.node.spec import NodeSpec
from graphward.models.predictions import Predictions
from graphward.oblivious.limits import MAX_QUERY_NODES
from graphward.serving.response_cache import ResponseCache
from graphward.training.node_victims import train_victim

type _Connection = tuple[str, tuple[str, ...], str, Callable[[list[int]], Predictions], int]
"""A live victim's kind, classes, model version, query function and maximum batch size."""


@dataclass(frozen=True)
class VictimBackend:
    kind: str
    classes: tuple[str, ...]
    get_victim: Callable[[int], Victim]  # Maps a seed to its victim.
    trained_model: NodeModel | None = None  # The first seed's victim, if this run trained it.
    cache: ResponseCache | None = None


@contextmanager
def open_backend(
    settings: ExtractConfig, graph: NodeGraph, model: NodeModel | None, seeds: Sequence[int]
) -> Iterator[VictimBackend]:
    if not settings.is_live:
        yield _build_local_backend(settings, graph, model, seeds)
        return
    from graphward.transport.credentials import Credentials

    labels = compute_finite_logits(model, graph).argmax(1) if model else None
    connect = _connect_service if settings.server is not None else _connect_oblivious
    with connect(settings, graph) as (kind, classes, version, query_nodes, batch_size):
        if model and model.spec.classes != classes:
            raise GraphwardError(f"{settings.model} has other classes than the {kind}: {classes}.")
        path = Path(settings.receipts or get_data_directories("receipts")[-1] / "answers.sqlite")
        subject = Credentials.read(Path(str(settings.credentials)), "client").certificate.subject
        with closing(ResponseCache(path, f"{version} {subject.rfc4514_string()}")) as cache:
            oracle = partial(cache.get_predictions, query_nodes, batch_size)
            victim = Victim(oracle, classes, labels)
            try:
                yield VictimBackend(kind, classes, lambda _: victim, cache=cache)
            except GraphwardError as error:
                if not len(cache):
                    raise
                raise type(error)(
                    f"{error} The {len(cache):,} answer(s) received so far are cached in "
                    f"{cache.path}, and a rerun does not query them again."
                ) from None


def _build_local_backend(
    settings: ExtractConfig, graph: NodeGraph, model: NodeModel | None, seeds: Sequence[int]
) -> VictimBackend:
    if (ensemble := model) is None:
        spec = NodeSpec.from_graph(graph, settings.code or "gcn")
        split = get_default_split(graph, settings.seed)
        ensemble = train_victim(graph, spec, split, seeds=seeds, device=settings.device)
    classes = ensemble.spec.classes

    def get_victim(seed: int) -> Victim:
        logits = compute_finite_logits(model or ensemble.get_member(seeds.index(seed)), graph)
        served = settings.build_perturbation().apply(logits, make_rng(seed, "answer noise"))
        labels, loss = logits.argmax(1), compute_utility_loss(logits, served)
        return Victim(lambda ids: served.take(graph.ids.searchsorted(ids)), classes, labels, loss)

    if model:
        return VictimBackend("model file", classes, get_victim)
    kind = f"trained {ensemble.spec.name if settings.code else 'GCN'}"
    return VictimBackend(kind, classes, get_victim, ensemble.get_member(0))


@contextmanager
def _connect_service(settings: ExtractConfig, graph: NodeGraph) -> Iterator[_Connection]:
    from graphward.serving.client import PredictionClient

    with PredictionClient(str(settings.server), str(settings.credentials)) as client:
        hint = "pass the service's graph as --data"
        if client.has_text_ids != graph.has_text_ids:
            raise GraphwardError(f"Of the service and {graph.name}, only one has text ids; {hint}.")
        if client.nodes != (count := len(graph) if graph.has_text_ids else graph.ids[-1] + 1):
            raise GraphwardError(
                f"The service has {client.nodes:,} nodes, and {graph.name} has {count:,}; {hint}."
            )
        version, batch_size = client.model_version, client.max_batch_size
        yield "prediction service", client.classes, version, client.query, batch_size


@contextmanager
def _connect_oblivious(settings: ExtractConfig, graph: NodeGraph) -> Iterator[_Connection]:
    from graphward.oblivious.client import Client

    def query_nodes(nodes: list[int]) -> Predictions:
        assert manifest.graph
        answer = client.query(nodes if manifest.graph.has_ids else graph.find(nodes).tolist())
        return Predictions(answer.labels, answer.probabilities)

    with Client(str(settings.oblivious), str(settings.credentials)) as client:
        classes, manifest = client.query([]).classes, client.get_status().manifest
        assert manifest.graph and manifest.model
        if manifest.model.features != graph.features.shape[1]:
            raise GraphwardError(
                f"The servers' graph has {manifest.model.features:,} features, and {graph.name} "
                f"has {graph.features.shape[1]:,}; pass their graph as --data."
            )
        yield "oblivious servers", classes, manifest.chain, query_nodes, MAX_QUERY_NODES
