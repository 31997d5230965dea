"""Oblivious inference through the commands, with every role in a separate process."""

import json
from pathlib import Path

import numpy as np
import pytest

from graphward import NodeGraph, load_model, load_result, oblivious_demo
from graphward.oblivious.owner_state import read_owner_state
from tests.compose import ComposeStack, read_compose_services
from tests.processes import NetworkNamespaces, needs_namespaces
from tests.support import run_command

pytestmark = pytest.mark.integration


def test_demo_on_synthetic_graph():
    completed = run_command("oblivious", "demo", out="run", check=100, changes=8, engine="dense")
    assert completed.returncode == 0, completed.stderr
    summary = load_result("run").summary
    assert summary["bit_exact"]
    assert summary["agreement"] >= 0.99
    assert 0 < summary["online_bytes"] < summary["upload_bytes"]
    assert 0 < summary["dealer_bytes"] < 10e6
    costs = summary["upload_bytes"], summary["dealer_bytes"], summary["online_bytes"]
    assert summary["total_bytes"] == sum(costs)
    assert "The graph is synthetic" in Path("run/report.html").read_text()
    assert not list(Path("run").rglob("*.pem"))


@pytest.mark.parametrize(
    ("name", "paper_bytes"),
    [("Cora", 290e6), pytest.param("Citeseer", 410e6, marks=pytest.mark.extended)],
)
def test_total_traffic_is_bounded(real_graphs, name, paper_bytes):
    summary = oblivious_demo(data=name, changes=16, check=1000).summary
    assert summary["total_bytes"] <= paper_bytes / 3
    assert summary["bit_exact"]
    assert summary["agreement"] >= 0.999
    assert 5e6 < summary["online_bytes"] <= 11e6
    assert summary["query_bytes"] < 2000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "publish --servers a,b --dealer d --credentials k --model m --data Cora",
            "either --model",
        ),
        ("publish --servers a,b --dealer d --credentials k --data Cora", "--data and --state"),
        ("query --servers a --credentials k 1", "two addresses"),
        ("server --party 0 --credentials k --state s --dealer d", "requires --peer"),
    ],
)
def test_usage_error_is_one_line(arguments, message):
    completed = run_command("oblivious", *arguments.split())
    assert (completed.returncode, completed.stderr.count("\n")) == (2, 1)
    assert message in completed.stderr


def test_containers_mount_only_their_role():
    for name, service in read_compose_services("oblivious.yaml").items():
        if name != "setup":
            keys, *state = service["volumes"]
            assert (keys["volume"]["subpath"], keys["read_only"]) == (name, True)
            assert all(volume["source"] == name for volume in state)


@needs_namespaces
def test_compose_stack_survives_kills(start):
    services = read_compose_services("oblivious.yaml")
    with NetworkNamespaces(services, ".") as namespaces:
        stack = ComposeStack(services, namespaces, start)

        def start_listeners(*names):
            started = {name: stack.start_service(name) for name in names}
            for name, process in started.items():
                process.expect("Listening")
                assert stack.is_healthy(name, process)
            return started

        def run_update(changes):
            line = f"graphward oblivious update $REACH --state /srv/state {changes}"
            return stack.start_service("graph-owner", command=["sh", "-c", line])

        stack.start_service("setup").assert_exit_status(0)
        running = start_listeners("dealer", "party-0", "party-1")
        for owner in [stack.start_service("model-owner"), stack.start_service("graph-owner")]:
            owner.assert_exit_status(0, "Published.")
        stack.start_service("client-0").assert_exit_status(0, "Node 2: class")
        run_update("'add-node 3 40' 'add-edge new 0'").assert_exit_status(0, "New node(s): 1500.")
        running["party-1"].kill()
        run_update("add-edge 1500 1").assert_exit_status(
            2, "party-1 at party-1:9460 is unreachable. 1 change"
        )
        running["party-0"].kill()
        start_listeners("party-0", "party-1")
        run_update("").assert_exit_status(0, "1 more change")
        (query := stack.start_service("client-0", "1500", "--json")).assert_exit_status(0)

    plaintext = read_owner_state(Path("graph-owner"))[1]
    assert plaintext.adjacency[[1500]].indices.tolist() == [0, 1]
    graph = NodeGraph.from_arrays(plaintext.adjacency, plaintext.features)
    answers = [
        list(json.loads(line)["probabilities"].values()) for line in query.output.splitlines()
    ]
    expected = load_model("model-owner/model").probabilities(graph, [0, 1, 2, 1500])
    np.testing.assert_allclose(answers, expected, atol=1e-3)
