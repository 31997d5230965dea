"""A result as an HTML fragment for a notebook. All text is escaped, and it has no script."""

from collections.abc import Iterable, Sequence
from html import escape

_MAX_ROWS = 60


def format_html_table(rows: Sequence[Sequence[str]]) -> str:
    def format_row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    header, *body = rows
    table = f"<table><thead>{format_row('th', header)}</thead><tbody>"
    table += "".join(format_row("td", row) for row in body[:_MAX_ROWS]) + "</tbody></table>"
    omitted_count = len(body) - _MAX_ROWS
    return table + format_html_text(f"The report has {omitted_count:,} more.") * (omitted_count > 0)


def format_html_text(*lines: str) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines if line)


def format_html_image(uri: str, description: str) -> str:
    return f'<img src="{escape(uri)}" alt="{escape(description)}" style="max-width: 100%">'


def join_html(parts: Iterable[str]) -> str:
    # The classes keep MathJax 2 and 3 from reading dollar signs in a user's text.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
