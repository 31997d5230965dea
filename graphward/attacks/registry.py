"""The built-in backdoor attacks by name. Classes are imported on first use."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from graphward.core.plugins import get_short_name

if TYPE_CHECKING:
    from graphward.attacks.backdoor.poisoning import Backdoor
    from graphward.attacks.base import Attack

NO_ATTACK = "none"
ATTACKS = {
    NO_ATTACK: "backdoor.data_poisoning:NoAttack",
    "dba": "backdoor.data_poisoning:Dba",
    "cba": "backdoor.data_poisoning:Cba",
    "scale": "backdoor.model_poisoning:Scale",
    "constrain": "backdoor.model_poisoning:Constrain",
    "neurotoxin": "backdoor.model_poisoning:Neurotoxin",
    "clean-label": "backdoor.data_poisoning:CleanLabel",
    "learned": "backdoor.learned_trigger:LearnedTriggerAttack",
    "anti-ward": "backdoor.model_poisoning:AntiWard",
    "a3fl": "backdoor.a3fl:A3fl",
    "anti-hardening": "backdoor.anti_hardening:AntiHardening",
}
_BACKDOOR_CLASSES = {"graph": "poisoning:Backdoor", "node": "nodes:NodeBackdoor"}
_FEATURE_PROPOSERS = {"graph": "propose_graph_features", "node": "propose_node_features"}

if TYPE_CHECKING:
    type AttackName = str
else:
    AttackName = Literal[*ATTACKS]


def get_attack_class(name: str) -> type[Attack]:
    """Return a built-in class, or else the base class: a reference is never imported here."""
    return resolve_name(f"graphward.attacks.{ATTACKS.get(name, 'base:Attack')}")


def get_attack_name(name: str) -> str:
    return get_attack_class(name).display_name or get_short_name(name)


def is_attack(attack: str) -> bool:
    return attack != NO_ATTACK


def get_backdoor_class(level: str) -> type[Backdoor]:
    return resolve_name(f"graphward.attacks.backdoor.{_BACKDOOR_CLASSES[level]}")


def get_feature_proposer(level: str) -> Any:
    """Return the function that proposes other features for a trigger at `level`."""
    return resolve_name(f"graphward.attacks.backdoor.trigger_search:{_FEATURE_PROPOSERS[level]}")
