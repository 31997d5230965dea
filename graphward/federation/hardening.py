"""Hardening a finished federation's model, and its clean twin as the control."""

from collections.abc import Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from threading import Event
from typing import Any

from graphward.core.callbacks import Callback
from graphward.core.executor import get_cpu_count, start_worker_pool
from graphward.core.results import read_json, write_json
from graphward.core.storage import create_directory, write_atomically
from graphward.defenses.hardening.config import HardeningConfig
from graphward.defenses.hardening.distillation import harden_model
from graphward.federation.config import RunConfig
from graphward.federation.hardening_data import HardeningData
from graphward.federation.setup import FederationSetup
from graphward.models.base import Model
from graphward.models.files import encode_model, load_model, read_header
from graphward.server.evaluation import VALIDATION_PREFIX, EvaluationSets, Scores

UNHARDENED_SUFFIX = "-unhardened"


@dataclass(frozen=True)
class HardenedModel:
    scores: Scores
    diagnostics: Mapping[str, Any]


class _FederationCallback(Callback):
    """Reports progress under one federation's name, and cancels once `stop_event` is set."""

    def __init__(self, callback: Callback, federation: str, stop_event: Event) -> None:
        self._callback, self._federation, self._stop_event = callback, federation, stop_event

    def on_progress(
        self, name: str, completed: int, total: int, metrics: Mapping[str, float]
    ) -> None:
        self._callback.on_progress(f"{name} {self._federation}", completed, total, metrics)
        if self._stop_event.is_set() and completed < total:
            raise CancelledError


def harden_federations(
    setup: FederationSetup[RunConfig],
    run_directory: Path,
    cache_directories: Mapping[str, Path],
    callback: Callback,
) -> dict[str, HardenedModel]:
    """Write NAME.safetensors from NAME-unhardened.safetensors, for each federation's name.

    A result is also saved in its entry of `cache_directories`, under a hash of its inputs. A
    resumed run, or another run with the same twin, loads it from there.
    """
    callback.on_stage("Hardening")
    stop_event = Event()
    thread_count = min(setup.settings.workers or get_cpu_count(), len(cache_directories))
    with start_worker_pool(thread_count) as workers:
        try:
            futures = {}
            for name, cache_directory in cache_directories.items():
                progress = _FederationCallback(callback, name, stop_event)
                arguments = setup, run_directory / name, cache_directory, progress
                futures[name] = workers.submit(partial(_harden_federation, *arguments))
            return {name: future.result() for name, future in futures.items()}
        except BaseException:
            stop_event.set()
            raise


def count_training_samples(setup: FederationSetup[RunConfig], data: HardeningData) -> int:
    """Return the number of examples that the clients trained on, over all rounds and epochs.

    A server does not trust its clients' counts, and assumes that each has as many as `data`.
    """
    settings, sizes = setup.settings, [len(client.examples) for client in setup.client_specs]
    mean_size = sum(sizes) / len(sizes) if sizes else len(data.clean)
    client_count = settings.count_round_clients(setup.client_count)
    return round(settings.rounds * settings.local_epochs * client_count * mean_size)


def _harden_federation(
    setup: FederationSetup[RunConfig], stem: Path, cache_directory: Path, callback: Callback
) -> HardenedModel:
    settings, data = setup.settings, setup.hardening_data
    assert data is not None
    teacher_path = Path(f"{stem}{UNHARDENED_SUFFIX}.safetensors")
    config = HardeningConfig(steps=settings.harden_steps)
    sample_count = count_training_samples(setup, data)
    inputs = config.model_dump_json(), settings.seed, sample_count, data.client_id, data.hashes
    digest = sha256(teacher_path.read_bytes() + data.clean.fingerprint(repr(inputs)).encode())
    cache_path = cache_directory / f"hardened-{digest.hexdigest()[:16]}.safetensors"
    diagnostics_path = cache_path.with_suffix(".json")
    if not (cache_path.exists() and diagnostics_path.exists()):
        result = harden_model(
            _load_on_device(teacher_path, setup),
            data.clean,
            data.unlabeled,
            config,
            seed=settings.seed,
            teacher_sample_count=sample_count,
            callback=callback,
        )
        provenance = read_header(teacher_path)[1].with_hardening()
        create_directory(cache_directory, mode=0o700)
        write_json(diagnostics_path, result.diagnostics)
        write_atomically(cache_path, encode_model(result.model, provenance))
    write_atomically(Path(f"{stem}.safetensors"), cache_path.read_bytes())
    scores = _score_model(_load_on_device(cache_path, setup), setup.evaluation_sets)
    return HardenedModel(scores, read_json(diagnostics_path))


def _load_on_device(path: Path, setup: FederationSetup[RunConfig]) -> Model:
    code = setup.settings.model if setup.training_config.model.custom else None
    return load_model(path, code).to(setup.settings.device)


def _score_model(model: Model, sets: EvaluationSets) -> Scores:
    objective, metrics = model.spec.objective, {}
    if sets.validation is not None:
        metrics = objective.compute_metrics(model.logits(sets.validation), sets.validation.labels)
    triggered = {name: model.logits(entry) for name, entry in sets.triggered.items() if len(entry)}
    scores = sets.compute_scores(objective, model.logits(sets.clean), triggered)
    return scores | {VALIDATION_PREFIX + name: value for name, value in metrics.items()}
