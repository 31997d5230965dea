"""Normalization of input text, and formatting of names in messages."""

import re
from collections.abc import Sequence
from unicodedata import normalize

_INVISIBLE = re.compile(r"[\0\u200b\ufeff]|\x1b\[[\d;]*m")


def normalize_text(text: str) -> str:
    """Remove invisible characters, collapse whitespace and compose accents (NFC)."""
    if not text.isprintable():
        text = _INVISIBLE.sub("", text)
    return " ".join(normalize("NFC", text).split())


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    omitted_count = len(names) - max_count
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(map(repr, names[:max_count])) + suffix


def join_column_names(names: Sequence[object]) -> str:
    """Return several names as a CSV row, which is how `--label` takes them."""
    texts = list(map(str, names))
    if len(texts) == 1:
        return texts[0]
    return ",".join('"' + t.replace('"', '""') + '"' if re.search('[,"]', t) else t for t in texts)


def describe_names(description: str, names: Sequence[str]) -> list[str]:
    return [f"{description}: {format_names(names)}."] if names else []


def format_slug(text: str) -> str:
    """Return up to 40 lowercase letters, digits and hyphens, for use in a file name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40]
