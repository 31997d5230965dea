"""Builds everything that a run needs from its settings. All validation precedes training."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphward.attacks.backdoor.fragments_backdoor import describe_unknown_elements
from graphward.attacks.backdoor.poisoning import Backdoor
from graphward.attacks.backdoor.triggers import Trigger
from graphward.attacks.registry import NO_ATTACK, get_attack_class
from graphward.client.round import ClientSpec
from graphward.core.applicability import format_option
from graphward.core.devices import require_device
from graphward.core.errors import GraphwardError
from graphward.core.rng import make_rng
from graphward.data import synthetic
from graphward.data.dataset import Dataset
from graphward.data.examples import Examples
from graphward.data.partitioning.options import resolve_non_iid_share
from graphward.data.partitioning.partition import Partition
from graphward.data.schema import SCHEMA_FILE, Schema
from graphward.defenses.registry import DEFAULT_EVADED_DEFENSE, DEFENSES
from graphward.federation import hardening_data
from graphward.federation.attack_setup import AttackFactory, make_backdoor
from graphward.federation.attacker_assignment import add_attackers
from graphward.federation.certification import is_certifiable
from graphward.federation.config import RunConfig, Settings
from graphward.federation.defense_setup import load_defense_class, make_defense
from graphward.federation.deployment_config import ServerConfig
from graphward.federation.hardening_data import HardeningData
from graphward.federation.registry import MODEL_SETUPS
from graphward.federation.task_setup import partition_dataset, resolve_config
from graphward.server.evaluation import EvaluationSets
from graphward.tasks.objectives import OBJECTIVES
from graphward.tasks.registry import get_task
from graphward.tasks.targets import resolve_target, to_target
from graphward.training.config import TrainingConfig


@dataclass(frozen=True, kw_only=True)
class FederationSetup[Config: RunConfig]:
    settings: Config  # With every value that depends on the data resolved.
    dataset: Dataset
    training_config: TrainingConfig
    backdoor: Backdoor
    evaluation_sets: EvaluationSets
    notes: list[str]
    client_count: int
    root_dataset: Examples | None = None
    """Clean examples that the defense may train on. They are not scored."""
    hardening_data: HardeningData | None = None
    # A deployed server has none of the following.
    partition: Partition | None = None
    client_specs: list[ClientSpec] = field(default_factory=list)
    poisoned_counts: dict[int, int] | None = None
    may_plant_trigger: bool = True
    """False if no attacker modifies an example's inputs or transforms an update."""
    adaptive_parts: dict[int, Sequence[Trigger]] = field(default_factory=dict)
    """The initial triggers of each attacker that changes them during training, by client id."""

    @property
    def validation(self) -> Examples | None:
        """The examples that select the round to keep. Nobody trains on them."""
        return self.evaluation_sets.validation

    @property
    def held_out_sets(self) -> list[Examples]:
        """The examples that score a model."""
        return [entry for entry in (self.evaluation_sets.clean, self.validation) if entry]

    def get_twin_client_specs(self) -> list[ClientSpec]:
        return [replace(client_spec, poisoned=None) for client_spec in self.client_specs]

    def fingerprint(self) -> str:
        """Hash the data and the training config, on which a resumed run depends."""
        # Column names and integer ranges follow from the data, and older checkpoints lack them.
        derived: Any = {"model": {"feature_names": True, "features": {"names", "integers"}}}
        return self.dataset.graphs.fingerprint(
            self.training_config.model_dump_json(exclude=derived)
        )


def build_federation(settings: Settings, source: Any = None) -> FederationSetup[Settings]:
    """Build a simulation. `source` replaces the data that `settings` name."""
    require_device(settings.device)
    settings, dataset = resolve_config(settings, source)
    partition = partition_dataset(settings, dataset)
    client_count = len(partition.clients)
    resolved = _resolve_attack_settings(settings, client_count) | {"clients": client_count}
    resolved["non_iid_share"] = resolve_non_iid_share(settings.non_iid_share, len(dataset.classes))
    settings = settings.model_copy(update=resolved)
    test = dataset.graphs.take(partition.test)
    setup = _build_setup(settings, dataset, partition.schema, test, partition.notes, client_count)
    spec = setup.training_config.model if setup.training_config.model.custom else None
    shards = map(partition.get_client_examples, range(client_count))
    client_specs = [
        ClientSpec(client_id=client_id, examples=examples, device=settings.device, spec=spec)
        for client_id, examples in enumerate(shards)
    ]
    setup = replace(setup, partition=partition, client_specs=client_specs)
    if settings.local_triggers:
        setup = add_attackers(setup)
    else:
        setup = replace(setup, poisoned_counts={}, may_plant_trigger=False)
    indices = partition.validation
    setup = _add_validation(setup, dataset.graphs.take(indices) if len(indices) else None)
    if not settings.harden:
        return setup
    data = hardening_data.select_client_data(settings, setup.client_specs)
    return _add_hardening_data(setup, data, partition.schema)


def build_server_federation(
    settings: ServerConfig, client_count: int
) -> FederationSetup[ServerConfig]:
    """Build a deployed server's setup, whose data is its test set."""
    require_device(settings.device)
    settings, dataset = resolve_config(settings)
    task = get_task(dataset.level)
    path = Path(settings.schema_file or Path(settings.data, SCHEMA_FILE)).expanduser()
    notes: list[str] = []
    if settings.schema_file or path.exists():
        schema: Any = task.schema_class.read(path)
        # Only a level whose schema has a feature kind accepts --features.
        if settings.features != "auto" and settings.features != schema.features.kind:
            raise GraphwardError(f"{path} uses {schema.features.kind}, not {settings.features}.")
        dataset = schema.align_dataset(dataset)
        settings = settings.model_copy(update={"schema_file": str(path.resolve())})
    else:
        schema, notes = task.fit_schema(dataset, settings.features)
        notes.append("With no --schema-file, classes and features were fitted on the test set.")
    if not len(test := dataset.select_examples(test=True)):
        raise GraphwardError(f"{dataset.name} has no labelled {task.level} to test on.")
    setup = _build_setup(settings, dataset, schema, test, [*dataset.notes, *notes], client_count)
    setup = _add_validation(setup, dataset.select_validation_examples())
    if not settings.harden:
        return setup
    data = hardening_data.load_server_data(setup.settings, schema, setup.held_out_sets)
    MODEL_SETUPS[settings.unit].validate_examples(setup.training_config.model, data.clean)
    return _add_hardening_data(setup, data, schema)


def _resolve_attack_settings(settings: Settings, client_count: int) -> dict[str, Any]:
    if not settings.local_triggers:
        return {"attack": NO_ATTACK, "malicious": 0, "twin": False}
    attack_class, resolved = get_attack_class(settings.attack), dict[str, Any]()
    if attack_class.requires_boost:
        resolved["boost"] = settings.boost or _compute_boost(settings, client_count)
    if attack_class.adapts_to_defense and not settings.evade:
        is_built_in = settings.defense in DEFENSES
        resolved["evade"] = settings.defense if is_built_in else DEFAULT_EVADED_DEFENSE
    return resolved


def _compute_boost(settings: Settings, client_count: int) -> float:
    """Return a round's clients over its attackers, as expected when one attacker is sampled."""
    count = settings.count_round_clients(client_count)
    return count / (1 + (settings.malicious - 1) * (count - 1) / max(1, client_count - 1))


def _build_setup[Config: RunConfig](
    settings: Config,
    dataset: Dataset,
    schema: Schema,
    test: Examples,
    notes: Sequence[str],
    client_count: int,
) -> FederationSetup[Config]:
    defense_class, root, unit = load_defense_class(settings.defense), None, settings.unit
    _validate_objective(settings, schema.objective, dataset.name)
    settings.count_round_clients(client_count)
    if "server_graphs" in defense_class.setting_names:
        root, test = _split_root_dataset(test, settings)
        notes = [*notes, f"The defence uses {len(root)} test {unit}s, which are not scored."]
    else:
        make_defense(settings, client_count)  # reports invalid settings or code now
    if part_count := settings.local_triggers:
        target = to_target(resolve_target(settings, schema, dataset.name))
        target.validate_test_labels(test.labels, schema.classes)
    backdoor = make_backdoor(settings, dataset, schema, part_count, test, f"test {unit}")
    model_setup, spec_overrides = MODEL_SETUPS[unit], defense_class.configure_model(settings)
    fields = model_setup.build_fields(settings, schema, dataset.name, spec_overrides)
    config = TrainingConfig(
        **fields,
        **defense_class.configure_training(root, fields["model"].objective),
        **settings.model_dump(include={"batch_size", "learning_rate", "seed"}),
        epochs=settings.local_epochs,
        weight_decay=settings.weight_decay or 0,
        balance_classes=settings.balance_classes or defense_class.balances_classes,
    )
    model_setup.validate_examples(config.model, test)
    if config.model.parts and not is_certifiable(backdoor.parts):
        notes = [*notes, "A fragment adds atoms, which the certificate does not cover."]
    path = Path(settings.data).expanduser()
    is_path = path.exists() and settings.data.casefold() != synthetic.NAME
    resolved = model_setup.get_resolved_settings(config.model) | {
        **backdoor.goal.get_settings(schema.classes),
        **hardening_data.resolve_paths(settings),
        "data": str(path.resolve()) if is_path else settings.data,
    }
    return FederationSetup(
        settings=settings.model_copy(update=resolved),
        dataset=dataset,
        training_config=config,
        backdoor=backdoor,
        evaluation_sets=EvaluationSets.from_backdoor(test, backdoor, settings.seed),
        notes=[*notes, *describe_unknown_elements(backdoor.parts, schema)],
        client_count=client_count,
        root_dataset=root,
    )


def _validate_objective(settings: RunConfig, objective: str, data_name: str) -> None:
    """Refuse an attack, a defense or a setting that cannot work with `objective`."""
    with AttackFactory(settings).open() as attack:
        reasons = {
            "attack": attack.unsupported_objectives.get(objective),
            "defense": load_defense_class(settings.defense).unsupported_objectives.get(objective),
        }
    if settings.balance_classes and not OBJECTIVES[objective].has_classes:
        reasons["balance_classes"] = "its labels are not classes"
    for name, reason in reasons.items():
        if reason:
            raise GraphwardError(
                f"{format_option(name, getattr(settings, name))} does not apply to the "
                f"{objective} objective of {data_name}: {reason}."
            )


def _add_validation[Config: RunConfig](
    setup: FederationSetup[Config], validation: Examples | None
) -> FederationSetup[Config]:
    if validation is None or not len(validation):
        return setup
    objective = setup.training_config.model.objective
    outputs = np.zeros((len(validation), objective.output_dim))
    if objective.primary_metric not in objective.compute_metrics(outputs, validation.labels):
        note = (
            f"The {len(validation):,} validation {setup.settings.unit}(s) define no "
            f"{objective.primary_metric}, so the last round is kept."
        )
        return replace(setup, notes=[*setup.notes, note])
    return replace(setup, evaluation_sets=replace(setup.evaluation_sets, validation=validation))


def _add_hardening_data[Config: RunConfig](
    setup: FederationSetup[Config], data: HardeningData, schema: Schema
) -> FederationSetup[Config]:
    data = hardening_data.add_unlabeled_data(data, setup.settings, schema, setup.held_out_sets)
    return replace(setup, hardening_data=data, notes=[*setup.notes, *data.notes])


def _split_root_dataset(test: Examples, settings: RunConfig) -> tuple[Examples, Examples]:
    if len(test) < 4:
        raise GraphwardError(
            f"{settings.defense_name} needs at least 4 test {settings.unit}s, "
            "of which it keeps half."
        )
    order = make_rng(settings.seed, "root").permutation(len(test))
    count = min(settings.server_graphs, len(test) // 2)
    return test.take(np.sort(order[:count])), test.take(np.sort(order[count:]))
