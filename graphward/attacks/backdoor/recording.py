"""Which examples an attack changed and which triggers it injected, so that those are scored."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphward.attacks.backdoor.placement import Placement
from graphward.data.examples import Examples

if TYPE_CHECKING:
    from graphward.attacks.backdoor.triggers import Trigger


class InjectionRecord(NamedTuple):
    parts: Sequence[Trigger]
    placement: Placement
    output: Any


_records: ContextVar[list[InjectionRecord] | None] = ContextVar("injection_records", default=None)


@contextmanager
def record_injections() -> Iterator[list[InjectionRecord]]:
    records: list[InjectionRecord] = []
    with _records.set(records):
        yield records


def log_injection[Output](parts: Sequence[Trigger], placement: Placement, output: Output) -> Output:
    if (records := _records.get()) is not None:
        # A copy, since the caller may later modify its result in place.
        records.append(InjectionRecord(parts, placement, deepcopy(output)))
    return output


def get_contents(examples: Examples, indices: Iterable[int]) -> set[tuple[bytes, ...]]:
    return set(map(examples.get_content, indices))


def find_modified(before: Examples, after: Examples) -> np.ndarray:
    """Return the indices in `after` of the examples that are new, or differ in more than labels."""
    if not isinstance(after, type(before)) or len(after) < len(before):
        raise ValueError(f"poison must return all of the {type(before).__name__.lower()}")
    if after.labels.shape[1:] != before.labels.shape[1:]:
        raise ValueError(f"poison must keep the shape {before.labels.shape[1:]} of a label")
    is_modified = [before.get_content(i) != after.get_content(i) for i in range(len(before))]
    return np.flatnonzero(is_modified + [True] * (len(after) - len(before)))


def find_relabeled(before: Examples, after: Examples) -> np.ndarray:
    """Return the indices of the examples with a changed label. Two empty cells are equal."""
    old, new = before.labels, after.labels[: len(before)]
    changed_mask = (old != new) & ~(np.isnan(old) & np.isnan(new))
    return np.flatnonzero(changed_mask.any(axis=tuple(range(1, old.ndim))))
