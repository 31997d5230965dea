"""The oblivious service through its public API: results, roles, errors and stored state."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graphward import GraphwardError, NodeGraph, load_model
from graphward.experiments.oblivious.run import generate_random_edits
from graphward.models.files import encode_model
from graphward.oblivious.client import Client
from graphward.oblivious.connection import Connection
from graphward.oblivious.graph_owner import GraphOwner
from graphward.oblivious.layout import Plan, generate_id
from graphward.oblivious.messages import Change
from graphward.oblivious.rpc import RpcClient
from graphward.transport import keys
from graphward.transport.credentials import Credentials
from tests.oblivious.support import (
    FEATURE_COUNT,
    SERVICES,
    STAR_EDGES,
    Deployment,
    make_graph,
    write_model,
)
from tests.support import ROOT

pytestmark = pytest.mark.integration


@pytest.fixture
def deployment():
    with Deployment() as deployment:
        yield deployment


def assert_close_to_float_model(deployment, tolerance=2e-3):
    graph = NodeGraph.from_arrays(deployment.owner.graph.adjacency, deployment.owner.graph.features)
    answer = deployment.client.query(range(len(graph)))
    expected = load_model(deployment.model).probabilities(graph)
    np.testing.assert_allclose(answer.probabilities, expected, atol=tolerance)


@pytest.mark.parametrize(
    ("engine", "model"),
    [
        ("sparse", {}),
        ("dense", {}),
        ("sparse", {"classes": "abcdefg", "width": 3}),
        ("dense", {"classes": "ab", "bias": False, "scaling": "none"}),
    ],
)
def test_updates_and_rebuilds_are_exact(engine, model):
    with Deployment(pool=2) as deployment:
        deployment.publish_inputs(
            model=write_model(**model), engine=engine, capacity=40, batch=8, log=3
        )
        deployment.assert_exact()
        edits = generate_random_edits(deployment.owner.graph, 120, 40, np.random.default_rng(0))
        for start in range(0, len(edits), 15):
            assert deployment.owner.update(edits[start : start + 15], flush=True).waiting == 0
            deployment.assert_exact()
        assert len(deployment.owner.graph) > 30
        assert_close_to_float_model(deployment)


def test_edit_semantics(deployment):
    deployment.publish_inputs(
        make_graph([(0, 1), (1, 2)], nodes=3, features=np.eye(3, FEATURE_COUNT)), batch=3
    )
    changes = [
        "add-node 3:2 4:6",
        "add-edge new 0",
        "remove-edge 2 1",
        ("set-features", 1, [0, 0, 5]),
    ]
    result = deployment.owner.update(changes)
    assert (result.new_nodes, result.applied, result.waiting) == ([3], 3, 1)
    deployment.assert_exact()
    assert deployment.owner.update().applied == 1
    assert list(zip(*deployment.owner.graph.adjacency.nonzero(), strict=True)) == [
        (0, 1),
        (0, 3),
        (1, 0),
        (3, 0),
    ]
    rows = [[1, 0, 0, 0, 0], [0, 0, 5, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 2, 6]]
    assert deployment.owner.graph.features.toarray().tolist() == rows
    assert_close_to_float_model(deployment)


def test_labels_only_hides_logits(deployment):
    deployment.publish_inputs()
    labels = deployment.query_logits().argmax(axis=1)
    deployment.publish_model(deployment.model, labels_only=True)
    answer = deployment.client.query(range(12))
    assert answer.probabilities is None
    assert answer.labels.tolist() == labels.tolist()
    assert deployment.get_manifest().model.row_width == 2


def test_deferred_model_survives_restart(deployment):
    deployment.publish_inputs()
    old_model = deployment.model
    deployment.owner.update(["set-features 0 1 2", "add-node 3", "add-edge new 0"])
    assert deployment.publish_model(write_model("new", seed=1, classes="wxyz")).manifest.waiting
    deployment.restart_services(*SERVICES)
    deployment.assert_exact(model=old_model)
    deployment.owner.publish(capacity=300)  # includes the queued change
    assert deployment.owner.waiting == 0
    deployment.assert_exact()
    assert deployment.client.query(12).classes == tuple("wxyz")


def test_graph_published_before_model(deployment):
    with pytest.raises(GraphwardError, match="No graph and no model has been published"):
        deployment.client.query(0)
    deployment.owner.publish(make_graph())
    with pytest.raises(GraphwardError, match="No model has been published"):
        deployment.client.query(0)
    for overrides, message in (
        ({"features": 6}, "takes 6 features"),
        ({"scaling": "none"}, "--scaling"),
    ):
        with pytest.raises(GraphwardError, match=message):
            deployment.publish_model(write_model("wrong", **overrides))
    deployment.publish_model(write_model())
    deployment.assert_exact()


def test_feature_name_mismatch_is_rejected():
    graph = replace(make_graph(), feature_names=tuple("abcde"))
    reordered = replace(graph, feature_names=tuple("bacde"))
    with Deployment(pool=1) as deployment:
        deployment.publish_model(write_model(feature_digest=graph.feature_digest))
        with pytest.raises(GraphwardError, match="differ in name or order"):
            deployment.owner.publish(reordered)
        deployment.owner.publish(graph)
        deployment.owner.update(["add-node 1"])
        deployment.owner.publish()
        with pytest.raises(GraphwardError, match="differ in name or order"):
            deployment.publish_model(write_model("other", feature_digest=reordered.feature_digest))
        deployment.assert_exact(model=Path("model.safetensors"))
        deployment.wait_for_pool()
        manifest = deployment.get_manifest()
    plan = Plan.from_layouts(generate_id(), manifest.graph, manifest.model, ())
    assert graph.feature_digest not in plan.model_dump_json()


def test_overflow_is_rejected_until_bounds_widen(deployment):
    graph = make_graph(STAR_EDGES, features=np.full((12, FEATURE_COUNT), 30.0))
    model = write_model(scaling="none", scale=0)
    weights = load_model(model)
    for weight in weights.parameters():  # equal signs make the bound nearly tight
        weight.data += 3.2
    weights.layers[1].weight.data[:, 0] *= -1
    model.write_bytes(encode_model(weights))
    with pytest.raises(GraphwardError, match="publish with --gain 8"):
        deployment.publish_model(model)
    deployment.publish_model(model, gain=8)
    with pytest.raises(GraphwardError, match="publish with --range 11"):
        deployment.owner.publish(graph)
    assert deployment.get_manifest().graph is None
    deployment.owner.publish(graph, range=11)
    deployment.assert_exact()
    with pytest.raises(GraphwardError, match="could overflow"):
        deployment.owner.update(["add-edge 1 2", "set-features 3 0:90000"])
    assert deployment.owner.waiting == 0
    deployment.assert_exact()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ({"layer": "sage"}, "it is a sage model"),
        ({"depth": 3}, "it has 3 layer"),
        ({"scale": float("nan")}, "not finite"),
        (ROOT / "tests/fixtures/run-v1/model.safetensors", "classifies whole graphs"),
    ],
)
def test_unsupported_model_is_rejected(deployment, model, reason):
    with pytest.raises(GraphwardError, match=reason):
        deployment.publish_model(model if isinstance(model, Path) else write_model(**model))


def test_invalid_input_leaves_state_unchanged(deployment):
    deployment.publish_inputs(make_graph([(0, 1)]), capacity=13)
    for changes, message in {
        ("add-edge 0 2", "add-edge 1 0"): "that edge exists",
        ("remove-edge 2 3",): "does not exist",
        ("add-edge 4 4",): "self-loop",
        ("add-edge 0 12",): "no node 12",
        ("set-features -1 0",): "no node -1",
        ("add-edge new 1",): "an earlier add-node",
        ("set-features 0 5",): "indices must be 0 to 4",
        ("add-node", "add-node"): "capacity of 13 nodes",
    }.items():
        with pytest.raises(GraphwardError, match=message):
            deployment.owner.update(changes)
    for node in (12, 13, -1, 10**30):
        with pytest.raises(GraphwardError, match=f"no node {node} "):
            deployment.client.query([0, node])
    with pytest.raises(GraphwardError, match="has a published graph"):
        deployment.owner.publish(make_graph())
    for options, message in (({"capacity": 3}, "is below"), ({"engine": "x"}, "engine is 'x'")):
        with pytest.raises(GraphwardError, match=message):
            deployment.owner.publish(**options)
    assert (deployment.get_manifest().epoch, deployment.owner.waiting) == (2, 0)


def test_32_bit_product_does_not_overflow(deployment):
    """Weights of 3 in both signs would overflow 32 bits, were the model not normalized."""
    weights = load_model(model := write_model(scale=0.1))
    weights.layers[0].weight.data[:] = weights.layers[0].weight.new_tensor([3, -3, 3, -3])
    model.write_bytes(encode_model(weights))
    features = np.eye(12, FEATURE_COUNT) - np.eye(12, FEATURE_COUNT, -5)
    manifest = deployment.publish_inputs(make_graph(features=features), model).manifest
    assert manifest.graph.narrow_features
    deployment.assert_exact()
    assert_close_to_float_model(deployment)


@pytest.mark.parametrize("log", [2, 16])
def test_pool_prefetches_and_reports_exhaustion(log):
    with Deployment(pool=2) as deployment:
        deployment.publish_inputs(log=log)
        deployment.wait_for_pool()
        deployment.stop_services("dealer")
        deployment.owner.update(["add-node 1"])
        deployment.owner.update(["add-edge 12 0"])
        message = "key pool is empty.*" if log > 2 else ""  # a rebuild calls the dealer
        with pytest.raises(GraphwardError, match=f"{message}dealer.*1 change"):
            deployment.owner.update(["add-edge 12 1"])
        deployment.assert_exact()  # queries need no dealer
        deployment.start_services("dealer")
        assert deployment.owner.update().applied == 1
        deployment.assert_exact()


def test_roles_restrict_methods(deployment):
    graph = deployment.publish_inputs().manifest.graph
    allowed = {
        ("dealer", "Masks"): {"graph-owner", "model-owner"},
        ("dealer", "Deal"): {"party-0", "party-1"},
        ("party-0", "Upload"): {"graph-owner", "model-owner"},
        ("party-0", "Commit"): {"graph-owner", "model-owner"},
        ("party-0", "Query"): {"alice"},
        **{("party-1", method): {"party-0"} for method in ("Sync", "Fetch", "Epoch")},
    }
    for (service, method), names in allowed.items():
        for name in {"alice", "graph-owner", "model-owner", "party-0", "party-1"} - names:
            credentials = Credentials.read(
                deployment.keys / name, "client" if name == "alice" else name
            )
            client = RpcClient(deployment.addresses[service], credentials, service)
            with pytest.raises(GraphwardError, match=f"may not call {method}"):
                client.start_call(method, b"{}")()
            client.close()
    with Connection(
        deployment.servers, deployment.keys / "model-owner", "model-owner"
    ) as connection:
        change = Change(kind="batch", id=generate_id(), attempt=generate_id(), graph=graph)
        with pytest.raises(GraphwardError, match="may not send a batch"):
            connection.commit_change(
                change, [{"batch": deployment.owner.graph.share_batch([], graph)[0]}] * 2
            )
    with pytest.raises(GraphwardError, match="for role 'client'"):
        GraphOwner(**deployment.get_options("alice"), state="other")


def test_swapped_or_repeated_servers_are_rejected(deployment):
    deployment.publish_inputs()
    for servers in (deployment.servers[::-1], deployment.servers[:1] * 2):
        refusal = pytest.raises(GraphwardError, match="the address is another party's")
        with Client(servers, deployment.keys / "alice") as client, refusal:
            client.query(0)


def test_revocation_and_renewal(deployment):
    deployment.publish_inputs()
    deployment.client.query(0)
    keys.revoke_certificate(deployment.keys, "alice")
    with pytest.raises(GraphwardError, match="revoked"):
        deployment.client.query(0)
    keys.issue_certificate(deployment.keys, "Model-Owner")
    assert deployment.publish_model(deployment.model).manifest.epoch == 3


def test_malformed_queries_are_rejected(deployment):
    tag = deployment.publish_inputs().manifest.get_tag()
    off_curve = (1).to_bytes(32) + bytes(32)
    for request in (b"x", off_curve, bytes(64 * 1025)):
        with pytest.raises(GraphwardError, match="malformed"):
            deployment.client.servers[0].start_call("Query", tag + request)()
    deployment.assert_exact()


def test_state_directory_is_private_and_validated(deployment):
    deployment.publish_inputs()
    for name in (*SERVICES, "graph-owner"):
        assert all(path.stat().st_mode & 0o077 == 0 for path in [Path(name), *Path(name).iterdir()])
    deployment.stop_services("party-0", "party-1")
    shutil.rmtree("party-0")
    shutil.copytree("party-1", "party-0")
    with pytest.raises(GraphwardError, match="is the state of party 1"):
        deployment.start_services("party-0")
    next(Path("party-1").glob("table-*")).write_bytes(b"truncated")
    with pytest.raises(GraphwardError, match="is damaged"):
        deployment.start_services("party-1")
