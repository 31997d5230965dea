"""Settings that list names, separated by commas in a flag, or as a list in Python and TOML."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphward.core.errors import format_suggestion


def to_text_or_list(value: Any) -> Any:
    """Convert an array or another iterable to a list of strings, and a scalar to a string."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or isinstance(value, str):
        return value
    return list(map(str, value)) if isinstance(value, Iterable) else str(value)


def normalize_names(value: Any, choices: Sequence[str], aliases: Mapping[str, str]) -> str | None:
    """Return distinct `choices` joined by commas, or "none". Raise ValueError for another name."""
    if (value := to_text_or_list(value)) is None:
        return None
    text = (value if isinstance(value, str) else ",".join(value)).lower().replace("_", "-")
    names = [aliases.get(name, name) for name in re.findall(r"[^\s,;\[\]]+", text)]
    if names in ([], ["none"]):
        return "none"
    for name in names:
        if name not in choices:
            hint = format_suggestion(name, choices)[:-1].replace(" Did you mean", "; try")
            raise ValueError(f"{name!r} is not among {', '.join(choices)}{hint}")
    return ",".join(dict.fromkeys(names))


def list_names(text: str | None) -> list[str]:
    return [name for name in (text or "").split(",") if name not in ("", "none")]
