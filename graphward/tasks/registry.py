"""The task levels of a federation. Classes are imported on first use."""

from functools import cache
from pkgutil import resolve_name

from graphward.tasks.base import Task

DEFAULT_LEVEL = "graph"
_TASKS = {"graph": "graph:GraphTask", "node": "node:NodeTask"}


@cache
def get_task(level: str) -> Task:
    """Return the task of `level`. The setting "auto" counts as graphs until the data is read."""
    return resolve_name(f"graphward.tasks.{_TASKS[DEFAULT_LEVEL if level == 'auto' else level]}")()
