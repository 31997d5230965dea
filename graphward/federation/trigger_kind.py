"""The choice between fragment and subgraph triggers, which depends on the data and the attack."""

from graphward.attacks.backdoor.fragments import parse_fragment
from graphward.attacks.backdoor.fragments_backdoor import make_fragment_triggers
from graphward.attacks.registry import NO_ATTACK, get_attack_class
from graphward.core.config import BaseConfig
from graphward.core.errors import GraphwardError
from graphward.core.plugins import is_code_reference
from graphward.data.dataset import Dataset
from graphward.federation.attack_config import SUBGRAPH_SETTINGS, TriggerConfig


def has_smiles(dataset: Dataset) -> bool:
    return getattr(dataset.graphs, "smiles", None) is not None


def resolve_trigger_kind[Config: BaseConfig](settings: Config, dataset: Dataset) -> Config:
    """Replace `trigger_kind` "auto" in a run with triggers on molecules, so that it is stored.

    A settings file that predates fragments holds every subgraph setting, and so keeps its
    subgraphs. For a sweep that predates them, the caller supplies the fact `prefers_subgraph`.

    Raises:
        GraphwardError: `trigger_smiles` holds an invalid fragment.
    """
    if not (
        isinstance(settings, TriggerConfig) and settings.local_triggers and has_smiles(dataset)
    ):
        return settings
    for smiles in settings.trigger_smiles:
        try:
            parse_fragment(smiles)
        except ValueError as error:
            raise GraphwardError(f"--trigger-smiles: {error}.") from None
    if settings.trigger_kind != "auto":
        return settings
    uses_fragments = settings.trigger_smiles or (
        settings.model_fields_set.isdisjoint(SUBGRAPH_SETTINGS)
        and not settings.get_context().facts.get("prefers_subgraph")
        and _accepts_fragments(settings)
    )
    return settings.model_copy(
        update={"trigger_kind": "fragment" if uses_fragments else "subgraph"}
    )


def _accepts_fragments(settings: TriggerConfig) -> bool:
    """Return whether the attack can use fragments; for a custom one, by calling its `trigger`."""
    if not is_code_reference(name := getattr(settings, "attack", NO_ATTACK)):
        return get_attack_class(name).supports_fragments
    from graphward.federation.attack_setup import apply_trigger_hook  # imports torch

    try:
        parts = apply_trigger_hook(settings, make_fragment_triggers((), 1))
    except GraphwardError:
        return False  # an error that is unrelated to fragments recurs with subgraphs
    return all(part.smiles for part in parts)
