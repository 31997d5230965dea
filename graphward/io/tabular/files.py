"""Reads a file as tables: by its suffix, as delimited text or as an xlsx workbook."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphward.core.errors import GraphwardError
from graphward.data.dataset import require_count
from graphward.io import limits
from graphward.io.limits import ZIP_ERRORS
from graphward.io.tabular.delimited import DelimitedTable
from graphward.io.tabular.table import Row, Table

_TEXT_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".txt", ".smi", ".edges", ".edgelist", ".cites", ".content"),
    *(".nodes", ".labels", ".node_labels", ".features", ".feat", ".node_attrs"),
)
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".xlsb", ".numbers")
# Matches only cells with content: formatting alone often extends to the end of the worksheet.
_CELL_REFERENCE = re.compile(rb"""\sr=["']([A-Z]+)(\d{1,9})["'][^<>]*(?<!/)>""")


def _strip_compression_suffix(path: Path) -> Path:
    return Path(path.stem) if path.suffix.lower() in (".gz", ".bz2") else path


def get_format_suffix(path: Path) -> str:
    return _strip_compression_suffix(path).suffix.lower()


def get_stem(path: Path) -> str:
    return _strip_compression_suffix(path).stem


def is_table(path: Path) -> bool:
    return get_format_suffix(path) in _TEXT_SUFFIXES + _WORKBOOK_SUFFIXES + _UNSUPPORTED_SUFFIXES


def read_tables(path: Path, content: bytes | None = None) -> dict[str, Table]:
    content = limits.read_limited(path) if content is None else content
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise GraphwardError(f"{path} has an unsupported workbook format; save it as xlsx.")
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        return read_workbook(path, content)
    content = limits.decompress_by_suffix(path, content)
    limits.require_row_count(path, content)
    return {get_stem(path): DelimitedTable(path.name, content)}


class _WorksheetTable(Table):
    def __init__(self, name: str, worksheet: Any) -> None:
        self._worksheet = worksheet
        super().__init__(name)

    def _iter_raw_rows(self) -> Iterator[Row]:
        for line, cells in enumerate(self._worksheet.iter_rows(), 1):
            yield line, [cell if type(cell) is str else _format_value(cell) for cell in cells]


def read_workbook(path: Path, content: bytes) -> dict[str, Table]:
    """Return the visible, non-empty worksheets by name."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    message = f"{path} is not an xlsx workbook, is corrupt or is password-protected"
    with limits.wrap_read_errors(message, CalamineError, ValueError, *ZIP_ERRORS):
        _check_workbook_size(path, content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        worksheets = [
            workbook.get_sheet_by_name(entry.name, load_merged_cells=False)
            for entry in workbook.sheets_metadata
            if entry.visible == SheetVisibleEnum.Visible and entry.typ == SheetTypeEnum.WorkSheet
        ]
    if not (worksheets := [worksheet for worksheet in worksheets if worksheet.height]):
        raise GraphwardError(f"{path} is empty.")
    suffix = ", sheet {}" if len(worksheets) > 1 else ""
    return {w.name: _WorksheetTable(path.name + suffix.format(w.name), w) for w in worksheets}


def _check_workbook_size(path: Path, content: bytes) -> None:
    """Bound the dense grid of each worksheet, which one distant cell could expand past memory."""
    cell_count = 0
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        limits.require_expansion(path, len(content), size := limits.get_uncompressed_size(archive))
        limits.require_size(path, size, limits.MAX_TABLE_BYTES)
        for member in archive.infolist():
            if references := _CELL_REFERENCE.findall(archive.read(member)):
                letters = max({column for column, _ in references}, key=lambda c: (len(c), c))
                width = sum((code - 64) * 26**i for i, code in enumerate(letters[::-1][:9]))
                cell_count += width * max(map(int, {row for _, row in references}))
    hint = " Delete any cells far outside the table, or save it as CSV."
    require_count(f"The used range of {path}", cell_count, "cells", limits.MAX_DENSE_CELLS, hint)


def _format_value(value: object) -> str:
    return str(value).upper() if isinstance(value, bool) else str(value).removesuffix(".0")
