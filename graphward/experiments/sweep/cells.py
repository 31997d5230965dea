"""The cells of a sweep once its data is read: each keeps only the settings that apply to it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from graphward.attacks.registry import NO_ATTACK
from graphward.core.applicability import Violation
from graphward.core.errors import GraphwardError
from graphward.core.object_hash import hash_class
from graphward.core.plugins import PLUGIN_SETTINGS, Plugin, is_code_reference
from graphward.data.labels import factorize_labels
from graphward.defenses.registry import get_defense_class
from graphward.experiments.sweep.grid import PlannedRun
from graphward.federation.config import Settings
from graphward.federation.input_hashes import hash_code
from graphward.federation.task_setup import add_data_facts, add_task_defaults


def resolve_cells(planned: Iterable[PlannedRun]) -> tuple[list[PlannedRun], list[dict[str, Any]]]:
    """Return each study's distinct runs, and an entry for each cell that cannot be trained."""
    planned = [replace(run, settings=add_data_facts(run.settings, run.dataset)) for run in planned]
    _require_used_settings(planned)
    describe_classes = cache(_describe_classes)
    studies: dict[str, dict[str, PlannedRun]] = defaultdict(dict)
    for run in map(_drop_inapplicable, planned):
        run = replace(run, **describe_classes(run.settings.reset_fields(["seed"])))
        studies[run.study].setdefault(run.name, run)
    runs, not_applicable = [], []
    for study in studies.values():
        for run in _drop_constant_axes(list(study.values())):
            settings, sites = run.settings, run.dataset.sites
            client_count = len(factorize_labels(sites)[0]) if sites else settings.clients
            try:
                selected_count = settings.count_round_clients(client_count)
                get_defense_class(settings.defense).validate_settings(settings, selected_count)
                runs.append(run)
            except GraphwardError as error:
                entry = {"study": run.study, "axes": run.axes, "reason": str(error)}
                if entry not in not_applicable:
                    not_applicable.append(entry)
    if not runs:
        raise GraphwardError(f"No cell of this sweep can be trained. {not_applicable[0]['reason']}")
    return runs, not_applicable


def _describe_classes(settings: Settings) -> dict[str, Any]:
    """Return the fields of a PlannedRun that depend on its custom classes."""
    plugins = [
        Plugin.load(reference, kind)
        for kind in PLUGIN_SETTINGS
        if is_code_reference(reference := getattr(settings, kind))
    ]
    main_classes = [plugin for plugin in plugins if plugin.reference.startswith("__main__:")]
    return {
        "code_hashes": hash_code(settings),
        "main_classes": main_classes,
        "name_suffix": "".join(hash_class(p.target) for p in main_classes if not p.code_hash),
    }


def _require_used_settings(planned: Sequence[PlannedRun]) -> None:
    """A study's setting must apply to a cell of that study, and a shared one to any cell."""
    used: set[tuple[str | None, str]] = set()
    refused: dict[tuple[str | None, str], Violation] = {}
    for run in planned:
        violations = run.settings.find_violations()
        keys = {
            name: (run.study if name in run.study_settings else None, name)
            for name in run.settings.model_fields_set
        }
        used.update(keys[name] for name in keys.keys() - {entry.name for entry in violations})
        for violation in filter(run.settings.is_refused, violations):
            refused.setdefault(keys[violation.name], violation)
    for (study, name), violation in refused.items():
        if (study, name) not in used:
            scope, message = study or "this sweep", violation.format_message()
            raise GraphwardError(f"{name} applies to no cell of {scope}. {message}")


def _drop_inapplicable(run: PlannedRun) -> PlannedRun:
    dropped_names = {violation.name for violation in run.settings.find_violations()}
    axes = {name: None if name in dropped_names else value for name, value in run.axes.items()}
    settings = run.settings.reset_fields(dropped_names)
    if not run.settings.local_triggers:  # `malicious = 0` and `attack = "none"` are one run
        settings = settings.reset_fields(["malicious"]).model_copy(update={"attack": NO_ATTACK})
        axes |= {"attack": NO_ATTACK} if "attack" in axes else {}
    # A run's name includes the defaults for nodes.
    settings = add_task_defaults(settings, run.dataset)
    written = add_task_defaults(run.settings, run.dataset)
    return replace(run, axes=axes, settings=settings, written_settings=written)


def _drop_constant_axes(runs: Sequence[PlannedRun]) -> Iterator[PlannedRun]:
    varied = {k for run in runs for k, value in run.axes.items() if value != runs[0].axes.get(k)}
    for run in runs:
        yield replace(run, axes={name: value for name, value in run.axes.items() if name in varied})
