"""Reader for molecules: tables with a SMILES column, .smi files and SD files."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphward.core.errors import GraphwardError
from graphward.core.text import describe_names, format_names
from graphward.data.dataset import ColumnSelection, Dataset, format_skipped_note
from graphward.data.labels import parse_number
from graphward.io.cache import load_or_compute_dataset
from graphward.io.limits import decompress_by_suffix, read_limited
from graphward.io.molecules import chemistry, sdf, smi
from graphward.io.networks.assembly import has_edge_table
from graphward.io.tabular.files import get_format_suffix, get_stem, read_tables
from graphward.io.tabular.labels import LABEL_KEYS, describe_inferred_label
from graphward.io.tabular.table import Table, drop_missing, is_missing, tokenize_name
from graphward.io.tabular.targets import (
    TEST,
    TRAIN,
    VALIDATION,
    Targets,
    describe_label_role,
    read_split_codes,
    read_targets,
    select_target_columns,
    split_label,
)

_ID_TOKENS = {"id", "cid", "sid", "name", "title", "identifier", "molregno", "cas", "compound"}
_ID_SUFFIXES = ("molid", "chemblid", "compoundid")
_SAMPLE_CELLS, _EARLY_CHECK_ROWS = 30, 10_000


class NoMoleculesError(GraphwardError):
    """The table has no SMILES column."""


def is_molecule_file(path: Path) -> bool:
    return path.is_file() and get_format_suffix(path) in (*smi.SUFFIXES, *sdf.SUFFIXES)


def read_molecules(path: Path, columns: ColumnSelection) -> Dataset:
    content = read_limited(path)
    cache_key = str(path.absolute()), columns, chemistry.get_rdkit_version()
    return load_or_compute_dataset(cache_key, content, lambda: _parse_file(path, content, columns))


def has_molecules(tables: dict[str, Table]) -> bool:
    """Decide from column names and regular expressions, so that other data needs no RDKit."""
    # Edges may connect molecules, and a molecule table may have source and target columns.
    if any(map(_find_smiles_by_name, tables.values())):
        return len(tables) == 1 or not has_edge_table(tables)
    return not has_edge_table(tables) and any(map(_find_smiles_by_pattern, tables.values()))


def _parse_file(path: Path, content: bytes, columns: ColumnSelection) -> Dataset:
    name = get_stem(path)
    if get_format_suffix(path) in sdf.SUFFIXES:
        records = sdf.read_sdf(path.name, decompress_by_suffix(path, content))
        if columns.smiles is not None:
            return _build_dataset(records.table, name, columns)
        columns = columns._replace(smiles=sdf.STRUCTURE_COLUMN)
        return _build_dataset(records.table, name, columns, records)
    is_smi = get_format_suffix(path) in smi.SUFFIXES
    if is_smi and (smi_table := smi.read_smi(path.name, decompress_by_suffix(path, content))):
        return _build_dataset(smi_table, name, columns)
    tables = read_tables(path, content)
    if columns.smiles is None and not is_smi and not has_molecules(tables):
        raise NoMoleculesError(f"{path} has no SMILES column.")
    matches = [t for t in tables.values() if _find_smiles_by_name(t) or _find_smiles_by_pattern(t)]
    label_names = [] if columns.label is None else [columns.label, *split_label(columns.label)]
    matches.sort(key=lambda table: not any(map(table.has_column, label_names)))
    table, *unread_tables = matches or list(tables.values())[:1]
    names = format_names([table.name for table in unread_tables])
    notes = [f"Only one sheet is read; not {names}."] if names else []
    return _build_dataset(table, name, columns).with_notes(*notes)


def _build_dataset(
    table: Table, name: str, columns: ColumnSelection, records: sdf.SdfRecords | None = None
) -> Dataset:
    """Take the graphs from `records` if it is given, and otherwise from the SMILES column."""
    indices, label_indices = _assign_columns(table, columns, is_sdf=records is not None)
    label_names = [table.header[index] for index in label_indices]
    lines, values = table.read_cells([*indices.values(), *label_indices])
    cells = {"id": [""] * len(lines)} | dict(zip(indices, values, strict=False))
    smiles, ids, label_cells = cells["SMILES"], cells["id"], values[len(indices) :]
    split_codes = None
    if "split" in indices:
        split_codes = read_split_codes(
            table.header[indices["split"]],
            cells["split"],
            lambda row, message: table.make_error(lines[row], message),
        )
    errors: dict[int, str] = {}
    # For a row with several missing values, the last role here is reported.
    for role in [*(r for r in ("split", "site") if r in indices), *["label"] * columns.labelled]:
        missing_rows = _find_missing_rows(label_cells if role == "label" else [cells[role]])
        if role == "site" and split_codes is not None:  # only training rows go to a client
            missing_rows = [row for row in missing_rows if split_codes[row] == TRAIN]
        errors |= dict.fromkeys(missing_rows, f"no {role}")
    errors |= dict.fromkeys(_find_missing_rows([smiles]), "no SMILES")
    errors |= records.errors if records else {}

    def read_labels(rows: list[int]) -> Targets:
        if not label_indices:
            return Targets.from_count(len(rows))
        return read_targets(
            label_names,
            [[column[row] for row in rows] for column in label_cells],
            columns.objective,
            lambda index, message: table.make_error(lines[rows[index]], message),
        )

    rows = [row for row in range(len(lines)) if row not in errors]
    if len(rows) > _EARLY_CHECK_ROWS:  # reject invalid labels before parsing, which is slow
        read_labels([row for row in rows if smi.SMILES_PATTERN.fullmatch(smiles[row])])
    if records:
        valid_rows = np.setdiff1d(np.arange(len(lines)), list(records.errors))
        graphs = records.graphs.take(valid_rows.searchsorted(rows))
    else:
        graphs, parse_errors = chemistry.convert_smiles([smiles[row] for row in rows])
        errors |= {rows[index]: message for index, message in parse_errors.items()}
        rows = [row for row in rows if row not in errors]
    skipped = tuple(
        f"{table.unit} {lines[row]}{f' ({ids[row]})' if ids[row] else ''}: {errors[row]}"
        for row in sorted(errors)
    )
    notes = [*format_skipped_note(skipped)]
    if not rows:
        raise GraphwardError(f"{table.name} has no usable row. {''.join(notes)}")
    targets = read_labels(rows)
    notes += table.notes + targets.notes
    if label_indices and columns.label is None:
        notes += describe_inferred_label(table, label_indices[0], targets.noun)
    used_indices = {*indices.values(), *label_indices}
    unused = [name for i, name in enumerate(table.header) if name and i not in used_indices]
    notes += describe_names(f"{'Properties' if records else 'Columns'} that are not used", unused)
    roles = {role: table.header[index] for role, index in indices.items() if role != "id"}
    roles |= describe_label_role(label_names)
    if records:
        del roles["SMILES"]
    if "id" in indices:
        roles["id"] = table.header[indices["id"]]
    id_prefix = f"{table.unit} " if "id" in indices else ""
    return Dataset(
        name=name,
        graphs=replace(graphs, labels=targets.labels),
        classes=targets.classes,
        objective=targets.objective,
        ids=tuple(ids[row] or f"{id_prefix}{lines[row]}" for row in rows),
        smiles=tuple(smiles[row] for row in rows),
        sites=tuple(cells["site"][row] for row in rows) if "site" in cells else None,
        test_mask=None if split_codes is None else split_codes[rows] == TEST,
        validation_mask=None if split_codes is None else split_codes[rows] == VALIDATION,
        columns=roles,
        skipped=skipped,
        notes=tuple(notes),
    )


def _find_missing_rows(columns: list[list[str]]) -> list[int]:
    """Return the rows that have no value in any of `columns`."""
    rows = list(range(len(columns[0])))
    for cells in columns:
        missing_values = set(filter(is_missing, {cells[row] for row in rows}))
        rows = [row for row in rows if cells[row] in missing_values]
    return rows


def _assign_columns(
    table: Table, columns: ColumnSelection, *, is_sdf: bool
) -> tuple[dict[str, int], list[int]]:
    """Return the column of each role that is present (SMILES, site, split, id), and the targets."""
    if table.is_file and not _find_smiles_by_name(table):
        first_row = [table.header[index] for index in _find_smiles_by_pattern(table)]
        if columns.smiles not in first_row and chemistry.has_valid_smiles(first_row):
            table.drop_header()
    indices = {"SMILES": _select_smiles_column(table, columns.smiles)}
    if columns.client is not None:
        indices["site"] = table.resolve_column(columns.client, "--client-column")
    if columns.split is not None:
        indices["split"] = table.resolve_column(columns.split, "--split-column")
    id_columns = [
        index
        for index, tokens in enumerate(map(tokenize_name, table.header))
        if _ID_TOKENS.intersection(tokens[-1:]) or "".join(tokens).endswith(_ID_SUFFIXES)
        if 2 * len(set(table.sample[index])) > len(table.sample[index])
    ]
    excluded = [*indices.values(), *id_columns]
    if is_sdf and columns.label is None:
        excluded += _find_sparse_columns(table)
    label_indices = select_target_columns(table, columns, excluded)
    if table.header == [str(index + 1) for index in range(len(table.header))]:
        id_columns = [index for index, cells in enumerate(table.sample) if _are_ids(cells)]
    if id_columns := [i for i in id_columns if i not in (*indices.values(), *label_indices)]:
        indices["id"] = id_columns[0]
    return indices, label_indices


def _find_sparse_columns(table: Table) -> set[int]:
    """Return the mostly missing columns, which are annotations unless they have a label name."""
    columns = enumerate(table.sample)
    indices = {index for index, cells in columns if 2 * sum(map(is_missing, cells)) > len(cells)}
    return indices.difference(table.find_columns(LABEL_KEYS))


def _are_ids(cells: list[str]) -> bool:
    """Return whether an unnamed column has mostly distinct strings or integers."""
    return len(set(cells)) > 0.9 * len(cells) and not any(parse_number(c) % 1 > 0 for c in cells)


def _select_smiles_column(table: Table, name: str | None) -> int:
    if name is not None:
        return table.resolve_column(name, "--smiles")
    candidates = table.find_columns(["smiles"]) or _find_smiles_by_name(table)
    if len(candidates) != 1:
        matches = _find_smiles_by_pattern(table)
        valid = [i for i in matches if chemistry.has_valid_smiles(table.sample[i][:_SAMPLE_CELLS])]
        candidates = [index for index in candidates if index in valid] or valid
    if len(candidates) != 1 and len(table.header) != 1:
        raise GraphwardError(table.describe_ambiguity(candidates, "SMILES", "--smiles"))
    return candidates[0] if candidates else 0


def _find_smiles_by_name(table: Table) -> list[int]:
    return [i for i, name in enumerate(table.header) if "smiles" in "".join(tokenize_name(name))]


def _find_smiles_by_pattern(table: Table) -> list[int]:
    indices = []
    for index, cells in enumerate(table.sample):
        cells = [c[: chemistry.MAX_SMILES_LENGTH] for c in drop_missing(cells)[:_SAMPLE_CELLS]]
        matches = list(filter(smi.SMILES_PATTERN.fullmatch, cells))
        # Require two atoms in some cell: numbers, "N" and "C1" are usually not molecules.
        has_two_atoms = any(re.search("[A-Za-z].*[CNOcn]", cell) for cell in matches)
        if 2 * len(matches) > len(cells) and has_two_atoms:
            indices.append(index)
    return indices
