"""What a server, the dealer or a client can learn from a running deployment.

Each check also runs on a broken protocol, where it must fail.
"""

import itertools
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from graphward.oblivious import dealer, engines, graph_owner, lookup, records, store
from graphward.oblivious.client import Client
from graphward.oblivious.fss import parties
from graphward.oblivious.fss.parties import Server
from graphward.oblivious.links import Link
from graphward.oblivious.rpc import RpcClient
from graphward.oblivious.store import Store
from tests.oblivious.support import (
    STAR_EDGES,
    Deployment,
    expect_failure_if,
    make_graph,
    make_named_graph,
    spy_on,
    with_negative_control,
    write_model,
)

pytestmark = pytest.mark.integration


TOPOLOGIES = {
    "star": STAR_EDGES,
    "ring": [(node, (node + 1) % 12) for node in range(12)],
    "empty": [],
}


def record_frame_lengths(monkeypatch):
    """Return a function that pops each link's sequence of received frame lengths."""
    lengths = {}
    spy_on(
        monkeypatch,
        Link,
        "_receive_frame",
        lambda received, link: lengths.setdefault(link, []).append(len(received)),
    )
    return lambda: sorted(lengths.pop(link) for link in list(lengths))


@with_negative_control
def test_message_lengths_and_plans_hide_graph(monkeypatch, broken):
    if broken:
        monkeypatch.setattr(
            graph_owner,
            "_count_entries",
            lambda g, n, _: engines.count_required_entries(g.adjacency, n),
        )
    pop_lengths, plans, views = record_frame_lengths(monkeypatch), [], []
    spy_on(
        monkeypatch, dealer, "deal_epoch", lambda _, plan, __: plans.append(plan.model_dump_json())
    )
    for seed, (name, edges) in enumerate(TOPOLOGIES.items()):
        with Deployment(name) as deployment:
            model = write_model(seed=seed, classes=["abc", "xyz", "klm"][seed])
            deployment.publish_inputs(make_graph(edges, seed=seed), model, entries=64, log=1)
            deployment.owner.update([("add-node", {seed: 1})])  # also triggers a rebuild
        views.append((pop_lengths(), re.sub("[0-9a-f]{32}", "", str(plans))))
        plans.clear()
    for view in zip(*views, strict=True):
        with expect_failure_if(broken):
            assert view[0] and view[0] == view[1] == view[2]


@with_negative_control
def test_message_lengths_hide_update(monkeypatch, broken):
    pop_lengths, views = record_frame_lengths(monkeypatch), []
    if broken:  # an owner that does not pad: it sends nothing when it has nothing
        send = graph_owner.GraphOwner._send_queue
        monkeypatch.setattr(
            graph_owner.GraphOwner,
            "_send_queue",
            lambda self, flush: self.waiting and send(self, flush),
        )
    monkeypatch.setattr(store, "Manifest", partial(store.Manifest, epoch=10))  # always two digits
    many_changes = ["add-node id=eve 1", *(f"add-edge new {other}" for other in range(9))]
    graph = replace(make_graph(STAR_EDGES), ids=np.array([*range(11), 50]))  # has an id index
    with Deployment() as deployment:
        deployment.publish_inputs(graph, entries=256, log=2)
        for changes in (
            ["remove-edge 0 1"],
            ["add-edge 2 3"],
            ["set-features 4 1 2"],
            [],
            many_changes,
        ):
            deployment.owner.publish()
            pop_lengths()
            deployment.owner.update(changes)
            views.append(pop_lengths())
    with expect_failure_if(broken):
        assert views[0] and all(view == views[0] for view in views)


@with_negative_control
def test_requests_hide_whether_id_exists_or_repeats(monkeypatch, broken):
    if broken:  # a client that caches rows
        resolve_ids, cache = Client._resolve_ids, {}
        monkeypatch.setattr(
            Client,
            "_resolve_ids",
            lambda self, names, *rest: (
                cache[names[0]]
                if names[0] in cache
                else cache.setdefault(names[0], resolve_ids(self, names, *rest))
            ),
        )
    with Deployment() as deployment:
        deployment.publish_inputs(make_named_graph())
        deployment.owner.update(["add-node id=eve"])
        deployment.client.query("007")
        calls, views = [], []
        spy_on(
            monkeypatch,
            RpcClient,
            "start_call",
            lambda wait, _, method, request, *__: (
                method == "Sync" or calls.append((method, len(request), len(wait())))
            ),
        )
        for node in ("7", "7", "Lee, Ann", "eve", "no such id " * 20):
            deployment.client.query(node, missing_ok=True)
            views.append(calls.copy())
            calls.clear()
    with expect_failure_if(broken):
        assert views[0] and all(view == views[0] for view in views)
    stored = b"".join(path.read_bytes() for path in Path().glob("party-?/*"))
    assert b"user_" not in stored


@with_negative_control
def test_epochs_share_no_masks(monkeypatch, broken):
    if broken:  # the same pads and masks every time
        monkeypatch.setattr(
            parties, "generate_seed", itertools.cycle([bytes(16), b"1" * 16]).__next__
        )
        monkeypatch.setattr(
            dealer.DealerService, "_derive_mask_seeds", lambda *_: (b"2" * 16, b"3" * 16)
        )
    monkeypatch.setattr(graph_owner, "_MAX_ENTRY_GROWTH", 0)  # keeps the offsets at one length
    opened, offsets = [], []
    spy_on(
        monkeypatch,
        Server,
        "exchange_array",
        lambda received, p, sent: p.index or opened.append(received + sent),
    )
    spy_on(
        monkeypatch, records, "mask_structure", lambda arrays, *_: offsets.append(arrays["spread"])
    )
    with Deployment() as deployment:
        deployment.publish_inputs(entries=512, log=2, batch=1)
        for step in range(5):
            deployment.owner.update([f"set-features 1 {step}"] if step % 2 else [])
            if step == 2:
                deployment.restart_services("dealer", "party-1", "party-0")
    ring_arrays = [array for array in opened if array.itemsize >= 4]
    pairs = [(a, b) for a, b in itertools.combinations(ring_arrays, 2) if a.shape == b.shape]
    with expect_failure_if(broken):
        assert pairs and sum((a == b).sum() for a, b in pairs) <= 1
    with expect_failure_if(broken):
        # Two unrelated permutations agree at about one index.
        fixed_points = [(a == b).sum() for a, b in itertools.combinations(offsets, 2)]
        assert fixed_points and max(fixed_points) < 15


@with_negative_control
def test_colluding_client_reads_only_queried_rows(monkeypatch, broken):
    monkeypatch.setattr(lookup, "_row_points", [])
    if broken:  # one pad for the whole table
        point = lookup._hash_to_curve(0)
        monkeypatch.setattr(lookup, "_hash_to_curve", lambda _: point)
    with Deployment() as deployment:
        deployment.publish_inputs()
        expected_rows = np.rint(deployment.query_logits()[:, 1:] * 2**16).astype(np.int32)
        received_pads = []
        with monkeypatch.context() as patch:
            spy_on(
                patch,
                lookup,
                "_derive_pad",
                lambda pad, *_: received_pads.append(np.frombuffer(pad, "u4")),
            )
            deployment.client.query([2, 7, 7])
    table = Store(Path("party-0"), 0).state.groups["table"]
    key = int.from_bytes(table["key"].tobytes())
    readable = set()
    for row in range(12):
        server_pad = np.frombuffer(
            lookup._derive_pad(lookup._multiply_point(key, lookup._hash_to_curve(row)), 3), "u4"
        )
        for guess in (0, *received_pads):
            if (
                (table["columns"][:, row] - server_pad - guess)[1:].view("i4") == expected_rows[row]
            ).all():
                readable.add(row)
    with expect_failure_if(broken):
        assert readable == {2, 7}
