"""The prediction service: its responses, budgets and access control."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import pytest

from graphward.core.errors import GraphwardError
from graphward.data.nodes.synthetic import make_synthetic_graph
from graphward.models.files import encode_model
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.spec import NodeSpec
from graphward.models.registry import build_model
from graphward.serving import SERVICE_NAME
from graphward.serving import prediction_pb2 as proto
from graphward.serving.budget_store import BudgetExceededError, BudgetStore
from graphward.serving.client import PredictionClient
from graphward.serving.response_cache import ResponseCache
from graphward.serving.run import serve_model
from graphward.transport import keys
from tests.models.adapters.node_support import get_reference

pytestmark = pytest.mark.integration
GRAPH = make_synthetic_graph(200, 400, features=30, classes=3)
MODEL = NodeClassifier(NodeSpec.from_graph(GRAPH, scaling="none"))


@pytest.fixture
def serve():
    keys.make_keys(Path("keys"), ["127.0.0.1"], ["ann", "bob"], 1)
    Path("model").write_bytes(encode_model(MODEL))
    defaults = {"model": "model", "data": GRAPH, "listen": "127.0.0.1:0"}
    return lambda **settings: serve_model(**defaults | settings)


def query_server(server, nodes, name="ann"):
    with PredictionClient(server.address, f"keys/{name}") as client:
        return client.query(nodes)


def test_custom_class_is_served(serve):
    code = get_reference("pyg:Gcn")
    model = build_model(NodeSpec.from_graph(GRAPH, code))
    Path("model").write_bytes(encode_model(model))
    with serve(code=code, answers="probabilities") as server:
        actual = query_server(server, [7, 3]).probabilities
    np.testing.assert_allclose(actual, model.probabilities(GRAPH, [7, 3]), atol=1e-6)


def test_responses_are_labels_by_default(serve):
    nodes, exact = [7, 3, 7, 199], MODEL.probabilities(GRAPH)
    with serve() as server:
        predictions = query_server(server, nodes)
        assert len(query_server(server, []).labels) == 0
    assert predictions.probabilities is None
    np.testing.assert_array_equal(predictions.labels, exact[nodes].argmax(1))
    with serve(answers="probabilities") as server:
        np.testing.assert_allclose(
            query_server(server, nodes).probabilities, exact[nodes], atol=1e-6
        )
    with serve(decimals=1) as server:
        np.testing.assert_array_equal(
            query_server(server, nodes).probabilities, exact[nodes].round(1)
        )


def test_subgraph_is_served_with_original_ids(serve):
    subgraph = GRAPH.subgraph(np.arange(1, 200, 2))
    with serve(data=subgraph, answers="probabilities") as server:
        expected = MODEL.probabilities(subgraph, [99, 2])
        np.testing.assert_allclose(
            query_server(server, [199, 5]).probabilities, expected, atol=1e-6
        )
        with pytest.raises(GraphwardError, match="no node 4"):
            query_server(server, [4])


def test_noise_is_fixed_and_secret(serve):
    def get_probabilities(name="ann", **settings):
        with serve(answers="probabilities", noise=0.5, **settings) as server:
            return query_server(server, range(200), name).probabilities

    first = get_probabilities()
    noise = np.log(first / MODEL.probabilities(GRAPH))
    assert np.std(noise[:, 0] - noise[:, 1]) == pytest.approx(0.5 * 2**0.5, rel=0.25)
    np.testing.assert_array_equal(get_probabilities("bob"), first)
    assert not np.allclose(get_probabilities(ledger="another"), first, atol=0.01)


def test_budget_persists_across_restart_and_key_renewal(serve):
    with serve(budget=5) as server:
        query_server(server, [0, 1, 2, 2])
        with pytest.raises(BudgetExceededError, match="of 5 has 2 left, and this request needs 3"):
            query_server(server, [3, 4, 5])
        query_server(server, range(10, 15), "bob")
    keys.issue_certificate(Path("keys"), "ann", 1)
    with serve(budget=5) as server, PredictionClient(server.address, "keys/ann") as client:
        assert client.remaining == 2
        client.query([0, 1, 8, 9])
        assert len(client.query([2, 9]).labels) == 2  # already charged
        with pytest.raises(BudgetExceededError):
            client.query([3])
    with serve(budget=5, answers="probabilities") as server, pytest.raises(BudgetExceededError):
        query_server(server, [0])  # another model version is charged again


def test_budget_holds_under_concurrent_servers(serve):
    with serve(budget=50) as first, serve(budget=50) as second:

        def query_until_exhausted(offset):
            with PredictionClient((first, second)[offset % 2].address, "keys/ann") as client:
                response_count = 0
                for node in range(offset, 200, 10):
                    try:
                        response_count += len(client.query([node]).labels)
                    except BudgetExceededError:
                        break
                return response_count

        with ThreadPoolExecutor(10) as threads:
            assert sum(threads.map(query_until_exhausted, range(10))) == 50


def test_invalid_requests_are_not_charged(serve):
    with serve(budget=5) as server, PredictionClient(server.address, "keys/ann") as client:
        for nodes, message in [
            ([1, 200], "no node 200"),
            ([-1], "no node -1"),
            ([0.5], "integers"),
        ]:
            with pytest.raises(GraphwardError, match=message):
                client.query(nodes)
        with client._dialer.get_channel().channel as channel:
            predict = channel.unary_unary(f"/{SERVICE_NAME}/Predict")
            for request, message in [
                (proto.PredictRequest(nodes=[1, 200]), "no node 200"),
                (proto.PredictRequest(nodes=[-1]), "no node -1"),
                (proto.PredictRequest(nodes=[1] * 10_001), "may name 10,000"),
                (proto.PredictRequest(nodes=[1], edition="old"), "have changed"),
            ]:
                with pytest.raises(grpc.RpcError, match=message):
                    predict(request.SerializeToString())
        assert server.budget_store.get_remaining("ann") == 5


def test_only_allowlisted_clients_are_served(serve):
    keys.make_keys(Path("other"), ["127.0.0.1"], ["ann"], 1)
    with serve() as server, PredictionClient(server.address, "keys/bob") as client:
        keys.revoke_certificate(Path("keys"), "bob")
        with pytest.raises(GraphwardError, match="revoked"):
            client.query([0])
        with pytest.raises(GraphwardError, match="other keys"):
            PredictionClient(server.address, "other/ann")
        with pytest.raises(GraphwardError, match="role 'server'"):
            PredictionClient(server.address, "keys/server")


def test_revoked_or_superseded_server_receives_no_query(serve):
    directory = shutil.copytree("keys/server", "copy")  # a copy receives no later change
    with serve(credentials=directory, budget=5) as server:
        with PredictionClient(server.address, "keys/ann") as client:
            for change, message in (
                (keys.revoke_certificate, "is revoked"),
                (keys.issue_certificate, "superseded"),
            ):
                change(Path("keys"), "server")
                for query in client.query, partial(query_server, server):
                    with pytest.raises(GraphwardError, match=message):
                        query([0])
            assert server.budget_store.get_remaining("ann") == 5
            shutil.copytree("keys/server", directory, dirs_exist_ok=True)
            client.query([0])
        assert server.budget_store.get_remaining("ann") == 4


def test_missing_roster_rejects_revoked_client(serve):
    with serve() as server, PredictionClient(server.address, "keys/bob") as client:
        keys.revoke_certificate(Path("keys"), "bob")
        Path("keys/server/roster.json").unlink()
        with pytest.raises(GraphwardError, match="roster is missing or damaged"):
            client.query([0])


def test_no_response_if_budget_store_write_fails(serve):
    with serve() as server:
        with server.budget_store.open_transaction() as cursor:
            cursor.execute("DROP TABLE bought")
        with pytest.raises(GraphwardError, match="cannot record"):
            query_server(server, [0])


def test_startup_rejects_invalid_settings_and_stores(serve):
    Path("damaged").write_text("not a database, and not a fresh budget either" * 5)
    ResponseCache(Path("receipts"), "edition").close()
    BudgetStore(Path("newer"), 1).close()
    with closing(sqlite3.connect("newer")) as newer:
        newer.execute("PRAGMA user_version = 2")
    with serve() as running:
        for settings, message in [
            ({"ledger": "damaged"}, "Cannot use damaged"),
            ({"ledger": "receipts"}, "not a ledger"),
            ({"ledger": "newer"}, "format version 2"),
            ({"credentials": "nowhere"}, "graphward keys"),
            ({"data": "synthetic"}, "takes 30 features"),
            ({"answers": "labels", "decimals": 1}, "--decimals needs --answers probabilities"),
            ({"listen": running.address}, "in use"),
        ]:
            with pytest.raises(GraphwardError, match=message):
                serve(**settings)
    assert Path("keys/server/ledger.sqlite").stat().st_mode & 0o077 == 0
