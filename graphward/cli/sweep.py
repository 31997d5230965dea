"""The commands that repeat a simulation: graphward demo, sweep and report."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

import graphward
from graphward.cli.output import print_line, print_output, print_status
from graphward.core.callbacks import Callback
from graphward.core.errors import GraphwardError

_SWEEP_PARAMETERS = (
    "out",
    "workers",
    "runtime",
    "memory_budget",
    "ray_address",
    "dry_run",
    "callback",
    "source",
    "code",
    "tensorboard",
)


class _LineCallback(Callback):
    def __init__(self, *, use_stdout: bool) -> None:
        self._print = print_line if use_stdout else print_status

    def on_message(self, text: str) -> None:
        self._print(text)


def demo(
    out: Annotated[
        str | None, Option(help="A new or empty directory (a new one under runs/).")
    ] = None,
    seeds: Annotated[int, Option(min=2, max=100, help="Seeds for each row.")] = 3,
) -> None:
    """Compare no attack, a backdoor and FLAME and FoolsGold on synthetic data, with no download."""
    from graphward.cli.progress import TerminalCallback
    from graphward.experiments.simulation.demo import run_demo

    with TerminalCallback() as callback:
        result = run_demo(out, seeds, callback)
    print_output(result.format_output())


def sweep(
    file: Annotated[
        str | None, typer.Argument(help="A TOML file, or a preset from `graphward list`.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Its directory, which a rerun continues (one under runs/).")
    ] = None,
    seeds: Annotated[int | None, Option(min=1, help="Use the seeds 0 to N - 1.")] = None,
    code: Annotated[
        list[str] | None,
        Option(help="Allow the file to run this class of yours, file.py:Name. Repeatable."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", help="NAME=VALUE overrides a setting; repeat a name to make it an axis."),
    ] = None,
    workers: Annotated[int | None, Option(min=1, help="Runs at a time (one to a core).")] = None,
    runtime: Annotated[
        Literal["local", "batched"],
        Option(help="batched trains the runs that share a model shape as one batch."),
    ] = "local",
    memory_budget: Annotated[
        float | None, Option(help="batched: gigabytes for all stacked runs (half of those free).")
    ] = None,
    ray_address: Annotated[str | None, Option(help="Use this Ray cluster: HOST:PORT.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count the runs and time.")] = False,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Write every round to tensorboard/ in --out.")
    ] = False,
    **axes: list[Any],
) -> None:
    overrides: dict[str, Any] = {}
    for pair in settings or []:
        name, equals, value = pair.partition("=")
        name = name.strip().lower().replace("-", "_")
        if not equals or name in _SWEEP_PARAMETERS:
            raise GraphwardError(f"--set takes a setting of simulate as NAME=VALUE, not {pair!r}.")
        overrides[name] = value if name == "seeds" else [*overrides.get(name, []), value]
    for name, values in (axes | ({"seeds": seeds} if seeds else {})).items():
        if name in overrides:
            raise GraphwardError(f"Give --{name.replace('_', '-')} or --set {name}=..., not both.")
        overrides[name] = values
    options: dict[str, Any] = {"out": out, "workers": workers, "ray_address": ray_address}
    options |= {"code": code or (), "tensorboard": tensorboard}
    options |= {"runtime": runtime, "memory_budget": memory_budget}
    callback = _LineCallback(use_stdout=dry_run)
    if result := graphward.sweep(file, **options, dry_run=dry_run, callback=callback, **overrides):
        exit_status = int(bool(result.summary["failures"]))
        print_output(replace(result.format_output(), exit_status=exit_status))


def report(directory: Annotated[Path, typer.Argument(help="A sweep's directory.")]) -> None:
    """Write a sweep's page, CSV, PDF figures and LaTeX tables from its finished runs."""
    print_output(graphward.sweep_report(directory).format_output())
