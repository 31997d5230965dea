"""Run the manual's sh and python blocks as written, and report each block's status.

Each page gets a temporary directory with copies of examples/ and deploy/, and one shell. A block
whose opening fence has `file=PATH` is written to that path. A command may fail only if its comment
says `# exits with N`. The data sets come from GRAPHWARD_DATA, and the pages' ports must be free.
"""

import argparse
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from graphward.runtime.ray_session import offline_environment

ROOT = Path(__file__).resolve().parent.parent
PASSED, FAILED, NOT_RUNNABLE = "passed", "failed", "not runnable"
_FENCE_PATTERN = re.compile(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_SERVER_PATTERN = re.compile(r"graphward (server|serve|oblivious (server|dealer))\s")
_LISTEN_PATTERN = re.compile(r"--listen (127\.0\.0\.1|localhost):(\d+)")
_UNAVAILABLE_COMMANDS = {
    r"^docker ": "needs a Docker engine",
    r"^(kubectl|sbatch) ": "needs Kubernetes or Slurm",
    r"--ray-address": "needs a Ray cluster",
    r"^make |pip install|pip compile|install-dgl": "installs or resolves packages over the network",
    r"grpc_tools": "needs grpcio-tools, and rewrites the checkout",
}
_DATA_FILES = ("molecules/bace.csv", "molecules/tox21.csv")
"""Files under GRAPHWARD_DATA that a page names without their directory."""


@dataclass(frozen=True)
class Block:
    line_number: int
    language: str
    file_name: str | None
    code: str


def extract_blocks(text: str) -> list[Block]:
    """Return the fenced blocks of a Markdown page that are commands or sample files."""
    return [
        Block(text.count("\n", 0, match.start()) + 1, *match.groups())
        for match in _FENCE_PATTERN.finditer(text)
        if match[1] in ("sh", "python") or match[2]
    ]


def find_skip_reason(code: str) -> str | None:
    for pattern, reason in _UNAVAILABLE_COMMANDS.items():
        if re.search(pattern, code, re.MULTILINE):
            return reason
    return None


def _is_listening(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def _wait_until(predicate: Callable[[], object], timeout_seconds: float, event: str) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout_seconds:g} s waiting for {event}")
        time.sleep(0.1)


@dataclass(frozen=True)
class Shell:
    """A bash process that keeps its variables and background jobs between a page's blocks."""

    process: subprocess.Popen[str]
    control_directory: Path
    timeout_seconds: float

    def run_block(self, block: Block) -> str | None:
        """Run `block` and wait for its servers to listen. Return an error message, or None."""
        commands = block.code.replace("\\\n", " ").splitlines()
        servers = [command for command in commands if _SERVER_PATTERN.search(command)]
        if not all(map(_LISTEN_PATTERN.search, servers)):
            return "a server has no --listen with a loopback host and a port"

        stem = self.control_directory / str(block.line_number)
        script, log, failures, done = (
            stem.with_suffix(suffix) for suffix in (".py", ".log", ".failures", ".done")
        )
        script.write_text(block.code, encoding="utf-8")
        failures.touch()
        code = block.code if block.language == "sh" else shlex.join([sys.executable, str(script)])
        assert self.process.stdin
        self.process.stdin.write(
            f"trap 'echo $? >>\"{failures}\"' ERR\n"
            f'{{\n{code}\n:\n}} </dev/null >"{log}" 2>&1\n: >"{done}"\n'
        )
        self.process.stdin.flush()
        try:
            _wait_until(
                lambda: done.exists() or self.process.poll() is not None,
                self.timeout_seconds,
                "the block to finish",
            )
            for command in servers:
                if command.endswith("&") and (match := _LISTEN_PATTERN.search(command)):
                    _wait_until(partial(_is_listening, match[1], int(match[2])), 120, match[0])
        except TimeoutError as error:
            message = str(error)
        else:
            actual = failures.read_text().split()
            expected = re.findall(r"# exits with (\d+)", block.code)
            if done.exists() and actual == expected:
                return None
            message = f"nonzero exit statuses {actual}, expected {expected}"
        output = log.read_text(errors="replace") if log.exists() else "the shell exited"
        return f"{message}\n{output[-1500:]}"


@contextmanager
def _start_shell(timeout_seconds: float) -> Iterator[tuple[Shell, Path]]:
    """Yield a shell and its working directory. On exit, terminate the shell's process group."""
    with TemporaryDirectory(prefix="manual-", ignore_cleanup_errors=True) as name:
        directory = Path(name, "work")
        for source in ("examples", "deploy"):
            shutil.copytree(ROOT / source, directory / source)
        for data_file in _DATA_FILES:
            with suppress(FileNotFoundError, KeyError):
                shutil.copy(Path(os.environ["GRAPHWARD_DATA"], data_file), directory)
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "GRAPHWARD_CACHE": str(Path(name, "cache")),
        }
        with subprocess.Popen(
            ["bash"],
            stdin=subprocess.PIPE,
            cwd=directory,
            env=environment,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                yield Shell(process, Path(name), timeout_seconds), directory
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)


def run_page(page: Path, timeout_seconds: float = 600) -> Iterator[tuple[Block, str, str]]:
    """Run a page's blocks in order, and yield each with its status and the reason."""
    blocks = extract_blocks(page.read_text(encoding="utf-8"))
    # `flwr run` contacts external hosts and leaves a SuperLink running; this context stops both.
    uses_flower = any("flwr run" in block.code for block in blocks)
    with (
        offline_environment() if uses_flower else nullcontext(),
        _start_shell(timeout_seconds) as (shell, directory),
    ):
        for block in blocks:
            if block.file_name:
                path = directory / block.file_name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(block.code, encoding="utf-8")
            elif reason := find_skip_reason(block.code):
                yield block, NOT_RUNNABLE, reason
            elif shell.process.poll() is not None:
                yield block, FAILED, "the shell exited in an earlier block"
            else:
                error_message = shell.run_block(block)
                yield block, FAILED if error_message else PASSED, error_message or ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="Markdown files (default: all)")
    parser.add_argument("--timeout", type=float, default=600, help="seconds per block")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the shell is terminated too
    if data_directory := os.environ.get("GRAPHWARD_DATA"):
        os.environ["GRAPHWARD_DATA"] = str(Path(data_directory).resolve())
    counts = Counter({PASSED: 0, FAILED: 0, NOT_RUNNABLE: 0})
    for page in arguments.pages or [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        for block, status, reason in run_page(page, arguments.timeout):
            counts[status] += 1
            location = f"{os.path.relpath(page)}:{block.line_number}"
            print(f"{location} {status}{reason and ': '}{reason}", flush=True)
    print(", ".join(f"{count} {status}" for status, count in counts.items()))
    return int(counts[FAILED] > 0)


if __name__ == "__main__":
    sys.exit(main())
