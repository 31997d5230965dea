"""The kinds of entry in the command registry. Each imports its module only when it is used."""

from collections import UserDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import click
import typer
from click.types import IntParamType
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption
from typer.utils import get_params_from_function

from graphward.cli.output import print_output

type Entry = ExperimentCommand | GridCommand | CustomCommand | CommandGroup


@dataclass(frozen=True)
class ExperimentCommand:
    """A command that has a flag for each field of a config, and prints its function's Result.

    `function` (an `@experiment`) and `config_class` are "module:name", relative to the package.
    The config's module must import no heavy library. `argument` is the setting to take as the
    positional argument, in place of a TOML file. `log_every_step` is for `TerminalCallback`.
    """

    function: str
    config_class: str
    help: str
    argument: str | None = None
    log_every_step: bool = False

    def build(self, name: str) -> click.Command:
        from graphward.cli.flags import config_command

        config_class = _import_object(self.config_class)
        function = config_command(config_class, argument=self.argument)(self._run)
        return _build_command(name, function, self.help)

    def _run(self, settings: object) -> None:
        from graphward.cli.progress import TerminalCallback

        with TerminalCallback(log_every_step=self.log_every_step) as callback:
            callback.on_stage("Starting")
            function = _import_object(self.function)
            callback.on_stage("")
            result = function(config=settings, callback=callback)
        print_output(result.format_output())


@dataclass(frozen=True)
class GridCommand:
    """A Typer function that also takes several values for each field of a config but `without`."""

    function: str
    config_class: str
    help: str
    without: tuple[str, ...] = ()

    def build(self, name: str) -> click.Command:
        from graphward.cli.flags import grid_command

        config_class, function = map(_import_object, (self.config_class, self.function))
        return _build_command(name, grid_command(config_class, function, self.without), self.help)


@dataclass(frozen=True)
class CustomCommand:
    """A Typer function that declares its parameters and help itself."""

    function: str

    def build(self, name: str) -> click.Command:
        return _build_command(name, _import_object(self.function), help=None)


@dataclass(frozen=True)
class CommandGroup:
    help: str
    entries: Mapping[str, Entry]

    def build(self, name: str) -> click.Command:
        app = typer.Typer(name=name, help=self.help, cls=LazyGroup, add_completion=False)
        app.callback(invoke_without_command=True)(print_help_without_subcommand)
        group = typer.main.get_group(app)
        group.commands = LazyCommands(self.entries)
        return group


class LazyCommands(UserDict[str, Any]):
    """Commands by name. An entry is replaced with its command when it is first read."""

    def __getitem__(self, name: str) -> Any:
        if not isinstance(entry := self.data[name], click.Command):
            self.data[name] = entry.build(name)
        return self.data[name]


class LazyGroup(TyperGroup):
    commands: LazyCommands

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # The list of commands needs only their descriptions, not their flags.
        commands = self.commands
        self.commands = LazyCommands(commands.data)
        for name, entry in commands.data.items():
            if hasattr(entry, "help"):
                self.commands[name] = TyperCommand(name, help=entry.help)
        try:
            super().format_help(ctx, formatter)
        finally:
            self.commands = commands


class _StyledCommand(TyperCommand):
    """Describes a custom command's flags in the format of `config_command`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        assert self.callback
        declared = get_params_from_function(self.callback)
        for flag in self.params:
            if isinstance(flag, TyperArgument):  # under click 8.5, typer loses an argument's help
                flag.help = declared[str(flag.name)].default.help
            if isinstance(flag, TyperOption) and flag.metavar is None and not flag.is_flag:
                flag.metavar = "N" if isinstance(flag.type, IntParamType) else "TEXT"
                if flag.default is not None and not flag.required:
                    flag.help = f"{flag.help} Default: {flag.default}."
                flag.show_default = False


def print_help_without_subcommand(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def _import_object(reference: str) -> Any:
    return resolve_name(f"graphward.{reference}")


def _build_command(name: str, function: Callable[..., None], help: str | None) -> click.Command:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command(name, cls=_StyledCommand, help=help)(function)
    return typer.main.get_command(app)
