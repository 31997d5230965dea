"""scripts/setup-venv.sh on stub interpreters and installers, and the CI's skip policy."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.integration

VERSION = (ROOT / ".python-version").read_text().strip()
# The version check runs on the real interpreter. `-m venv` creates stubs that log their calls.
PYTHON_STUB = f"""#!/bin/sh
case "$2" in
  *_base_executable*) echo "$0" ;;
  *ensurepip*sysconfig*) exec {sys.executable} "$@" ;;
  venv)
    mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && echo "$0" >"$3/pyvenv.cfg"
    printf '#!/bin/sh\\necho "$@" >>"$HOME/installs"\\n' >"$3/bin/uv"
    printf '#!/bin/sh\\n' >"$3/bin/graphward" && chmod +x "$3"/bin/* ;;
esac
"""
FAILING_STUB = "#!/bin/sh\nexit 127\n"
DOWNLOADER_STUBS = {
    "micromamba": '#!/bin/sh\nmkdir -p "$5/bin" && cp "$HOME/stub" "$5/bin/python3"\n',
    "uv": '#!/bin/sh\n[ "$2" != find ] || echo "$HOME/stub"\n',
}


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def run_setup(tmp_path):
    """Run the script where python3 and the versioned Python fail, like unselected pyenv shims."""
    shutil.copytree(ROOT / "scripts", tmp_path / "project/scripts")
    for name in (".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path / "project")
    for name in ("python3", f"python{VERSION}"):
        write_executable(tmp_path / "bin" / name, FAILING_STUB)
    for name in ("cat", "chmod", "cksum", "cp", "dirname", "head", "mkdir", "rm", "sed"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    write_executable(tmp_path / "stub", PYTHON_STUB)
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{tmp_path}/later"}

    def run(project="project", **variables):
        command = [shutil.which("bash"), f"{project}/scripts/setup-venv.sh"]
        return subprocess.run(command, env=environment | variables, capture_output=True, text=True)

    return run


def get_venv_source():
    return Path("project/.venv/pyvenv.cfg").read_text().strip()


def count_installs():
    return len(Path("installs").read_text().splitlines())


@pytest.mark.parametrize(
    "location", [f"later/python{VERSION}", f".pyenv/versions/{VERSION}.2/bin/python3"]
)
def test_setup_skips_failing_shim_and_replaces_outdated_venv(run_setup, location):
    python = write_executable(Path(location).resolve(), PYTHON_STUB)
    write_executable(Path("project/.venv/bin/python"), FAILING_STUB)
    Path("project/.venv/pyvenv.cfg").write_text("another version")
    assert run_setup().returncode == 0
    assert (get_venv_source(), count_installs()) == (str(python), 1)


@pytest.mark.parametrize(("tool", "suffix"), [("micromamba", "/bin/python3"), ("uv", "/stub")])
def test_missing_python_is_downloaded(run_setup, tool, suffix):
    write_executable(Path("bin", tool), DOWNLOADER_STUBS[tool])
    assert run_setup().returncode == 0
    assert get_venv_source().endswith(suffix)


@pytest.mark.parametrize("variables", [{}, {"PYTHON": "python3"}])
def test_missing_python_preserves_existing_venv(run_setup, variables):
    old_python = write_executable(Path("project/.venv/bin/python"), FAILING_STUB)
    result = run_setup(**variables)
    assert result.returncode == 1 and f"Python {VERSION}" in result.stderr
    assert old_python.exists()


def test_reinstall_only_after_change_damage_or_move(run_setup):
    write_executable(Path(f"later/python{VERSION}"), PYTHON_STUB)
    assert (run_setup().returncode, run_setup().stderr, count_installs()) == (0, "", 1)
    Path("project/constraints.txt").write_text("numpy==2.5.0")
    assert (run_setup().returncode, count_installs()) == (0, 2)
    Path("project/.venv/bin/graphward").unlink()
    assert "Replacing .venv" in run_setup().stderr
    Path("project").rename("moved")
    assert "Replacing .venv" in run_setup("moved").stderr
    assert count_installs() == 4


def test_python_versions_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"].startswith(f">={VERSION}")
    assert f"FROM python:{VERSION}-slim" in (ROOT / "deploy/Dockerfile").read_text()


@pytest.mark.parametrize(
    ("ci", "summary"), [("true", "1 failed, 1 skipped, 1 error"), ("", "3 skipped")]
)
def test_unexpected_skip_fails_only_in_ci(ci, summary):
    Path("test_module.py").write_text("import pytest\npytest.importorskip('absent_library')")
    Path("test_functions.py").write_text("""import pytest
def test_unexpected(): pytest.skip("needs DGL")
@pytest.mark.skip("needs a GPU")
def test_expected(): ...
""")
    variables = {"CI": ci, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.skip_policy"]
    command.append("--continue-on-collection-errors")
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert summary in result.stdout and bool(result.returncode) == bool(ci)
