"""The error type for invalid input, and helpers for its messages."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

DIVERGED_REASON = "training diverged"
"""The prefix of a client's error reply if its loss or optimizer state overflowed."""


class GraphwardError(Exception):
    """An error that the user can correct. The command prints it and exits with status 2."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    candidates = {candidate.casefold(): candidate for candidate in valid_names}
    matches = get_close_matches(name.casefold(), candidates, n=1, cutoff=0.55)
    return f" Did you mean {candidates[matches[0]]!r}?" if matches else ""


def require_format(version: object, supported: int | Collection[int], source: object) -> None:
    versions = [supported] if isinstance(supported, int) else supported
    if str(version) not in map(str, versions):
        raise GraphwardError(
            f"{source} has format version {version!r}, and this release reads version "
            f"{max(versions)}. Upgrade Graphward to open it."
        )
