"""A server and clients as real processes on loopback, and their failure handling."""

import json
import resource
import signal
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

import grpc
import numpy as np
import psutil
import pytest
from flwr.app import Array, ConfigRecord, Message, MetricRecord, RecordDict
from safetensors.numpy import load_file

import graphward
from graphward import load_run, simulate
from graphward.data.dataset import Dataset
from graphward.federation.deployment_config import ServerConfig
from graphward.federation.setup import build_server_federation
from graphward.io.tu.writer import write_tu
from graphward.models.files import read_header
from graphward.models.flat import FlatModel
from graphward.runtime.grpc.federation_pb2 import ClientFrame, Reply, ServerFrame
from graphward.runtime.grpc.server import FederationServer
from graphward.transport import encoding
from graphward.transport.arrays import from_record, to_record
from graphward.transport.credentials import Credentials, encode_certificate
from graphward.transport.keys import make_keys
from tests.federation.support import assert_same_run
from tests.processes import find_free_port, read_dropped_replies
from tests.support import QUICK_SETTINGS, build_command, make_random_graphs

pytestmark = pytest.mark.integration

MODEL_SETTINGS = {name: QUICK_SETTINGS[name] for name in ("width", "depth", "learning_rate")}


class Deployment:
    """Keys and data for three clients, and the commands that use them."""

    def __init__(self, start):
        make_keys(Path("keys"), ["127.0.0.1"], [f"client-{index}" for index in range(3)])
        graphward.split(data="synthetic", clients=3, out="data")
        self.address, self._start = f"127.0.0.1:{find_free_port()}", start

    def start_server(self, *flags, **overrides):
        settings = {"credentials": "keys/server", "data": "data/server", "listen": self.address}
        settings |= MODEL_SETTINGS | overrides
        return self._start(build_command("server", *flags, **settings, out="run"))

    def start_client(self, client_id, **overrides):
        name = f"client-{client_id}"
        settings = {"server": self.address, "credentials": f"keys/{name}", "data": f"data/{name}"}
        return self._start(build_command("client", **settings | overrides))


@pytest.fixture
def deployment(start):
    return Deployment(start)


def read_model_bytes(directory):
    return Path(directory, "model.safetensors").read_bytes()


def test_grpc_simulation_matches_local():
    settings = {"attack": "cba", "trigger_features": True, "clients": 2}
    local = simulate(**QUICK_SETTINGS, **settings, defense="flame", runtime="local")
    remote = simulate(**QUICK_SETTINGS, **settings, defense="flame", runtime="grpc")
    for name in ("model.safetensors", "twin.safetensors"):
        assert (remote.path / name).read_bytes() == (local.path / name).read_bytes()
    assert remote.rounds["attack_success"] == local.rounds["attack_success"]
    assert not [child for child in psutil.Process().children() if "client" in child.cmdline()]


@pytest.mark.extended
@pytest.mark.parametrize("runtime", ["grpc", "ray"])
def test_sampled_adaptive_attack_matches_local(runtime):
    settings = QUICK_SETTINGS | {"attack": "a3fl", "trigger_features": True, "rounds": 5}
    settings |= {"clients": 3, "clients_per_round": 2, "stop_round": 4, "workers": 1}
    local, remote = (simulate(**settings, runtime=name) for name in ("local", runtime))
    assert_same_run(remote.path, local)
    assert len({(run.path / "triggers.json").read_text() for run in (local, remote)}) == 1


@pytest.mark.extended
def test_sampling_server_resumes_and_replaces_missing_client(deployment):
    shared = {"rounds": 60, "clients_per_round": 2}
    attack = {"attack": "a3fl", "malicious": 1, "stop_round": 30}
    clients = [deployment.start_client(0, **attack, state="state")]
    clients += map(deployment.start_client, (1, 2))
    server = deployment.start_server(**shared)
    server.expect("round 10 of")
    server.kill()
    deployment.start_server("--resume").assert_exit_status(0, "Report: run/report.html")
    expected = simulate(**QUICK_SETTINGS | shared | attack, clients=3, twin=False, runtime="local")
    assert read_model_bytes("run") == read_model_bytes(expected.path)
    stored = json.loads(Path("state/triggers.json").read_text())["local"]
    assert stored == [trigger.to_json() for trigger in expected.triggers]

    Path("run").rename("first-run")
    clients = [deployment.start_client(client_id) for client_id in range(3)]
    server = deployment.start_server(rounds=10**5, clients_per_round=2)
    server.expect("round 3 of")
    clients[2].kill()
    failed_round = int(server.expect(r"Round (\d+) has fewer than 2 usable")[1])
    server.expect(f"round {failed_round + 2} of")


def test_server_resumes_after_sigkill_and_full_disk(deployment):
    shared = {"rounds": 90, "defense": "foolsgold"}
    clients = [
        deployment.start_client(0, attack="dba"),
        deployment.start_client(1, attack="dba"),
        deployment.start_client(2),
    ]
    server = deployment.start_server(**shared, triggers=2)
    server.expect("round 20 of")
    server.kill()
    reported_count = server.output.count("This run: round")

    server = deployment.start_server("--resume")
    assert int(server.expect(r"from round (\d+)")[1]) > reported_count
    server.expect("round 50 of")
    psutil.Process(server.popen.pid).rlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    server.assert_exit_status(2, "Error: Cannot write run/checkpoint")
    last_round = int(server.output.rpartition("This run: round ")[2].split()[0])

    server = deployment.start_server("--resume")
    assert int(server.expect(r"from round (\d+)")[1]) == last_round + 1
    server.assert_exit_status(0, "Report: run/report.html")
    for client in clients:
        client.assert_exit_status(0, "The run is finished")
    expected = simulate(**QUICK_SETTINGS | shared, clients=3, twin=False)
    assert read_model_bytes("run") == read_model_bytes(expected.path)
    run = load_run("run")
    assert run.rounds["attack_success"] == expected.rounds["attack_success"]
    assert run.summary["attacker_weight"] is run.summary["backdoor_lift"] is None
    assert run.summary["data"]["synthetic"]
    assert not Path("run/checkpoint").exists()


@pytest.mark.extended
def test_stalled_and_killed_clients_rejoin(deployment):
    clients = [deployment.start_client(index) for index in range(3)]
    server = deployment.start_server(rounds=10**5, defense="foolsgold", deadline=1)
    server.expect("round 3 of")

    clients[0].popen.send_signal(signal.SIGSTOP)
    server.expect("1 dropped")
    clients[1].kill()
    failed_round = int(server.expect(r"Round (\d+) has fewer than 2 usable")[1])
    history = load_file("run/checkpoint/model.safetensors")["defense/1"]
    time.sleep(1.5)
    assert f"round {failed_round} of" not in server.output

    clients[0].popen.send_signal(signal.SIGCONT)
    server.expect(f"round {failed_round + 2} of")
    assert (load_file("run/checkpoint/model.safetensors")["defense/1"] == history).all()
    deployment.start_client(1)
    server.expect("client-1 joined")
    server.expect(r"round \d+ of \d+, accuracy [\d.]+\n")
    server.popen.send_signal(signal.SIGINT)
    server.assert_exit_status(130)
    assert (load_file("run/checkpoint/model.safetensors")["defense/1"] != history).any()
    reasons = {(drop["client"], drop["reason"]) for drop in read_dropped_replies("run")}
    assert {(0, "no reply by the deadline"), (1, "not connected")} <= reasons


def test_incompatible_client_and_quorum_timeout_exit(deployment):
    incompatible = Dataset(
        name="other", graphs=make_random_graphs(0), classes=("active", "inactive", "odd")
    )
    write_tu(Path("other"), incompatible)
    client = deployment.start_client(0, data="other")
    server = deployment.start_server(wait=6)
    client.assert_exit_status(2, "class 'odd'")
    server.assert_exit_status(2, "Round 1 has fewer than 2 usable replies")
    assert "client-0 left: its data or settings are incompatible" in server.output
    assert "odd" not in server.output


def encode_reply(weights, example_count=100, **changes):
    arrays = to_record(weights)
    for name, change in changes.items():
        arrays[name] = change if isinstance(change, Array) else Array(change(weights[name]))
    metrics = MetricRecord({"num-examples": example_count})
    return encoding.serialize_records(RecordDict({"arrays": arrays, "metrics": metrics}))


PICKLED_ARRAY = Array("object", (1,), "pickle", b"cos\nmkdir\n(S'executed'\ntR.")
INVALID_REPLIES = [
    ("not finite", lambda w: encode_reply(w, parameters=lambda x: x * np.nan)),
    ("not finite", lambda w: encode_reply(w, running_mean=lambda x: x + np.inf)),
    ("diverged", lambda w: encode_reply(w, parameters=lambda x: x * 0 + 3e38)),
    ("diverged", lambda w: encode_reply(w, running_var=lambda x: x * 0 + 1e29)),
    ("wrong shape", lambda w: encode_reply(w, parameters=lambda x: x[:1])),
    ("wrong shape or type", lambda w: encode_reply(w, parameters=lambda x: x.astype(np.int32))),
    ("negative variance", lambda w: encode_reply(w, running_var=lambda x: -x)),
    ("unreadable", lambda w: encode_reply(w, parameters=PICKLED_ARRAY)),
    ("does not hold", lambda w: b""),
    ("malformed", lambda w: b"\xff" * 50),
    ("oversized", lambda w: bytes(100_000)),
    ("far too large", lambda w: bytes(5_000_000)),
    ("malformed frame", None),
]


def send_one_reply(address, make_content):
    """Join as client 2, answer one task, and return its round when the next frame arrives."""
    credentials = Credentials.read(Path("keys/client-2"), "client")
    tls = grpc.ssl_channel_credentials(
        encode_certificate(credentials.authority),
        credentials.key,
        encode_certificate(credentials.certificate),
    )
    send_queue, server_round = SimpleQueue(), None
    send_queue.put(ClientFrame(fits=True).SerializeToString())
    with grpc.secure_channel(address, tls) as channel, suppress(grpc.RpcError):
        join = channel.stream_stream(
            f"/{encoding.SERVICE}/{encoding.METHOD}", None, ServerFrame.FromString
        )
        for frame in join(iter(send_queue.get, None), timeout=60):
            if server_round:
                break
            if frame.HasField("task"):
                server_round, payload = frame.task.round, b"\xff" * 9
                if make_content:
                    weights = from_record(
                        encoding.deserialize_records(frame.task.content)["arrays"]
                    )
                    reply = Reply(id=frame.task.id, content=make_content(weights))
                    payload = ClientFrame(reply=reply).SerializeToString()
                send_queue.put(payload)
    send_queue.put(None)
    return server_round


def test_invalid_replies_are_dropped_and_recorded(deployment):
    deployment.start_client(0), deployment.start_client(1)
    server = deployment.start_server(rounds=200)
    server.expect("Listening")
    rounds = [
        send_one_reply(deployment.address, make_content) for _, make_content in INVALID_REPLIES
    ]
    inflated_round = send_one_reply(
        deployment.address, lambda weights: encode_reply(weights, example_count=10**9)
    )
    server.assert_exit_status(
        0, "Client(s) 2 claimed an example count that is not positive or is over"
    )
    reasons = {drop["round"]: drop["reason"] for drop in read_dropped_replies("run")}
    for server_round, (expected, _) in zip(rounds, INVALID_REPLIES, strict=True):
        assert expected in reasons[server_round]
    run = load_run("run")
    assert run.rounds["weight_2"][inflated_round - 1] == pytest.approx(1 / 3)
    assert run.summary["accuracy"] > 0.9
    assert not Path("executed").exists()


def test_client_rejects_invalid_tasks(deployment):
    plan = build_server_federation(
        ServerConfig(data="data/server", **MODEL_SETTINGS), 3
    ).training_config
    valid_plan, weights = (
        json.loads(plan.model_dump_json()),
        to_record(FlatModel(plan.model).get_weights()),
    )
    Path("payload.py").write_text("import os; os.mkdir('executed')")

    def make_plan_json(**model):
        return json.dumps(valid_plan | {"model": valid_plan["model"] | model})

    def make_task(plan=None, kind="train", **arrays):
        config = ConfigRecord({"plan": plan or make_plan_json(), "server-round": 1})
        record = type(weights)(dict(weights) | arrays)
        return Message(RecordDict({"arrays": record, "config": config}), 0, kind)

    server = FederationServer(deployment.address, Path("keys/server"), 10**6, lambda _: None)
    server.start("run", make_plan_json())
    client = deployment.start_client(0)
    try:
        assert server.wait_for_clients(1, 120)
        grid = server.create_grid()
        for task in (
            make_task(make_plan_json(layer="payload:Net")),
            make_task(make_plan_json(width=10**9)),
            make_task(make_plan_json(features={"kind": "degrees", "values": [0]})),
            make_task(json.dumps(valid_plan | {"attack": "dba"})),
            make_task(parameters=PICKLED_ARRAY),
            make_task(parameters=Array(np.zeros(1, np.float32))),
            make_task(kind="query.payload"),
        ):
            assert grid.send_and_receive([task], timeout=60)[0].has_error()
        assert grid.send_and_receive([make_task()], timeout=60)[0].has_content()
    finally:
        server.close()

    server = FederationServer(deployment.address, Path("keys/server"), 10**6, lambda _: None)
    server.start("run", make_plan_json(layer="payload:Net"))
    try:
        client.assert_exit_status(2, "does not accept the server's plan")
    finally:
        server.close()
    assert not Path("executed").exists()


@pytest.mark.extended
def test_server_hardens_final_model_on_operator_data(deployment):
    options = {"harden_data": "data/client-2", "harden_steps": 3, "rounds": 2, "triggers": 1}
    server = deployment.start_server("--harden", **options)
    for process in [*map(deployment.start_client, range(3)), server]:
        process.assert_exit_status(0)
    run = load_run("run")
    assert (run.summary["hardening"]["client"], run.summary["hardening"]["steps"]) == (None, 3)
    assert run.summary["before_hardening"]["roc_auc"] == run.rounds["roc_auc"][-1]
    assert run.summary["roc_auc"] != run.rounds["roc_auc"][-1]
    assert read_header(run.path)[1].hardened
    report = run.report.read_text()
    assert "operator, who must be trusted" in report and "data/client-2" not in report
