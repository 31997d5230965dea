"""A hash of a class that has no source file, such as one from a notebook's cell."""

from collections.abc import Iterator, Mapping
from hashlib import sha256
from types import CodeType, FunctionType
from typing import Any

_IGNORED_ATTRIBUTES = {"__firstlineno__", "__doc__", "__slotnames__", "__annotate_func__"}
_SCALAR_TYPES = (str, bytes, int, float, complex, range, type(None))


def hash_class(target: Any) -> str:
    """Hash the bytecode and attributes of `target`, and the globals that its methods read.

    Classes and functions of other modules count by name. Other objects count by type, and arrays
    also by value.
    """
    return sha256("\0".join(_describe_value(target, target.__module__, {})).encode()).hexdigest()


def _describe_value(value: Any, module: str, visited: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, _SCALAR_TYPES):
        yield repr(value)
    elif id(value) not in visited:
        visited[id(value)] = value  # the reference keeps the id from being reused
        yield value.__qualname__ if isinstance(value, type | FunctionType) else type(value).__name__
        for part in _list_parts(value, module):
            yield from _describe_value(part, module, visited)


def _list_parts(value: Any, module: str) -> list[Any]:
    match value:
        case type() | FunctionType() if value.__module__ != module:
            return [getattr(value, "__wrapped__", None)]
        case type():
            names = sorted(vars(value).keys() - _IGNORED_ATTRIBUTES)
            return [*value.__bases__, {name: vars(value)[name] for name in names}]
        case FunctionType(__code__=code, __globals__=namespace):
            used = {name: namespace[name] for name in _list_names(code) if name in namespace}
            captured = [cell.cell_contents for cell in value.__closure__ or ()]
            return [code, value.__defaults__, value.__kwdefaults__, used, captured]
        case CodeType():
            return [value.co_code, *value.co_names, *value.co_consts]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case Mapping():
            return [part for item in value.items() for part in item]
        case set() | frozenset():
            return sorted(value, key=repr)
        case list() | tuple():
            return list(value)
    return [repr(value.tolist())] if hasattr(type(value), "tolist") else []


def _list_names(code: CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for entry in nested for name in _list_names(entry))]
