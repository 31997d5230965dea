"""Conditions under which a setting has an effect, and the refusal of one that would have none."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from inspect import Parameter, signature
from typing import Any

from graphward.core.errors import GraphwardError
from graphward.core.plugins import PLUGIN_SETTINGS, get_short_name


@dataclass(frozen=True)
class Condition:
    """The settings in `names` have an effect only if `predicate` returns true.

    A positional parameter of `predicate` receives the setting of the same name. A keyword-only
    parameter is a fact about the data or a user's class; the condition is not evaluated until a
    caller supplies that fact.
    """

    names: Sequence[str]
    requirement: str  # Completes the sentence "--name needs ...".
    predicate: Callable[..., object]
    _: KW_ONLY
    accepted_values: Collection[object] = ()
    """Values that describe what happens anyway, such as False for a switch."""
    is_control: bool = False
    """If true, a failure means that the user asked for a clean control: log a note, not refuse."""

    @cached_property
    def dependencies(self) -> tuple[str, ...]:
        return self._list_parameters(Parameter.POSITIONAL_OR_KEYWORD)

    @cached_property
    def fact_names(self) -> tuple[str, ...]:
        return self._list_parameters(Parameter.KEYWORD_ONLY)

    def _list_parameters(self, kind: object) -> tuple[str, ...]:
        parameters = signature(self.predicate).parameters
        return tuple(name for name, parameter in parameters.items() if parameter.kind == kind)


@dataclass(frozen=True)
class Violation:
    name: str
    condition: Condition
    values: Mapping[str, Any]

    @property
    def is_accepted(self) -> bool:
        """None means that the setting was not given."""
        return self.values[self.name] in (None, *self.condition.accepted_values)

    def format_option(self) -> str:
        return format_option(self.name, self.values[self.name])

    def format_context(self) -> str:
        """Return the options that made the condition false, as " with --a 1 and --b 2"."""
        options = [
            format_option(name, value)
            for name in self.condition.dependencies
            if name != self.name and (value := self.values[name]) not in (None, "auto", ())
        ]
        return f" with {' and '.join(options)}" if options else ""

    def format_message(self) -> str:
        requirement = f"{format_option(self.name, True)} needs {self.condition.requirement}"
        return f"{self.format_option()} does not apply{self.format_context()}: {requirement}."


def format_option(name: str, value: object) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    value = getattr(value, "__name__", value)  # a class
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return f"--{flag} {get_short_name(text) if name in PLUGIN_SETTINGS else text}"


def find_violations(
    conditions: Iterable[Condition], values: Mapping[str, Any], facts: Mapping[str, Any]
) -> Iterator[Violation]:
    for condition in conditions:
        if facts.keys() >= set(condition.fact_names) and not condition.predicate(
            *(values[name] for name in condition.dependencies),
            **{name: facts[name] for name in condition.fact_names},
        ):
            yield from (Violation(name, condition, values) for name in condition.names)


def require_applicable(
    conditions: Iterable[Condition], values: Mapping[str, Any], **facts: Any
) -> None:
    """Refuse inapplicable options of a command that has no config class. None is "not given"."""
    for violation in find_violations(conditions, values, facts):
        if not violation.is_accepted:
            raise GraphwardError(violation.format_message())
