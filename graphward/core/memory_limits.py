"""How much more memory this process may allocate, under each limit that applies to it."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite
from pathlib import Path

import psutil

from graphward.core.errors import GraphwardError

LIMIT_VARIABLE = "GRAPHWARD_MEMORY_GB"
_CGROUP_MEMBERSHIP_FILE, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each cgroup version: the limit's file, the usage's file, and the prefix of the statistics.
_CGROUP_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_CGROUP_V2 = ("memory.max", "memory.current", "")
_PAGE_CACHE_STATISTICS = ("active_file", "inactive_file")


@dataclass(frozen=True)
class MemoryLimit:
    source: str
    free_bytes: int
    is_per_process: bool = False


def get_resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def get_memory_limits() -> list[MemoryLimit]:
    """Return the machine, cgroup and rlimit limits, or only that of LIMIT_VARIABLE if it is set."""
    if text := os.environ.get(LIMIT_VARIABLE):
        return [MemoryLimit(LIMIT_VARIABLE, _parse_gigabytes(text) - get_resident_bytes())]
    machine = MemoryLimit("this machine's available memory", psutil.virtual_memory().available)
    return [machine, *_iter_cgroup_limits(), *_iter_resource_limits()]


def _parse_gigabytes(text: str) -> int:
    with suppress(ValueError):
        if isfinite(byte_count := float(text) * 1e9) and byte_count > 0:
            return int(byte_count)
    raise GraphwardError(f"{LIMIT_VARIABLE} must be a positive number of GB, not {text!r}.")


def _iter_resource_limits() -> Iterator[MemoryLimit]:
    usage = psutil.Process().memory_info()
    for source, kind, used_bytes in (
        ("ulimit -v", resource.RLIMIT_AS, usage.vms),
        ("ulimit -d", resource.RLIMIT_DATA, getattr(usage, "data", usage.rss)),
    ):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield MemoryLimit(source, limit - used_bytes, is_per_process=True)


def _iter_cgroup_limits() -> Iterator[MemoryLimit]:
    """Yield the limits of this cgroup and its ancestors. A container may see only the root."""
    if not _CGROUP_MEMBERSHIP_FILE.exists():
        return
    for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limit_file, usage_file, prefix = _CGROUP_V1 if controllers else _CGROUP_V2
        group = Path(path.lstrip("/"))
        for ancestor in (group, *group.parents):
            directory = _CGROUP_ROOT / controllers / ancestor
            try:
                limit = int((directory / limit_file).read_text())
                usage = int((directory / usage_file).read_text())
                lines = (directory / "memory.stat").read_text().splitlines()
                statistics = dict(map(str.split, lines))
            except OSError, ValueError:  # not mounted, or "max"
                continue
            reclaimable = sum(int(statistics.get(prefix + k, 0)) for k in _PAGE_CACHE_STATISTICS)
            yield MemoryLimit("the cgroup's memory limit", limit - usage + reclaimable)
