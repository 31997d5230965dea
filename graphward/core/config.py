"""The base classes of the configs behind every command's flags, TOML file and Python call.

Commands share groups of settings, so that each is described and validated once. None means that
a value is derived from the data.
"""

import logging
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationInfo, field_validator

from graphward.core.applicability import Condition, Violation, find_violations
from graphward.core.errors import GraphwardError
from graphward.core.plugins import resolve_reference
from graphward.core.text import join_column_names

_logger = logging.getLogger(__name__)


def define_setting(group: str, description: str, default: Any = ..., **constraints: Any) -> Any:
    return Field(
        default, description=description, json_schema_extra={"group": group}, **constraints
    )


Reference = Annotated[str, Field(pattern=":")]
Device = Annotated[
    str, define_setting("Run", "cpu, cuda or cuda:N.", pattern=r"^(cpu|cuda(:\d{1,2})?)$")
]
OptionalDevice = Annotated[Device, Field(exclude_if=lambda device: device == "cpu")]
"""A `Device` that is stored only if it is not the CPU, so that older releases read the file."""


@dataclass(frozen=True, kw_only=True)
class ConfigContext:
    """The origin of a config's values. It does not affect the equality of two configs."""

    explicit: Mapping[str, frozenset[str]] | None = field(default=None, compare=False)
    """Each setting that the user gave, with the names that a later layer (flags) has changed."""
    pinned: frozenset[str] = field(default=frozenset(), compare=False)
    """Stored settings of a resumed run. Its checkpoint may depend on them, so none is reset."""
    facts: Mapping[str, Any] = field(default_factory=dict, compare=False)
    sources: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The Python objects that were passed for `object_fields`."""


class BaseConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    job: ClassVar[str] = ""  # The command that the settings belong to, as settings.toml records it.
    resume_mutable_fields: ClassVar[set[str]] = set()
    """Settings that may change on resuming, for a class that has a `resume` field."""
    conditions: ClassVar[tuple[Condition, ...]] = ()
    """When each setting applies. A subclass's conditions are added to those of its bases."""
    object_fields: ClassVar[frozenset[str]] = frozenset({"data"})
    """Settings that also accept a Python object, or a list of them if the field is a tuple."""
    _context: ConfigContext = PrivateAttr(default=ConfigContext())

    seed: int = define_setting("Run", "Decides every random choice.", 0, ge=0, lt=2**63)

    @classmethod
    def list_conditions(cls) -> list[Condition]:
        return [entry for base in cls.__mro__ for entry in vars(base).get("conditions", ())]

    @classmethod
    def add_legacy_defaults(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Add the values that were fixed in the release that wrote a file without hashes."""
        return dict(values)

    @classmethod
    def describe_source(cls, name: str, source: object) -> str:
        return f"<{type(source).__name__}>"

    def get_source(self, name: str) -> Any:
        return self._context.sources.get(name, getattr(self, name))

    def has_object(self, name: str) -> bool:
        return name in self._context.sources

    def with_source_name(self, name: str, source_name: str) -> Self:
        return self.model_copy(update={name: source_name}) if self.has_object(name) else self

    def get_context(self) -> ConfigContext:
        if self._context.explicit is not None:
            return self._context
        return replace(self._context, explicit=dict.fromkeys(self.model_fields_set, frozenset()))

    def with_context(self, context: ConfigContext) -> Self:
        copy = self.model_copy()
        copy._context = context
        return copy

    def with_facts(self, **facts: Any) -> Self:
        context = self.get_context()
        return self.with_context(replace(context, facts={**context.facts, **facts}))

    def find_violations(self) -> list[Violation]:
        """Return the settings, given or not, that have no effect under the known facts."""
        return list(find_violations(self.list_conditions(), vars(self), self._context.facts))

    def is_refused(self, violation: Violation) -> bool:
        """Return whether the user gave the setting, and no later layer made it inapplicable."""
        changed_names = (self.get_context().explicit or {}).get(violation.name)
        return (
            changed_names is not None
            and changed_names.isdisjoint(violation.condition.dependencies)
            and not (violation.is_accepted or violation.condition.is_control)
        )

    def check_applicability(self, **facts: Any) -> Self:
        """Refuse the inapplicable settings that the user gave, and reset the inherited ones."""
        settings = self.with_facts(**facts)
        violations = [entry for entry in settings.find_violations() if not entry.is_accepted]
        for violation in filter(settings.is_refused, violations):
            raise GraphwardError(violation.format_message())
        context = settings.get_context()
        unused = {entry.name: entry for entry in violations if entry.name not in context.pinned}
        for name, changed_names in (context.explicit or {}).items():
            is_default = getattr(self, name) == type(self).model_fields[name].default
            if (entry := unused.get(name)) and not (is_default and changed_names):
                _logger.info("%s has no effect%s.", entry.format_option(), entry.format_context())
        return settings.reset_fields(unused)

    def reset_fields(self, names: Collection[str]) -> Self:
        context, remaining = self.get_context(), self.model_fields_set.difference(names)
        explicit = {k: v for k, v in (context.explicit or {}).items() if k not in names}
        copy = self.model_construct(remaining, **{name: getattr(self, name) for name in remaining})
        copy._context = replace(context, explicit=explicit)
        return copy

    def list_inapplicable(self) -> set[str]:
        return {entry.name for entry in self.find_violations() if not entry.is_accepted}

    def dump_applicable(self, *, exclude: Collection[str] = (), **options: Any) -> dict[str, Any]:
        return self.model_dump(exclude=self.list_inapplicable().union(exclude), **options)

    @classmethod
    def get_choices(cls, name: str) -> tuple[str, ...]:
        annotation = cls.model_fields[name].annotation
        literals = [a for a in (annotation, *get_args(annotation)) if get_origin(a) is Literal]
        return get_args(literals[0]) if literals else ()

    @classmethod
    def accepts_code(cls, name: str) -> bool:
        return Reference in get_args(cls.model_fields[name].annotation)

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_input(cls, value: Any, info: ValidationInfo) -> Any:
        name = str(info.field_name)
        if isinstance(value, bool) and cls.model_fields[name].annotation is not bool:
            raise ValueError("true and false are not among its values")
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if name == "label" and isinstance(value, list | tuple):
            return join_column_names(value)
        if name == "target_class" and value is not None:
            return str(value).strip()
        if cls.accepts_code(name):
            is_built_in = str(value).strip().lower().replace("_", "-") in cls.get_choices(name)
            if not is_built_in and (reference := resolve_reference(value, name)):  # type: ignore[arg-type]
                return reference
        if isinstance(value, str) and (cls.get_choices(name) or name == "device"):
            return value.strip().lower().replace("_", "-")
        return value


OutputDirectory = Annotated[
    str | None,
    define_setting("Run", "A new or empty directory (a new one under runs/).", min_length=1),
]


class JobConfig(BaseConfig):
    """The config of a job that cannot be resumed and writes a run directory."""

    out: OutputDirectory = None


LABEL_CONDITION = Condition(
    ["label"],
    "data with named columns or attributes, and this format has fixed labels",
    lambda data, *, reads_label_column: reads_label_column,
)
SMILES_CONDITION = Condition(
    ["smiles"], "a table of molecules", lambda data, *, reads_smiles_column: reads_smiles_column
)


class ColumnsConfig(BaseConfig):
    conditions: ClassVar[tuple[Condition, ...]] = (LABEL_CONDITION, SMILES_CONDITION)

    label: str | None = define_setting(
        "Data", "A table's column of classes or values; several, separated by commas; or all.", None
    )
    smiles: str | None = define_setting(
        "Data", "A table's column of SMILES, if more than one could be.", None
    )
    objective: Literal["auto", "multiclass", "multilabel", "regression"] = define_setting(
        "Data", "What the labels are; auto infers it from their values.", "auto"
    )

    @field_validator("objective", mode="before")
    @classmethod
    def _normalize_objective(cls, value: Any) -> Any:
        return re.sub(r"[-_ ]", "", value) if isinstance(value, str) else value

    @property
    def columns(self) -> dict[str, Any]:
        """The keyword arguments of `load_dataset`. Stored sweeps use them as a key."""
        optional = self.model_dump(include={"objective", "split_column"}, exclude_defaults=True)
        return self.model_dump(include={"label", "smiles", "client_column"}) | optional
