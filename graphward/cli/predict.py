"""graphward predict"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import graphward
from graphward.cli.output import print_line, print_status
from graphward.core.storage import require_new_file, write_atomically
from graphward.reporting.metrics import format_metric


def predict(
    file: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model file, run directory or state_dict.")
    ],
    data: Annotated[str, Option(help="New graphs; for a model of nodes, one graph.")],
    out: Annotated[Path | None, Option(help="A new CSV file (standard output).")] = None,
    model: Annotated[str | None, Option(help="file.py:Name, if the model is your own.")] = None,
    label: Annotated[str | None, Option(help="Columns of true labels, to score on.")] = None,
    smiles: Annotated[str | None, Option(help="The column of SMILES, if unclear.")] = None,
    features: Annotated[str, Option(help="For a state_dict: the features it takes.")] = "auto",
    objective: Annotated[str, Option(help="For a state_dict: what its outputs mean.")] = "auto",
) -> None:
    """Apply a saved model to new data, and write its classes, probabilities or values as CSV."""
    from graphward.core.results import format_csv

    if out:
        require_new_file(out := out.expanduser())
    result = graphward.predict(
        file,
        data=data,
        model=model,
        label=label,
        smiles=smiles,
        features=features,
        objective=objective,
    )
    content = format_csv(result.iter_rows())
    if out:
        write_atomically(out, content)
    else:
        for line in content.splitlines():
            print_line(line)
    for note in result.notes:
        print_status(f"Note: {note}")
    if len(result.classes) > 1:
        for name, scores in result.task_scores.items():
            print_status(f"{name}: {_format_scores(scores)}.")
    if result.scores:
        print_status(f"On the labelled rows: {_format_scores(result.scores)}.")
    if out:
        print_status(f"{len(result.ids):,} predictions are in {out}.")


def _format_scores(scores: Mapping[str, float | None]) -> str:
    return ", ".join(f"{k.replace('_', ' ')} {format_metric(k, v)}" for k, v in scores.items())
