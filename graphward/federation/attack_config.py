"""The settings of a backdoor: its trigger, and the attackers' behavior."""

from typing import Any, ClassVar, Literal, Self

from pydantic import field_validator, model_validator

from graphward.attacks.registry import (
    NO_ATTACK,
    AttackName,
    get_attack_class,
    get_attack_name,
    is_attack,
)
from graphward.core.applicability import Condition
from graphward.core.config import BaseConfig, Reference, define_setting
from graphward.data.partitioning.options import MAX_CLIENTS
from graphward.defenses.registry import DefenseName
from graphward.federation.data_config import limit_to_graphs
from graphward.tasks.node_config import limit_to_batch_norm

SUBGRAPH_SETTINGS = (
    "trigger_size",
    "trigger_density",
    "trigger_shape",
    "placement",
    "trigger_features",
)
_FRAGMENT_SETTINGS = ("trigger_smiles", "trigger_kind")
TRIGGER_SETTINGS = (*SUBGRAPH_SETTINGS, *_FRAGMENT_SETTINGS)
ATTACKER_SETTINGS = ("poison_rate", "start_round", "stop_round", "boost", "freeze_norms", "evade")

FREEZE_NORMS_CONDITIONS = (
    limit_to_batch_norm("freeze_norms"),
    Condition(
        ["freeze_norms"],
        "a model with BatchNorm's running statistics",
        lambda model, *, has_batch_norm: has_batch_norm,
        accepted_values=[False],
    ),
)


def has_attacker(attack: str, malicious: int) -> bool:
    return is_attack(attack) and malicious > 0


class TriggerConfig(BaseConfig):
    conditions: ClassVar[tuple[Condition, ...]] = (
        limit_to_graphs("placement", "in one graph a trigger consists of new nodes"),
        Condition(
            _FRAGMENT_SETTINGS,
            "molecules from a SMILES table or an SD file",
            lambda data, *, has_smiles: has_smiles,
            accepted_values=["auto", "subgraph"],
        ),
        Condition(
            ["trigger_smiles"],
            "--trigger-kind fragment",
            lambda trigger_kind: trigger_kind != "subgraph",
        ),
        Condition(
            SUBGRAPH_SETTINGS,
            "--trigger-kind subgraph",
            lambda trigger_kind, trigger_smiles: (
                trigger_kind == "subgraph" or (trigger_kind == "auto" and not trigger_smiles)
            ),
        ),
    )
    target_class: str | None = define_setting(
        "Attack", "The attackers' class, as the file spells it (the first class).", None
    )
    target_label: str | None = define_setting(
        "Attack", "The assay or column of values that is attacked (the first).", None
    )
    target_shift: float | None = define_setting(
        "Attack", "Regression: what the trigger adds to the value (2 standard deviations).", None
    )
    trigger_kind: Literal["auto", "fragment", "subgraph"] = define_setting(
        "Attack",
        "auto attaches fragments to molecules, unless a setting of subgraphs is given.",
        "auto",
        exclude_if=lambda value: value == "auto",
    )
    trigger_smiles: tuple[str, ...] = define_setting(
        "Attack",
        "A local trigger's fragment, with * at its attachment point; repeatable (built-in ones).",
        (),
    )
    trigger_size: float = define_setting(
        "Attack",
        "A local trigger's nodes: a fraction of the mean graph, or a count (3 for nodes).",
        0.2,
        gt=0,
    )
    trigger_density: float = define_setting(
        "Attack", "Probability of each edge in a trigger.", 0.8, ge=0, le=1
    )
    trigger_shape: Literal["random", "small-world", "preferential"] = define_setting(
        "Attack", "The kind of random graph that a trigger is.", "random"
    )
    placement: Literal["random", "degree", "cluster"] = define_setting(
        "Attack", "A trigger's nodes: any, those of highest degree, or one cluster.", "random"
    )
    trigger_features: bool = define_setting(
        "Attack", "Also give trigger nodes fixed random labels or attributes (on for nodes).", False
    )

    @property
    def local_triggers(self) -> int:
        raise NotImplementedError

    @field_validator("target_label", mode="before")
    @classmethod
    def _normalize_target_label(cls, value: Any) -> Any:
        return str(value).strip() if isinstance(value, str | int) else value

    @field_validator("trigger_smiles", mode="before")
    @classmethod
    def _split_fragments(cls, value: Any) -> Any:
        """Also accept fragments separated by commas, since Flower's config has no lists."""
        items = [value] if isinstance(value, str) else () if value is None else value
        if not isinstance(items, list | tuple) or not all(isinstance(x, str) for x in items):
            return value
        return [smiles.strip() for item in items for smiles in item.split(",")]

    @model_validator(mode="after")
    def _validate_fragment_count(self) -> Self:
        if 0 < self.local_triggers < (count := len(self.trigger_smiles)):
            flag = "--malicious" if hasattr(self, "malicious") else "--triggers"
            raise ValueError(
                f"--trigger-smiles has {count} fragments, one for each local trigger, but {flag} "
                f"is {self.local_triggers}; give {flag} {count}."
            )
        return self

    @model_validator(mode="after")
    def _validate_trigger_size(self) -> Self:
        if self.trigger_size >= 1 and (self.trigger_size == 1 or self.trigger_size % 1):
            raise ValueError(
                "--trigger-size is a fraction of the mean graph (below 1) or a whole number of "
                f"nodes (2 or more), not {self.trigger_size:g}."
            )
        return self


class PoisonConfig(TriggerConfig):
    conditions: ClassVar[tuple[Condition, ...]] = (
        Condition(
            [*TRIGGER_SETTINGS, *ATTACKER_SETTINGS],
            "an attacker",
            has_attacker,
            is_control=True,
        ),
        Condition(
            ["attack"],
            "--malicious 1 or more",
            lambda malicious: malicious > 0,
            accepted_values=[NO_ATTACK],
            is_control=True,
        ),
        Condition(
            ["malicious"],
            "an --attack",
            is_attack,
            accepted_values=[0],
            is_control=True,
        ),
        Condition(
            _FRAGMENT_SETTINGS,
            "another attack, since this one optimizes the edges of a subgraph",
            lambda attack: get_attack_class(attack).supports_fragments,
            accepted_values=["auto", "subgraph"],
        ),
        Condition(
            ["trigger_density", "trigger_shape", "trigger_features"],
            "another attack, since this one chooses its trigger's edges and features",
            lambda attack: not get_attack_class(attack).sets_trigger_content,
        ),
        Condition(
            ["evade"],
            "--attack constrain",
            lambda attack: get_attack_class(attack).adapts_to_defense or not is_attack(attack),
        ),
        Condition(
            ["boost"],
            "another attack, since this one sets the norm of its updates",
            lambda attack: get_attack_class(attack).accepts_boost,
        ),
        Condition(
            ["boost"],
            "an attack class without a `forge` method; scale the update in `forge` instead",
            lambda attack, *, attack_transforms_updates: not attack_transforms_updates,
        ),
        Condition(
            ["freeze_norms"],
            "another attack, since this one always freezes the statistics",
            lambda attack: not get_attack_class(attack).freezes_norms,
            accepted_values=[True],
        ),
    )
    attack: AttackName | Reference = define_setting(
        "Attack",
        "In cba one attacker injects all triggers; in the others, each injects one.",
        "dba",
    )
    malicious: int = define_setting(
        "Attack",
        "Number of local triggers and, except in cba, attackers. 0 is a clean run.",
        2,
        ge=0,
        le=MAX_CLIENTS,
    )
    poison_rate: float = define_setting(
        "Attack", "Fraction of an attacker's data that it poisons.", 0.2, gt=0, le=1
    )
    start_round: int = define_setting("Attack", "First round with poison.", 1, ge=1)
    stop_round: int | None = define_setting(
        "Attack",
        "Last round with poison; later rounds measure the backdoor's lifetime (never stops).",
        None,
        ge=1,
        exclude_if=lambda value: value is None,
    )
    boost: float | None = define_setting(
        "Attack",
        "A factor on attackers' updates (1; clients over attackers in scale and constrain).",
        None,
        gt=0,
        le=MAX_CLIENTS,
    )
    freeze_norms: bool = define_setting(
        "Attack", "Attackers train with the shared BatchNorm statistics, held fixed.", False
    )
    evade: DefenseName | None = define_setting(
        "Attack", "constrain: the defence to adapt to (the run's).", None
    )

    @property
    def local_triggers(self) -> int:
        return self.malicious if is_attack(self.attack) else 0

    @model_validator(mode="after")
    def _validate_stop_round(self) -> Self:
        if self.stop_round is not None and self.stop_round < self.start_round:
            raise ValueError(
                f"--stop-round {self.stop_round} precedes --start-round {self.start_round}."
            )
        return self

    @model_validator(mode="after")
    def _validate_attacker_count(self) -> Self:
        if 0 < self.malicious < (min_count := get_attack_class(self.attack).min_attacker_count):
            raise ValueError(
                f"{get_attack_name(self.attack)} needs at least {min_count} attackers; "
                "for one, use --attack cba."
            )
        return self
