"""Format Markdown tables, and write the generated ones into their pages."""

import re
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MARKERS_BY_PAGE = {
    "docs/results.md": (
        "reproduction",
        "oblivious traffic",
        "calibration",
        "verdicts",
        "hardening",
        "chemprop",
        "benchmarks.rounds",
        "attacks at scale",
    ),
    "benchmarks/results/attack-by-defense.md": ("lift", "raw", "ward", "ward costs", "strongest"),
    "benchmarks/results/hardening.md": (
        "hardening development",
        "hardening held out",
        "hardening adaptive",
        "hardening nodes",
        "hardening clean nodes",
    ),
    "benchmarks/results/local-baseline.md": ("local baseline",),
    "benchmarks/results/reproduction.md": (
        "verdict counts",
        "findings",
        "main",
        "clients",
        "defenses",
        "weights",
        "readout",
    ),
    "benchmarks/results/batched.md": (
        "batched cpu",
        "batched cpu machine",
        "batched gpu",
        "batched gpu machine",
    ),
    "benchmarks/results/prbcd.md": ("prbcd comparison", "prbcd filters"),
    "benchmarks/results/speed.md": ("make bench",),
    "benchmarks/results/fragments.md": ("fragments",),
    "benchmarks/results/realistic-federations.md": ("lifetime", "a3fl"),
}
NOT_RUN = "not run"
_PAGES = {marker: page for page, markers in MARKERS_BY_PAGE.items() for marker in markers}


def format_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def print_row(*cells: object) -> None:
    print(format_row(*cells), flush=True)


def write_table(
    marker: str,
    rows: Sequence[Sequence[str | None]],
    text_columns: int = 1,
    page: Path | None = None,
) -> None:
    """Replace the text between `<!-- marker -->` and `<!-- end -->` with `rows`.

    The first row is the header, and the first `text_columns` columns are left-aligned.
    A cell that is None keeps the page's text for that row and column, or else is `NOT_RUN`.
    `page` defaults to the page that `MARKERS_BY_PAGE` lists for `marker`.
    """
    page = page or ROOT / _PAGES[marker]
    pattern = re.compile(f"(?<=<!-- {re.escape(marker)} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    previous = "".join(pattern.findall(page.read_text()))
    header, *body = (f"{format_row(*row)}\n" for row in _fill_cells(rows, previous, text_columns))
    delimiter = "|" + "---|" * text_columns + "---:|" * (len(rows[0]) - text_columns) + "\n"
    table = "".join([header, delimiter, *body])
    text, match_count = pattern.subn(lambda _: table, page.read_text(), count=1)
    if not match_count:
        raise ValueError(f"{page} has no <!-- {marker} --> ... <!-- end --> block for:\n{table}")
    page.write_text(text)


def _fill_cells(
    rows: Sequence[Sequence[str | None]], previous_table: str, key_count: int
) -> list[list[str]]:
    """Replace each None from `previous_table`. The first `key_count` cells identify a row."""
    previous = [list(map(str.strip, line.split("|")[1:-1])) for line in previous_table.splitlines()]
    cells = {
        (*row[:key_count], column): cell
        for row in previous[2:]
        for column, cell in zip(previous[0], row, strict=False)
    }
    return [
        [
            cells.get((*row[:key_count], column), NOT_RUN) if cell is None else cell
            for column, cell in zip(rows[0], row, strict=True)
        ]
        for row in rows
    ]
