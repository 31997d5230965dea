"""Rewrites the output of `networkx.write_edgelist` as a delimited table.

`networkx.parse_edgelist` cannot read all of it: it fails on NumPy scalars in attribute
dictionaries, truncates a line at the "#" of a color, and splits tuple nodes at their spaces.
"""

import codecs
import re
from itertools import islice

from graphward.core.errors import GraphwardError
from graphward.core.text import describe_names

_SAMPLE_BYTES, _SAMPLE_EDGES = 1024**2, 20
_DICTIONARY = rb"""\{(?:\}|(?:'[^'\n]*'|"[^"\n]*"|\d+):[^\n]*\})[ \t]*$"""
_KEY = re.compile(rb"""['"](?<=[{ ]['"])([^'"\n]{1,60})['"]: """)
_TUPLE = rb"\((?=[^()\n]*[,(])(?:[^()\n]|\([^()\n]*\))*+\)"
_THREE_FIELDS = re.compile(rb'(?m)^[^\s"#%]++ ++[^\s"]++ ++\S.*')
_DELIMITER = rb"[ \t]*+[,;|:]{1,2}[ \t]*+|\t| "


def normalize_edge_list(name: str, content: bytes) -> tuple[bytes, str | None, list[str]]:
    """Remove attribute dictionaries, and quote tuple nodes such as (0, 1).

    Return the content, its separator (None if it is not a NetworkX edge list) and notes.
    """
    head = content[:_SAMPLE_BYTES].removeprefix(codecs.BOM_UTF8).splitlines()
    data_lines = (line for line in head if line.strip() and not line.startswith((b"#", b"%")))
    lines = list(islice(data_lines, _SAMPLE_EDGES))
    last_line = lines[-1] if lines else b""
    has_dictionaries = all(
        line.rstrip().endswith(b"}") and re.search(_DICTIONARY, line) for line in lines
    )
    if dictionary := has_dictionaries and re.search(_DICTIONARY, last_line):
        prefix = last_line[: dictionary.start()]
        delimiter_match = re.search(b"(%b)$" % _DELIMITER, prefix[-8:])
    else:
        delimiter_match = re.match(b"%b(%b)%b" % (_TUPLE, _DELIMITER, _TUPLE), last_line)
    if not delimiter_match:
        return content, None, []

    delimiter, notes = delimiter_match[1], []
    content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if dictionary:
        keys = sorted(key.decode(errors="replace") for key in set(_KEY.findall(content)))
        notes = describe_names(f"Edge attributes in {name} are left out", keys)
        content = re.sub(b"(?m)" + re.escape(delimiter) + _DICTIONARY, b"", content)
    if any(re.search(_TUPLE, line.partition(b"{")[0]) for line in lines):
        content = re.sub(rb"(?:(?<![^\s,;|:\xbf]))" + _TUPLE, rb'"\g<0>"', content)
    separator = delimiter.strip() or delimiter
    if len(separator) > 1:
        content, separator = content.replace(separator, b"\t"), b"\t"
    # Once the dictionary is removed, a third field is part of a node name.
    if dictionary and separator == b" " and (match := _THREE_FIELDS.search(content)):
        line = content.count(b"\n", 0, match.start()) + 1
        raise GraphwardError(
            f"{name}, line {line}: {match[0][:60].decode(errors='replace').strip()!r} cannot be "
            "split into two node names, because a name contains a space. Write the file with "
            "delimiter='\\t'."
        )
    return content, separator.decode(), notes
