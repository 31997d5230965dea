"""graphward inspect"""

from typing import Annotated, Any

import typer

from graphward.cli.output import escape_control_characters, print_line
from graphward.core.errors import GraphwardError
from graphward.federation.data_config import PartitionConfig


def _make_column_option(name: str) -> Any:
    return typer.Option(help=PartitionConfig.model_fields[name].description)


def inspect(
    source: Annotated[
        str | None, typer.Argument(metavar="DATA", help="Whatever --data takes on any command.")
    ] = None,
    data: Annotated[str | None, typer.Option(hidden=True)] = None,
    label: Annotated[str | None, _make_column_option("label")] = None,
    smiles: Annotated[str | None, _make_column_option("smiles")] = None,
    client_column: Annotated[str | None, _make_column_option("client_column")] = None,
    objective: Annotated[str, _make_column_option("objective")] = "auto",
    split_column: Annotated[str | None, _make_column_option("split_column")] = None,
    ids: Annotated[
        bool, typer.Option("--ids", help="Print only each node's or graph's row and id.")
    ] = False,
) -> None:
    """Show how the data is read: counts, targets, features and skipped rows."""
    from graphward.experiments.inspection.run import inspect_data

    if bool(source) == bool(data):
        raise GraphwardError("Name one file, directory or data set: `graphward inspect x.csv`.")
    source = source or data
    inspection = inspect_data(
        source,
        label=label,
        smiles=smiles,
        client_column=client_column,
        objective=objective,
        split_column=split_column,
    )
    if ids:
        names = enumerate(map(escape_control_characters, inspection.ids))
        typer.echo("\n".join(["row\tid", *(f"{row}\t{name}" for row, name in names)]))
        return
    width = max(map(len, inspection.facts))
    for name, value in inspection.facts.items():
        print_line(f"{name:{width}}  {value}")
    if inspection.targets:
        print_line()
        print_line("Targets")
        for name, description in inspection.targets.items():
            print_line(f"  {name:{width - 2}}  {description}")
    for title, counts in (("Classes", inspection.classes), ("Sites", inspection.sites)):
        if total := sum(counts.values()):
            print_line()
            print_line(title)
            for name, count in counts.items():
                print_line(f"  {name:{width - 2}}  {count:>9,}  {count / total:6.1%}")
    if inspection.notes or inspection.data.skipped:
        print_line()
    for note in inspection.notes:
        print_line(f"Note: {note}")
    for entry in inspection.data.skipped:
        print_line(f"Skipped {entry}")
