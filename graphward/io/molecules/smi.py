"""Reader for .smi files: one SMILES per line, optionally with a name and other values."""

import re
from collections import Counter

from graphward.core.text import normalize_text
from graphward.data.labels import get_label_key
from graphward.io.limits import require_row_count
from graphward.io.tabular.table import MemoryTable, Row, normalize_column_name
from graphward.io.tu.numeric_text import decode_text

SUFFIXES = (".smi", ".smiles", ".ism", ".cxsmiles")
SMILES_PATTERN = re.compile(r"(\[[^]]+\]|Cl|Br|[BCNOPSFIbcnops*\d%()=#$:/\\.+<>~-])+( \|.*)?")
_TOKEN = re.compile(r'"[^"]*"|\S+(?: \|[^|]*\|)?')  # a CXSMILES extension is part of its SMILES
_CSV_LINE = re.compile(r'\s*"?[^\s,;|]*[,;|]')
_SAMPLE_LINES, _MAX_HEADER_INDEX = 200, 20


def read_smi(name: str, content: bytes) -> MemoryTable | None:
    """Return the table, or None if commas, semicolons or bars separate its values, as in a CSV.

    Unlike in a CSV, a name may contain unquoted spaces and commas.
    """
    require_row_count(name, content)
    numbered_lines = enumerate(re.split(r"\r\n?|\n", decode_text(name, content)), 1)
    lines = [(number, line) for number, line in numbered_lines if normalize_text(line)]
    sample = [line for _, line in lines[:_SAMPLE_LINES] if not _is_comment(line)]
    if 2 * sum(bool(_CSV_LINE.match(line)) for line in sample) >= len(sample):
        return None
    multi_token_count = sum(len(line.split()) > 1 for line in sample)
    has_tabs = 2 * sum("\t" in line.strip() for line in sample) >= max(1, multi_token_count)
    rows = [(number, _split_line(line, has_tabs)) for number, line in lines]
    header_index = _find_header(rows)
    header = [] if header_index is None else rows[header_index][1]
    # Title lines are kept, and later reported as rows without a molecule.
    rows = [row for row in rows if not _is_comment(row[1][0]) and row[1] != header]
    header = [cell.lstrip("# ") for cell in header if cell != "#"]

    if has_tabs:
        width = max([len(header), *(len(cells) for _, cells in rows)])
    else:
        width = len(header) if len(header) > 1 else _infer_width([cells for _, cells in rows])
    first_cells = [cells[0] for _, cells in rows[:_SAMPLE_LINES]]
    is_name_first = 2 * sum(map(_is_smiles, first_cells)) < len(first_cells)
    header += [str(index + 1) for index in range(len(header), width)]
    matches = [i for i, cell in enumerate(header) if normalize_column_name(cell).endswith("name")]
    name_index = matches[0] if matches else 0 if is_name_first else 1
    rows = [(number, _fit_to_width(cells, width, name_index)) for number, cells in rows]
    return MemoryTable(name, header, rows, "line")


def _is_comment(text: str) -> bool:
    return text.lstrip().startswith("#")


def _is_smiles(cell: str) -> bool:
    return get_label_key(cell)[0] and bool(SMILES_PATTERN.fullmatch(cell[:200].partition(" ")[0]))


def _split_line(line: str, has_tabs: bool) -> list[str]:
    cells = line.rstrip().split("\t") if has_tabs else _TOKEN.findall(normalize_text(line))
    return [normalize_text(cell).strip('"') for cell in cells]


def _find_header(rows: list[Row]) -> int | None:
    """Return the index of the header: a row before the first SMILES that names the columns."""
    widths = {len(cells) for _, cells in rows[_MAX_HEADER_INDEX:_SAMPLE_LINES] or rows[-1:]}
    header_index = None
    for index, (_, cells) in enumerate(rows[:_MAX_HEADER_INDEX]):
        keys = list(filter(None, map(normalize_column_name, cells)))
        if any("smiles" in key for key in keys):
            if not _is_comment(cells[0]) or (keys[0] == "smiles" and len(keys) <= max(widths)):
                header_index = index
        elif _is_comment(cells[0]):
            continue
        elif any(map(_is_smiles, cells[:1] + cells[-1:])):
            break
        elif header_index is None and len(cells) in widths:
            header_index = index if all(get_label_key(cell)[0] for cell in cells) else None
    return header_index


def _infer_width(rows: list[list[str]]) -> int:
    """Return the column count of a file without a header, whose names may contain spaces."""
    counts = Counter(map(len, rows))
    if len(counts) <= 1 or max(counts) <= 2:
        return max(counts, default=1)
    common_width, row_count = counts.most_common(1)[0]
    last_cells = [cells[-1] for cells in rows if len(cells) > 1]
    has_labels = len(set(last_cells)) <= min(max(2, len(last_cells) // 2), len(last_cells) - 1)
    return max(2 + has_labels, common_width if row_count > 0.9 * len(rows) else 0)


def _fit_to_width(cells: list[str], width: int, name_index: int) -> list[str]:
    """Pad a short row. In a long row, join the surplus tokens into the name."""
    if (surplus := len(cells) - width) <= 0:
        return cells + [""] * -surplus
    name_end = name_index + surplus + 1
    return [*cells[:name_index], " ".join(cells[name_index:name_end]), *cells[name_end:]]
