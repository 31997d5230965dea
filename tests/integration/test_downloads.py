import shutil
import threading
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from graphward import GraphwardError, load_dataset
from graphward.io import sources
from tests.support import (
    format_tu_files,
    make_random_graphs,
    write_tu,
)

pytestmark = pytest.mark.integration


@pytest.fixture
def tu_requests(monkeypatch, tmp_path):
    """Serve a mock of the TU site on loopback, and yield the list of requested paths."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    write_tu("source/MUTAG", format_tu_files(make_random_graphs(0, 30, 3)), "MUTAG")
    archive = Path(shutil.make_archive("site/MUTAG", "zip", "source"))
    digest = sha256(archive.read_bytes()).hexdigest()
    Path("tu_checksums.txt").write_text(f"MUTAG.zip {digest}\nNCI1.zip {digest}\n")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=archive.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(sources, "TU_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr("graphward.io.downloads._CHECKSUM_DIRECTORY", tmp_path)
        yield requests
        server.shutdown()


def test_download_is_cached_and_local_data_has_priority(tu_requests, monkeypatch):
    assert len(load_dataset("mutag").graphs) == len(load_dataset("MUTAG").graphs) == 30
    assert tu_requests == ["/MUTAG.zip"]
    write_tu("local/tu/MUTAG", format_tu_files(make_random_graphs(0, count=7)))
    monkeypatch.setenv("GRAPHWARD_DATA", "local")
    assert len(load_dataset("MUTAG").graphs) == 7


def test_failed_download_names_destination(tu_requests):
    with pytest.raises(GraphwardError, match=r"put it at .*cache/tu/NCI1\.zip"):
        load_dataset("NCI1")
    Path("site/NCI1.zip").write_text("something else")
    with pytest.raises(GraphwardError, match="checksum is wrong"):
        load_dataset("NCI1")
    assert not list(Path("cache/tu").iterdir())


def test_unknown_name_causes_no_request(tu_requests):
    with pytest.raises(GraphwardError, match="Did you mean 'MUTAG'"):
        load_dataset("MUTAGS")
    assert tu_requests == []
