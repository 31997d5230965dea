"""Reading the memory limits of this process."""

from pathlib import Path

import pytest

from graphward import GraphwardError
from graphward.core import memory_limits
from graphward.core.memory_limits import LIMIT_VARIABLE, get_memory_limits


@pytest.mark.parametrize(
    ("membership", "directory", "limit_file", "usage_file", "cache_key"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", "inactive_file"),
        ("0::/hidden/host/path", ".", "memory.max", "memory.current", "active_file"),
        (
            "3:cpu:/\n4:memory:/job",
            "memory/job",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_cgroup_limits(membership, directory, limit_file, usage_file, cache_key, monkeypatch):
    Path("membership").write_text(membership)
    for path, limit in (("root/job/step", "max"), (f"root/{directory}", "1000")):
        Path(path).mkdir(parents=True, exist_ok=True)
        for name, text in (
            (limit_file, limit),
            (usage_file, "700"),
            ("memory.stat", f"{cache_key} 50"),
        ):
            Path(path, name).write_text(f"{text}\n")
    monkeypatch.setattr(memory_limits, "_CGROUP_MEMBERSHIP_FILE", Path("membership"))
    monkeypatch.setattr(memory_limits, "_CGROUP_ROOT", Path("root"))
    assert [limit.free_bytes for limit in get_memory_limits() if "cgroup" in limit.source] == [350]


@pytest.mark.parametrize("text", ["8GB", "0", "nan", "1e400"])
def test_malformed_limit_is_rejected(text, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, text)
    with pytest.raises(GraphwardError, match="must be a positive number of GB"):
        get_memory_limits()
