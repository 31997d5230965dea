"""Writing a federation's run directory. Each file is replaced atomically."""

import json
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from threading import Lock
from typing import Any

from graphward.core import results
from graphward.core.callbacks import Callback, RoundEvent, resolve_callback
from graphward.core.errors import GraphwardError
from graphward.core.plugins import get_short_name
from graphward.core.results import REPORT_FILE, SUMMARY_FILE, read_json, write_csv, write_json
from graphward.core.storage import create_directory, lock_directory, write_atomically
from graphward.federation.adapted_triggers import apply_triggers, merge_triggers
from graphward.federation.certification import summarize_certificate
from graphward.federation.checkpoint import CheckpointStore
from graphward.federation.config import RunConfig
from graphward.federation.config_file import load_resumed_config
from graphward.federation.hardening import UNHARDENED_SUFFIX, harden_federations
from graphward.federation.hardening_summary import summarize_hardened_run
from graphward.federation.input_hashes import hash_inputs, read_hashes, require_same_inputs
from graphward.federation.result import DROPPED_FILE, ROUNDS_FILE, TRIGGERS_FILE, Run, load_run
from graphward.federation.setup import FederationSetup
from graphward.federation.summary import summarize_run
from graphward.models.base import Model
from graphward.models.files import encode_model
from graphward.models.provenance import Provenance
from graphward.reporting.tensorboard import TensorBoardCallback
from graphward.server.evaluation import select_round_index
from graphward.server.round_record import RoundRecord

_NEW_RUN_HINT = "start a new run with another --out"
_REPORT_LOCK = Lock()  # matplotlib's settings are global, and stacked runs share a process


def find_finished_run(setup: FederationSetup[RunConfig]) -> Run | None:
    """Return the run to resume if it is finished. Refuse changed settings, data or classes."""
    settings = setup.settings
    if (stored_settings := load_resumed_config(settings)) is None:
        return None
    directory = Path(str(settings.out)).expanduser()
    stored_hashes, hashes = read_hashes(directory), _hash_setup_inputs(setup)
    # A file that has moved is identified by its hash.
    moved_names = {name for name, digest in hashes.items() if stored_hashes.get(name) == digest}
    ignored_names = settings.resume_mutable_fields | settings.list_inapplicable() | moved_names
    ignored_names |= {"clip_statistics"} - stored_settings.model_fields_set  # an older run lacks it
    for name, stored_value in stored_settings.model_dump(exclude=ignored_names).items():
        if (value := getattr(settings, name)) != stored_value:
            raise GraphwardError(
                f"{settings.out} was started with --{name.replace('_', '-')} {stored_value}, and "
                f"cannot resume with {value}."
            )
    require_same_inputs(stored_hashes, hashes, directory, _NEW_RUN_HINT)
    # For a run with no hash of its attack, only the stored triggers can show an edit.
    path, triggers = directory / TRIGGERS_FILE, setup.backdoor.parts
    if "attack" in hashes.keys() - stored_hashes.keys() and triggers and path.exists():
        stored_triggers = read_json(path)["local"]
        if any(trigger.to_json() not in stored_triggers for trigger in triggers):
            hint = f"restore its code, or {_NEW_RUN_HINT}"
            raise GraphwardError(f"The triggers of --attack differ from those in {path}; {hint}.")
    return load_run(directory) if (directory / REPORT_FILE).exists() else None


def _hash_setup_inputs(setup: FederationSetup[RunConfig]) -> dict[str, str]:
    hardening_hashes = setup.hardening_data.hashes if setup.hardening_data else {}
    return hash_inputs(setup.settings, setup.dataset) | hardening_hashes


@contextmanager
def open_run(
    setup: FederationSetup[RunConfig], callback: Callback, twin_directory: Path | None = None
) -> Iterator[RunWriter]:
    """Lock the run directory. Runs that share `twin_directory` share their clean federations."""
    settings = setup.settings
    if settings.tensorboard:
        callback = resolve_callback([callback, TensorBoardCallback()])
    methods = getattr(settings, "attack", settings.job), settings.defense
    label = "-".join(get_short_name(method).partition("(")[0] for method in methods)
    path = Path(settings.out).expanduser() if settings.out else results.create_run_directory(label)
    with lock_directory(path):
        if load_resumed_config(settings) is None:
            results.write_settings(path, settings, _hash_setup_inputs(setup))
        writer = RunWriter(path, setup, twin_directory, callback)
        try:
            yield writer
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                command = f"graphward {settings.job} --resume --out {path}"
                callback.on_message(f"Stopped. Continue with: {command}")
            with suppress(GraphwardError):  # the disk may be why the run ends
                writer.write_rounds()
            raise


class RunWriter:
    def __init__(
        self,
        path: Path,
        setup: FederationSetup[RunConfig],
        twin_directory: Path | None,
        callback: Callback,
    ) -> None:
        self._callback = callback
        self.path, self._setup = path, setup
        self.checkpoint_directory = path / "checkpoint"
        # The twin's scores depend on adapted triggers, and so on this run's attacked federation.
        self._twin_directory = None if setup.adaptive_parts else twin_directory
        self.records: dict[str, list[RoundRecord]] = {}
        # The checkpoints' fingerprint predates the model's `code_hash`.
        spec = setup.training_config.model.model_copy(update={"code_hash": None})
        plan = setup.training_config.model_copy(update={"model": spec})
        self._fingerprint = replace(setup, training_config=plan).fingerprint()
        id_path = self.checkpoint_directory / "run-id"
        # A shared twin may have trained in another run, and its rounds are this run's too.
        self._must_replay_twin = bool(self._twin_directory) and not id_path.exists()
        if not id_path.exists():
            create_directory(self.checkpoint_directory, mode=0o700)
            self._write_triggers()
            if partition := setup.partition:
                clients = [indices.tolist() for indices in partition.clients]
                split = {"test": partition.test.tolist(), "clients": clients}
                if setup.validation is not None:
                    split["validation"] = partition.validation.tolist()
                write_json(path / "split.json", split)
            write_atomically(id_path, uuid.uuid4().hex)
        self.run_id = id_path.read_text()
        """Tells a client whether a server resumes its run or starts another."""

    def keep_adapted_triggers(self) -> FederationSetup[Any]:
        """Store the triggers of the kept round, and return the setup that now scores them."""
        records, objective = self.records["model"], self._setup.training_config.model.objective
        index = select_round_index([record.scores for record in records], objective)
        self._setup = apply_triggers(self._setup, merge_triggers(records[: index + 1]))
        self._write_triggers()
        return self._setup

    def _write_triggers(self) -> None:
        triggers = [trigger.to_json() for trigger in self._setup.backdoor.parts]
        content = {"target_class": self._setup.settings.target_class, "local": triggers}
        write_json(self.path / TRIGGERS_FILE, content)

    def open_checkpoint_store(self, federation: str) -> CheckpointStore:
        return CheckpointStore(self._get_state_directory(federation), federation, self._fingerprint)

    def _get_state_directory(self, federation: str) -> Path:
        shared = self._twin_directory if federation != "model" else None
        return shared or self.checkpoint_directory

    def report_round(self, federation: str, record: RoundRecord) -> None:
        self._replay_twin(federation, record.round - 1)
        event = RoundEvent(
            federation=federation,
            round=record.round,
            total_rounds=self._setup.settings.rounds,
            scores=dict(record.scores),
            client_weights=dict(record.shares),
            dropped=dict(record.dropped),
            client_scores=deepcopy(record.client_scores),
            seconds=record.seconds,
            seed=self._setup.settings.seed,
            run_directory=self.path,
        )
        self._callback.on_round(event)

    def _replay_twin(self, federation: str, round_count: int) -> None:
        if federation == "twin" and self._must_replay_twin:
            self._must_replay_twin = False
            for record in self.records.get(federation, [])[:round_count]:
                self.report_round(federation, record)

    def write_model(self, federation: str, model: Model) -> None:
        provenance = Provenance.from_federation(self._setup.settings.defense)
        # With --harden, model.safetensors never holds the unhardened model, even after a crash.
        name = federation + UNHARDENED_SUFFIX * self._setup.settings.harden
        write_atomically(self.path / f"{name}.safetensors", encode_model(model, provenance))

    def finish(self, **extra: Any) -> Run:
        self._replay_twin("twin", self._setup.settings.rounds)
        self.write_rounds()
        summary = self._summarize()
        certificate = summarize_certificate(self._setup, self.path)
        write_json(self.path / SUMMARY_FILE, {**summary, **certificate, **extra}, indent=2)
        run = load_run(self.path)
        with _REPORT_LOCK:
            write_atomically(self.path / REPORT_FILE, run.render_report())
        shutil.rmtree(self.checkpoint_directory)
        return run

    def _summarize(self) -> Mapping[str, Any]:
        """Return the summary, after hardening the models if the settings ask for it."""
        setup, records, twin = self._setup, self.records["model"], self.records.get("twin", ())
        if not setup.settings.harden:
            return summarize_run(setup, records, twin)
        names = ["model", "twin"] if twin else ["model"]
        directories = {name: self._get_state_directory(name) for name in names}
        hardened = harden_federations(setup, self.path, directories, self._callback)
        return summarize_hardened_run(setup, records, twin, hardened)

    def write_rounds(self) -> None:
        records = self.records.get("model", [])
        pairs = list(zip_longest(records, self.records.get("twin", [])[: len(records)]))
        write_csv(self.path / ROUNDS_FILE, (self._build_round_row(*pair) for pair in pairs))
        # Reasons are text that a client may have written, so they stay out of the CSV files.
        if drops := [
            {"federation": name, "round": record.round, "client": client_id, "reason": reason}
            for name, rounds in self.records.items()
            for record in rounds
            for client_id, reason in record.dropped.items()
        ]:
            write_atomically(self.path / DROPPED_FILE, "\n".join(map(json.dumps, drops)) + "\n")
        client_rows = (
            {"round": record.round, "client": client_id, **scores}
            | _add_twin_prefix(twin.client_scores.get(client_id, {}) if twin else {})
            for record, twin in pairs
            for client_id, scores in record.client_scores.items()
        )
        write_csv(self.path / "clients.csv", client_rows)

    def _build_round_row(self, record: RoundRecord, twin: RoundRecord | None) -> dict[str, Any]:
        sets = self._setup.evaluation_sets
        return {
            "round": record.round,
            **record.scores,
            **_add_twin_prefix(twin.scores if twin else {}),
            "test_graphs": len(sets.clean),
            **{f"{name}_graphs": len(examples) for name, examples in sets.triggered.items()},
            **self._describe_aggregation(record),
            **_add_twin_prefix(self._describe_aggregation(twin) if twin else {}),
        }

    def _describe_aggregation(self, record: RoundRecord) -> dict[str, float | None]:
        # An unsampled or dropped client has an empty cell; one that the defense rejected has a 0.
        weights = {f"weight_{i}": record.shares.get(i) for i in range(self._setup.client_count)}
        return {"seconds": round(record.seconds, 6), "dropped": len(record.dropped), **weights}


def _add_twin_prefix(columns: Mapping[str, float | None]) -> dict[str, Any]:
    return {f"twin_{name}": value for name, value in columns.items()}
