import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from graphward.reporting.page import encode_figure
from tests.processes import create_launcher
from tests.skip_policy import (  # noqa: F401  (pytest finds the hooks here)
    NO_REAL_DATA,
    pytest_make_collect_report,
    pytest_runtest_makereport,
)

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["DGLBACKEND"] = "pytorch"  # or importing DGL writes a config to the home directory
# A background job starts with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

_REAL_DATA = os.environ.get("GRAPHWARD_DATA")
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would scan torch's million objects


def pytest_unconfigure():
    gc.unfreeze()  # or triton, which PyG imports, reports its objects as leaks


@pytest.fixture(autouse=True)
def _isolate_directories(tmp_path, monkeypatch):
    """Hide the user's cache and data, and run in a temporary working directory."""
    monkeypatch.setenv("GRAPHWARD_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GRAPHWARD_DATA", raising=False)
    monkeypatch.delenv("GRAPHWARD_MEMORY_GB", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _draw_each_run_figure_layout_once():
    """Reuse the SVG of a run's figure for later ones with the same titles and number of artists.

    Drawing takes a third of a short run. Commands in other processes still draw every figure.
    """
    urls = {}

    def encode_once(figure):
        layout = tuple((axes.get_title("left"), len(axes.get_children())) for axes in figure.axes)
        if layout not in urls:
            urls[layout] = encode_figure(figure)
        return urls[layout]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("graphward.federation.report.encode_figure", encode_once)
        yield


@pytest.fixture(scope="session")
def real_data(request):
    directory = Path(request.config.invocation_params.dir, _REAL_DATA or "", "tu")
    if not _REAL_DATA or not directory.is_dir():
        pytest.skip(NO_REAL_DATA)
    return directory


@pytest.fixture
def real_graphs(real_data, monkeypatch):
    """Make Cora, Citeseer, Pubmed, Cora-ML and PolBlogs load by name."""
    if not (real_data.parent / "planetoid").is_dir():
        pytest.skip("GRAPHWARD_DATA has no planetoid/ directory")
    monkeypatch.setenv("GRAPHWARD_DATA", str(real_data.parent))
    return real_data.parent


@pytest.fixture
def start():
    with create_launcher() as start:
        yield start
