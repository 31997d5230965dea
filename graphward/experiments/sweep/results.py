"""`graphward report`: a sweep's finished runs as tables, figures, data frames and a page."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from matplotlib.figure import Figure

from graphward.core import notebook
from graphward.core.errors import GraphwardError, format_suggestion
from graphward.core.plugins import shorten_references
from graphward.core.results import REPORT_FILE, Output, Result, read_json, write_csv
from graphward.core.storage import write_atomically
from graphward.core.text import format_slug
from graphward.experiments.sweep import tables
from graphward.experiments.sweep.grid import RUNS
from graphward.experiments.sweep.statistics import Cell, Study, extract_metrics
from graphward.experiments.sweep.tables import METHOD_NAMES, format_axes
from graphward.federation.result import Run, load_run
from graphward.reporting.intervals import describe_margin
from graphward.reporting.latex import format_latex_figure, format_latex_table
from graphward.reporting.page import encode_figure, render_page
from graphward.reporting.plots import encode_pdf, plot_method_curves

if TYPE_CHECKING:
    from pandas import DataFrame

MANIFEST_FILE = "sweep.json"
_MAX_PRINTED_CELLS = 40
_MAX_PANELS = 18
_LATEX_HEADER = "% Needs booktabs and graphicx.\n"


class SweepSummary(TypedDict):
    job: str
    runs: int
    finished: int
    failures: dict[str, str]
    studies: list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class SweepResult(Result[SweepSummary]):
    """A sweep's finished runs.

    Args:
        path: The sweep's directory.
        summary: The content of summary.json.
        title: The name of its file, or a description of its grid.
        studies: Each study's `cells`, which have `axes` and `runs`.
        figures: Each study's curves.
    """

    title: str
    studies: list[Study] = field(repr=False)
    figures: list[Figure] = field(repr=False)

    def to_dataframe(
        self, table: Literal["runs", "cells", "comparisons", "rounds", "clients"] = "runs"
    ) -> DataFrame:
        """Return a table with the columns `study` and each axis, and then its own.

        Args:
            table: "runs" has a row for each finished run. "cells" has one for each cell and
                metric, with `mean`, `margin` (half of the 95% t interval), `deviation` and `seeds`.
                "comparisons" are those of the report. "rounds" and "clients" join the runs' tables.

        Raises:
            GraphwardError: `table` is none of these.
        """
        from graphward.reporting.frames import build_dataframe, require_table_name

        require_table_name(table, ("runs", "cells", "comparisons", "rounds", "clients"))
        if table == "comparisons":
            return self.compare()
        if table == "cells":
            return build_dataframe(_iter_cell_rows(self.studies), ["mean"])
        if table == "runs":
            return build_dataframe(_iter_run_rows(self.studies))
        runs = _iter_labeled_runs(self.studies)
        return build_dataframe(keys | row for keys, run in runs for row in run.iter_rows(table))

    def compare(
        self, metric: str | Sequence[str] = (), axis: str | None = None, baseline: Any = None
    ) -> DataFrame:
        """Return differences between cells, paired by seed, with corrected 95% t intervals.

        A study's rows are one family, whose intervals hold together. Each call is a new family.

        Args:
            metric: Columns of the "runs" table. By default, the trigger effect and the main metric.
            axis: The setting whose values to compare. By default, each axis but the data, and
                each model with its twin.
            baseline: The value of `axis` to subtract. By default, "none", False or its first value.

        Raises:
            GraphwardError: No cell has this metric, axis or baseline.
        """
        from graphward.reporting.frames import build_dataframe

        metrics = [metric] if isinstance(metric, str) else list(metric)
        cells = [cell for study in self.studies for cell in study.cells]
        for name in metrics:
            _require_choice("metric", name, [key for c in cells for key in c.collect_metrics()])
        axes = {name: None for cell in cells for name in cell.axes}
        if axis is not None or baseline is not None:
            _require_choice("axis", axis, list(axes))
        if axis is not None and baseline is not None:
            baseline = _shorten_value(axis, baseline)
            _require_choice("baseline", baseline, [cell.axes.get(axis) for cell in cells])
        rows = []
        for study in self.studies:
            for comparison in study.compare_cells(metrics, axis, baseline):
                entry, contrast = comparison.to_json(), comparison.contrast
                values = entry.pop("given") | contrast.cell.axes | contrast.context
                rows.append({"study": study.name, **{k: values.get(k) for k in axes}, **entry})
        return build_dataframe(rows, ["difference"])

    def render_report(self) -> str:
        counts = self.summary["runs"], self.summary["finished"], len(self.summary["failures"])
        return render_page(
            __name__,
            "sweep.html",
            title=f"Sweep: {self.title}",
            rows=[["Runs", "Finished", "Failed"], [f"{count:,}" for count in counts]],
            summary=self.summary,
            studies=list(map(_build_section, self.studies, self.figures, strict=True)),
        )

    def format_output(self) -> Output:
        printed_tables, lines = [], []
        for study in self.studies:
            prefix = f"{study.name}: " * (len(self.studies) > 1)
            if len(study.cells) <= _MAX_PRINTED_CELLS:
                printed_tables.append((table := tables.tabulate_cells(study)).rows)
                lines.append(prefix + table.caption)
            headline, *findings = tables.write_conclusion(study)
            lines += [prefix + headline, *(f"- {finding}" for finding in findings)]
        return self.build_output(*printed_tables, lines=[*lines, self._describe_progress()])

    def _describe_progress(self) -> str:
        summary, failure_count = self.summary, len(self.summary["failures"])
        line = f"{summary['finished']:,} of {summary['runs']:,} runs are finished."
        return line + f" {failure_count:,} failed; a rerun tries them again." * bool(failure_count)

    def _repr_html_(self) -> str:
        parts = []
        for study, figure in zip(self.studies, self.figures, strict=True):
            rows, caption = tables.tabulate_cells(study)
            parts += [
                notebook.format_html_text(*tables.write_conclusion(study)),
                notebook.format_html_table(rows),
                notebook.format_html_text(caption),
                notebook.format_html_image(encode_figure(figure), "Scores in each round"),
                notebook.format_html_text(_describe_curves(study)),
            ]
        footer = notebook.format_html_text(self._describe_progress(), f"Report: {self.report}")
        return notebook.join_html([*parts, footer])


def _shorten_value(axis: str, value: Any) -> Any:
    """Return a setting's value, which may be a class, as the cells' axes have it."""
    return shorten_references({axis: getattr(value, "__qualname__", value)})[axis]


def _require_choice(parameter: str, value: Any, choices: Sequence[Any]) -> None:
    if value is None or value not in choices:
        names = list(dict.fromkeys(str(choice) for choice in choices if choice is not None))
        hint = format_suggestion(str(value), names) or f" Choose from {', '.join(names)}."
        raise GraphwardError(f"This sweep has no {parameter} {value!r}.{hint}")


def sweep_report(path: str | os.PathLike[str]) -> SweepResult:
    """Write a sweep's report from its finished runs. The sweep may still be running.

    Args:
        path: The sweep's directory.

    Raises:
        GraphwardError: `path` is not a sweep's directory.
    """
    directory = Path(path).expanduser()
    try:
        manifest = read_json(directory / MANIFEST_FILE)
        studies = load_studies(directory, manifest)
    except OSError, ValueError, KeyError, TypeError:
        raise GraphwardError(
            f"{directory} is not a directory that `graphward sweep` wrote."
        ) from None
    names = {entry["name"] for entry in manifest["runs"]}
    summary = SweepSummary(
        job="sweep",
        runs=len(names),
        finished=sum((directory / RUNS / name / REPORT_FILE).exists() for name in names),
        failures=manifest["failures"],
        studies=[{"conclusion": tables.write_conclusion(s), **s.to_json()} for s in studies],
    )
    write_csv(directory / "runs.csv", _iter_run_rows(studies))
    figures = list(map(_plot_study_curves, studies))
    for number, (study, figure) in enumerate(zip(studies, figures, strict=True), 1):
        stem = f"{number}-{format_slug(study.name)}"
        write_atomically(directory / f"{stem}.pdf", encode_pdf(figure))
        blocks = [
            format_latex_table(rows, f"{study.name}. {caption}", f"tab:{stem}-{name}")
            for name, (rows, caption) in tables.build_tables(study).items()
        ]
        caption = f"{study.name}. {_describe_curves(study)}"
        blocks.append(format_latex_figure(f"{stem}.pdf", caption, f"fig:{stem}"))
        write_atomically(directory / f"{stem}.tex", _LATEX_HEADER + "\n\n".join(blocks) + "\n")
    return SweepResult(
        path=directory, summary=summary, title=manifest["title"], studies=studies, figures=figures
    ).save()


def load_studies(directory: Path, manifest: Mapping[str, Any] | None = None) -> list[Study]:
    manifest = manifest or read_json(directory / MANIFEST_FILE)
    groups: dict[str, dict[tuple[Any, ...], list[Path]]] = defaultdict(lambda: defaultdict(list))
    for entry in manifest["runs"]:
        run_directory = directory / RUNS / Path(entry["name"]).name
        groups[entry["study"]][tuple(entry["axes"].items())].append(run_directory)
    skipped = defaultdict(list)
    for entry in manifest.get("not_applicable", ()):
        axes = shorten_references(entry["axes"])
        skipped[entry["study"]].append({"axes": axes, "reason": entry["reason"]})
    studies, anchors = [], (f"cell-{number}" for number in count(1))
    for name, group in groups.items():
        labels: dict[tuple[str, Any], list[Any]] = defaultdict(list)
        cells = [_load_cell(dict(k), paths, labels, next(anchors)) for k, paths in group.items()]
        if finished := [cell for cell in cells if cell.runs]:
            studies.append(Study(name, finished, skipped[name], [c for c in cells if not c.runs]))
    return studies


def _load_cell(
    axes: dict[str, Any],
    paths: Sequence[Path],
    labels: dict[tuple[str, Any], list[Any]],
    anchor: str,
) -> Cell:
    """`labels` has the values behind each short name, so that two files of one name differ."""
    missing_names = [path.name for path in paths if not (path / REPORT_FILE).exists()]
    runs = [load_run(path) for path in paths if path.name not in missing_names]
    if runs:
        axes |= {name: getattr(runs[0].settings, name, "") for name in METHOD_NAMES}
    short_axes = shorten_references(axes)
    if axes.get("harden_unlabeled"):  # a report reveals no path
        short_axes["harden_unlabeled"] = Path(axes["harden_unlabeled"]).name
    if "data" in axes:
        short_axes["data"] = runs[0].summary["data"]["name"] if runs else Path(axes["data"]).stem
    for name, label in short_axes.items():
        if axes[name] not in (values := labels[name, label]):
            values.append(axes[name])
        if index := values.index(axes[name]):
            short_axes[name] = f"{label}-{index + 1}"
    return Cell(short_axes, runs, missing_names, anchor)


def _iter_labeled_runs(studies: Sequence[Study]) -> Iterator[tuple[dict[str, Any], Run]]:
    axes = dict.fromkeys(name for study in studies for name in study.cells[0].axes)
    for study in studies:
        for cell in study.cells:
            for run in cell.runs:
                settings = run.settings.dump_applicable()
                keys = {
                    "study": study.name,
                    **shorten_references({name: settings.get(name) for name in axes}),
                    "data": run.summary["data"]["name"],
                    **cell.axes,
                    "seed": run.settings.seed,
                    "run": run.path.name,
                }
                yield keys, run


def _iter_run_rows(studies: Sequence[Study]) -> Iterator[dict[str, Any]]:
    for keys, run in _iter_labeled_runs(studies):
        yield keys | extract_metrics(run) | {"verdict_code": run.summary.get("verdict_code")}


def _iter_cell_rows(studies: Sequence[Study]) -> Iterator[dict[str, Any]]:
    axes = dict.fromkeys(name for study in studies for name in study.cells[0].axes)
    for study in studies:
        for cell in study.cells:
            keys = {"study": study.name, **axes, **cell.axes}
            for metric in cell.collect_metrics():
                if statistics := cell.compute_statistics(metric):
                    yield keys | {"metric": metric} | statistics._asdict()


def _plot_study_curves(study: Study) -> Figure:
    """Plot a row of panels for each setting of the axes other than the attack and the defense."""

    def get_label(cell: Cell) -> str:
        return format_axes((name, cell.axes[name]) for name in METHOD_NAMES)

    rows = [
        (
            format_axes(axes),
            cells[0].primary_metric,
            [(get_label(c), [run.rounds for run in c.runs]) for c in cells],
        )
        for axes, cells in list(study.group_cells(*METHOD_NAMES).items())[:_MAX_PANELS]
    ]
    return plot_method_curves(rows, list(dict.fromkeys(map(get_label, study.cells))))


def _describe_curves(study: Study) -> str:
    margin = describe_margin(*(len(cell.runs) for cell in study.cells))
    is_hardened = any(cell.get_values("hardening_seconds") for cell in study.cells)
    note = " All curves are before hardening." * is_hardened
    return f"{margin} Dotted lines are the clean twins.{note}"


def _build_section(study: Study, figure: Figure) -> dict[str, Any]:
    summaries = [run.summary for cell in study.cells for run in cell.runs]
    return {
        "name": study.name,
        "conclusion": tables.write_conclusion(study),
        "tables": tables.build_tables(study),
        "cells": [(format_axes(cell.axes.items()), cell) for cell in study.all_cells],
        # A run from before the verdict codes also predates the present aggregation rules.
        "has_legacy_runs": any("verdict_code" not in summary for summary in summaries),
        "curves": encode_figure(figure),
        "curves_caption": _describe_curves(study),
        "undrawn": len(study.group_cells(*METHOD_NAMES)) - _MAX_PANELS,
        "synthetic": any(summary["data"]["synthetic"] for summary in summaries),
    }
