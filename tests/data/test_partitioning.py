import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphward.data.partitioning.indices import hold_out, split_dirichlet, split_iid, split_non_iid


def test_hold_out_is_stratified():
    labels = np.repeat([0, 1, 2], [100, 20, 1])
    training, test = hold_out(labels, 0.2, np.random.default_rng(0))
    assert np.bincount(labels[test]).tolist() == [20, 4]
    assert sorted([*training, *test]) == list(range(121))


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(2, 10))
def test_splits_assign_each_example_once(seed, client_count, class_count):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, class_count, 200)
    for shards in (
        split_iid(labels, client_count, rng),
        split_non_iid(labels, client_count, rng, fraction=0.7),
        split_dirichlet(labels, client_count, rng, alpha=0.3),
    ):
        assert len(shards) == client_count
        assert sorted(np.concatenate(shards)) == list(range(200))


def test_non_iid_class_proportions():
    labels = np.repeat([0, 1], 1000)
    shards = split_non_iid(labels, 4, np.random.default_rng(0), fraction=0.7)
    counts = [np.bincount(labels[shard]).tolist() for shard in shards]
    assert counts == [[350, 150], [150, 350], [350, 150], [150, 350]]


def test_smaller_dirichlet_alpha_increases_skew():
    labels = np.repeat(np.arange(10), 500)

    def compute_purity(alpha):
        shards = split_dirichlet(labels, 5, np.random.default_rng(0), alpha=alpha)
        return np.mean([np.bincount(labels[shard]).max() / len(shard) for shard in shards])

    assert compute_purity(1000) < 0.12
    assert compute_purity(0.1) > 0.3
