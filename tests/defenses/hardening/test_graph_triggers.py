"""Fragments, the transfer set and the random triggers of a graph model."""

from dataclasses import replace

import numpy as np
import pytest

from graphward.data.features import FeatureSchema
from graphward.defenses.hardening.fragments import cut_fragments, join_fragments
from graphward.defenses.hardening.graph_augmenter import GraphAugmenter
from graphward.defenses.hardening.graph_triggers import TriggerSampler
from graphward.io.molecules.chemistry import convert_molecules
from graphward.tasks.objectives import Multiclass
from tests.support import assert_same_graphs, get_edge_sets, make_random_graphs

SMILES = ["CCOc1ccccc1F", "CC(Cl)CCN", "C/C=C/C#N", "[Na+].[Cl-]", "O=S(=O)(N)C1CC1", "C"]


def make_numbered_graphs(seed):
    """Return graphs whose node labels are node indices, and edge features their two nodes."""
    graphs = make_random_graphs(seed)
    nodes = np.arange(graphs.node_count)
    edge_features = np.column_stack([np.repeat(nodes, graphs.degrees), graphs.indices])
    return replace(graphs, node_labels=nodes, edge_features=edge_features)


def get_labeled_edges(graphs):
    return set(zip(*(graphs.node_labels[nodes] for nodes in graphs.edges()), strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_fragment_is_induced_subgraph(seed):
    graphs, rng = make_numbered_graphs(seed), np.random.default_rng(seed)
    sizes = rng.integers(0, 16, len(graphs))
    fragments, anchors = cut_fragments(graphs, sizes, rng)
    np.testing.assert_equal(fragments.sizes, sizes.clip(1, graphs.sizes))
    assert ((anchors >= 0) & (anchors < fragments.sizes)).all()
    nodes = set(fragments.node_labels)
    assert get_labeled_edges(fragments) == {e for e in get_labeled_edges(graphs) if nodes >= set(e)}
    np.testing.assert_equal(fragments.edge_features[:, 1], fragments.node_labels[fragments.indices])


@pytest.mark.parametrize("seed", range(5))
def test_join_adds_one_edge_between_anchors(seed):
    graphs, rng = make_numbered_graphs(seed), np.random.default_rng(seed)
    first, second = (cut_fragments(graphs, graphs.sizes // 2, rng) for _ in range(2))
    joined = join_fragments(first, second)
    np.testing.assert_equal(joined.sizes, first.graphs.sizes + second.graphs.sizes)
    left, right = get_edge_sets(first.graphs), get_edge_sets(second.graphs)
    for index, (actual, size) in enumerate(
        zip(get_edge_sets(joined), first.graphs.sizes, strict=True)
    ):
        bridge = first.anchors[index], size + second.anchors[index]
        assert actual == {bridge, *left[index], *((a + size, b + size) for a, b in right[index])}


@pytest.mark.parametrize("kind", ["labels", "attributes", "degrees", "ogb"])
def test_triggers_modify_graphs_and_keep_their_order(kind):
    if kind == "ogb":
        graphs = convert_molecules(SMILES * 10, kind)
    else:
        graphs = make_random_graphs(0, count=60)
    graphs = replace(graphs, labels=np.arange(60))
    features, fingerprint = FeatureSchema.fit(kind, graphs), graphs.fingerprint()
    triggered = TriggerSampler(features, graphs).inject_triggers(graphs, np.random.default_rng(0))
    assert graphs.fingerprint() == fingerprint
    np.testing.assert_equal(triggered.labels, graphs.labels)
    assert (triggered.sizes >= graphs.sizes).all() and (triggered.sizes > graphs.sizes).any()
    assert sum(triggered.get_content(i) != graphs.get_content(i) for i in range(60)) > 40
    assert len(features.encode(triggered)) == triggered.node_count


def test_triggers_use_labels_that_party_lacks():
    graphs = make_random_graphs(0, count=60)
    sampler = TriggerSampler(FeatureSchema(kind="labels", values=range(1, 9)), graphs)
    triggered = sampler.inject_triggers(graphs, np.random.default_rng(0))
    assert set(triggered.node_labels) - set(graphs.node_labels) == {6, 7, 8}


class FluorineCounter:
    class spec:
        objective = Multiclass(2)

    def logits(self, graphs):
        counts = np.add.reduceat(graphs.node_labels == 9, graphs.offsets[:-1], dtype=float)
        return np.column_stack([counts, np.zeros(len(graphs))])


def test_search_selects_fragments_that_move_student():
    graphs, rng = convert_molecules(SMILES, "ogb"), np.random.default_rng(0)
    sampler, student = TriggerSampler(FeatureSchema.fit("ogb", graphs), graphs), FluorineCounter()
    searched = sampler.search_fragments(student, graphs, rng)
    assert student.logits(searched.searched.graphs)[:, 0].min() >= 2
    clean_graphs = graphs.take(np.full(300, 1))
    before, after = (
        student.logits(s.inject_triggers(clean_graphs, rng)).mean() for s in (sampler, searched)
    )
    assert after > 2 * before


def test_transfer_set_starts_with_party_graphs_and_batches_follow_mask():
    graphs, public = make_random_graphs(0, smallest=8), make_random_graphs(1, count=50)
    features, rng = FeatureSchema.fit("labels", graphs), np.random.default_rng(0)
    augmenter = GraphAugmenter(features, graphs, public, 190, rng)
    assert len(augmenter.transfer_set) == 12 + 20 + 20  # public graphs are capped
    expected = replace(graphs, labels=np.zeros(12, int))
    assert_same_graphs(augmenter.transfer_set.take(np.arange(12)), expected)
    mask = np.arange(12) < 6
    batch = augmenter.build_batch(np.arange(12), mask)
    is_modified = [batch.get_content(i) != graphs.get_content(i) for i in range(12)]
    np.testing.assert_equal(is_modified, mask)
