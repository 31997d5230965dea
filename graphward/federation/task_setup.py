"""Resolution of a config against its data: the task's defaults, and the facts of conditions."""

from contextlib import suppress
from dataclasses import fields
from functools import lru_cache
from math import gcd
from typing import Any

from graphward.attacks.base import Attack
from graphward.attacks.registry import get_attack_class
from graphward.core.applicability import format_option
from graphward.core.config_file import validate_config
from graphward.core.errors import GraphwardError
from graphward.core.plugins import Plugin, is_code_reference
from graphward.data.dataset import Dataset
from graphward.data.partitioning.options import PartitionOptions
from graphward.data.partitioning.partition import Partition
from graphward.defenses.registry import get_defense_class
from graphward.federation.config import RunConfig
from graphward.federation.data_config import DataConfig, PartitionConfig, TaskConfig
from graphward.federation.registry import MODEL_SETUPS
from graphward.federation.trigger_kind import has_smiles, resolve_trigger_kind
from graphward.io.sources import load_data
from graphward.io.tabular.labels import UnclearLabelError
from graphward.io.tabular.targets import ALL_COLUMNS
from graphward.models.shapes import CUSTOM_WIDTH, DEFAULT_WIDTH, PREFERRED_FEATURES
from graphward.tasks.registry import get_task


def resolve_config[Config: TaskConfig](
    settings: Config, source: Any = None
) -> tuple[Config, Dataset]:
    source = settings.get_source("data") if source is None else source
    dataset = _load_source(source, settings)
    if isinstance(settings, DataConfig):  # a client computes the features of the server's schema
        reads_edges = getattr(settings, "model", None) in PREFERRED_FEATURES
        dataset = get_task(dataset.level).prepare_features(
            dataset, settings.features, reads_edges=reads_edges
        )
    settings = add_data_facts(settings, dataset).check_applicability()
    return add_task_defaults(settings, dataset), dataset


def _load_source(source: Any, settings: TaskConfig) -> Dataset:
    try:
        return load_data(source, settings.task, **settings.columns)
    except UnclearLabelError as error:
        if settings.label is not None or isinstance(settings, DataConfig):
            raise
        # The server's schema selects among a client's assays by name.
        columns = settings.columns | {"label": ALL_COLUMNS}
        with suppress(GraphwardError):
            if (dataset := load_data(source, "graph", **columns)).objective != "multiclass":
                return dataset
        raise error from None


def select_client_targets(settings: TaskConfig, dataset: Dataset, objective: str) -> Dataset:
    """Read every assay again if `dataset` has one inferred class column, and `objective` is not
    multiclass. A client learns the federation's objective only after it has read its data."""
    is_inferred = settings.label is None and "label" in dataset.columns
    if not (is_inferred and dataset.objective == "multiclass" != objective):
        return dataset
    columns = settings.columns | {"label": ALL_COLUMNS, "objective": objective}
    return load_data(settings.get_source("data"), settings.task, **columns)


def partition_dataset(settings: PartitionConfig, dataset: Dataset) -> Partition:
    values = settings.model_dump(include={field.name for field in fields(PartitionOptions)})
    is_explicit = "clients" in settings.model_fields_set
    options = PartitionOptions(**values, is_client_count_explicit=is_explicit)
    return get_task(dataset.level).partition(dataset, options)


def add_data_facts[Config: TaskConfig](settings: Config, dataset: Dataset) -> Config:
    """Return `settings` with the facts that their conditions need.

    Raises:
        GraphwardError: A value is invalid for the level of `dataset`.
    """
    level, values = dataset.level, settings.model_dump(exclude_unset=True)
    for name, get_class in (("attack", get_attack_class), ("defense", get_defense_class)):
        if name in values and (reason := get_class(values[name]).unsupported_levels.get(level)):
            option = format_option(name, values[name])
            raise GraphwardError(
                f"{option} does not apply to the {level}s of {dataset.name}: {reason}."
            )
    values["local_triggers"] = getattr(settings, "local_triggers", 0)
    get_task(level).validate_settings(values, dataset)
    if get_task(settings.task).level != level:
        settings = settings.model_copy(update={"task": level})
    return settings.with_facts(
        data_task=get_task(level),
        has_smiles=has_smiles(dataset),
        example_count=len(dataset.graphs),
        **dataset.collect_column_facts(settings.label),
        **_collect_plugin_facts(settings, dataset),
    )


def add_task_defaults[Config: TaskConfig](settings: Config, dataset: Dataset) -> Config:
    settings = resolve_trigger_kind(settings, dataset)
    values, config_class = settings.model_dump(exclude_unset=True), type(settings)
    defaults = get_task(dataset.level).get_defaults(values, dataset)
    defaults |= MODEL_SETUPS[dataset.level].get_defaults(values.get("model") or "gcn")
    if missing := defaults.keys() & {n for n in config_class.model_fields if values.get(n) is None}:
        values |= {name: defaults[name] for name in missing}
        settings = validate_config(config_class, values).with_context(settings.get_context())
    if isinstance(settings, RunConfig) and settings.model == "gat" and settings.depth == 1:
        # No layer uses `heads`, but a model's spec requires that it divide the width.
        heads = gcd(settings.heads, settings.width or DEFAULT_WIDTH["gat"])
        return settings.model_copy(update={"heads": heads})
    return settings


def _collect_plugin_facts(settings: TaskConfig, dataset: Dataset) -> dict[str, bool]:
    """Import the custom classes that `settings` name. Built-in classes need no such facts."""
    facts = {}
    if is_code_reference(reference := getattr(settings, "attack", None)):
        target = Plugin.load(reference, "attack").target
        is_subclass = isinstance(target, type) and issubclass(target, Attack)
        facts["attack_transforms_updates"] = is_subclass and target.transforms_updates()
    if is_code_reference(reference := getattr(settings, "defense", None)):
        names = getattr(Plugin.load(reference, "defense").target, "setting_names", ())
        facts["defense_uses_root_dataset"] = "server_graphs" in names
    if is_code_reference(reference := getattr(settings, "model", None)):
        from graphward.models.adapters.custom import load_code  # imports torch

        kind: Any = getattr(settings, "features", "auto")
        facts |= _inspect_model(
            load_code(reference),
            features=get_task(dataset.level).count_features(dataset, kind),
            classes=max(2, len(dataset.classes)),
            width=getattr(settings, "width", None) or CUSTOM_WIDTH,
            depth=getattr(settings, "depth", RunConfig.model_fields["depth"].default),
        )
    return facts


@lru_cache(maxsize=64)
def _inspect_model(code: Plugin, **sizes: int) -> dict[str, bool]:
    from graphward.models.adapters.custom import get_parameter_roles, has_batch_norm

    roles = get_parameter_roles(code).values()
    return {
        "model_takes_width": "width" in roles,
        "model_takes_depth": "depth" in roles,
        "has_batch_norm": has_batch_norm(code, sizes),
    }
