import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import graphward
from graphward.transport.keys import make_keys
from tests.processes import find_free_port
from tests.support import FIXTURES

pytestmark = pytest.mark.integration


def test_stopped_server_of_version_1_resumes():
    settings_path = shutil.copytree(FIXTURES / "server-v1", Path("run")) / "settings.toml"
    settings_path.write_text(settings_path.read_text().replace("/srv", str(Path.cwd())))
    names, address = ["client-0", "client-1"], f"127.0.0.1:{find_free_port()}"
    make_keys(Path("keys"), ["127.0.0.1"], names)
    graphward.split(data="synthetic", clients=2, subset=100, out="data")
    with ThreadPoolExecutor() as pool:
        clients = [
            pool.submit(
                graphward.join, server=address, credentials=f"keys/{n}", data=f"data/{n}", wait=60
            )
            for n in names
        ]
        run = graphward.serve(out="run", resume=True, listen=address)
    assert [client.result() for client in clients] == [1, 1]
    assert run.rounds["round"] == [1, 2, 3]
    assert run.rounds["roc_auc"][:2] == [0.41, 0.43]
