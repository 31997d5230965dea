"""Flags generated from a config class, so that each setting is described once."""

import os
from collections.abc import Callable, Collection
from inspect import Parameter, signature
from typing import Annotated, Any, get_args, get_origin

import typer

from graphward.core.config import BaseConfig
from graphward.core.config_file import load_config
from graphward.core.errors import GraphwardError

_PANELS = ("Data", "Network", "Model", "Training", "Attack", "Defence", "Run")


def config_command[Config: BaseConfig](
    config_class: type[Config], *, argument: str | None = None, without: Collection[str] = ()
) -> Callable[[Callable[[Config], None]], Callable[..., None]]:
    """Turn a function of validated settings into a command with flags and a TOML file.

    The command's argument is that file, or else the setting that `argument` names. The settings
    in `without` get no flag.
    """

    def decorate(run: Callable[[Config], None]) -> Callable[..., None]:
        def command(
            file: Annotated[str | None, typer.Argument(hidden=True)] = None,
            config: Annotated[
                str | None,
                typer.Option(metavar="FILE", help="A TOML file of settings, which flags override."),
            ] = None,
            **flags: Any,
        ) -> None:
            if file and config:
                raise GraphwardError(f"Give one settings file, not both {file} and {config}.")
            overrides = {name: value for name, value in flags.items() if value is not None}
            run(load_config(config_class, file or config, overrides))

        declared = signature(command)
        names = [name for name in config_class.model_fields if name not in without]
        names.sort(key=lambda name: _PANELS.index(_get_panel(config_class, name)))
        parameters = [declared.parameters[name] for name in ("file", "config")[bool(argument) :]]
        parameters += [_build_flag(config_class, name, name == argument) for name in names]
        command.__signature__ = declared.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__name__, command.__doc__ = run.__name__, run.__doc__
        return command

    return decorate


def grid_command(
    config_class: type[BaseConfig], run: Callable[..., None], without: Collection[str]
) -> Callable[..., None]:
    """Give `run` a repeatable flag for each setting that it neither declares nor is `without`.

    Its `**keywords` receive the values of each flag that was given, as a list.
    """
    declared = signature(run)
    parameters = [p for p in declared.parameters.values() if p.kind is not p.VAR_KEYWORD]
    names = [n for n in config_class.model_fields if n not in {*without, *declared.parameters}]
    names.sort(key=lambda name: _PANELS.index(_get_panel(config_class, name)))

    def command(**flags: Any) -> None:
        for name in names:
            if texts := flags.pop(name):
                flags[name] = _split_axis(config_class, name, texts)
        run(**flags)

    parameters += [_build_flag(config_class, name, False, is_axis=True) for name in names]
    command.__signature__ = declared.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__name__, command.__doc__ = run.__name__, run.__doc__
    return command


def _split_axis(config_class: type[BaseConfig], name: str, texts: list[Any]) -> list[Any]:
    """Split at commas, except in parentheses, in a file's name and in a value that is a list."""
    if name == "label" or get_origin(config_class.model_fields[name].annotation) is tuple:
        return texts
    values = []
    for text in texts:
        if not isinstance(text, str) or os.path.exists(text):  # noqa: PTH110 - it never raises
            values.append(text)
            continue
        parts, depth = [""], 0
        for character in text:
            depth += (character == "(") - (character == ")")
            if character == "," and not depth:
                parts.append("")
            else:
                parts[-1] += character
        values += map(str.strip, parts)
    return values


def _get_panel(config_class: type[BaseConfig], name: str) -> str:
    extra = config_class.model_fields[name].json_schema_extra
    assert isinstance(extra, dict)
    return str(extra["group"])


def _build_flag(
    config_class: type[BaseConfig], name: str, is_argument: bool, *, is_axis: bool = False
) -> Parameter:
    """Return a parameter that defaults to None and stays a string for the config to validate."""
    field, flag = config_class.model_fields[name], name.replace("_", "-")
    types = {field.annotation, *get_args(field.annotation)}
    is_switch = bool in types
    description = str(field.description)
    if choices := config_class.get_choices(name):
        description += f" One of {', '.join(choices)}."
    if config_class.accepts_code(name):
        description += " Your own class is file.py:Name."
    if field.is_required():
        description += " Required without a file." if is_axis else " Required."
    elif field.default not in (None, ()):
        description += f" Default: {('off', 'on')[field.default] if is_switch else field.default}."
    option = typer.Option(
        f"--{flag}/--no-{flag}" if is_switch else f"--{flag}",
        help=description,
        metavar="" if is_switch else "N" if int in types else "X" if float in types else "TEXT",
        show_default=False,
        rich_help_panel=_get_panel(config_class, name),
    )
    if is_argument:
        option = typer.Argument(help=description, metavar=flag.upper(), show_default=False)
    text_type = list[str] if get_origin(field.annotation) is tuple else str
    value_type: Any = bool if is_switch else text_type
    if is_axis:
        value_type = list[bool] if is_switch else list[str]
    annotation = Annotated[value_type | None, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
