"""Run directories and the results that they hold. This module imports no heavy library."""

import csv
import io
import json
import os
import platform
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, Self

import tomli_w

import graphward
from graphward.core import config_file, notebook, storage
from graphward.core.config import BaseConfig, JobConfig
from graphward.core.config_file import SETTINGS_FILE
from graphward.core.errors import GraphwardError, require_format

FORMAT_VERSION = 1
SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"  # written last, so it marks a finished run
_LIBRARIES = ("flwr", "grpcio", "numba", "numpy", "ray", "scipy", "torch")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")

type Table = Sequence[Sequence[str]]  # Rows of formatted cells. The first row is the header.


@dataclass(frozen=True, kw_only=True)
class Output:
    """What a command prints, in this order. Empty tables and lines are skipped."""

    tables: Sequence[Table] = ()
    lines: Sequence[str] = ()
    notes: Sequence[str] = ()
    files: Mapping[str, Path] = field(default_factory=dict)
    """Paths by name; "stolen_model" is printed as "Stolen model: PATH"."""
    exit_status: int = 0


@dataclass(frozen=True, kw_only=True)
class Result[Summary: Mapping[str, Any] = dict[str, Any]]:
    """A finished job. It is path-like, so it is accepted wherever its directory is.

    Args:
        path: The run directory.
        summary: The content of summary.json.
    """

    path: Path
    summary: Summary

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @property
    def report(self) -> Path:
        """The path of report.html."""
        return self.path / REPORT_FILE

    def render_report(self) -> str:
        """Return the report as HTML. Each experiment's subclass overrides this."""
        return self.report.read_text(encoding="utf-8")

    def format_output(self) -> Output:
        """Return what the command prints. Each experiment's subclass overrides this."""
        return self.build_output()

    def build_output(
        self,
        *tables: Table,
        lines: Sequence[str] = (),
        files: Mapping[str, str] | None = None,
        exit_status: int = 0,
    ) -> Output:
        """Return an Output with the summary's notes and the report added.

        Args:
            tables: The tables to print first.
            lines: The findings.
            files: File names in the run directory, by the name to print.
            exit_status: The exit status of the command.
        """
        paths = {name: self.path / file for name, file in (files or {}).items()}
        return Output(
            tables=tables,
            lines=lines,
            notes=self.summary.get("notes", ()),
            files=paths | {"report": self.report},
            exit_status=exit_status,
        )

    def _repr_html_(self) -> str:
        """Show in a notebook what the command prints."""
        output = self.format_output()
        files = (f"{name.replace('_', ' ').capitalize()}: {p}" for name, p in output.files.items())
        notes = (f"Note: {note}" for note in output.notes)
        parts = [
            notebook.format_html_text(*output.lines),
            *map(notebook.format_html_table, filter(None, output.tables)),
            self._format_html_figure(),
            notebook.format_html_text(*notes, *files),
        ]
        return notebook.join_html(parts)

    def _format_html_figure(self) -> str:
        return ""

    def save(self) -> Self:
        """Write summary.json and report.html, and return a copy with the summary as stored."""
        write_json(self.path / SUMMARY_FILE, self.summary, indent=2)
        storage.write_atomically(self.report, self.render_report())
        summary: Any = read_json(self.path / SUMMARY_FILE)
        return replace(self, summary=summary)


def load_result(path: str | os.PathLike[str]) -> Result:
    """Open the run directory of any job.

    Args:
        path: The directory, as given to `out`.

    Raises:
        GraphwardError: `path` has no valid summary.json.
    """
    with wrap_run_errors(path):
        return Result(path=Path(path), summary=read_json(Path(path, SUMMARY_FILE)))


@contextmanager
def wrap_run_errors(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise GraphwardError(f"{path} is not a finished run, or is damaged: {error}.") from None


def create_run_directory(label: str) -> Path:
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{label}"
    with storage.wrap_write_errors(Path("runs")):
        for attempt in count(1):
            path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
            with suppress(FileExistsError):
                path.mkdir(parents=True)
                break
    return path


@contextmanager
def open_job_directory(
    settings: JobConfig, hashes: Mapping[str, str] | None = None
) -> Iterator[Path]:
    """Create and lock a run directory, and remove it if the job fails before writing output.

    `hashes` are those of the job's inputs. Conditions are checked again, on the resolved settings.
    """
    settings = settings.check_applicability()
    label = settings.job.replace(" ", "-")
    path = Path(settings.out).expanduser() if settings.out else create_run_directory(label)
    storage.require_empty_directory(path)
    with storage.lock_directory(path):
        write_settings(path, settings, hashes)
        try:
            yield path
        except BaseException:
            if [entry.name for entry in path.iterdir()] == [SETTINGS_FILE]:
                (path / SETTINGS_FILE).unlink()
                with suppress(OSError):  # it may be a mount point or the working directory
                    path.rmdir()
            raise


def write_settings(
    directory: Path, settings: BaseConfig, hashes: Mapping[str, str] | None = None
) -> None:
    """Write TOML that reproduces the run. It omits `out`, and settings that had no effect."""
    values = settings.dump_applicable(exclude={"out", "resume"}, exclude_none=True)
    header = {"format_version": config_file.FORMAT_VERSION, "job": settings.job}
    versions = {"graphward": graphward.__version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in _LIBRARIES}
    content = header | values | {"versions": versions, "hashes": dict(hashes or {})}
    storage.write_atomically(directory / SETTINGS_FILE, tomli_w.dumps(content))


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = None) -> None:
    versioned = {"format_version": FORMAT_VERSION, **content}
    storage.write_atomically(path, json.dumps(versioned, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_bytes())
    require_format(content["format_version"], FORMAT_VERSION, path)
    return content


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Iterable[str] = ()) -> None:
    if text := format_csv(rows, columns):
        storage.write_atomically(path, text)


def format_csv(rows: Iterable[Mapping[str, Any]], columns: Iterable[str] = ()) -> str:
    rows, text = list(rows), io.StringIO()
    if names := list(dict.fromkeys([*columns, *(name for row in rows for name in row)])):
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(_escape_csv_formula, names))
        writer.writerows([_escape_csv_formula(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def _escape_csv_formula(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula and not re.fullmatch(r"[+-]\d*\.?\d*", cell) else cell
