"""Partitions of molecules by scaffold and by site."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphward import GraphwardError, load_dataset, simulate, split
from graphward.data.partitioning.indices import hold_out_groups
from tests.io.molecules.support import CSV_TEXT, CSV_WITH_SITES, RINGS, write_table
from tests.support import assert_same_graphs


def test_scaffolds_are_disjoint_across_clients():
    data = write_table(CSV_TEXT)
    partition = split(data=data, split="scaffold", clients=3, test_fraction=0.25, out="parts")
    rings = [set((indices % 8).tolist()) for indices in (partition.test, *partition.clients)]
    assert list(map(len, rings)) == [2, 2, 2, 2]
    assert set().union(*rings) == set(range(8))
    with pytest.raises(GraphwardError, match="needs a table of molecules"):
        split(data="synthetic", split="scaffold", out="rejected")


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=1), st.floats(0.1, 0.9))
def test_hold_out_groups_keeps_every_training_class(pairs, fraction):
    labels, groups = np.array(pairs).T
    train, test = hold_out_groups(labels, groups, fraction, np.random.default_rng(0))
    assert sorted([*train, *test]) == list(range(len(pairs)))
    assert set(groups[train]).isdisjoint(groups[test])
    assert set(labels[train]) == set(labels)


def test_client_column_defines_clients():
    options = {
        "data": write_table(CSV_WITH_SITES + "x,CC,no,\ny,CC,no,a\n"),
        "client_column": "lab",
    }
    partition = split(**options, out="parts")
    assert partition.client_names == ["A", "B", "C"]
    sites = np.char.upper(partition.dataset.sites)
    assert [set(sites[indices]) for indices in partition.clients] == [{"A"}, {"B"}, {"C"}]
    assert set(sites[partition.test]) == {"A", "B", "C"}
    assert "line 50 (x): no site" in partition.notes[0]
    expected = partition.dataset.graphs.take(partition.clients[1])
    assert_same_graphs(load_dataset("parts/client-1").graphs, expected)
    assert len(split(**options, clients=3, out="explicit").clients) == 3
    for overrides, message in [
        ({"clients": 5}, "--clients is 5"),
        ({"split": "dirichlet"}, "already"),
    ]:
        with pytest.raises(GraphwardError, match=message):
            split(**options, **overrides, out="rejected")


def test_scaffold_test_set_missing_class_is_reported():
    rows = [f"{'C' * length}C1CC1,yes\n" for length in range(6, 12)]
    rows += [f"CCCCCC{tail}{ring},no\n" for ring in RINGS if ring != "C1CC1" for tail in "ON"]
    data = write_table("smiles,label\n" + "".join(rows))
    notes = split(data=data, split="scaffold", clients=2, out="parts").notes
    assert "The test set has no graph of class 'yes', so none is scored." in notes
    with pytest.raises(GraphwardError, match=r"No test graph .* class '?yes"):
        simulate(data=data, split="scaffold", clients=2, attack="cba", malicious=1)
