"""The function that plans a student's training, by task level. Each is imported on first use."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from graphward.core.errors import GraphwardError

if TYPE_CHECKING:
    from graphward.defenses.hardening.base import StudentPlan

PLANNERS = {
    "graph": "graph_training:plan_graph_training",
    "node": "node_training:plan_node_training",
}


def get_planner(level: str) -> Callable[..., StudentPlan]:
    """Return the function for `level`, or raise `GraphwardError` if there is none."""
    if level not in PLANNERS:
        raise GraphwardError(
            f"Hardening supports models of {' and '.join(f'{name}s' for name in PLANNERS)}; "
            f"this one classifies {level}s."
        )
    return resolve_name(f"graphward.defenses.hardening.{PLANNERS[level]}")
