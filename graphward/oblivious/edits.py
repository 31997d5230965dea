"""Parsing of the graph owner's edits, from Python values or from lines of text."""

import operator
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from graphward.core.errors import GraphwardError, format_suggestion

EditKind = Literal["add-edge", "remove-edge", "add-node", "set-features"]
NEW_NODE = "new"
MAX_EDITS = 100_000
_NODE_COUNTS = {"add-edge": 2, "remove-edge": 2, "add-node": 0, "set-features": 1}
_MAX_FILE_BYTES, _MAX_HEADER_LINES = 2**28, 10
_THOUSANDS_PATTERN = r"(?i)features\W+\d{1,3}[,\xa0']\d{3}[\s;\"]"  # else 1,200 parses as 1
_CONVERSION_ERROR = r"^(invalid literal|could not convert).*: (.*)"
_VERB_PATTERN = r"""(?i)\W*((?:add|remove|set)\s+(?=edge|node|features)\w+|[^\s,;|"'#]+)["']?"""
_SEPARATORS = r"[\s,;|]*"
_NODE_PATTERN = r"""(?:"((?:[^"]|"")+)"|'([^']+)'|["']?([^\s,;|"'#][^\s,;|"]*))"""
_ID_PREFIX = r"(?i:id)[:=]"
_EDIT_START = r"(?i:(?:add|remove|set)[-_ ](?:edge|node|features))(?![^\s,;|])"
_VERB_LIKE_PATTERN = r"(?i)(add|remove|set|delete|insert)([-_]|$)|.*[-_](edge|features)$"
_USAGE = (
    "Expected add-edge U V, remove-edge U V, set-features U FEATURES or add-node [id=ID] "
    "FEATURES, where FEATURES is like '4 17' or '4:0.5 17:2'."
)


class Edit(NamedTuple):
    kind: EditKind
    nodes: tuple[int | str, ...]  # Ids or row indices, or `NEW_NODE` for the node added last.
    features: dict[int, float]  # The complete new row. Omitted columns are 0.
    node_id: str | None = None  # The id of an added node.


def parse_edit(source: str | Iterable[Any]) -> Edit:
    """Parse "add-edge 3 17", ("add-edge", 3, 17), ("add-node", row) or ("add-node", id, row).

    A row is a sequence of values, or {column: value}.
    """
    if isinstance(source, Edit):
        return source
    try:
        tokens: Iterable[Any] = _tokenize_edit(source) if isinstance(source, str) else source
        first, *rest = tokens
        kind: Any = str(first).lower().replace("_", "-")
        if kind not in _NODE_COUNTS:
            suggestion = format_suggestion(kind, _NODE_COUNTS)
            raise GraphwardError(f"Unknown kind of change {first!r}.{suggestion} {_USAGE}")
        if isinstance(source, str) and re.search(_THOUSANDS_PATTERN, source):
            raise ValueError("a node index must have no thousands separator")
        count = _NODE_COUNTS[kind]
        nodes, rest = tuple(map(parse_node, rest[:count])), rest[count:]
        node_id, rest = (None, rest) if count else _split_new_id(rest)
        features = _parse_features(rest)
        if len(nodes) < count or (count == 2 and rest):
            raise ValueError(f"{kind} takes {count} node(s)")
        return Edit(kind, nodes, features, node_id)
    except (TypeError, ValueError) as error:
        cause = re.sub(_CONVERSION_ERROR, r"\2 is not a number", str(error))
        raise GraphwardError(f"Cannot parse {str(source)[:60]!r}: {cause}. {_USAGE}") from None


def parse_edit_arguments(arguments: Iterable[str]) -> list[Edit]:
    """Parse command-line arguments, with or without quotes around each change."""
    text = " ".join(map(_restore_quotes, arguments))
    # A change starts at each verb that is outside double quotes.
    lines = re.sub(rf'("[^"]*")|\s(?={_EDIT_START})', lambda m: m[1] or "\0", text).split("\0")
    return [parse_edit(line) for line in lines if _tokenize_line(line)]


def _restore_quotes(argument: str) -> str:
    """Quote an id with a space, such as `Ann Lee`, from which the shell removed the quotes."""
    is_id = re.search(r"\s", argument) and re.search(r"[^\d\s,;|:=.+eE-]", argument)
    return f'"{argument}"' if is_id and not re.search(f'"|{_EDIT_START}', argument) else argument


def read_edits(path: Path) -> list[Edit]:
    """Parse one edit per line, with any separator. Skip empty lines, comments and a header."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise GraphwardError(f"{path} is larger than the limit of 256 MiB.")
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise GraphwardError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise GraphwardError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    edits: list[Edit] = []
    nonempty_lines = [item for item in enumerate(lines, 1) if _tokenize_line(item[1])]
    for index, (line_number, line) in enumerate(nonempty_lines):
        may_be_header = not edits and index < min(_MAX_HEADER_LINES, len(nonempty_lines) - 1)
        if not (may_be_header and _is_header(_tokenize_line(line))):
            try:
                edits.append(parse_edit(line))
            except GraphwardError as error:
                raise GraphwardError(f"{path}, line {line_number}: {error}") from None
    return edits


def _tokenize_line(line: str) -> list[str]:
    text = re.sub(r"(?i)^\W*(add|remove|set)\s+(?=edge|node|features)", r"\1-", line.split("#")[0])
    return re.sub(r"[,;|\"']", " ", re.sub(r"\s*[:=]\s*", ":", text)).split()


def _tokenize_edit(line: str) -> list[str]:
    """Split `line`, and keep its node ids verbatim. An id with a separator needs quotes."""
    if not (verb := re.match(_VERB_PATTERN, line)) or not _tokenize_line(line):
        return []
    tokens, rest = [re.sub(r"\s+", "-", verb[1])], line[verb.end() :]
    count = _NODE_COUNTS.get(tokens[0].lower().replace("_", "-"), 0)
    if not count and re.match(_SEPARATORS + r"(?i:id)\s*[:=]", rest):
        if not (match := re.match(_SEPARATORS + _ID_PREFIX + _NODE_PATTERN, rest)):
            raise ValueError("the id must follow id= without a space")
        return [*tokens, f"id={_unquote_node(match)}", *_tokenize_line(rest[match.end() :])]
    for _ in range(count or bool(re.match(f"{_SEPARATORS}[\"']{_ID_PREFIX}", rest))):
        if match := re.match(_SEPARATORS + _NODE_PATTERN, rest):
            tokens.append(_unquote_node(match))
            rest = rest[match.end() :]
    return tokens + _tokenize_line(rest)


def _unquote_node(match: re.Match[str]) -> str:
    return match[1].replace('""', '"') if match[1] else match[2] or match[3].rstrip("'")


def _is_header(tokens: list[str]) -> bool:
    """Return whether `tokens` are a header line. A mistyped edit must not count as one."""
    is_numeric = tokens[1:] and all(re.fullmatch(r"(?i)[\d.:+-]+|new", t) for t in tokens[1:])
    is_verb = re.match(_VERB_LIKE_PATTERN, tokens[0]) or tokens[0].isdigit()
    return not (is_numeric or is_verb or format_suggestion(tokens[0], ["add-node"]))


def parse_node(source: Any) -> int | str:
    """Return an integer only if it prints as `source`, because "007" and "7" are different ids."""
    if isinstance(source, str):
        return int(source) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", source) else source
    return operator.index(source)


def _split_new_id(values: list[Any]) -> tuple[str | None, list[Any]]:
    """Return the id among the arguments of add-node, if any, and the remaining arguments."""
    if values and isinstance(values[0], str) and re.match(_ID_PREFIX, values[0]):
        return values[0][len("id=") :], values[1:]
    if len(values) == 2 and not isinstance(values[1], str):
        return str(parse_node(values[0])), values[1:]
    return None, values


def _parse_features(values: list[Any]) -> dict[int, float]:
    if all(isinstance(token, str) for token in values):
        if len({":" in token for token in values}) > 1:  # a decimal comma also causes this
            raise ValueError("either all features or none must have a value, with a decimal point")
        pairs = [token.split(":") if ":" in token else (token, 1) for token in values]
    else:
        (row,) = values
        pairs = list(row.items() if isinstance(row, Mapping) else enumerate(row))
    features = {int(column): float(value) for column, value in pairs}
    if len(features) < len(pairs) or not all(abs(v) < 1e38 for v in features.values()):
        raise ValueError("a feature index is repeated, or a value is not finite")
    return {column: value for column, value in features.items() if value}
