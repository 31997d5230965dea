"""Tables and figures for LaTeX documents that load booktabs and graphicx."""

import re

from graphward.core.results import Table

_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\~{}",
    "^": r"\^{}",
    "±": r"$\pm$",
    "<": "$<$",
    ">": "$>$",
}


def format_latex_table(rows: Table, caption: str, label: str) -> str:
    """Return a floating table. `label` must hold only letters, digits, colons and hyphens."""
    # The empty group keeps a row that starts with [ or * from joining the line break before.
    header, *body = ("{}" + " & ".join(map(_escape_text, row)) + r" \\" for row in rows)
    lines = [
        r"\begin{table}",
        r"\centering",
        _format_caption(caption, label),
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def format_latex_figure(file_name: str, caption: str, label: str) -> str:
    image = rf"\includegraphics[width=\linewidth]{{{file_name}}}"
    return "\n".join([r"\begin{figure}", image, _format_caption(caption, label), r"\end{figure}"])


def _format_caption(caption: str, label: str) -> str:
    return rf"\caption{{{_escape_text(' '.join(caption.split()))}}}\label{{{label}}}"


def _escape_text(text: str) -> str:
    return re.sub(r"[\\~^±<>&%$#_{}]", lambda match: _ESCAPES.get(match[0], "\\" + match[0]), text)
