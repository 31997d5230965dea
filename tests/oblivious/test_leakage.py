"""What one server can learn from its view of the protocols, run without a network.

Each check also runs on a broken protocol, where it must fail.
"""

import itertools
from functools import partial

import numpy as np
import pytest

from graphward.models.files import read_model
from graphward.oblivious import circuit, encoding, engines, lookup, node_ids
from graphward.oblivious.edits import parse_edit
from graphward.oblivious.fss import dpf, gates, parties, tree
from graphward.oblivious.fss.parties import Party, Server, run_servers
from graphward.oblivious.fss.randomness import generate_seed
from graphward.oblivious.layout import GraphLayout, ModelLayout, Plan
from graphward.oblivious.records import PlaintextGraph, Record
from tests.oblivious.support import (
    FEATURE_COUNT,
    STAR_EDGES,
    convert_leaves_version_1,
    expect_failure_if,
    make_graph,
    spy_on,
    with_negative_control,
    write_model,
)


def compute_rank_deficiency(columns):
    """Return the rank deficiency over GF(2) of binary `columns` plus a constant column."""
    basis, columns = {}, [np.ones_like(columns[0]), *columns]
    for column in columns:
        vector = int.from_bytes(np.packbits(column).tobytes())
        while vector.bit_length() in basis:
            vector ^= basis[vector.bit_length()]
        if vector:
            basis[vector.bit_length()] = vector
    return len(columns) - len(basis)


SAMPLE_COUNT = 1024


def record_view(observer, protocol, inputs, removed=None):
    """Return the view of `observer`, with its pads zeroed and the other's pad `removed` omitted.

    The last axis of each array runs over independent samples. Also return the indices of the
    pads that `observer` does not know.
    """
    view, unknown_pads, reserve_private_pad = [], set(), Party.reserve_private_pad

    def reserve_filtered_pad(party, holder, shape, dtype):
        pad = reserve_private_pad(party, holder, shape, dtype)()
        party.pad_count = getattr(party, "pad_count", 0) + 1
        if holder != observer:
            unknown_pads.add(party.pad_count)
        return (pad * (holder != observer and party.pad_count != removed)).copy

    def record_dealt_value(received, party, holder, *_):
        if party.index == holder == observer:
            is_packed = received.shape[-1] != SAMPLE_COUNT
            view.append(np.unpackbits(received) > 0 if is_packed else received)

    def record_opening(received, party, sent):
        if party.index == observer:  # record the opened value, not the received share
            view[-1] = (
                received + sent
                if sent.shape[-1] == SAMPLE_COUNT
                else np.unpackbits(received ^ sent) > 0
            )

    def run_recorded(party):
        if party.index == observer:
            spy_on(
                patch,
                party.peer,
                "receive_array",
                lambda received, *_: view.append(received.copy()),
            )
        return protocol(party, *(x * (party.index != observer) for x in inputs))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Party, "reserve_private_pad", reserve_filtered_pad)
        spy_on(patch, Server, "exchange_array", record_opening)
        spy_on(patch, Server, "deal_value", record_dealt_value)
        protocol(dealer_party := parties.Dealer(), *inputs)
        run_servers(dealer_party, run_recorded)
    return [row for array in view for row in array.reshape(-1, SAMPLE_COUNT)], unknown_pads


def extract_bits(rows):
    """Return every bit, and the products of lowest bits, which a correction term could leak."""
    bits = [row >> k & 1 for row in rows if row.dtype != bool for k in range(8 * row.itemsize)]
    lowest = [row & 1 for row in rows]
    products = [a & b for a, b in itertools.combinations(lowest, 2)]
    return [
        column > 0 for column in (*bits, *products, *(row for row in rows if row.dtype == bool))
    ]


def multiply_shares(party, left, right):
    return gates.multiply(party, gates.mask(party, left), gates.mask(party, right))


def make_sparse_case():
    seeds, plaintext = (generate_seed(), generate_seed()), make_graph([(0, 1), (1, 2)], nodes=4)
    layout = make_layout(nodes=4, entries=9)
    offsets = engines.mask_structure(plaintext.adjacency(), layout, seeds)

    def protocol(party, rows):
        party_seeds = seeds if party.index is None else seeds[party.index :][:1]
        return engines.sum_neighbors(party, rows, offsets, layout.entries, party_seeds)

    rows = np.repeat(np.arange(4, dtype=np.uint32)[:, None], SAMPLE_COUNT, axis=1)
    return protocol, [rows], lambda rows: [row & 1 > 0 for row in rows]


def make_gate_case(function, *rings):
    return lambda: (function, [np.zeros(SAMPLE_COUNT, ring) for ring in rings], extract_bits)


@pytest.mark.parametrize("observer", [0, 1])
@pytest.mark.parametrize(
    "case",
    [
        make_sparse_case,
        make_gate_case(gates.relu, "u1"),
        make_gate_case(gates.widen, "u1"),
        make_gate_case(gates.truncate, "u2"),
        make_gate_case(gates.is_zero, "u1"),
        make_gate_case(gates.is_nonnegative, "u1"),
        make_gate_case(multiply_shares, "u1", "u1"),
        make_gate_case(gates.extend_sign, "u1"),
        make_gate_case(gates.is_nonnegative, "u2"),  # two levels of AND gates
    ],
    ids=[
        "sparse",
        "relu",
        "widen",
        "truncate",
        "is_zero",
        "is_nonnegative",
        "product",
        "extend_sign",
        "tree",
    ],
)
def test_view_has_full_rank_only_with_every_pad(case, observer):
    protocol, inputs, to_bits = case()
    view, unknown_pads = record_view(observer, protocol, inputs)
    assert unknown_pads and compute_rank_deficiency(to_bits(view)) == 0
    for removed in unknown_pads:
        assert (
            compute_rank_deficiency(to_bits(record_view(observer, protocol, inputs, removed)[0]))
            > 0
        )


def make_layout(**sizes):
    defaults = {
        "features": FEATURE_COUNT,
        "scaling": "rows",
        "engine": "sparse",
        "batch": 1,
        "log": 1,
    }
    return GraphLayout(
        **defaults | sizes, range=8, feature_masks="1" * 32, structure_masks="2" * 32
    )


def recover_payloads(party, upload, key_index, node_count):
    """Return each (node, payload) that one party's update key confirms.

    A guess of the node and of the first two payload words gives two words of the other party's
    output. If those are its leaf, they give the whole payload, whose words are all small.
    """
    roots, words, last = upload["roots"], upload["words"], upload["last"]
    shares = dpf.all_values(dpf.Keys(party, roots, words, last), key_index, node_count)
    _, controls = tree.expand_leaves(roots[key_index], words[:, key_index], node_count)
    other_sign = np.uint64(1 if party else 2**64 - 1)
    other_corrections = (1 - controls)[:, None] * last[key_index]
    matches = []
    for prefix in itertools.product((-1, 0, 1), (0, 1)):
        other_shares = np.array(prefix).view(np.uint64) - shares[:, :2]
        other_leaves = other_sign * other_shares - other_corrections[:, :2]
        other_words = convert_leaves_version_1(other_leaves, last.shape[1])
        payloads = (shares + other_sign * (other_words + other_corrections)).view(np.int64)
        is_small = ((payloads > -(2**24)) & (payloads < 2**24)).all(axis=1)
        matches += [(node, payloads[node].tolist()) for node in np.flatnonzero(is_small).tolist()]
    return matches


@with_negative_control
@pytest.mark.parametrize("observer", [0, 1])
def test_update_keys_confirm_no_guess(monkeypatch, observer, broken):
    if broken:
        monkeypatch.setattr(tree, "convert_leaves", convert_leaves_version_1)
    graph = make_graph(STAR_EDGES)
    records = [
        Record(u=3, v=7, sign=1),
        Record(u=0, v=5, sign=-1),
        Record(u=9, features={2: 1.0}),
        Record(u=12, features={1: 1.0}),
        Record(),
    ]
    layout = make_layout(nodes=64, entries=256, batch=len(records))
    shares = PlaintextGraph(graph.adjacency(), graph.features).share_batch(records, layout)
    nodes = [record.u for record in records] + [record.v for record in records]
    recovered = [recover_payloads(observer, shares[observer], index, 64) for index in range(10)]
    payloads = sum(
        dpf.value(dpf.Keys(party, share["roots"], share["words"], share["last"]), np.array(nodes))
        for party, share in enumerate(shares)
    ).view(np.int64)
    all_matches = [[match] for match in zip(nodes, payloads.tolist(), strict=True)]
    assert recovered == (all_matches if broken else [[]] * 10)


def record_full_view(observer, secret, monkeypatch, leak):
    """Return the bits that one server receives in a publication and an update.

    That server's seeds are the same in every run, which removes the masks that it knows.
    """
    edges, change, model_file = secret
    graph, layout = (
        make_graph(edges, nodes=4, seed=len(edges)),
        make_layout(nodes=5, entries=12, narrow_features=True),
    )
    model = ModelLayout(
        features=FEATURE_COUNT,
        scaling="rows",
        hidden=2,
        classes=("", ""),
        normalized=True,
        masks="3" * 32,
    )
    plaintext, view = PlaintextGraph(graph.adjacency(), graph.features), []

    def make_seed_pair(purpose):
        fixed = purpose.encode()[:16].ljust(16)
        other = fixed[::-1] if purpose.startswith(leak) else generate_seed()
        return (other, fixed) if observer else (fixed, other)

    seeds = {digit * 32: make_seed_pair(digit) for digit in "1234"}
    weights = encoding.encode_weights(encoding.extract_gcn_weights(*model_file), model)
    party_groups = plaintext.make_uploads(layout, seeds["1" * 32], seeds["2" * 32])
    batches = plaintext.share_batch(plaintext.make_records([parse_edit(change)], 5), layout)
    for groups, batch in zip(party_groups, batches, strict=True):
        groups |= {"model": encoding.mask_weights(weights, seeds["3" * 32]), "batch": batch}
    view += [array for group in party_groups[observer].values() for array in group.values()]

    def record_opening(received, sent):
        view.append(received ^ sent if sent.dtype == np.uint8 else received + sent)

    def run_server(plan, party):
        if party.index == observer:
            spy_on(
                patch,
                party.peer,
                "receive_array",
                lambda received, *_: view.append(received.copy()),
            )
            spy_on(patch, party, "exchange_array", record_opening)
        party_seeds = {name: pair[party.index :][:1] for name, pair in seeds.items()}
        groups = party_groups[party.index]
        groups |= circuit.Epoch(party, plan, party_seeds, groups).run()[0]

    for log in ((), ("4" * 32,)):
        with monkeypatch.context() as patch:
            plan = Plan.from_layouts("0" * 32, layout, model, log)
            patch.setattr(parties, "generate_seed", iter(make_seed_pair(f"tape {log}")).__next__)
            dealer_party = circuit.deal_epoch(plan, seeds)
            view += dealer_party.tapes[observer].arrays
            run_servers(dealer_party, partial(run_server, plan))
    return np.unpackbits(np.concatenate([array.ravel().view(np.uint8) for array in view]))


@pytest.mark.parametrize(
    ("observer", "leak"),
    [(0, "none"), (1, "none"), (0, "1"), (1, "2"), (0, "3"), (1, "4"), (0, "tape")],
)
def test_classifier_cannot_distinguish_views(monkeypatch, observer, leak):
    """In a negative control, the server knows the other's seed of one mask or of the tape."""
    secrets = [
        (
            [(0, 1), (0, 2), (0, 3)],
            "remove-edge 0 1",
            read_model(write_model(classes="ab", width=2)),
        ),
        ([], "add-node 2", read_model(write_model(seed=1, classes="ab", width=2))),
    ]
    runs = 32 if leak == "none" else 20
    views = [
        [record_full_view(observer, secret, monkeypatch, leak) for _ in range(runs)]
        for secret in secrets
    ]
    training, testing = np.split(np.array(views, np.float32), [16], axis=1)
    mean_difference = training[1].mean(axis=0) - training[0].mean(axis=0)
    weights = mean_difference / (training.var(axis=1).sum(axis=0) + 1e-6)  # naive Bayes
    scores = (testing - training.mean(axis=(0, 1))) @ weights
    accuracy = np.mean([scores[0] < 0, scores[1] > 0])
    with expect_failure_if(leak != "none"):
        assert accuracy < 0.93  # random guessing fails this with probability about 1e-6


def count_biased_bits(content, sample_count):
    bits = np.unpackbits(np.frombuffer(content, np.uint8).reshape(sample_count, -1), axis=1)
    return (np.abs(bits.mean(axis=0) - 0.5) > 0.25).sum()


@with_negative_control
def test_queries_are_uniform_and_unique(monkeypatch, broken):
    if broken:
        monkeypatch.setattr(lookup, "_generate_scalar", lambda: 5)
    layout = make_layout(nodes=9000, entries=9001)
    for query in (
        lookup.PrivateQuery(np.full(200, 0), 1000),
        lookup.PrivateQuery(np.full(200, 999), 1000),
        node_ids.IdQuery(["ann"] * 200, layout),
    ):
        for request in query.requests:
            with expect_failure_if(broken):  # one bit of a key is its party's index
                assert count_biased_bits(request, 200) == 1


@pytest.mark.parametrize("defect", [None, "constant salt", "empty slots", "no encryption"])
def test_id_uploads_are_uniform_and_unlinkable(monkeypatch, defect):
    """Each sample is a rebuild or a retried update, with the same ids and keys."""
    defects = {
        "constant salt": ("_generate_salt", lambda: np.ones(4, np.uint32)),
        "empty slots": ("_fill_slots", lambda *shape: np.zeros((*shape, 3), np.uint32)),
        "no encryption": ("_derive_pads", lambda tokens, _: np.zeros((len(tokens), 3), np.uint32)),
    }
    if defect:
        monkeypatch.setattr(node_ids, *defects[defect])
    ids = node_ids.NodeIds.from_names(["ann", "bob", "eve"])
    layout = make_layout(nodes=4, entries=9, batch=2)
    for uploads in (
        [ids.make_tables(layout)[0]["columns"] for _ in range(200)],
        [ids.make_page(2, layout)["page"][4:] for _ in range(200)],
    ):
        words = np.ravel(uploads)
        with expect_failure_if(defect):
            assert len(words) - len(np.unique(words)) < 10  # 0.4 collisions are expected
            assert count_biased_bits(words.tobytes(), 200) == 0


@with_negative_control
def test_one_server_cannot_test_id_guesses(monkeypatch, broken):
    if broken:  # a token that depends on party 0's key alone
        derive_token = node_ids._derive_token
        monkeypatch.setattr(node_ids, "_derive_token", lambda outputs: derive_token(outputs[:1]))
    names, layout = ["ann", "bob", "eve"], make_layout(nodes=4, entries=9)
    tables = node_ids.NodeIds.from_names(names).make_tables(layout)

    def find_rows(party_tables):
        query = node_ids.IdQuery(names, layout)
        calls = enumerate(zip(party_tables, query.requests, strict=True))
        return query.find_rows([node_ids.answer_id_query(p, t, [], r) for p, (t, r) in calls])

    assert find_rows(tables).tolist() == [0, 1, 2]
    with expect_failure_if(broken):  # party 0 runs both servers' parts with its state
        assert find_rows(tables[:1] * 2).tolist() == [-1, -1, -1]
