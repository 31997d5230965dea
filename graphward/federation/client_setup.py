"""Builds a deployed client from its data and settings, and the server's training config."""

from graphward.attacks.backdoor.fragments_backdoor import describe_unknown_elements
from graphward.attacks.registry import get_attack_class
from graphward.client.round import ClientSpec
from graphward.core.errors import GraphwardError
from graphward.data.dataset import Dataset
from graphward.federation.adaptive_attack import validate_adaptation
from graphward.federation.attack_setup import AttackFactory, make_attacker, make_backdoor
from graphward.federation.deployment_config import LocalTrainingConfig
from graphward.federation.registry import MODEL_SETUPS
from graphward.federation.task_setup import select_client_targets
from graphward.models.adapters.custom import load_code
from graphward.training.config import TrainingConfig


def build_client_spec(
    settings: LocalTrainingConfig, dataset: Dataset, config: TrainingConfig, client_id: int
) -> tuple[ClientSpec, list[str]]:
    """Return the client and notes for its operator. Only `settings` can make it an attacker."""
    spec, unit = config.model, settings.unit
    if spec.task != unit:
        raise GraphwardError(
            f"The federation classifies {spec.task}s, and {dataset.name} was read as {unit}s."
        )
    if spec.custom and settings.model:
        spec = spec.with_code(load_code(settings.model))
    schema = MODEL_SETUPS[unit].extract_schema(config)
    dataset = schema.align_dataset(select_client_targets(settings, dataset, schema.objective))
    examples = dataset.select_examples(test=False)
    MODEL_SETUPS[unit].validate_examples(spec, examples)
    if not len(examples):
        raise GraphwardError(f"{dataset.name} has no labelled {unit} to train on.")
    honest = ClientSpec(client_id=client_id, examples=examples, device=settings.device, spec=spec)
    if not settings.local_triggers:
        return honest, [*dataset.notes]
    part_count = settings.malicious if get_attack_class(settings.attack).is_centralized else 1
    example_name, factory = f"{unit} of this client", AttackFactory(settings)
    backdoor = make_backdoor(settings, dataset, schema, part_count, examples, example_name)
    with factory.open() as attack:
        backdoors = list(attack.share(backdoor))
    rank = 0 if len(backdoors) == 1 else client_id if settings.trigger is None else settings.trigger
    if rank >= len(backdoors):
        raise GraphwardError(
            f"There is no local trigger {rank} among --malicious {settings.malicious}; "
            f"give --trigger, from 0 to {len(backdoors) - 1}."
        )
    with factory.open() as attack:
        backdoor = attack.optimize_backdoor(backdoors[rank], {client_id: examples}, config)
    attacker = make_attacker(honest, backdoor, settings, rank)
    validate_adaptation(attacker.client_spec, config)
    target = backdoor.goal.describe(schema.classes)
    note = f"Attacking: {attacker.poisoned_count:,} {unit}s are poisoned toward {target}"
    fragments = ", ".join(part.smiles for part in backdoor.parts if part.smiles)
    note += f", with {fragments}." if fragments else "."
    element_notes = describe_unknown_elements(backdoor.parts, schema)
    return attacker.client_spec, [*dataset.notes, *element_notes, note]
