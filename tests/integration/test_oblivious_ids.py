"""Queries and updates by the owner's node ids."""

import json

import numpy as np
import pytest

from graphward import GraphwardError, load_model
from graphward.cli import oblivious as commands
from tests.oblivious.support import SERVICES, Deployment, make_graph, make_named_graph

pytestmark = pytest.mark.integration


@pytest.fixture
def deployment():
    with Deployment() as deployment:
        yield deployment


def assert_matches_source(deployment, graph, nodes):
    """Compare with the float model on the source graph, whose row order is not the owner's."""
    answer = deployment.client.query(nodes)
    assert answer.nodes.tolist() == nodes
    expected = load_model(deployment.model).probabilities(graph)
    np.testing.assert_allclose(answer.probabilities, expected, atol=2e-3)


def test_text_ids_survive_updates_rebuilds_and_restarts(deployment, monkeypatch):
    graph = make_named_graph([(0, 1), (1, 2)])
    deployment.publish_inputs(graph, capacity=100, log=2)
    assert deployment.owner.graph.ids.names != tuple(graph.ids)
    assert_matches_source(deployment, graph, graph.ids.tolist())
    changes = ["add-node id=zoe 1", "add-edge new 007", ("add-node", "zz", {2: 1.0})]
    changes += ['remove-edge 7 "Lee, Ann"', ("add-edge", "zz", "Zoe\u0308")]
    result = deployment.owner.update(changes)
    assert (result.new_nodes, result.waiting) == (["zoe", "zz"], 3)
    assert deployment.client.query(["zoe", "zz"], missing_ok=True).nodes.tolist() == ["zoe"]
    deployment.owner.close()
    deployment.restart_services(*SERVICES)
    deployment.owner = deployment.open_graph_owner()
    deployment.assert_exact()
    deployment.owner.update(flush=True)  # includes a rebuild
    features = np.vstack([graph.features.toarray(), np.eye(5)[1:3]])
    updated = make_graph([(0, 1), (12, 0), (13, 3)], 14, features=features)
    assert_matches_source(deployment, updated, [*graph.ids, "zoe", "zz"])
    keys = deployment.owner.graph.ids.keys
    deployment.owner.publish()
    assert not np.array_equal(deployment.owner.graph.ids.keys, keys)
    monkeypatch.setattr("graphward.oblivious.client.MAX_QUERY_NODES", 5)
    assert_matches_source(deployment, updated, [*graph.ids, "zoe", "zz"])


def test_integer_ids_and_by_row(deployment):
    graph = make_graph().subgraph(np.arange(2, 12))
    deployment.publish_inputs(graph, by_row=True)
    assert_matches_source(deployment, graph, list(range(10)))
    with pytest.raises(GraphwardError, match="'x' is not a node index"):
        deployment.client.query("x")
    with deployment.open_graph_owner("with-ids") as owner:
        owner.publish(graph)
        assert_matches_source(deployment, graph, list(range(2, 12)))
        with pytest.raises(GraphwardError, match="no node 0 "):
            deployment.client.query([2, 0])
        assert owner.update(["add-node id=0", "set-features 11.0 1"]).applied == 2
        assert deployment.client.query(0).nodes.tolist() == [0]


def test_invalid_ids_leave_state_unchanged(deployment):
    deployment.publish_inputs(make_named_graph([(0, 1)]))
    for changes, message in {
        ("add-node 1",): "requires a printable id=ID",
        ("add-node id=\udcff",): "requires a printable id=ID",
        ("add-node id=007",): "a node has that id",
        ("add-node id=x", "add-node id=x"): "a node has that id",
        ("add-edge 7 0",): "no node with the id '0'",
        ("add-edge 7 007",): "add-edge 7 '007': that edge exists",
    }.items():
        with pytest.raises(GraphwardError, match=message):
            deployment.owner.update(changes)
    for nodes in (1.5, [None], "\udcff"):
        with pytest.raises(GraphwardError, match="nodes must be"):
            deployment.client.query(nodes)
    with pytest.raises(GraphwardError, match="--by-row requires --data"):
        deployment.owner.publish(by_row=True)
    with (
        deployment.open_graph_owner("other") as owner,
        pytest.raises(GraphwardError, match="differ"),
    ):
        owner.publish(make_named_graph(names=["a b", "a  b"]))
    assert (deployment.get_manifest().epoch, deployment.owner.waiting) == (2, 0)


def test_query_command_prints_existing_nodes_before_error(deployment, capsys):
    deployment.publish_inputs(make_named_graph())
    nodes, credentials = ["Lee, Ann", "nobody", "007,7"], deployment.keys / "alice"
    with pytest.raises(GraphwardError, match="no node 'nobody' in"):
        commands.query_nodes(nodes, ",".join(deployment.servers), credentials, as_json=True)
    lines = capsys.readouterr().out.splitlines()
    assert [json.loads(line)["node"] for line in lines] == ["Lee, Ann", "007", 7]
