"""The settings that all commands on a single graph share. `--help` imports this module."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from graphward.core.applicability import Condition
from graphward.core.config import LABEL_CONDITION, JobConfig, define_setting
from graphward.core.plugins import resolve_reference
from graphward.tasks.registry import get_task

GRAPH_HELP = "An edge table, GraphML, npz or Planetoid files, a name such as Cora, or 'synthetic'."
NodeLabel = Annotated[
    str | None,
    define_setting("Data", "The nodes' column of classes, if more than one could be, or none."),
]


def _resolve_class(value: Any) -> str | None:
    if value is not None and not (value := resolve_reference(value, "model")):
        raise ValueError("expected a class, as file.py:Name")
    return value


RESOLVE_CLASS = BeforeValidator(_resolve_class)


def limit_to_batch_norm(name: str) -> Condition:
    return Condition(
        [name],
        "a set of graphs or a class, since built-in node models have no BatchNorm",
        lambda data, task, model: (
            ":" in (model or "") or name not in get_task(task).inapplicable_settings
        ),
        accepted_values=[False],
    )


class NodeJobConfig(JobConfig):
    conditions: ClassVar[tuple[Condition, ...]] = (LABEL_CONDITION,)

    data: str = define_setting("Data", GRAPH_HELP, "synthetic", min_length=1)
    label: NodeLabel = None
