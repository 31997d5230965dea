"""The config of `graphward audit`. Free of heavy imports."""

import re
from typing import Annotated, Any, Self

from pydantic import field_validator, model_validator

from graphward.core.applicability import Condition
from graphward.core.config import JobConfig, define_setting
from graphward.core.errors import format_suggestion
from graphward.defenses.audit import DEFAULT_MAX_FIDELITY
from graphward.experiments.forensics.config import (
    ModelSourceConfig,
    Paths,
    define_source,
    require_level_settings,
)

CHECKS = {"backdoor": "Backdoor", "robustness": "Robustness to edits", "extraction": "Extraction"}
_THRESHOLDS = {"robustness": "min_accuracy", "extraction": "max_fidelity"}
_NAMES = ", ".join(CHECKS)


def _require_check(name: str, *setting_names: str) -> Condition:
    return Condition(
        setting_names,
        f"the {name} check",
        lambda checks: checks == "all" or name in checks,
        accepted_values=[()],
    )


class AuditConfig(ModelSourceConfig, JobConfig):
    job = "audit"
    conditions = (
        _require_check("backdoor", "reference", "scanner"),
        _require_check("robustness", "edits", "trigger_size"),
        _require_check("extraction", "queries"),
        require_level_settings("a node model", "edits"),
        require_level_settings("a graph model", "trigger_size"),
        Condition(
            ["time_limit"],
            "a multi-label or regression model",
            lambda *, has_label_columns: has_label_columns,
        ),
        Condition(
            ["trigger_size"],
            "a classifier, or graphs that are not molecules, whose edits are substituents",
            lambda *, edits_subgraphs: edits_subgraphs,
        ),
        Condition(
            ["reference", "scanner"],
            "a model that the scan supports: one that does not vote",
            lambda *, is_voting: not is_voting,
            accepted_values=[()],
        ),
    )

    model: Annotated[str, define_source("Model", "A run directory, a model file or a state_dict.")]
    data: Annotated[
        str | None,
        define_source("Data", "The model's graph, or clean labelled graphs (its run's)."),
    ] = None
    target_label: str | None = define_setting(
        "Attack",
        "The assay or regression column to check, or all (the run's attacked one; otherwise each "
        "in turn, until --time-limit).",
        None,
    )
    time_limit: float = define_setting(
        "Run", "Seconds after which no further label column is started.", 45, ge=0
    )
    edits: int = define_setting(
        "Attack", "Node models: Nettack's flips for each node.", 3, ge=1, le=1000
    )
    trigger_size: int = define_setting(
        "Attack", "Graph models: the nodes that a trigger takes.", 5, ge=2, le=127
    )
    queries: int | None = define_setting(
        "Attack", "The attacker's budget (20 nodes or 200 graphs for each class).", None, ge=1
    )
    reference: Paths = define_setting(
        "Defence", "Clean models for the scan's threshold (trained). Repeatable.", ()
    )
    scanner: Annotated[
        str | None, define_source("Defence", "A scanner file or its directory, to use in the scan.")
    ] = None
    checks: str = define_setting("Run", f"Any of {_NAMES}, between commas.", "all")
    require: str = define_setting(
        "Run", "Exit with status 1 unless these checks pass: names, all or none.", "none"
    )
    min_accuracy: float | None = define_setting(
        "Run",
        "Require this accuracy under attack (3/4 of the clean one, and above the commonest "
        "class's).",
        None,
        ge=0,
        le=1,
    )
    max_fidelity: float | None = define_setting(
        "Run",
        f"Require at most this fidelity ({DEFAULT_MAX_FIDELITY}; more if one class dominates).",
        None,
        ge=0,
        le=1,
    )

    @field_validator("checks", "require", mode="before")
    @classmethod
    def _normalize_checks(cls, value: Any) -> str:
        text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        names, choices = re.findall(r"[^\s,;]+", text.lower()), (*CHECKS, "all", "none")
        if not names and isinstance(value, str):  # as from an unset variable in a CI script
            raise ValueError(f"name some of {', '.join(choices)}")
        for name in names:
            if name not in choices:
                hint = format_suggestion(name, choices)
                raise ValueError(f"{name!r} is none of {', '.join(choices)}.{hint}".rstrip(".?"))
        return "all" if "all" in names else ",".join(n for n in CHECKS if n in names) or "none"

    @model_validator(mode="after")
    def _validate_required_checks(self) -> Self:
        if not self.selected_checks:
            raise ValueError(f"--checks needs at least one of {_NAMES}.")
        if skipped := [name for name in self.required_checks if name not in self.selected_checks]:
            raise ValueError(f"The {skipped[0]} check is required, and --checks leaves it out.")
        return self

    @property
    def selected_checks(self) -> list[str]:
        return [name for name in CHECKS if self.checks == "all" or name in self.checks]

    @property
    def required_checks(self) -> list[str]:
        """The checks that --require names, and those whose threshold is set."""
        named = self.selected_checks if self.require == "all" else self.require.split(",")
        bounded = [name for name, key in _THRESHOLDS.items() if getattr(self, key) is not None]
        return [name for name in CHECKS if name in named or name in bounded]
