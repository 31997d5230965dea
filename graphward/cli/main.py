"""The `graphward` command."""

import atexit
import gc
import logging
import os
import signal
import sys
import warnings
from typing import Annotated, Any

import click
import typer

import graphward
from graphward.cli.commands import LazyCommands, LazyGroup, print_help_without_subcommand
from graphward.cli.output import print_status
from graphward.cli.registry import COMMANDS
from graphward.core.errors import GraphwardError, format_suggestion


class _RootGroup(LazyGroup):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.commands = LazyCommands(COMMANDS)


app = typer.Typer(
    cls=_RootGroup,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def _handle_root_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A security lab for graph neural networks."""
    if version:
        typer.echo(f"graphward {graphward.__version__}")
        raise typer.Exit
    print_help_without_subcommand(context)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_status(f"Note: {record.getMessage()}")


def _skip_final_collection() -> None:
    # Triton, which PyG imports, prints a leak report for each of its objects that is not collected.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    logger = logging.getLogger("graphward")
    logger.addHandler(_NoteHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    warnings.filterwarnings("ignore", "`torch.jit.script`", FutureWarning)  # from importing PyG
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its errors are raised as GraphwardError
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    # Importing torch makes a million long-lived objects. Scanning them during the run and at exit
    # costs about a second of CPU time.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)
    try:
        sys.exit(app(prog_name="graphward", standalone_mode=False))
    except click.NoSuchOption as error:
        options = error.ctx.command.params if error.ctx else []
        hint = format_suggestion(error.option_name, (f for option in options for f in option.opts))
        message = f"There is no setting {error.option_name}.{hint}"
    except click.UsageError as error:
        message = error.format_message()
    except GraphwardError as error:
        message = str(error)
    print_status(f"Error: {message}")
    sys.exit(2)
