"""The oblivious service in one process over real gRPC, small inputs, and leakage test helpers."""

import time
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from graphward.data.nodes.graph import NodeGraph
from graphward.models.files import encode_model, read_model
from graphward.models.node.classifier import NodeClassifier
from graphward.models.node.spec import NodeSpec
from graphward.oblivious.client import Client
from graphward.oblivious.dealer import running_dealer
from graphward.oblivious.encoding import extract_gcn_weights
from graphward.oblivious.fss.tree import convert_leaves
from graphward.oblivious.graph_owner import GraphOwner
from graphward.oblivious.model_owner import publish_model
from graphward.oblivious.reference import compute_reference_logits
from graphward.oblivious.server import running_server
from graphward.transport.keys import make_oblivious_keys

FEATURE_COUNT = 5
SERVICES = ("dealer", "party-1", "party-0")
STAR_EDGES = [(0, leaf) for leaf in range(1, 12)]
NODE_NAMES = ("007", "7", "Lee, Ann", "Zoë", *(f"user_{index}" for index in range(8)))
with_negative_control = pytest.mark.parametrize("broken", [False, True], ids=["sound", "broken"])


def expect_failure_if(broken):
    return pytest.raises(AssertionError) if broken else nullcontext()


def spy_on(monkeypatch, target, name, record):
    """Call record(result, *arguments) after each call of `target.name`."""
    original = getattr(target, name)

    def wrapper(*arguments):
        record(result := original(*arguments), *arguments)
        return result

    monkeypatch.setattr(target, name, wrapper)


def convert_leaves_version_1(leaves, width):
    """Return protocol version 1's insecure conversion: the leaf itself, followed by its hashes."""
    return np.hstack([leaves, convert_leaves(leaves, width)])[:, :width]


def make_graph(edges=None, nodes=12, seed=0, features=None):
    rng, shape = np.random.default_rng(seed), (nodes, FEATURE_COUNT)
    adjacency = rng.random((nodes, nodes)) < 0.12
    if edges is not None:
        adjacency[:] = False
        for u, v in edges:
            adjacency[u, v] = True
    default_features = rng.random(shape) * (rng.random(shape) < 0.6)
    return NodeGraph.from_arrays(adjacency, default_features if features is None else features)


def make_named_graph(edges=None, names=NODE_NAMES, **options):
    return replace(make_graph(edges, len(names), **options), ids=np.array(sorted(names), object))


def write_model(path="model.safetensors", seed=0, classes="abc", scale=1.0, **overrides):
    defaults = {"layer": "gcn", "width": 4, "features": FEATURE_COUNT, "scaling": "rows"}
    model = NodeClassifier(NodeSpec(**defaults | overrides, classes=tuple(classes)))
    generator = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        weight.data = scale * torch.randn(weight.shape, generator=generator)
    Path(path).write_bytes(encode_model(model))
    return Path(path)


class Deployment:
    def __init__(self, directory=".", pool=0, budget=None):
        self.budgets = dict.fromkeys(("party-0", "party-1"), budget)
        self.directory, self.pool = Path(directory).resolve(), pool
        self.keys = self.directory / "keys"
        if not self.keys.exists():
            make_oblivious_keys(self.keys, ["alice"])
        self.addresses, self._running = dict.fromkeys(SERVICES, "127.0.0.1:0"), {}
        self.start_services(*SERVICES)
        self.servers = [self.addresses["party-0"], self.addresses["party-1"]]
        self.client = Client(self.servers, self.keys / "alice")
        self.owner = self.open_graph_owner()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.owner.close()
        self.stop_services(*reversed(self._running))

    def start_services(self, *roles):
        for role in roles:
            options = {"credentials": str(self.keys / role), "state": str(self.directory / role)}
            options["listen"] = self.addresses[role]
            if role == "dealer":
                service = running_dealer(**options)
            else:
                options |= {"dealer": self.addresses["dealer"], "peer": self.addresses["party-1"]}
                options["budget"] = self.budgets[role]
                service = running_server(party=int(role[-1]), pool=self.pool, **options)
            self._running[role] = ExitStack()
            self.addresses[role] = self._running[role].enter_context(service)

    def stop_services(self, *roles):
        for role in roles:
            self._running.pop(role).close()

    def restart_services(self, *roles):
        self.stop_services(*roles)
        self.start_services(*roles)

    def get_options(self, role):
        dealer = self.addresses["dealer"]
        return {"servers": self.servers, "dealer": dealer, "credentials": self.keys / role}

    def get_manifest(self):
        return self.client.get_status().manifest

    def wait_for_pool(self):
        while not self.client.get_status().pool_is_full:
            time.sleep(0.02)

    def open_graph_owner(self, state="graph-owner"):
        return GraphOwner(**self.get_options("graph-owner"), state=self.directory / state)

    def publish_model(self, path, **options):
        self.model = path
        return publish_model(path, **self.get_options("model-owner"), **options)

    def publish_inputs(self, graph=None, model=None, **options):
        self.publish_model(model or write_model(self.directory / "model.safetensors"))
        return self.owner.publish(graph or make_graph(), **{"capacity": 16, "batch": 2} | options)

    def compute_expected(self, graph=None, model=None):
        """Return the integer reference's logits, by default for the owner's graph."""
        graph, manifest = graph or self.owner.graph, self.get_manifest()
        weights = extract_gcn_weights(*read_model(model or self.model))
        return compute_reference_logits(graph, weights, manifest.graph, manifest.model)

    def query_logits(self):
        graph = self.owner.graph
        return self.client.query(graph.get_node_ids(range(len(graph)))).logits

    def assert_exact(self, **overrides):
        np.testing.assert_array_equal(self.query_logits(), self.compute_expected(**overrides))
