"""`graphward extract` as a process, and against both kinds of live victim."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest

from graphward.core.errors import GraphwardError
from graphward.experiments.extraction.run import extract
from graphward.experiments.training.run import train
from graphward.oblivious.local import start_local_deployment
from graphward.serving.client import PredictionClient
from graphward.serving.run import serve_model
from graphward.transport import keys
from tests.experiments.extraction_support import (
    GRAPH,
    LOOPBACK,
    read_model_bytes,
    train_victim,
)
from tests.support import build_command, run_command

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    return train_victim(tmp_path_factory.mktemp("victim"))


@pytest.fixture
def client_settings():
    keys.make_keys(Path("keys"), ["127.0.0.1"], ["ann"], 1)
    return {"data": GRAPH, "credentials": "keys/ann"}


def test_command_defaults_are_reproducible():
    process = run_command("extract", out="run")
    assert process.returncode == 0, process.stderr
    assert "With 100 queries (labels only)" in process.stdout
    repeated = extract("run/settings.toml", out="again")
    assert read_model_bytes(repeated) == Path("run/model.safetensors").read_bytes()
    assert repeated.summary["fidelity"] > 0.85 > 0.3 > repeated.summary["commonest"]["fidelity"]


def test_exhausted_budget_keeps_cached_responses(victim, client_settings):
    with serve_model(model=victim, data=GRAPH, listen=LOOPBACK, budget=25) as server:
        settings = client_settings | {"server": server.address, "out": "run"}
        with pytest.raises(GraphwardError, match=r"budget of 25 has 0 left.* 25 answer"):
            extract(**settings, budget=40)
        summary = extract(**settings, budget=25).summary
        assert (summary["bought"], summary["fidelity"]) == (0, None)
        assert summary["accuracy"] > 0.7
        with pytest.raises(GraphwardError, match="has 300 nodes"):
            extract(**settings | {"data": "synthetic", "out": None})
    with serve_model(model=victim, data=GRAPH, listen=LOOPBACK, decimals=2) as server:
        summary = extract(
            **client_settings, server=server.address, budget=25, test_queries=100
        ).summary
        assert summary["bought"] == 125  # the earlier answers belong to another model version
        assert summary["fidelity"] > 0.7


def test_killed_service_causes_no_duplicate_queries(client_settings, start, monkeypatch):
    victim = train(out="victim").path
    command = build_command("serve", victim, data="synthetic", listen=LOOPBACK, budget=30)
    service, query, queried = start(command), PredictionClient.query, []

    def query_or_kill(self, nodes):
        if len(queried) == 12 and service.popen.poll() is None:
            service.kill()
        answers = query(self, nodes)
        queried.extend(nodes)
        return answers

    monkeypatch.setattr(PredictionClient, "query", query_or_kill)
    settings = client_settings | {"data": "synthetic", "model": victim, "budget": 30, "out": "run"}
    with pytest.raises(GraphwardError, match=r"does not respond.* 12 answer"):
        extract(**settings, server=service.expect(r"Listening on (\S+)\.")[1])
    restarted = start(command)
    address = restarted.expect(r"Listening on (\S+)\.")[1]
    with PredictionClient(address, "keys/ann") as client:
        assert client.remaining == 18
    result = extract(**settings, server=address)
    assert (result.summary["bought"], len(queried), len(set(queried))) == (18, 30, 30)
    assert read_model_bytes(result) == read_model_bytes(
        extract(model=victim, budget=30, compare="none")
    )
    restarted.popen.send_signal(signal.SIGTERM)
    restarted.assert_exit_status(0)


def test_oblivious_extraction_matches_local_within_budget(victim):
    graph = replace(GRAPH, ids=3 * GRAPH.ids)  # published with an id index
    with start_local_deployment("deployment", budget=20) as deployment:
        settings = {
            "oblivious": deployment.servers,
            "credentials": deployment.keys / keys.get_client_name(0),
        }
        settings |= {"data": graph, "model": victim, "budget": 20}
        with pytest.raises(GraphwardError, match="published"):
            extract(**settings)
        deployment.publish_model(victim, labels_only=True)
        with deployment.open_graph_owner() as owner:
            owner.publish(graph)
        first, second = extract(**settings), extract(**settings)
        with pytest.raises(GraphwardError, match=r"budget of 20 has 0 left.* 20 answer"):
            extract(**settings | {"budget": 40})
    assert (first.summary["bought"], second.summary["bought"]) == (20, 0)
    local = extract(data=graph, model=victim, budget=20, compare="none")
    assert read_model_bytes(first) == read_model_bytes(second) == read_model_bytes(local)
