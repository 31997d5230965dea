"""Checking a job's memory estimate against the limits."""

import resource
from pathlib import Path

import psutil
import pytest

import graphward
from graphward import GraphwardError, Settings
from graphward.core.callbacks import Callback
from graphward.core.memory_limits import LIMIT_VARIABLE, get_resident_bytes
from graphward.federation import memory
from graphward.federation.memory import MemoryEstimate, require_memory
from graphward.models.image.spec import CnnSpec
from tests.support import QUICK_SETTINGS

LARGE_MODEL = {"width": 1024, "depth": 32}


@pytest.fixture
def set_free_gigabytes(monkeypatch):
    return lambda count: monkeypatch.setenv(LIMIT_VARIABLE, str(get_resident_bytes() / 1e9 + count))


@pytest.mark.parametrize(
    ("job", "settings", "flag"),
    [
        ("simulate", LARGE_MODEL, "--width"),
        ("simulate", {"clients": 100, "width": 1024}, "--clients"),
        ("simulate", {"clients": 20, "runtime": "grpc"}, "--clients"),
        ("train", LARGE_MODEL | {"seeds": 10}, "--seeds"),
    ],
)
def test_oversized_job_is_rejected_before_start(job, settings, flag, set_free_gigabytes):
    set_free_gigabytes(2)
    message = rf"needs about [\d.]+ GB of memory, and the limit is [\d.]+ GB \({LIMIT_VARIABLE}\)"
    with pytest.raises(GraphwardError, match=f"{message}. Lower .*{flag}"):
        getattr(graphward, job)(data="synthetic", out="run", **settings)
    assert not Path("run").exists()


def test_large_estimate_is_logged(set_free_gigabytes, monkeypatch):
    set_free_gigabytes(2)
    callback, messages = Callback(), []
    callback.on_message = messages.append
    for min_logged_bytes in (1e12, 0):
        monkeypatch.setattr(memory, "_MIN_LOGGED_BYTES", min_logged_bytes)
        graphward.simulate(**QUICK_SETTINGS, twin=False, runtime="local", callback=callback)
        assert sum("GB of memory" in text for text in messages) == (min_logged_bytes == 0)


def test_image_model_is_estimated_without_allocation(set_free_gigabytes):
    set_free_gigabytes(2)
    spec = CnnSpec(channels=3, rows=128, columns=128, classes=("a", "b"))
    require_memory(memory.estimate_cnn_training(spec))
    with pytest.raises(GraphwardError, match="Lower --width"):
        require_memory(memory.estimate_cnn_training(spec.model_copy(update={"width": 1024})))


def test_sweep_concurrency_fits_memory(set_free_gigabytes):
    dataset, messages = graphward.load_dataset("synthetic"), []
    small_run = Settings(data="synthetic"), dataset
    large_run = Settings(data="synthetic", **LARGE_MODEL), dataset
    set_free_gigabytes(8)
    assert memory.limit_concurrent_runs([small_run], 4, messages.append) == 4
    assert memory.limit_concurrent_runs([small_run, large_run], 4, messages.append) == 1
    assert messages[-1] == "Memory allows 1 run(s) at a time, not 4."
    set_free_gigabytes(2)
    with pytest.raises(GraphwardError, match="the limit is"):
        memory.limit_concurrent_runs([small_run, large_run], 4, messages.append)


def test_rlimit_excludes_subprocesses(monkeypatch):
    address_space_limit = psutil.Process().memory_info().vms + 10**8
    limits = {resource.RLIMIT_AS: address_space_limit}
    monkeypatch.setattr(
        resource, "getrlimit", lambda kind: (limits.get(kind, resource.RLIM_INFINITY),) * 2
    )
    require_memory(MemoryEstimate(process_bytes=0, subprocess_bytes=3e8, flags=["--width"]))
    with pytest.raises(GraphwardError, match=r"\(ulimit -v\). Lower --width\."):
        require_memory(MemoryEstimate(process_bytes=3e8, flags=["--width"]))
