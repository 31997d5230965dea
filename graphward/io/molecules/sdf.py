"""Reader for SD files: the properties become a table, and the molecules graphs."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphward.core.errors import GraphwardError
from graphward.data.graphs import Graphs
from graphward.io.limits import MAX_DENSE_CELLS
from graphward.io.molecules import chemistry
from graphward.io.tabular.table import MemoryTable

SUFFIXES = (".sdf", ".sd", ".mol")
STRUCTURE_COLUMN, _TITLE_COLUMN = "(structure)", "(title)"
_DELIMITER = re.compile(r"^\$\$\$\$[ \t]*(?:\n|\Z)", re.M)
_COUNTS_LINE = re.compile(r"^[ \d]{6}.*V[23]000[ \t]*$", re.M)
_HEADER_LINE_COUNT = 3


class SdfRecords(NamedTuple):
    table: MemoryTable  # a row for each record: its SMILES ("" if invalid), title and properties
    graphs: Graphs  # one for each valid record
    errors: dict[int, str]  # the message of each invalid record, by row


def read_sdf(name: str, content: bytes) -> SdfRecords:
    # The format declares no encoding, and the structures themselves are ASCII.
    text = content.decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n").replace("\r", "\n")
    if "M  END" not in text:
        raise GraphwardError(f"{name} is not an SD file: no record has the line 'M  END'.")
    parser, records = chemistry.MoleculeParser(), []

    def parse_records() -> Iterator[Any]:
        for record in filter(str.strip, _DELIMITER.split(text)):
            molecule, title, properties = parser.parse_record(_normalize_record(record))
            smiles = ""
            if not isinstance(molecule, str):
                molecule, smiles = parser.remove_hydrogens(molecule)
            records.append({STRUCTURE_COLUMN: smiles, _TITLE_COLUMN: title} | properties)
            yield molecule

    graphs, errors = chemistry.pack_molecules(parse_records())
    keys = (key for record in records for key, value in record.items() if value)
    header = list(dict.fromkeys([STRUCTURE_COLUMN, *keys]))
    if len(header) * len(records) > MAX_DENSE_CELLS:
        raise GraphwardError(
            f"{name} has {len(records):,} records and {len(header):,} different properties; the "
            f"limit for their product is {MAX_DENSE_CELLS:,}."
        )
    rows = list(enumerate(([record.get(key, "") for key in header] for record in records), 1))
    return SdfRecords(MemoryTable(name, header, rows, "record"), graphs, errors)


def _normalize_record(record: str) -> str:
    """Return the record with three header lines and a final empty line.

    Editors add and strip empty lines there. RDKit would then reject the record, or read the
    delimiter as part of its last property. The second line is cleared, because RDKit rejects
    some records that it tags as 3D if all coordinates are 0.
    """
    if counts_line := _COUNTS_LINE.search(record):
        lines = record[: counts_line.start()].split("\n")[:-1]
        title = lines[-_HEADER_LINE_COUNT] if len(lines) >= _HEADER_LINE_COUNT else ""
        record = title + "\n" * _HEADER_LINE_COUNT + record[counts_line.start() :]
    return record.rstrip("\n") + "\n\n$$$$\n"
