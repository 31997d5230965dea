"""The settings of `--harden`. Free of heavy imports."""

from collections.abc import Sequence

from graphward.core.applicability import Condition
from graphward.defenses.registry import get_defense_class
from graphward.federation.data_config import limit_to_graphs

MAX_HARDENING_STEPS = 1_000_000
HARDENING_SETTINGS = frozenset(
    {"harden", "harden_steps", "harden_unlabeled", "harden_client", "harden_data"}
)
"""None of them affects a federation's rounds."""


def _has_gradients(defense: str) -> bool:
    return "parts" not in get_defense_class(defense).setting_names


def limit_to_hardening(names: Sequence[str]) -> Condition:
    return Condition(names, "--harden", lambda harden, defense: harden and _has_gradients(defense))


HARDENING_CONDITIONS = (
    Condition(
        ["harden"],
        "another defence, since a vote of parts is certified as it was trained",
        lambda defense: _has_gradients(defense),
        accepted_values=[False],
    ),
    limit_to_hardening(["harden_steps", "harden_unlabeled"]),
    limit_to_graphs("harden_unlabeled", "a node model uses its graph's unlabelled nodes"),
)
