"""Comparison of class labels that files write in different ways."""

import re
from collections.abc import Sequence
from math import isfinite
from unicodedata import normalize

import numpy as np

from graphward.core.errors import GraphwardError, format_suggestion

_DECIMAL_COMMA = re.compile(r"([+-]?\d+),(\d+([eE][+-]?\d+)?)")
_BINARY_WORDS = dict.fromkeys(("false", "no", "inactive", "negative"), 0.0) | dict.fromkeys(
    ("true", "yes", "active", "positive"), 1.0
)


def parse_number(text: str) -> float:
    """Return the number, or NaN. Accept a decimal comma and U+2212, as spreadsheets write."""
    text = text.replace("\u2212", "-")
    if match := _DECIMAL_COMMA.fullmatch(text):
        text = f"{match[1]}.{match[2]}"
    try:
        return float("nan" if "_" in text else text)
    except ValueError:
        return float("nan")


def parse_binary(text: str) -> float:
    """Return `parse_number(text)`, or 0 or 1 for a word such as "false" or "active"."""
    return _BINARY_WORDS.get(text.casefold(), parse_number(text))


def get_label_key(label: str) -> tuple[bool, float, str]:
    """Return a sort key that is equal for '1', '+1' and '1.0', or for 'Active' and 'active'."""
    text = normalize("NFKC", label).strip()
    number = parse_number(text)
    return (False, number, "") if isfinite(number) else (True, 0.0, text.casefold().rstrip("."))


def factorize_labels(labels: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the sorted distinct labels, each as first written, and each label's index."""
    key_by_label = {label: get_label_key(label) for label in dict.fromkeys(labels)}
    name_by_key = {key: label for label, key in reversed(key_by_label.items())}
    index_by_key = {key: index for index, key in enumerate(sorted(name_by_key))}
    index_by_label = {label: index_by_key[key] for label, key in key_by_label.items()}
    indices = np.fromiter(map(index_by_label.__getitem__, labels), np.int64, len(labels))
    return tuple(name_by_key[key] for key in index_by_key), indices


def get_class_index(classes: Sequence[str], label: str, data_name: str) -> int:
    keys = [get_label_key(name) for name in classes]
    if (key := get_label_key(label)) in keys:
        return keys.index(key)
    hint, (is_text, number, _) = format_suggestion(label, classes), key
    distances = {
        name: abs(k[1] - number) for name, k in zip(classes, keys, strict=True) if not k[0]
    }
    if distances and not (hint or is_text):
        hint = f" Did you mean {min(distances, key=distances.__getitem__)!r}?"
    names = ", ".join(classes[:20]) + (", ..." if len(classes) > 20 else "")
    raise GraphwardError(f"{data_name} has no class {label!r}; its classes are {names}.{hint}")
