"""The built-in defenses by name. Classes are imported on first use, so `--help` stays fast."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from graphward.core.plugins import get_short_name

if TYPE_CHECKING:
    from graphward.defenses.base import Defense

NO_DEFENSE = "none"
DEFENSES = {
    NO_DEFENSE: "aggregation.fedavg:FedAvg",
    "flame": "aggregation.flame:Flame",
    "foolsgold": "aggregation.foolsgold:FoolsGold",
    "clip": "aggregation.clipping:NormClip",
    "median": "aggregation.byzantine:Median",
    "trimmed-mean": "aggregation.byzantine:TrimmedMean",
    "multi-krum": "aggregation.byzantine:MultiKrum",
    "rlr": "aggregation.byzantine:RobustRate",
    "fltrust": "aggregation.fltrust:FlTrust",
    "certified": "certified:CertifiedVoting",
    "ward": "aggregation.ward:Ward",
    "alignins": "aggregation.alignins:AlignIns",
}
DEMO_DEFENSES = (NO_DEFENSE, "flame", "foolsgold")
VOTING_DEFENSE = "certified"
DEFAULT_EVADED_DEFENSE = "flame"
"""What `constrain` adapts to under a custom rule, which most likely examines distances too."""
LEGACY_CLIPPING_DEFENSES = ("rlr",)
"""The rules that clipped BatchNorm's statistics before `clip_statistics` was a stored setting."""
_PROBE_INJECTORS = {"graph": "inject_graph_probes", "node": "inject_node_probes"}

if TYPE_CHECKING:
    type DefenseName = str
else:
    DefenseName = Literal[*DEFENSES]


def get_defense_class(name: str) -> type[Defense]:
    """Return a built-in class, or else the base class: a reference is never imported here."""
    return resolve_name(f"graphward.defenses.{DEFENSES.get(name, 'base:Defense')}")


def get_defense_name(name: str) -> str:
    return get_defense_class(name).display_name or get_short_name(name)


def get_probe_injector(level: str) -> Any:
    """Return the function that adds random triggers to examples of `level`."""
    return resolve_name(f"graphward.defenses.aggregation.probes:{_PROBE_INJECTORS[level]}")
