"""A finished federation, read from its run directory."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from graphward.attacks.backdoor.triggers import Trigger
from graphward.core.notebook import format_html_image
from graphward.core.results import SUMMARY_FILE, Output, Result, read_json, wrap_run_errors
from graphward.federation import report_tables
from graphward.federation.config import Settings
from graphward.federation.config_file import load_stored_config
from graphward.federation.deployment_config import ServerConfig
from graphward.federation.summary_types import RunSummary
from graphward.models.base import Model
from graphward.models.files import load_model

if TYPE_CHECKING:
    from pandas import DataFrame

TRIGGERS_FILE, ROUNDS_FILE, CLIENTS_FILE = "triggers.json", "rounds.csv", "clients.csv"
DROPPED_FILE = "dropped.jsonl"
_INTEGER_COLUMN = re.compile(r"round|client|dropped|\w+_graphs")
_MAX_PRINTED_TRIGGERS, _MAX_PRINTED_ROWS = 5, 15


@dataclass(frozen=True, kw_only=True)
class Run(Result[RunSummary]):
    """A finished federation, simulated or deployed.

    Args:
        path: The run directory.
        summary: The content of summary.json.
        settings: The resolved settings.
        rounds: The columns of rounds.csv, by name.
        triggers: The local triggers.
    """

    settings: Settings | ServerConfig
    rounds: dict[str, list[float | None]] = field(repr=False)
    triggers: list[Trigger] = field(repr=False)

    def model(self, code: str | type | None = None) -> Model:
        """Load the global model of the round with the best validation score, or else the last.

        Args:
            code: For a custom model, its class or "file.py:Name".

        Raises:
            GraphwardError: The file is damaged, or a custom model lacks `code`.
        """
        return load_model(self.path / "model.safetensors", code)

    def twin(self, code: str | type | None = None) -> Model:
        """Load the clean twin's model, whose round is selected separately.

        Args:
            code: For a custom model, its class or "file.py:Name".

        Raises:
            GraphwardError: The run has no twin, or a custom model lacks `code`.
        """
        return load_model(self.path / "twin.safetensors", code)

    def to_dataframe(self, table: Literal["rounds", "clients"] = "rounds") -> DataFrame:
        """Return the run's history, with a column `federation` that is "model" or "twin".

        Args:
            table: "rounds" has a row for each federation and round, with its scores. "clients" has
                one for each client too, with its `weight` and any scores of `score_clients`.

        Raises:
            GraphwardError: `table` is neither.
        """
        from graphward.reporting.frames import build_dataframe, require_table_name

        require_table_name(table, ("rounds", "clients"))
        return build_dataframe(self.iter_rows(table))

    def iter_rows(self, table: str = "rounds") -> Iterator[dict[str, Any]]:
        """Yield the rows of `to_dataframe` as dicts.

        Args:
            table: "rounds" or "clients".
        """
        client_scores = defaultdict[tuple[Any, ...], dict[str, Any]](dict)
        if table == "clients" and (path := self.path / CLIENTS_FILE).exists():
            for row in _split_federations(_read_columns(path)):
                client_scores[row["federation"], row["round"], row["client"]] = row
        for row in _split_federations(self.rounds):
            weights = {k: row.pop(k) for k in list(row) if re.fullmatch(r"weight_\d+", k)}
            if table == "rounds":
                yield row
                continue
            for name, weight in weights.items():
                key = row["federation"], row["round"], int(name.removeprefix("weight_"))
                keys = dict(zip(("federation", "round", "client"), key, strict=True))
                yield keys | {"weight": weight} | client_scores[key]

    def _format_html_figure(self) -> str:
        from graphward.federation.report import plot_run_curves  # imports matplotlib

        return format_html_image(plot_run_curves(self.rounds, self.summary), "Scores in each round")

    def render_report(self) -> str:
        from graphward.federation.report import render_run_report  # imports matplotlib

        return render_run_report(self)

    def format_output(self) -> Output:
        summary = self.summary
        clients = summary.get("local_baseline", {}).get("clients", ())
        omitted_counts = {
            "local trigger(s)": len(self.triggers) - _MAX_PRINTED_TRIGGERS,
            "task(s)": len(summary.get("tasks", ())) - _MAX_PRINTED_ROWS,
            "client(s) alone": len(clients) - _MAX_PRINTED_ROWS,
        }
        tables = [
            report_tables.tabulate_summary(summary, _MAX_PRINTED_TRIGGERS),
            report_tables.tabulate_hardening(summary),
            report_tables.tabulate_tasks(summary, _MAX_PRINTED_ROWS),
            report_tables.tabulate_local_baseline(summary, _MAX_PRINTED_ROWS),
        ]
        lines = [
            *(f"The report has {n:,} more {name}." for name, n in omitted_counts.items() if n > 0),
            report_tables.describe_objective(summary),
            report_tables.describe_local_baseline(summary) or self._suggest_local_baseline(),
            summary["verdict"],
        ]
        return self.build_output(*filter(None, tables), lines=lines)

    def _suggest_local_baseline(self) -> str:
        """Suggest it for clients that resemble real parties. It is too costly to be the default."""
        settings = self.settings
        if not isinstance(settings, Settings) or settings.clients == 1:
            return ""
        is_realistic = settings.split == "scaffold" or settings.client_column is not None
        return "Add --local-baseline to compare with each client training alone." * is_realistic


def _read_columns(path: Path) -> dict[str, list[float | None]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        columns = list(zip(*csv.reader(file), strict=True))
    return {name: [float(v) if v else None for v in values] for name, *values in columns}


def _split_federations(columns: dict[str, list[float | None]]) -> Iterator[dict[str, Any]]:
    """Yield the model's rows and then the twin's, whose columns have the prefix "twin_"."""
    names = [name for name in columns if not name.startswith("twin_")]
    # The twin has the model's value in a count that it has no column for.
    integer_names = set(filter(_INTEGER_COLUMN.fullmatch, names))
    sources = {"model": {name: name for name in names}}
    if len(names) < len(columns):
        twin_names = {name: f"twin_{name}" for name in names if f"twin_{name}" in columns}
        sources["twin"] = {name: name for name in names if name in integer_names} | twin_names
    for federation, source in sources.items():
        for values in zip(*(columns[name] for name in source.values()), strict=True):
            row = {
                name: int(value) if name in integer_names and value is not None else value
                for name, value in zip(source, values, strict=True)
            }
            yield {"federation": federation, **row}


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open the run directory of `simulate` or `serve`.

    Args:
        path: The directory, as given to `out`.

    Raises:
        GraphwardError: The run is unfinished or damaged.
    """
    with wrap_run_errors(directory := Path(path)):
        summary = read_json(directory / SUMMARY_FILE)
        return Run(
            path=directory,
            settings=load_stored_config(directory, is_legacy_result="verdict_code" not in summary),
            summary=cast(RunSummary, summary),
            rounds=_read_columns(directory / ROUNDS_FILE),
            triggers=list(map(Trigger.from_json, read_json(directory / TRIGGERS_FILE)["local"])),
        )
