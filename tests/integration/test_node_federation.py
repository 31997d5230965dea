import pytest

from graphward import simulate
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.models.files import read_model

pytestmark = pytest.mark.integration
SMALL = make_synthetic_graph(200, 500, features=40, classes=3)


@pytest.fixture
def disable_reports(monkeypatch):
    monkeypatch.setattr("graphward.federation.result.Run.render_report", lambda _: "")


def test_grpc_clients_give_local_model(disable_reports):
    settings = {"data": SMALL, "clients": 2, "attack": "cba", "rounds": 3, "twin": False}
    local, remote = (simulate(**settings, runtime=runtime) for runtime in ("local", "grpc"))
    assert read_model(local.path)[0] == read_model(remote.path)[0]
    assert len({(run.path / "model.safetensors").read_bytes() for run in (local, remote)}) == 1
