import hdbscan
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from graphward.defenses.aggregation.flame import Flame, find_majority_cluster
from graphward.defenses.aggregation.updates import compute_cosine_similarities
from tests.defenses.support import make_updates


def test_clips_to_median_norm_of_all_clients():
    # Norms 1, 2, 8, 4, 16: the median is 4, although that of the three admitted is 2.
    actual = Flame().aggregate(make_updates([[1, 0], [2, 0], [8, 0], [0, 4], [-16, 0]]))
    assert_allclose(actual.weights, [1 / 3, 1 / 3, 0.5 / 3, 0, 0])


def test_clusters_models_by_default():
    # From (0, 100) the first three models point almost alike; as updates, the last three do.
    inputs = make_updates([[0, 1], [0, -1], [1, 0], [50, 0], [90, 0]], start=[0, 100])
    assert np.flatnonzero(Flame().aggregate(inputs).weights).tolist() == [0, 1, 2]
    assert np.flatnonzero(Flame(compare="updates").aggregate(inputs).weights).tolist() == [2, 3, 4]


def test_noise_deviation_scales_with_median_norm():
    rows = np.full((3, 40_000), 1.0)  # norm 200

    def sample_noise(seed, round):
        return Flame(noise=0.01, seed=seed).aggregate(make_updates(rows, round=round)).noise

    assert sample_noise(0, 1).std() == pytest.approx(2, rel=0.02)
    assert (sample_noise(0, 1) == sample_noise(0, 1)).all()
    assert (sample_noise(0, 1) != sample_noise(0, 2)).any()
    assert (sample_noise(None, 1) != sample_noise(None, 1)).any()


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.integers(3, 40), st.floats(0, 3))
def test_majority_cluster_matches_hdbscan(seed, count, separation):
    rng = np.random.default_rng(seed)
    rows = (
        rng.normal(size=(count, 6))
        + separation * rng.normal(size=(3, 6))[rng.integers(0, 3, count)]
    )
    distances = 1 - compute_cosine_similarities(rows)
    np.fill_diagonal(distances, 0)
    labels = hdbscan.HDBSCAN(
        metric="precomputed",
        min_cluster_size=count // 2 + 1,
        min_samples=1,
        allow_single_cluster=True,
    ).fit_predict(distances)
    assert find_majority_cluster(distances).tolist() == (labels == 0).tolist()
