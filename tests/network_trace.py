"""Records the addresses that a command and its descendants use."""

import ipaddress
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

_CAN_TRACE = bool(shutil.which("strace") and shutil.which("ip") and os.geteuid() == 0)
# In a new network namespace, so that even a regression reaches no other host.
_UNSHARE = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_STRACE = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto", "-o", "trace"]


def run_traced(command):
    """Return the stdout of `command`. Without the means to trace it, it runs untraced."""
    if _CAN_TRACE:
        command = [*_UNSHARE, "env", "-u", "FLWR_TELEMETRY_ENABLED", *_STRACE, *command]
    return subprocess.check_output(command, text=True, timeout=300)


def assert_only_loopback_was_contacted():
    """Check the trace of `run_traced`. Call this last, since it skips the test without one."""
    if not _CAN_TRACE:
        pytest.skip("the check of the addresses needs root, strace and iproute2")
    trace = Path("trace").read_text()
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', trace))
    assert addresses
    assert [a for a in addresses if not ipaddress.ip_address(a).is_loopback] == []
    assert "htons(53)" not in trace
