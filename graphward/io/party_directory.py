"""The directory of one party's graphs, which `load_dataset` reads back exactly, with no option.

Molecules are a table. Other graphs are TU files, with a table for what that format cannot hold.
A manifest records the table's column roles and the objective, which a small shard's values would
not determine.
"""

import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from graphward.core.errors import GraphwardError, require_format
from graphward.core.storage import wrap_write_errors, write_atomically
from graphward.core.text import join_column_names
from graphward.data.dataset import ColumnSelection, Dataset, ObjectiveName
from graphward.io.limits import read_limited
from graphward.io.molecules.reader import read_molecules
from graphward.io.tabular.files import read_tables
from graphward.io.tabular.targets import SPLIT_NAMES, TEST, VALIDATION, read_graph_columns
from graphward.io.tu.reader import read_tu
from graphward.io.tu.writer import write_tu

MANIFEST_FILE, FORMAT_VERSION = "graphward-data.json", 1


class _Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    table: str = Field(pattern=r"^[^/\\\x00]+$")
    objective: ObjectiveName
    targets: list[str] = Field(min_length=1)
    smiles_column: str | None = None
    split_column: str | None = None
    has_tu_files: bool = False
    """Whether the graphs are in TU files, in the order of the table's rows."""
    are_molecules: bool = False
    """Whether the graphs were built from the molecules in `smiles_column`."""


def write_party_directory(directory: Path, dataset: Dataset) -> None:
    graphs = dataset.graphs
    is_multiclass = dataset.objective == "multiclass"
    if is_multiclass and dataset.validation_mask is None and dataset.smiles is None:
        write_tu(directory, dataset)
        return
    if is_multiclass:
        names = [dataset.columns.get("label", "label")]
        label_cells = [np.array(dataset.classes)[graphs.labels].tolist()]
    else:
        names, label_cells = list(dataset.classes), list(map(_format_values, graphs.labels.T))
    columns: dict[str, list[str]] = {}

    def add_column(name: str, cells: list[str]) -> str:
        while name in names:
            name += "_"
        columns[name] = cells
        return name

    # An SD record's atom order differs from that of its SMILES, unless ogb features replaced it.
    are_molecules = graphs.smiles is not None
    is_table = are_molecules and (graphs.has_ogb_features or "SMILES" in dataset.columns)
    manifest = _Manifest(
        table=f"{dataset.name}.csv",
        objective=dataset.objective,
        targets=names,
        has_tu_files=not is_table,
        are_molecules=are_molecules,
    )
    if not is_table:
        add_column("graph_id", list(map(str, range(1, len(graphs) + 1))))
    if dataset.smiles is not None:
        manifest.smiles_column = add_column("smiles", list(dataset.smiles))
    columns |= zip(names, label_cells, strict=True)
    if dataset.validation_mask is not None and dataset.test_mask is not None:
        codes = TEST * dataset.test_mask + VALIDATION * dataset.validation_mask
        manifest.split_column = add_column("split", np.array(SPLIT_NAMES)[codes].tolist())

    with wrap_write_errors(directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not is_table:
        write_tu(directory, dataset, with_labels=False)
    rows = zip(*columns.values(), strict=True)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([columns, *rows])
    write_atomically(directory / manifest.table, text.getvalue(), private=True)
    write_atomically(directory / MANIFEST_FILE, manifest.model_dump_json(indent=2), private=True)


def _format_values(values: np.ndarray) -> list[str]:
    """Return the shortest text that parses to each float32, and "" for NaN."""
    cells = values.astype(str).tolist()
    return ["" if cell == "nan" else cell.removesuffix(".0") for cell in cells]


def read_party_directory(path: Path, columns: ColumnSelection) -> Dataset | None:
    """Return None unless `path` has a manifest. An option in `columns` overrides the manifest."""
    if not (manifest_path := path / MANIFEST_FILE).is_file():
        return None
    try:
        manifest = _Manifest.model_validate_json(read_limited(manifest_path))
    except ValidationError as error:
        detail = error.errors()[0]
        field = ".".join(map(str, detail["loc"])) or "the file"
        raise GraphwardError(f"{manifest_path} is damaged; {field}: {detail['msg']}.") from None
    require_format(manifest.format_version, FORMAT_VERSION, manifest_path)
    if not (table_path := path / manifest.table).is_file():
        raise GraphwardError(f"{path} lacks {manifest.table}, which {MANIFEST_FILE} names.")
    columns = columns._replace(
        label=columns.label or join_column_names(manifest.targets),
        smiles=columns.smiles or manifest.smiles_column,
        objective=manifest.objective if columns.objective == "auto" else columns.objective,
        split=columns.split or manifest.split_column,
    )
    if not manifest.has_tu_files:
        return read_molecules(table_path, columns)
    dataset = read_tu(path, ColumnSelection(labelled=False))
    (table,) = read_tables(table_path).values()
    if (row_count := table.count_rows()) != len(dataset.graphs):
        raise GraphwardError(
            f"{table_path} has {row_count:,} rows, and the TU files have "
            f"{len(dataset.graphs):,} graphs."
        )
    graph_columns = read_graph_columns(table, columns)
    dataset = graph_columns.add_to_dataset(dataset)
    if columns.smiles is not None:
        smiles = table.read_column(table.resolve_column(columns.smiles, "--smiles")).decode()
        array = np.array(smiles, object) if manifest.are_molecules else None
        dataset = replace(
            dataset, smiles=tuple(smiles), graphs=replace(dataset.graphs, smiles=array)
        )
    return dataset.drop_graphs(graph_columns.find_unusable_rows(columns))
