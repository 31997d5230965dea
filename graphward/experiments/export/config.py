"""The settings of `graphward export`."""

from typing import Annotated

from graphward.core.applicability import Condition
from graphward.core.config import JobConfig, define_setting


class ExportConfig(JobConfig):
    job = "export"
    object_fields = frozenset({"code"})
    conditions = (
        Condition(["code"], "a model of your own class", lambda *, is_custom: is_custom),
        Condition(
            ["seed"], "a command that makes random choices", lambda: False, accepted_values=[0]
        ),
    )

    model: Annotated[str, define_setting("Model", "A run directory or a model file.", min_length=1)]
    code: Annotated[
        str | None,
        define_setting(
            "Model", "Your model's class, as file.py:Name, to export its featurization."
        ),
    ] = None
