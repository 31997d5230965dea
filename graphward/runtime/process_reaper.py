"""Kills the processes of a private Ray instance when its driver exits or is killed.

Ray's agents otherwise outlive a killed driver by a minute. As a script, this module waits for the
end of its standard input, which the kernel closes however the driver terminates.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def start_process_reaper(home: str) -> Iterator[None]:
    """On exit, kill every process whose HOME is the private directory `home`, and delete it."""
    # In a new session, so that Ctrl-C reaches only the driver.
    command = [sys.executable, "-P", __file__, home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _find_processes_by_home(home: str) -> list[psutil.Process]:
    processes = psutil.process_iter(["environ"])
    return [process for process in processes if (process.info["environ"] or {}).get("HOME") == home]


if __name__ == "__main__":
    sys.stdin.read()
    while remaining := _find_processes_by_home(sys.argv[1]):
        for process in remaining:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    shutil.rmtree(sys.argv[1], ignore_errors=True)
