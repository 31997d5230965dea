"""Ray connections. A private instance uses only loopback, and leaves no process or file.

Flower reads its environment variables at import, so this module must not import Flower.
"""

import logging
import os
import secrets
import signal
import site
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import mkdtemp
from types import ModuleType
from typing import Any

from graphward.core.errors import GraphwardError
from graphward.runtime.process_reaper import start_process_reaper
from graphward.transport.addresses import parse_address

_OBJECT_STORE_BYTES = 512 * 2**20


def _build_environment(home: str) -> dict[str, str]:
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Ray would otherwise report that its statistics are off.
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:0/",
        # Despite the name, this keeps Ray on loopback on every system.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Without a token, any other user of this machine could run code through Ray's ports.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",  # at Ray's default of 15, other processes starve the clients
        "RAY_TMPDIR": home,
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # leave GPUs visible to actors
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        # Ray probes cloud metadata services unless it finds a cluster file in its home directory.
        # Packages and compiled kernels are still read from the real home directory.
        "HOME": home,
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "SPT_NOENV": "1",  # or process titles overwrite the environment, which the reaper reads
    }


@contextmanager
def _create_private_home() -> Iterator[str]:
    # In /tmp regardless of TMPDIR: Ray's socket paths must stay under about 100 characters.
    home = mkdtemp(prefix="gw", dir="/tmp")
    with start_process_reaper(home):
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield home


@contextmanager
def _override_environment(overrides: Mapping[str, str]) -> Iterator[None]:
    original = {name: os.environ[name] for name in overrides if name in os.environ}
    os.environ.update(overrides)
    try:
        yield
    finally:
        for name in overrides:
            os.environ.pop(name, None)
        os.environ.update(original)


@contextmanager
def _preserve_sigterm_handler() -> Iterator[None]:
    """Undo `ray.init`, which installs a SIGTERM handler that prints a stack trace."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def offline_environment() -> Iterator[None]:
    """Disable the telemetry, update checks and cloud metadata probes of Ray and Flower.

    Both read their settings at import, so import them for the first time inside the block. On
    exit, the environment is restored and every process that was started in the block is killed.
    """
    with _create_private_home() as home, _override_environment(_build_environment(home)):
        yield


@contextmanager
def connect_private_ray() -> Iterator[ModuleType]:
    """Yield `ray`, connected to a private instance, or through the caller's open connection."""
    import ray

    if ray.is_initialized():
        yield ray
        return
    with _create_private_home() as home:
        try:
            with (
                _override_environment(_build_environment(home)),
                _preserve_sigterm_handler(),
                _skip_unused_services(ray),
            ):
                _reread_environment(ray)
                ray.init(
                    address="local",  # otherwise a stale cluster file can hang start-up
                    num_cpus=0,  # so that Ray starts no idle workers
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    _temp_dir=home,
                )
            yield ray
        finally:
            ray.shutdown()
            _reread_environment(ray)


@contextmanager
def connect_cluster(address: str) -> Iterator[ModuleType]:
    import ray

    if ray.is_initialized():
        yield ray
        return
    try:
        if address != "auto":
            # Ray would retry a wrong address for many minutes.
            host, port = parse_address(address.removeprefix("ray://"), default_port=6379)
            socket.create_connection((host.strip("[]"), port), timeout=10).close()
        with _preserve_sigterm_handler():
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        cause = " ".join(str(error).split())[:300]
        raise GraphwardError(f"Cannot join the Ray cluster at {address}: {cause}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _skip_unused_services(ray: ModuleType) -> AbstractContextManager[Any]:
    """Omit the autoscaler, log relay and usage reporter, which take 2 s of CPU time and 250 MB."""
    from unittest.mock import patch

    names = ("start_monitor", "start_log_monitor", "start_api_server")  # `ray.init` has no option
    stubs: dict[str, Any] = dict.fromkeys(names, lambda *_, **__: None)
    return patch.multiple(ray._private.node.Node, **stubs)


def _reread_environment(ray: ModuleType) -> None:
    """Reload the settings that Ray caches at import, since the caller may use Ray too."""
    constants = ray._private.ray_constants
    constants.ENABLE_RAY_CLUSTER = constants.env_bool(
        constants.ENABLE_RAY_CLUSTERS_ENV_VAR, not constants.IS_WINDOWS_OR_OSX
    )
    ray._config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
