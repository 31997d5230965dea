"""The runs that a sweep's directory already holds: which are reused, and which are stale."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import count, islice, product
from pathlib import Path
from typing import Any

from graphward.core.applicability import format_option
from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError
from graphward.core.plugins import PLUGIN_SETTINGS
from graphward.core.storage import wrap_write_errors
from graphward.experiments.sweep.grid import RUNS, PlannedRun
from graphward.experiments.sweep.registry import DATA_KEY_SUFFIXES
from graphward.federation.config import Settings
from graphward.federation.config_file import load_stored_config
from graphward.federation.hardening_data import hash_unlabeled
from graphward.federation.input_hashes import list_changed_inputs, read_hashes
from graphward.federation.result import load_run

SUPERSEDED = "superseded"
_MAX_ALIASES = 4096  # for one run; each costs a hash of its settings


def match_stored_runs(runs_directory: Path, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
    """Give each run that is stored under another name an alias with that name.

    A name is a hash of settings. It differs if the run was stored with settings that had no
    effect, as earlier releases allowed, or before the file of a user's class was moved.
    """
    stored_names = {path.name for path in runs_directory.glob("*")}
    unmatched_names = stored_names - {run.name for run in runs}
    missing = {run.name: run for run in runs if run.name not in stored_names}
    if not (unmatched_names and missing):
        return list(runs)
    index = _StoredRunIndex(runs_directory, unmatched_names)
    aliases = {name: index.find_alias(run) for name, run in missing.items()}
    return [replace(run, alias=aliases.get(run.name)) for run in runs]


class _StoredRunIndex:
    def __init__(self, runs_directory: Path, names: Collection[str]) -> None:
        self._names, self._unclipped_names = names, set[str]()
        self._values = defaultdict[str, set[Any]](set)
        self._references = defaultdict[str, set[str]](set)  # by code hash
        for name in names:
            with suppress(GraphwardError):  # not a run directory, or not finished
                self._add_run(runs_directory / name)

    def _add_run(self, directory: Path) -> None:
        settings, hashes = load_stored_config(directory), read_hashes(directory)
        for name in settings.model_fields_set:
            self._values[name].add(getattr(settings, name))
        for kind in hashes.keys() & set(PLUGIN_SETTINGS):
            self._references[hashes[kind]].add(getattr(settings, kind))
        if not hashes and not load_run(directory).settings.clip_statistics:
            self._unclipped_names.add(directory.name)

    def find_alias(self, run: PlannedRun) -> Settings | None:
        for settings in islice(self._generate_equivalents(run), _MAX_ALIASES):
            if replace(run, alias=settings).name in self._names:
                return settings
            if not settings.clip_statistics:  # it was off before it became a setting
                settings = settings.reset_fields(["clip_statistics"])
                if replace(run, alias=settings).name in self._unclipped_names:
                    return settings
        return None

    def _generate_equivalents(self, run: PlannedRun) -> Iterator[Settings]:
        """Vary what has no effect on `run`, over its values in the file and in stored runs."""
        written = run.written_settings or run.settings
        candidates = {kind: self._references[digest] for kind, digest in run.code_hashes.items()}
        candidates |= {v.name: self._values[v.name] for v in run.settings.find_violations()}
        if not written.local_triggers:  # stored as "none" and 0, whatever the file said
            candidates |= {"attack": set(), "malicious": set()}
        choices = [
            dict.fromkeys([vars(written)[name], vars(run.settings)[name], *sorted(seen, key=repr)])
            for name, seen in candidates.items()
        ]
        for choice in product(*choices):
            settings = run.settings.model_copy(update=dict(zip(candidates, choice, strict=True)))
            if bool(settings.local_triggers) == bool(written.local_triggers):
                yield settings


def find_stale_runs(
    directory: Path, runs: Sequence[PlannedRun], manifest: Mapping[str, Any], callback: Callback
) -> set[str]:
    """Return the names of the stored runs whose classes were edited. Refuse changed data."""
    is_data_changed = not compute_fingerprints(runs).items() <= manifest["data"].items()
    stored_runs = [run for run in runs if (directory / RUNS / run.name).exists()]
    datasets = {id(run.dataset): run.dataset for run in stored_runs}
    data_hashes = {key: dataset.hash_content() for key, dataset in datasets.items()}
    stale_names, counts, hash_once = set[str](), Counter[str](), cache(hash_unlabeled)
    for run in stored_runs:
        hashes, data_hash = read_hashes(directory / RUNS / run.name), data_hashes[id(run.dataset)]
        is_data_changed |= hashes.get("data", data_hash) != data_hash
        if "edge_features" in hashes:
            is_data_changed |= hashes["edge_features"] != run.dataset.hash_edge_features()
        if "harden_unlabeled" in hashes:
            is_data_changed |= hashes["harden_unlabeled"] != hash_once(
                run.settings.harden_unlabeled
            )
        # A run with no hashes is compared with the code from when its sweep was first continued.
        assumed = {kind: manifest["code"][getattr(run.settings, kind)] for kind in run.code_hashes}
        for kind in list_changed_inputs({**assumed, **hashes}, run.code_hashes):
            stale_names.add(run.name)
            counts[format_option(kind, getattr(run.settings, kind))] += 1
    if is_data_changed:
        raise GraphwardError(f"The data has changed since {directory} began; choose another --out.")
    for option, run_count in counts.items():
        callback.on_message(
            f"The code of {option} has changed: {run_count:,} stored run(s) will be moved to "
            f"{directory / SUPERSEDED} and trained again."
        )
    return stale_names


def compute_fingerprints(runs: Sequence[PlannedRun]) -> dict[str, str]:
    """Return the manifest's "data" entry. Stored runs are reused only while it matches."""
    datasets = {}
    for run in runs:
        suffix = DATA_KEY_SUFFIXES.get(run.settings.task, "")
        datasets[repr((run.settings.data, run.settings.columns)) + suffix] = run.dataset
    return {key: dataset.graphs.fingerprint() for key, dataset in datasets.items()}


def supersede_run(run_directory: Path) -> None:
    """Move a stale run out of its sweep's results, without deleting it."""
    parent = run_directory.parent.with_name(SUPERSEDED)
    targets = (parent / f"{run_directory.name}-{number}" for number in count(1))
    with wrap_write_errors(parent):
        parent.mkdir(exist_ok=True)
        run_directory.rename(next(target for target in targets if not target.exists()))
