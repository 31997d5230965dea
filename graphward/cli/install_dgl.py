"""`graphward install-dgl`. DGL publishes no wheel for current Pythons.

The Python 3.11 wheel of DGL 1.1.3 runs on them through its ctypes interface. A plain
`pip install dgl` resolves to 0.1.3, which cannot be imported.
"""

import os
import subprocess
import sys
import sysconfig
from importlib import util
from pathlib import Path
from tempfile import TemporaryDirectory

from graphward.cli.output import print_line
from graphward.core.errors import GraphwardError

_WHEEL_PYTHON_VERSION = "3.11"


def install_dgl() -> None:
    """Install the DGL release that runs on this Python, for DGL graphs and models."""
    from graphward.io.dgl import DGL_VERSION, get_dgl_version

    if get_dgl_version() != DGL_VERSION or not _is_dgl_usable():
        install_wheel(DGL_VERSION, uninstall_first=bool(get_dgl_version()))
        if not _is_dgl_usable():
            raise GraphwardError(f"DGL {DGL_VERSION} was installed, but `import dgl.nn` fails.")
    print_line(f"DGL {DGL_VERSION} is installed.")


def _is_dgl_usable() -> bool:
    """Return whether a new process can import DGL's layers, and so its native library."""
    environment = os.environ | {"DGLBACKEND": "pytorch"}
    command = [sys.executable, "-P", "-c", "import dgl.nn"]
    return subprocess.run(command, env=environment, capture_output=True).returncode == 0


def install_wheel(version: str, *, uninstall_first: bool) -> None:
    """Install DGL `version` into the running Python's environment."""
    site_packages = Path(sysconfig.get_path("platlib"))
    if not os.access(site_packages, os.W_OK):
        raise GraphwardError(f"Cannot write {site_packages}; use a virtual environment.")
    wheel_options = ["--python-version", _WHEEL_PYTHON_VERSION, "--only-binary", ":all:"]
    with TemporaryDirectory(prefix=".dgl-", dir=site_packages) as staging_directory:
        # Staged, so that a failed download leaves the environment as it was.
        target_options = ["--no-deps", "--target", staging_directory]
        _run_installer("install", *wheel_options, *target_options, f"dgl=={version}")
        if uninstall_first:
            _run_installer("uninstall", "dgl")
        for path in list(Path(staging_directory).glob("dgl*")):
            if (destination := site_packages / path.name).exists():  # left by an uninstall
                destination.move(Path(staging_directory, f"old-{path.name}"))
            path.move(destination)
    if not util.find_spec("tqdm"):  # DGL's only requirement that Graphward lacks
        _run_installer("install", "tqdm")


def _run_installer(action: str, *arguments: str) -> None:
    """Use pip, with the user's index settings. Without it use uv, which Flower depends on."""
    if util.find_spec("pip"):
        command = ["pip", action, *(["--yes"] if action == "uninstall" else [])]
    else:
        command = ["uv", "pip", action, "--system-certs", "--python", sys.executable]
    python_command = [sys.executable, "-P", "-m", *command, "--quiet", *arguments]
    result = subprocess.run(python_command, capture_output=True, text=True)
    if result.returncode:
        detail = " ".join(result.stderr.split())[-300:]
        raise GraphwardError(f"Cannot {action} {arguments[-1]} with {command[0]}: {detail}")
