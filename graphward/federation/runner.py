"""The round loop: it runs one federation on any runtime, from its checkpoint to its last round."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from threading import Event
from time import monotonic, perf_counter, sleep
from typing import Any

from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.executor import WorkerPool, get_cpu_count, start_worker_pool
from graphward.defenses import Defense
from graphward.federation import adapted_triggers
from graphward.federation.checkpoint import Checkpoint
from graphward.federation.config import RunConfig
from graphward.federation.defense_setup import make_defense
from graphward.federation.setup import FederationSetup
from graphward.federation.writer import RunWriter
from graphward.models.flat import FlatModel, Weights
from graphward.runtime.base import Runtime, WorkerLostError
from graphward.server.aggregation import RoundAggregator
from graphward.server.evaluation import Evaluator, Scores, select_round_index
from graphward.server.round_record import AggregationReport, RoundRecord
from graphward.server.sampling import sample_clients
from graphward.server.server_trainer import ServerTrainer
from graphward.training.local_training import warm_up_kernels

_MAX_CONSECUTIVE_WORKER_LOSSES = 4
_MIN_CHECKPOINT_INTERVAL_SECONDS = 3.0
_MIN_INTERVAL_TO_SAVE_TIME_RATIO = 50
_RETRY_DELAY_SECONDS = 1
_MAX_LISTED_CLIENTS = 5


@dataclass
class QuorumPolicy:
    """Repeats a round until it has `quorum` valid replies, for up to `timeout_seconds`."""

    quorum: int
    timeout_seconds: float
    log: Callable[[str], None] = lambda _: None
    wait_for_clients: Callable[[int, float], object] = lambda *_: None
    _deadlines: dict[int, float] = field(default_factory=dict)

    def wait_for_retry(self, server_round: int, report: AggregationReport) -> None:
        """Block until the round can be repeated, or raise GraphwardError after the timeout."""
        dropped = list(report.dropped.items())[:_MAX_LISTED_CLIENTS]
        reasons = "; ".join(f"client {client_id}: {reason}" for client_id, reason in dropped)
        message = f"Round {server_round} has fewer than {self.quorum} usable replies ({reasons})."
        if server_round not in self._deadlines:
            self._deadlines = {server_round: monotonic() + self.timeout_seconds}
            self.log(f"{message} It will be repeated.")
        if monotonic() >= (deadline := self._deadlines[server_round]):
            raise GraphwardError(f"{message} Finished rounds are saved; continue with --resume.")
        sleep(_RETRY_DELAY_SECONDS)
        self.wait_for_clients(self.quorum, deadline - monotonic())


class Federation:
    """The federation under test ("model") or its clean twin ("twin").

    A local runtime replays rounds exactly, so it is saved every few seconds. Remote clients can
    repeat only their last round, so a remote runtime is saved after every round.

    Training always continues from the last round. The result is the round with the best validation
    score, or the last round if there is no validation set.
    """

    def __init__(
        self, name: str, context: RunContext[Any], quorum_policy: QuorumPolicy | None = None
    ) -> None:
        self.name, self._context, self._quorum_policy = name, context, quorum_policy
        self._settings, self._plan = context.setup.settings, context.setup.training_config
        self._scores_clients = self._settings.score_clients
        self._plan_json = self._plan.model_dump_json()
        self._store = context.writer.open_checkpoint_store(name)
        self._checkpoint = self._store.load()
        self.records = context.writer.records[name] = list(self._checkpoint.records)
        self._selected_weights: Weights = {}
        self._selected_scores: Scores = {}
        self._evaluator, self._triggers = context.evaluator, dict[int, str]()

    @property
    def is_finished(self) -> bool:
        return bool(len(self.records) == self._settings.rounds)

    def run(self, create_runtime: Callable[[], Runtime]) -> None:
        """Train the remaining rounds. After a worker loss, resume on a new runtime."""
        loss_count = 0
        while not self.is_finished:
            initial_round_count = len(self.records)
            try:
                with create_runtime() as runtime:
                    return self._run_rounds(runtime)
            except WorkerLostError as error:
                self._checkpoint = self._store.load()
                self.records[:] = self._checkpoint.records
                loss_count = 1 if len(self.records) > initial_round_count else loss_count + 1
                if loss_count == _MAX_CONSECUTIVE_WORKER_LOSSES:
                    raise GraphwardError(
                        f"A worker was lost {loss_count} times in a row ({error}). If memory ran "
                        "out, --resume with fewer --workers."
                    ) from error
                self._context.callback.on_message(
                    f"A worker was lost; resuming from round {len(self.records) + 1}."
                )
        # The checkpoint may predate some of the scores that the summary needs.
        sections = self._checkpoint.sections
        self._set_triggers(adapted_triggers.merge_triggers(self.records))
        self.records[-1].scores = self._start_scoring(sections["model"])()
        return self._finish(sections.get("selected") or sections["model"])

    def _run_rounds(self, runtime: Runtime) -> None:
        """Score each round while the next one trains, except for a round that is saved.

        A round's `seconds` therefore cover its training and the previous round's scoring. A saved
        round is scored at once, because the clients and the defense must not advance before the
        save.
        """
        weights, aggregator = self._restore_checkpoint(runtime)
        stop_event, last_round = self._context.stop_event, self._settings.rounds
        next_save_time = perf_counter() + _MIN_CHECKPOINT_INTERVAL_SECONDS
        finish_previous = None
        for server_round in range(len(self.records) + 1, last_round + 1):
            start_time = perf_counter()
            weights, record, finish_scoring = self._train_round(
                server_round, weights, runtime, aggregator
            )
            if finish_previous:
                self._report_round(finish_previous())
            is_due = server_round == last_round or perf_counter() > next_save_time
            must_save = is_due or runtime.is_remote or stop_event.is_set()
            finish_previous = None if must_save else finish_scoring
            if must_save:
                finish_scoring()
            record.seconds = perf_counter() - start_time
            if must_save:
                next_save_time = self._save_checkpoint(weights, runtime, aggregator)
                self._report_round(record)
                if stop_event.is_set() and not self.is_finished:
                    raise CancelledError
        self._finish(self._selected_weights)

    def _train_round(
        self, server_round: int, weights: Weights, runtime: Runtime, aggregator: RoundAggregator
    ) -> tuple[Weights, RoundRecord, Callable[[], RoundRecord]]:
        """Return the next model, its record, and a function that waits for its scores."""
        defense, settings, failure_counts = aggregator.defense, self._settings, Counter[int]()
        while True:
            count, seed = settings.clients_per_round, settings.seed
            client_ids = sample_clients(
                runtime.client_ids, count, seed, server_round, failure_counts
            )
            config = {"plan": self._plan_json, "server-round": server_round}
            defense.configure_round(server_round, weights["parameters"], config, client_ids)
            updates = runtime.train_round(weights, config, client_ids)
            models = updates.copy_client_models() if self._scores_clients else {}
            new_weights, report = aggregator.aggregate(server_round, updates)
            if new_weights or not self._quorum_policy:
                break
            self._quorum_policy.wait_for_retry(server_round, report)
            failure_counts.update(report.dropped.keys())
        weights, record = new_weights or weights, RoundRecord(round=server_round, **vars(report))
        record.triggers = self._read_changed_triggers(runtime, client_ids)
        self._set_triggers(self._triggers | record.triggers)
        start_scoring = self._start_scoring
        get_scores = start_scoring(weights)
        client_getters = {i: start_scoring(models[i]) for i in models if i in report.shares}

        def finish_scoring() -> RoundRecord:
            record.scores = get_scores()
            record.client_scores = {i: get() for i, get in client_getters.items()}
            self.records.append(record)
            if select_round_index(
                [self._selected_scores, record.scores], self._plan.model.objective
            ):
                self._selected_weights, self._selected_scores = weights, record.scores
            return record

        return weights, record, finish_scoring

    def _start_scoring(self, weights: Weights) -> Callable[[], Scores]:
        return self._evaluator.start(weights)

    def _read_changed_triggers(self, runtime: Runtime, client_ids: Sequence[int]) -> dict[int, str]:
        adaptive_ids = self._context.setup.adaptive_parts.keys() & client_ids
        triggers = adapted_triggers.read_triggers(runtime, sorted(adaptive_ids))
        return {i: text for i, text in triggers.items() if text != self._triggers.get(i)}

    def _set_triggers(self, triggers: dict[int, str]) -> None:
        """Score later rounds on the adaptive attackers' `triggers`."""
        if triggers != self._triggers:
            setup = adapted_triggers.apply_triggers(self._context.setup, triggers)
            self._evaluator, self._triggers = self._context.with_setup(setup).evaluator, triggers

    def _create_defense(self) -> Defense:
        context = self._context
        return make_defense(
            self._settings, context.setup.client_count, context.create_server_trainer
        )

    def _report_round(self, record: RoundRecord) -> None:
        self._context.writer.report_round(self.name, record)
        metrics = record.scores | {"dropped": len(record.dropped)}
        self._context.callback.on_progress(self.name, record.round, self._settings.rounds, metrics)

    def _restore_checkpoint(self, runtime: Runtime) -> tuple[Weights, RoundAggregator]:
        checkpoint, self._checkpoint = self._checkpoint, Checkpoint()
        aggregator = RoundAggregator(
            self._create_defense(),
            quorum=self._quorum_policy.quorum if self._quorum_policy else 0,
            clip_statistics=self._settings.clip_statistics,
        )
        aggregator.load_state_dict(checkpoint.sections)
        runtime.load_state_dict(checkpoint.clients)
        self._set_triggers(adapted_triggers.merge_triggers(checkpoint.records))
        plan, weights = self._plan, checkpoint.sections.get("model")
        scores = [record.scores for record in checkpoint.records] or [{}]
        self._selected_scores = scores[select_round_index(scores, plan.model.objective)]
        self._selected_weights = checkpoint.sections.get("selected") or weights or {}
        return weights or FlatModel(plan.model, seed=plan.seed).get_weights(), aggregator

    def _save_checkpoint(
        self, weights: Weights, runtime: Runtime, aggregator: RoundAggregator
    ) -> float:
        """Return the time of the next save."""
        start_time = perf_counter()
        sections = {} if self.is_finished else aggregator.state_dict()
        if self._selected_weights is not weights:
            sections["selected"] = self._selected_weights
        clients = {} if self.is_finished else runtime.state_dict()
        self._store.save(Checkpoint(self.records, {"model": weights} | sections, clients))
        interval = _MIN_INTERVAL_TO_SAVE_TIME_RATIO * (perf_counter() - start_time)
        interval *= runtime.federation_count
        return start_time + max(_MIN_CHECKPOINT_INTERVAL_SECONDS, interval)

    def _finish(self, selected_weights: Weights) -> None:
        model = FlatModel(self._plan.model).load(selected_weights).module
        self._context.writer.write_model(self.name, model)


@dataclass(frozen=True)
class RunContext[Config: RunConfig]:
    setup: FederationSetup[Config]
    writer: RunWriter
    callback: Callback
    workers: WorkerPool
    evaluator: Evaluator
    stop_event: Event = field(default_factory=Event)

    def with_setup(self, setup: FederationSetup[Config]) -> RunContext[Config]:
        """Return a context that scores the evaluation sets of `setup`."""
        spec, device = setup.training_config.model, setup.settings.device
        evaluator = Evaluator(setup.evaluation_sets, spec, device, self.workers)
        return replace(self, setup=setup, evaluator=evaluator)

    def create_server_trainer(self) -> ServerTrainer:
        setup = self.setup
        assert setup.root_dataset is not None
        return ServerTrainer(
            setup.root_dataset, setup.training_config, setup.settings.device, self.workers
        )


@contextmanager
def create_run_context[Config: RunConfig](
    setup: FederationSetup[Config], writer: RunWriter, callback: Callback
) -> Iterator[RunContext[Config]]:
    plan, device, evaluation_sets = (
        setup.training_config,
        setup.settings.device,
        setup.evaluation_sets,
    )
    with ExitStack() as stack:
        flower_logger = logging.getLogger("flwr")
        stack.callback(flower_logger.setLevel, flower_logger.level)
        flower_logger.setLevel(logging.ERROR)
        workers = stack.enter_context(start_worker_pool(setup.settings.workers or get_cpu_count()))
        callback.on_stage("Loading kernels (a new model shape compiles once)")
        workers.submit(lambda: warm_up_kernels(plan, evaluation_sets.clean, device)).result()
        evaluator = Evaluator(evaluation_sets, plan.model, device, workers)
        yield RunContext(setup, writer, callback, workers, evaluator)
