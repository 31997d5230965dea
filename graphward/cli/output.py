"""Terminal output. Text is never interpreted as markup or as escape sequences."""

from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from graphward.core.results import Output, Table


def escape_control_characters(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_line(text: str = "") -> None:
    typer.echo(escape_control_characters(text))


def print_status(text: str) -> None:
    """Print to standard error, so that standard output holds only results."""
    typer.echo(escape_control_characters(text), err=True)


def print_table(rows: Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable

    rows = [[escape_control_characters(cell) for cell in row] for row in rows]
    table = RichTable(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), pad_edge=False, show_edge=False)
    for index, (header, *cells) in enumerate(zip(*rows, strict=True)):
        width = max(map(len, [*header.split(), *cells]))  # headers wrap; values do not
        table.add_column(header, justify="right" if index else "left", width=width)
    for row in rows[1:]:
        table.add_row(*row)
    # Wide enough for every cell, since a narrow terminal would truncate values.
    total_width = sum((column.width or 0) + 2 for column in table.columns)
    Console(markup=False, highlight=False, width=total_width).print(table)
    print_line()


def print_output(output: Output) -> None:
    """Print a command's result, and exit if its status is not 0."""
    for table in filter(None, output.tables):
        print_table(table)
    for line in filter(None, output.lines):
        print_line(line)
    for note in output.notes:
        print_line(f"Note: {note}")
    for name, path in output.files.items():
        print_line(f"{name.replace('_', ' ').capitalize()}: {path}")
    if output.exit_status:
        raise typer.Exit(output.exit_status)
