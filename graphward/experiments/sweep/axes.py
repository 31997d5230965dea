"""Python values as a sweep's axes: sequences of any kind, and data in memory."""

import os
from collections.abc import Mapping
from itertools import count
from typing import Any, get_origin

import numpy as np

from graphward.federation.config import Settings
from graphward.io.objects import get_source_name, is_single_graph


def normalize_axes(overrides: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the values with every axis as a list, and the data objects by their names in it."""
    values = {name: _convert_sequence(name, v) for name, v in overrides.items() if name != "data"}
    if (data := overrides.get("data")) is None:
        return values, {}
    items: list[tuple[str | None, Any]]
    if isinstance(data, dict):
        items = [(str(name), source) for name, source in data.items()]
    else:
        is_axis = isinstance(data, list | tuple) and all(map(_is_data_source, data))
        items = [(None, source) for source in (data if is_axis else [data])]
    names = [os.fspath(source) for _, source in items if _is_path(source)]
    objects: dict[str, Any] = {}
    for name, source in items:
        if not _is_path(source):
            stem = name or get_source_name(source, "data")
            candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
            names.append(next(candidate for candidate in candidates if candidate not in names))
            objects[names[-1]] = source
    return {"data": names, **values}, objects


def _convert_sequence(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    field = Settings.model_fields.get(name)
    takes_tuple = name == "label" or (field and get_origin(field.annotation) is tuple)
    is_axis = isinstance(value, range) or (isinstance(value, tuple) and not takes_tuple)
    return list(value) if is_axis else value


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_data_source(item: Any) -> bool:
    """Tell a whole data set from a part of one: a graph, a (graph, label) pair, or labels."""
    if _is_path(item) or hasattr(item, "hash_content"):
        return True
    if isinstance(item, tuple):
        return bool(item) and _is_data_source(item[0])
    if is_single_graph(item) or isinstance(item, Mapping) or not hasattr(item, "__len__"):
        return False
    first = next(iter(item), None)
    return is_single_graph(first[0] if isinstance(first, tuple | list) and first else first)
